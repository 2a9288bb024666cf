"""A folder from somebody else runs no code unasked, and leads to no other file."""

import json
import os
import pty
import shutil
import subprocess
from contextlib import suppress

import pytest
from support import FPRAY, ROOT, command, job, saved

import fpray
from fpray.analysis.connection import OpenedRun
from fpray.report.views import Views
from fpray.store.views import QUERY_ERRORS

RUNS = ROOT / "tests" / "released" / "0.2.0" / "runs"
TELLTALE = """
import pathlib
pathlib.Path(__file__).with_name("ran").touch()

def always(step, first):
    return True
"""


@pytest.fixture
def own_run(ray_cluster, tmp_path):
    (tmp_path / "mine.py").write_text(TELLTALE)
    saved(job(2, properties=["mine.py:always"], verdict={"sample": 0}), tmp_path)
    fpray.run(tmp_path / "job.yaml", tmp_path / "run", workers=1, quiet=True)
    (tmp_path / "ran").unlink()
    return tmp_path / "run"


def edit_manifest(folder, change):
    manifest = json.loads((folder / "run.json").read_text())
    change(manifest)
    (folder / "run.json").write_text(json.dumps(manifest))


def assert_refused(run, code):
    result = command("verify", run)
    assert result.code == 2 and code in result.err and "--trust-code" in result.err
    assert not list(run.parent.rglob("ran"))


def test_on_another_machine_it_takes_the_job_or_a_yes(own_run, tmp_path, monkeypatch):
    assert fpray.verify(own_run, quiet=True).passed
    (tmp_path / "ran").unlink()

    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "another user"))
    assert_refused(own_run, f"properties.source: {tmp_path}/mine.py:always")
    assert command("verify", own_run, "--trust-code").code == 0
    assert fpray.verify(own_run, job=tmp_path / "job.yaml", quiet=True).passed


def test_neither_other_code_nor_another_job_passes_for_what_was_run_here(own_run, tmp_path):
    (tmp_path / "mine.py").write_text(TELLTALE + "# Unpacked over it.")
    assert_refused(own_run, "mine.py:always")

    (tmp_path / "mine.py").write_text(TELLTALE)
    written = (own_run / "run.json").read_text()
    (own_run / "run.json").write_text(written.replace("mine.py:always", "mine.py:another"))
    assert_refused(own_run, "mine.py:another")

    (own_run / "run.json").write_text(written.replace(f'"{tmp_path}"', f'"{own_run}"'))
    (own_run / "mine.py").write_text(TELLTALE)
    assert_refused(own_run, f"{own_run}/mine.py:always")


@pytest.mark.parametrize(
    ("name", "block"), [("images", "model"), ("images", "explainer"), ("rules", "explainer"), ("sae", "explainer")]
)
def test_the_code_of_any_block_is_named(tmp_path, name, block):
    def name_code(manifest):
        for entry in manifest["experiments"].values():
            entry["settings"][block]["source"] = f"{tmp_path}/theirs.py:always"

    (tmp_path / "theirs.py").write_text(TELLTALE)
    edit_manifest(shutil.copytree(RUNS / name, tmp_path / "run"), name_code)
    assert_refused(tmp_path / "run", f"{block}.source: {tmp_path}/theirs.py:always")


@pytest.mark.slow
@pytest.mark.parametrize(("answer", "status"), [("\n", 2), ("y\n", 0)])
def test_a_terminal_is_asked(own_run, tmp_path, answer, status):
    keyboard, terminal = pty.openpty()
    environment = os.environ | {"XDG_STATE_HOME": str(tmp_path / "another user")}
    arguments = ["verify", own_run, "--workers", "1"]
    driver = subprocess.Popen([*FPRAY, *arguments], stdin=terminal, stderr=terminal, env=environment)
    os.close(terminal)
    os.write(keyboard, answer.encode())
    shown = b""
    with suppress(OSError):  # Which is how a terminal ends.
        while piece := os.read(keyboard, 1024):
            shown += piece
    os.close(keyboard)
    assert b"mine.py:always\r\nRun it? [y/N]" in shown
    assert driver.wait() == status and (tmp_path / "ran").exists() == (status == 0)


@pytest.mark.parametrize("arguments", [["status"], ["sql", "summary"], ["show", 0], ["report"], ["verify"]])
def test_a_manifest_leads_to_no_file_outside_its_folder(tmp_path, arguments):
    def list_another_file(manifest):
        manifest["commits"][0]["parts"]["other"] = ["../private.parquet", 1, 1]

    edit_manifest(shutil.copytree(RUNS / "rules", tmp_path / "run"), list_another_file)
    result = command(arguments[0], tmp_path / "run", *arguments[1:])
    assert result.code == 1 and "it lists ../private.parquet" in result.err


def test_links_in_a_folder_are_not_written_through(tmp_path):
    folder = shutil.copytree(RUNS / "rules", tmp_path / "run")
    (tmp_path / "private").write_text("mine")
    for name in ("report.html", ".lock"):
        (folder / name).unlink(missing_ok=True)
        (folder / name).symlink_to(tmp_path / "private")
    assert command("report", folder).code == command("status", folder).code == 0
    assert (tmp_path / "private").read_text() == "mine"


def test_a_reports_queries_reach_no_file_and_the_users_own_do(tmp_path):
    run = fpray.open(RUNS / "rules")
    views = Views([OpenedRun.in_folder(run.folder, run.manifest)])
    (tmp_path / "private.csv").write_text("a\n1")
    for query in (f"FROM '{tmp_path}/private.csv'", f"COPY (SELECT 1) TO '{tmp_path}/new.csv'"):
        with pytest.raises(QUERY_ERRORS, match="disabled"):
            views.query(query)
        assert command("sql", RUNS / "rules", query).code == 0
