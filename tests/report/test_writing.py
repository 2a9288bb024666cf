"""A page or a figure is replaced in one step."""

import os
import signal
import subprocess
import sys

import pytest

from fpray.report.writing import replace_file, write_named

CUT_SHORT = """
import os, pathlib, resource, signal, sys
from fpray.report.writing import write_named

path, on_excess, has_nameless_files = sys.argv[1:]
if has_nameless_files == "False":
    vars(os).pop("O_TMPFILE", None)
signal.signal(signal.SIGXFSZ, getattr(signal, on_excess))
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))
write_named(pathlib.Path(path), b"new" * 10_000)
"""
"""Past 1,000 bytes the write fails, as on a full disk, or the system kills the writer."""


def cut_short(path, is_killed, has_nameless_files):
    path.write_text("old")
    arguments = [path, "SIG_DFL" if is_killed else "SIG_IGN", str(has_nameless_files)]
    return subprocess.run([sys.executable, "-B", "-c", CUT_SHORT, *arguments], capture_output=True, text=True)


def contents(folder):
    return {path.name: path.read_text() for path in folder.iterdir()}


@pytest.mark.parametrize("has_nameless_files", [True, False])
def test_a_failure_leaves_the_old_file_and_no_other(tmp_path, has_nameless_files):
    assert "can't be written: File too large" in cut_short(tmp_path / "page", False, has_nameless_files).stderr
    assert contents(tmp_path) == {"page": "old"}


def test_a_kill_leaves_the_old_file_and_no_other(tmp_path):
    try:
        os.close(os.open(tmp_path, os.O_TMPFILE | os.O_WRONLY))
    except (OSError, AttributeError):
        pytest.skip("this file system has no nameless files")
    assert cut_short(tmp_path / "page", True, True).returncode == -signal.SIGXFSZ
    assert contents(tmp_path) == {"page": "old"}


def test_elsewhere_the_next_write_clears_away_what_a_kill_left(tmp_path):
    assert cut_short(tmp_path / "page", True, False).returncode == -signal.SIGXFSZ
    assert contents(tmp_path)["page"] == "old" and len(contents(tmp_path)) == 2
    (tmp_path / "page").chmod(0o600)
    replace_file(tmp_path / "page", b"new")
    assert contents(tmp_path) == {"page": "new"} and (tmp_path / "page").stat().st_mode & 0o777 == 0o600


def test_a_link_that_the_user_names_is_followed(tmp_path):
    (tmp_path / "link").symlink_to(tmp_path / "page")
    write_named(tmp_path / "link", b"new")
    assert (tmp_path / "link").is_symlink() and (tmp_path / "page").read_text() == "new"
