"""An audit of 2,000 and then 20,000 Fashion-MNIST images, with a cheap explainer and a small network.

    python benchmarks/audit.py

The images are downloaded once, unless FPRAY_DATA names a torchvision root that has them.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil

import fpray
from fpray.cli.output import write

JOB = """
kind: features
data: {source: fashion-mnist, split: train}
model: {source: "nets.py:build", input_shape: [1, 8, 8], normalize: {mean: 0.3, std: 0.1}}
explainer: {name: random}
controls: []
"""
NETS = """
import torch
from torch import nn

def build():
    torch.manual_seed(0)
    return nn.Sequential(nn.Flatten(), nn.Linear(64, 32), nn.ReLU(), nn.Linear(32, 10))
"""


def watch(driver):
    """Until it ends: the core-seconds of a process and its children, and the most bytes that one of them holds."""
    core_seconds = {}
    peak = 0
    while driver.poll() is None:
        with suppress(psutil.NoSuchProcess):
            for process in (driver, *driver.children(recursive=True)):
                times = process.cpu_times()
                core_seconds[process.pid] = times.user + times.system
                peak = max(peak, process.memory_info().rss)
        time.sleep(0.25)
    return sum(core_seconds.values()), peak


def audit(folder, n):
    """The table's row for an audit of `n` inputs."""
    out = folder / f"run-{n}"
    line = [sys.executable, "-m", "fpray", "audit", folder / "job.yaml", "--out", out, "--workers", "1"]
    began = time.perf_counter()
    driver = psutil.Popen([*line, "--set", f"data.limit={n}"], stdout=subprocess.DEVNULL)
    core_seconds, peak = watch(driver)
    seconds = time.perf_counter() - began

    totals = fpray.open(out).sql("SELECT sum(inputs), sum(pairs) FROM audit_blocks WHERE pairs > 0")
    ((audited, pairs),) = totals.fetchall()
    assert driver.returncode == 0 and audited == n
    return n, seconds, core_seconds, pairs, peak / 1e6


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--inputs", type=int, default=20_000)
    n = parser.parse_args().inputs
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        (folder / "job.yaml").write_text(JOB)
        (folder / "nets.py").write_text(NETS)
        small, large = audit(folder, n // 10), audit(folder, n)
    write(["inputs", "seconds", "core-seconds", "pairs", "largest process, MB"], [small, large])
    print(f"\nTen times the inputs took {large[1] / small[1]:.1f} times as long (target: at most 12).")


if __name__ == "__main__":
    main()
