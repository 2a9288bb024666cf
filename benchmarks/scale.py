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
from fpray.job.experiment import plan
from fpray.job.file import load
from fpray.runner.run import entry, shards
from fpray.runner.tabulate import Tabulator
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
    rows = open_images(Data(source=str(files("fpray.demo") / "fashion-mnist-1000.parquet")), Path()).scan(range(1000))
    images = (np.stack(readable((row.input for row in rows), (1, 4, 4), "resize")) * 255).astype(np.uint8)
    np.savez(folder / "images.npz", image=np.resize(images, (n, 1, 4, 4)))
    (folder / "job.yaml").write_text(JOB)
    (folder / "nets.py").write_text(NETS)


def whole_run(folder, n):
    out, began, peak = folder / f"run-{n}", time.perf_counter(), 0
    line = [*FPRAY, "run", folder / "job.yaml", "--out", out, "--set", f"data.limit={n}"]
    driver = psutil.Popen(line, stdout=subprocess.DEVNULL)
    while driver.poll() is None:
        peak = max(peak, driver.memory_info().rss)
        time.sleep(0.05)
    seconds, began = time.perf_counter() - began, time.perf_counter()
    summary = subprocess.check_output([*FPRAY, "sql", out, "summary", "--format", "csv"], text=True)
    assert driver.returncode == 0 and summary.splitlines()[1].startswith(f"random,{n},0,")
    return n, seconds, peak / 1e6, sum(path.is_file() for path in out.rglob("*")), time.perf_counter() - began


def shards_a_second(folder, count=600):
    """Reading, sending, receiving and committing real shards, whose result the workers have ready."""
    (experiment,) = plan(load(folder / "job.yaml"))
    planned, tabulator = experiment.plan, Tabulator.of(experiment)
    size = planned.shard_size
    result = tabulator.around(planned.start, planned.load("cpu"))(planned.source.read(range(size)))
    work = experiment.work(shards([range(min(count * size, planned.n_inputs))], size))
    work = replace(work, load=str, start=lambda _: lambda rows: result._replace(ids=range(rows[0].id, rows[-1].id + 1)))
    writer = Writer(LocalFolder(folder / "fed"), Manifest("features"))
    writer.adopt("features", {experiment.id: entry(experiment)}, tabulator.schemas)
    with connected(None, None):
        from fpray.cluster.scheduler import Scheduler

        times = []
        for event in filter(None, Scheduler(None, True).execute([work])):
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
        prepare(folder := Path(scratch), n)
        rows = [whole_run(folder, n // 10), whole_run(folder, n)]
        write(["inputs", "seconds", "driver's peak MB", "files", "summary, s"], rows)
        print(f"\nTen times the inputs took {rows[1][1] / rows[0][1]:.1f} times as long (target: at most 11).")
        print("The driver fed {:.0f} shards a second, of {} inputs each.".format(*shards_a_second(folder)))


if __name__ == "__main__":
    main()
