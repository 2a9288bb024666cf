"""What the command loads before it has any work to do."""

import subprocess
import sys

import pytest
from support import job, saved


@pytest.mark.parametrize("arguments", [["--help"], ["run", "job.yaml", "--out", "x", "--set", "data.source=none"]])
def test_help_and_refusals_import_nothing_slow(tmp_path, arguments):
    saved(job(), tmp_path)
    line = [sys.executable, "-X", "importtime", "-m", "fpray", *arguments]
    log = subprocess.run(line, cwd=tmp_path, capture_output=True, text=True).stderr
    imported = {entry.split("|")[-1].strip() for entry in log.splitlines()}
    assert "typer" in imported and not imported & {"torch", "ray"}
