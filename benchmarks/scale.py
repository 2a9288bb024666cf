"""100,000 and then 1,000,000 inputs with a cheap explainer, and how many shards a second the driver can feed.

python benchmarks/scale.py
"""

import argparse
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from importlib.resources import files
from pathlib import Path

import numpy as np
import psutil

from fpray.cli.output import write
from fpray.cluster.start import connected
from fpray.inputs.image.decoding import readable
from fpray.inputs.image.source import open_images
from fpray.inputs.settings import Data
from fpray.job.experiment import plan_run
from fpray.job.file import load
from fpray.runner.resume import entry_for
from fpray.runner.shards import shards
from fpray.runner.tabulate import tabulator_for
from fpray.store.folder import LocalFolder
from fpray.store.manifest import Manifest
from fpray.store.writer import Writer

FPRAY = [sys.executable, "-m", "fpray"]
JOB = """
kind: features
data: {source: images.npz}
model: {source: "nets.py:build", input_shape: [1, 4, 4]}
explainer: {name: random}
"""
NETS = "from torch import nn\ndef build(): return nn.Sequential(nn.Flatten(), nn.Linear(16, 10))"


def prepare(folder, n):
    """The demo's images at 4 x 4, over and over: the model costs nothing, so fpray's own work shows."""
    source = open_images(Data(source=str(files("fpray.demo") / "fashion-mnist-1000.parquet")), Path())
    stored = [row.input for row in source.scan(range(len(source)))]
    images = (np.stack(readable(stored, (1, 4, 4), "resize")) * 255).astype(np.uint8)
    np.savez(folder / "images.npz", image=np.resize(images, (n, 1, 4, 4)))
    (folder / "job.yaml").write_text(JOB)
    (folder / "nets.py").write_text(NETS)


def whole_run(folder, n):
    """The table's row for a run of `n` inputs."""
    out = folder / f"run-{n}"
    line = [*FPRAY, "run", folder / "job.yaml", "--out", out, "--set", f"data.limit={n}"]
    peak = 0
    began = time.perf_counter()
    driver = psutil.Popen(line, stdout=subprocess.DEVNULL)
    while driver.poll() is None:
        peak = max(peak, driver.memory_info().rss)
        time.sleep(0.05)
    ended = time.perf_counter()

    summary = subprocess.check_output([*FPRAY, "sql", out, "summary", "--format", "csv"], text=True)
    assert driver.returncode == 0 and summary.splitlines()[1].startswith(f"random,{n},0,")
    n_files = sum(path.is_file() for path in out.rglob("*"))
    return n, ended - began, peak / 1e6, n_files, time.perf_counter() - ended


def answering_at_once(program, shard):
    """A program that loads nothing, and gives for any shard what the real one gave for this one."""
    result = program.start(program.load("cpu"))(shard)

    def process(rows):
        return result._replace(ids=range(rows[0].id, rows[-1].id + 1))

    return replace(program, load=str, start=lambda _: process)


def shards_a_second(folder, count=600):
    """Reading, sending, receiving and committing real shards, whose result the workers have ready."""
    experiment, *_ = plan_run(load(folder / "job.yaml"))
    plan = experiment.plan
    size = plan.shard_size
    tabulator = tabulator_for(experiment)
    program = answering_at_once(tabulator.around(plan.program), plan.source.read(range(size)))
    ids = range(min(count * size, plan.n_inputs))
    work = replace(experiment.work(shards([ids], size)), program=program)

    writer = Writer(LocalFolder(folder / "fed"), Manifest("features"))
    writer.adopt("features", {experiment.id: entry_for(experiment)}, tabulator.schemas)
    with connected(None, None):
        # Ray reads its environment when it is imported, and `connected` has only now set that.
        from fpray.cluster.scheduler import Scheduler

        times = []
        for event in filter(None, Scheduler(workers=None, embedded=True).execute([work])):
            writer.add(event.key, event.result, None)
            if writer.due:
                writer.flush()
            times.append(time.perf_counter())
    warm = times[len(times) // 5 :]
    return (len(warm) - 1) / (warm[-1] - warm[0]), size


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--inputs", type=int, default=1_000_000)
    n = parser.parse_args().inputs
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        prepare(folder, n)
        rows = [whole_run(folder, n // 10), whole_run(folder, n)]
        write(["inputs", "seconds", "driver's peak MB", "files", "summary, s"], rows)
        print(f"\nTen times the inputs took {rows[1][1] / rows[0][1]:.1f} times as long (target: at most 11).")
        rate, size = shards_a_second(folder)
        print(f"The driver fed {rate:.0f} shards a second, of {size} inputs each.")


if __name__ == "__main__":
    main()
