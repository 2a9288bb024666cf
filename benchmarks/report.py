"""How long the report of a million inputs takes, and how large it is.

    python benchmarks/report.py

The run is the demo's 1,000 images under LRP, a thousand times over, with its 100 kept images spread over all of it.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from importlib.resources import files
from pathlib import Path

import pyarrow.compute as pc

from fpray.job.experiment import plan
from fpray.job.file import load
from fpray.runner.run import entry
from fpray.runner.tabulate import Tabulator
from fpray.store.folder import LocalFolder
from fpray.store.manifest import Manifest
from fpray.store.writer import Result, Writer

SIZE = 1000


def write_run(out, copies):
    (experiment,) = plan(load(str(files("fpray.demo") / "demo.yaml"), {"explainer.name": "lrp", "data.limit": SIZE}))
    planned, tabulator, described = experiment.plan, Tabulator.of(experiment), entry(experiment)
    tables = tabulator.around(planned.start, planned.load("cpu"))(planned.source.read(range(SIZE))).tables
    described.inputs, writer = SIZE * copies, Writer(LocalFolder(out), Manifest("features"))
    writer.adopt("features", {experiment.id: described}, tabulator.schemas)
    for copy in range(copies):
        own = {name: tables[name] for name in ("traces", "steps", *["controls"] * (copy == 0))}
        own["samples"] = tables["samples"].take(
            [i for i in range(100) if i * copies // 100 == copy] or pc.cast([], "int64")
        )
        moved = {n: t.set_column(1, t.field(1), pc.add(t["input_id"], SIZE * copy)) for n, t in own.items()}
        writer.add(experiment.id, Result(range(SIZE * copy, SIZE * (copy + 1)), moved, 0), None)
        if copy % 25 == 24 or copy == copies - 1:
            writer.flush()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--copies", type=int, default=1000)
    parser.add_argument("--out", help="keep the run in this folder, or use the one that is there")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        if not ((out := Path(arguments.out or scratch)) / "run.json").exists():
            write_run(out, arguments.copies)
        began = time.perf_counter()
        subprocess.run([sys.executable, "-m", "fpray", "report", out], check=True)
        print(f"{time.perf_counter() - began:.0f} s, {(out / 'report.html').stat().st_size / 1e6:.1f} MB")


if __name__ == "__main__":
    main()
