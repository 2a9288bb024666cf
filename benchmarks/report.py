"""How long the report of a million inputs takes, and how large it is.

    python benchmarks/report.py

The run is the demo's 1,000 images under LRP, a thousand times over, with its 100 kept images spread over all of it.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from importlib.resources import files
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from fpray.job.experiment import plan_run
from fpray.job.file import load
from fpray.runner.resume import entry_for
from fpray.runner.tabulate import tabulator_for
from fpray.store.folder import LocalFolder
from fpray.store.manifest import Manifest
from fpray.store.writer import Result, Writer

DEMO = str(files("fpray.demo") / "demo.yaml")
SIZE = 1000
KEPT_IMAGES = 100
COPIES_PER_COMMIT = 25


def one_copy(tables, copy, copies):
    """The traced tables as they would be for a later thousand of the inputs. Only the first has controls."""
    kept_here = [i for i in range(KEPT_IMAGES) if i * copies // KEPT_IMAGES == copy]
    chosen = {name: tables[name] for name in ("traces", "steps")}
    if copy == 0:
        chosen["controls"] = tables["controls"]
    chosen["samples"] = tables["samples"].take(pa.array(kept_here, pa.int64()))

    ids = range(SIZE * copy, SIZE * (copy + 1))
    return Result(ids, {name: renumbered(table, ids.start) for name, table in chosen.items()}, errors=0)


def renumbered(table, first_id):
    position = table.column_names.index("input_id")
    return table.set_column(position, table.field(position), pc.add(table["input_id"], first_id))


def write_run(out, copies):
    experiment, *_ = plan_run(load(DEMO, {"explainer.name": "lrp", "data.limit": SIZE}))
    tabulator = tabulator_for(experiment)
    program = tabulator.around(experiment.plan.program)
    process = program.start(program.load("cpu"))
    tables = process(experiment.plan.source.read(range(SIZE))).tables

    entry = replace(entry_for(experiment), inputs=SIZE * copies)
    writer = Writer(LocalFolder(out), Manifest("features"))
    writer.adopt("features", {experiment.id: entry}, tabulator.schemas)
    for copy in range(copies):
        writer.add(experiment.id, one_copy(tables, copy, copies), None)
        if (copy + 1) % COPIES_PER_COMMIT == 0 or copy == copies - 1:
            writer.flush()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--copies", type=int, default=1000)
    parser.add_argument("--out", help="keep the run in this folder, or use the one that is there")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        out = Path(arguments.out or scratch)
        if not (out / "run.json").exists():
            write_run(out, arguments.copies)
        began = time.perf_counter()
        subprocess.run([sys.executable, "-m", "fpray", "report", out], check=True)
        print(f"{time.perf_counter() - began:.0f} s, {(out / 'report.html').stat().st_size / 1e6:.1f} MB")


if __name__ == "__main__":
    main()
