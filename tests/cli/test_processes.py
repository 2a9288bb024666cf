"""The command as a process: killed, interrupted, and watched for what it leaves behind or reaches for."""

import os
import re
import shutil
import signal
import subprocess
from contextlib import suppress

import psutil
import pytest
from support import FPRAY, assert_same_tables, job, saved, spawn, wait_for

import fpray
from fpray.store.folder import LocalFolder
from fpray.store.manifest import Manifest

AGENTS = ("ray::Dashboard", "ray::RuntimeEnv")
TICKETED = """
import pathlib, time, torch

class Net(torch.nn.Linear):
    def forward(self, x):
        while len(x) == 256:  # A shard's first pass, which waits for a ticket.
            try:
                next(pathlib.Path({folder!r}).glob("ticket*")).unlink()
                break
            except (StopIteration, FileNotFoundError):
                time.sleep(0.05)
        return super().forward(x.flatten(1))

def build():
    return Net(784, 10)
"""


def done(folder):
    manifest = Manifest.read(LocalFolder(folder))
    return sum(commit.inputs for commit in manifest.commits) if manifest else 0


def alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def gone(processes):
    return not any(map(alive, processes))


def end_after_one_shard(path, out, end):
    """Let a run commit one shard, and send it this signal. Gives its exit status, once all its processes are gone."""
    before = done(out)
    (path.parent / "ticket").touch()
    driver = spawn("run", path, "--out", out, "--workers", 1)
    wait_for(lambda: done(out) > before)
    descendants = psutil.Process(driver.pid).children(recursive=True)
    if end == signal.SIGINT:
        os.killpg(driver.pid, end)  # Ctrl-C goes to the whole group.
    else:
        agents = [process for process in descendants if process.name().startswith(AGENTS)]
        os.kill(driver.pid, end)  # A kill spares the rest, which must end by itself.
        # Two idle agents of Ray's would spend a minute trying to report a killed driver's end to nobody.
        for agent in agents:
            with suppress(psutil.NoSuchProcess):
                agent.kill()
    _, errors = driver.communicate()
    assert "Traceback" not in errors
    assert descendants and wait_for(lambda: gone(descendants))
    assert done(out) == before + 256
    return driver.returncode


def finish_despite_a_killed_worker(path, out):
    driver = spawn("run", path, "--out", out, "--workers", 2)
    descendants = set()

    def busy_workers():
        descendants.update(psutil.Process(driver.pid).children(recursive=True))
        return [process for process in descendants if alive(process) and process.name().startswith("ray::run_task")]

    wait_for(busy_workers)[0].kill()
    for ticket in range(4):
        (path.parent / f"ticket{ticket}").touch()
    output, _ = driver.communicate()
    assert output.startswith("name") and driver.returncode == 0
    assert wait_for(lambda: gone(descendants))


@pytest.mark.slow
def test_killed_and_interrupted_runs_end_as_an_uninterrupted_one(ray_cluster, tmp_path):
    (tmp_path / "nets.py").write_text(TICKETED.format(folder=str(tmp_path)))
    model = {"source": "nets.py:build", "input_shape": [1, 28, 28]}
    path = saved(job(768, model=model, explainer={"name": "random"}), tmp_path)
    out = tmp_path / "run"
    assert end_after_one_shard(path, out, signal.SIGKILL) == -signal.SIGKILL
    assert end_after_one_shard(path, out, signal.SIGINT) == 130
    finish_despite_a_killed_worker(path, out)
    assert_same_tables(fpray.open(out), fpray.run(path, tmp_path / "whole"))


# It takes a while, and yet is not marked as slow: no other test shows that the embedded Ray is closed.
@pytest.mark.slow
def test_the_demo_stays_on_loopback_and_keeps_the_console_quiet(tmp_path):
    if not (shutil.which("strace") and shutil.which("ip")) or subprocess.run(["unshare", "-n", "true"]).returncode:
        pytest.skip("needs strace, ip and the right to make a network namespace")
    # In a namespace with no way out, so that even a failure of this test reaches nobody.
    sealed = ["unshare", "-n", "sh", "-c", 'ip link set lo up && exec "$@"', "-"]
    watched = ["strace", "-f", "--seccomp-bpf", "-qq", "-e", "trace=connect,bind,sendto", "-o", tmp_path / "calls"]
    result = subprocess.run(
        [*sealed, *watched, *FPRAY, "demo", "--set", "data.limit=2"],
        cwd=tmp_path,
        env={"PATH": os.environ["PATH"], "HOME": str(tmp_path)},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stderr
    addresses = set(re.findall(r'inet_(?:addr\(|pton\(AF_INET6, )"([^"]+)', (tmp_path / "calls").read_text()))
    assert addresses and addresses <= {"127.0.0.1", "::1", "::ffff:127.0.0.1"}
    assert {line.split()[0] for line in result.stdout.splitlines()[2:6]} == {"lime", "shap", "lrp", "random"}
    progress, _, advice = result.stderr.partition("\n\n")
    assert all(re.fullmatch(r"\[[\d:]+\] \w+(: verdict)?: \d of 2.*", line) for line in progress.splitlines())
    assert "fpray show runs/demo 0" in advice and (tmp_path / "runs" / "demo" / "report.html").is_file()
