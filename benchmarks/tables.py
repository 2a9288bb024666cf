"""The peak memory and the time that it takes to open a table of about 60 MB, each in a process of its own.

python benchmarks/tables.py
"""

import resource
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import pandas as pd

from fpray.cli.output import write
from fpray.inputs.settings import Data
from fpray.inputs.table.source import Expected, open_table
from fpray.inputs.text.source import open_texts

BYTES_PER_KIB = 1024
STREAM = np.random.RandomState(0)
WORDS = [f"word{number}" for number in range(5000)]
TABLES = {
    "measurements.csv": lambda: pd.DataFrame(STREAM.gamma(2, 5, (900_000, 13)).round(2)),
    "all-digits.csv": lambda: pd.DataFrame(STREAM.normal(size=(300_000, 10))),
    "three-columns.csv": lambda: pd.DataFrame(STREAM.normal(size=(2_000_000, 3)).round(6)),
    "flags.csv": lambda: pd.DataFrame(STREAM.randint(2, size=(60_000, 500))),
    "measurements.jsonl": lambda: pd.DataFrame(STREAM.gamma(2, 5, (450_000, 13)).round(2)),
    "texts.csv": lambda: pd.DataFrame({"text": list(map(" ".join, STREAM.choice(WORDS, (200_000, 30))))}),
}


def save(path):
    frame = TABLES[path.name]()
    if path.suffix == ".csv":
        frame.to_csv(path, index=False)
    else:
        frame.to_json(path, orient="records", lines=True)


def opened(path):
    data = Data(source=path.name)
    source = open_texts(data, path.parent) if path.stem == "texts" else open_table(data, path.parent, Expected())
    return source, source.digests


def measure(path):
    """By how many bytes the process's peak grows, and the seconds. A few rows first load the libraries' code."""
    start_of_it = path.parent / "start" / path.name
    start_of_it.parent.mkdir(exist_ok=True)
    with path.open() as lines:
        start_of_it.write_text("".join(next(lines) for _ in range(50)))
    opened(start_of_it)

    peak_before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    began = time.process_time()
    opened(path)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return (peak - peak_before) * BYTES_PER_KIB, time.process_time() - began


def main():
    rows = []
    pool = ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1)
    with tempfile.TemporaryDirectory() as scratch, pool:
        for name in TABLES:
            path = Path(scratch, name)
            pool.submit(save, path).result()
            growth, seconds = pool.submit(measure, path).result()
            size = path.stat().st_size
            rows.append((name, round(size / 1e6), round(growth / 1e6), round(growth / size, 1), round(seconds)))
    write(["table", "file, MB", "memory, MB", "ratio", "seconds"], rows)


if __name__ == "__main__":
    main()
