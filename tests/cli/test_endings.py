"""A run that is interrupted at each stage, or that loses its Ray: what it says, what it leaves, and that it resumes."""

import os
import signal
import subprocess
import sys
from contextlib import suppress

import psutil
import pytest
from support import job, saved, wait_for

import fpray

pytestmark = pytest.mark.slow

INPUTS = 512
AGENTS_LINGER_SECONDS = 60
"""Left to themselves, two of Ray's processes stay for this long after a fault."""
STOPPING_AT = """
import os, sys, time

def stop_at(name, count):
    calls = 0

    def watch(frame, event, argument):
        nonlocal calls
        if event == "call" and f"{frame.f_globals.get('__name__')}:{frame.f_code.co_name}" == name:
            calls += 1
            if calls == count:
                sys.setprofile(None)
                open("stopped", "w").close()
                while os.path.exists("stopped"):
                    time.sleep(0.01)

    sys.setprofile(watch)

stop_at(sys.argv.pop(1), int(sys.argv.pop(1)))
from fpray.cli import main
main()
"""
"""The command, which stands still at the nth call of a function until the test lets it go on."""
MOMENTS = {
    "imports": ("typer:<module>", 1),
    "planning": ("torch.nn:<module>", 1),
    "start": ("ray._private.node:start_raylet", 1),
    "waiting": ("fpray.cluster.scheduler:_wait_for_tasks", 2),
    "work": ("fpray.cluster.scheduler:_collect", 1),
    "commit": ("fpray.store.writer:_write_part", 2),
    "shutdown": ("ray._private.node:kill_all_processes", 1),
}


def is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


@pytest.fixture
def folder(tmp_path):
    saved(job(INPUTS, explainer={"name": "random"}, verdict={"sample": 0}), tmp_path)
    return tmp_path


def disturbed(folder, moment, disturb, **environment):
    """Gives the exit status and the messages of a run that is disturbed at this moment. It must leave no process."""
    arguments = [*map(str, MOMENTS[moment]), "run", "job.yaml", "--out", "run", "--workers", "1"]
    with (folder / "messages").open("w") as messages:
        driver = psutil.Popen(
            [sys.executable, "-P", "-c", STOPPING_AT, *arguments],
            cwd=folder,
            env=os.environ | environment,
            stdout=subprocess.DEVNULL,
            stderr=messages,
            start_new_session=True,
        )
    wait_for(lambda: (folder / "stopped").exists() or driver.poll() is not None)
    assert driver.poll() is None, (folder / "messages").read_text()
    descendants = driver.children(recursive=True)
    disturb(driver, descendants)
    (folder / "stopped").unlink()
    status = driver.wait()
    wait_for(lambda: not any(map(is_alive, descendants)), AGENTS_LINGER_SECONDS / 4)
    said = [line for line in (folder / "messages").read_text().splitlines() if not line.startswith("[0:")]
    return status, said


def press_twice(driver, descendants):
    for _ in range(2):
        with suppress(ProcessLookupError):
            os.killpg(driver.pid, signal.SIGINT)


def assert_resumes(folder):
    run = fpray.run(folder / "job.yaml", folder / "run", workers=1, quiet=True)
    counts = run.sql("SELECT count(*), count(DISTINCT input_id), count(error) FROM traces").fetchall()
    assert counts == [(INPUTS, INPUTS, 0)]


@pytest.mark.parametrize("moment", ["imports", "planning", "start", "work", "commit", "shutdown"])
def test_ctrl_c_is_clean_at_any_moment(ray_cluster, folder, moment):
    assert disturbed(folder, moment, press_twice) == (130, [])
    if moment in ("work", "commit"):  # The shard that was finished is kept.
        assert fpray.open(folder / "run").status()[0]["done"] > 0
    assert_resumes(folder)


@pytest.mark.parametrize("moment", ["planning", "work"])
def test_a_batch_systems_sigterm_to_every_process_is_as_clean(ray_cluster, folder, moment):
    def terminate_all(driver, descendants):
        for process in (driver, *descendants):
            with suppress(psutil.NoSuchProcess):
                process.terminate()

    status, said = disturbed(folder, moment, terminate_all)
    assert status == 143 and not any("Traceback" in line or line.startswith("fpray:") for line in said), said
    assert_resumes(folder)


@pytest.mark.parametrize(("name", "moment"), [("raylet", "waiting"), ("raylet", "work"), ("gcs_server", "waiting")])
def test_a_dead_ray_is_named_and_no_input_takes_the_blame(ray_cluster, folder, name, moment):
    def kill_it(driver, descendants):
        (process,) = [process for process in descendants if is_alive(process) and process.name() == name]
        process.kill()
        wait_for(lambda: not is_alive(process))

    status, said = disturbed(folder, moment, kill_it)
    # Ray's C++ may log what it had under way, straight to standard error.
    ours = [line for line in said if line.startswith("fpray:")]
    assert status == 1 and len(ours) == 1 and not any("Traceback" in line for line in said), said
    assert ours[0].startswith("fpray: Ray has died") and name in ours[0]
    assert_resumes(folder)


def test_a_long_tmpdir_works_and_workers_import_nothing_from_the_working_directory(folder):
    long = folder / ("slurm-job-" * 12)
    long.mkdir()
    (folder / "torch.py").write_text("open('imported', 'w').close()")
    assert disturbed(folder, "shutdown", lambda *processes: None, TMPDIR=str(long)) == (0, [])
    assert list(long.glob("ray/session_2*/logs/raylet.out"))
    assert not (folder / "imported").exists()
