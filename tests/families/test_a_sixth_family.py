"""A family is one folder and one registration: a copy of the package gets `halving/`, and every command serves it."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import FPRAY, ROOT

import fpray

REGISTRY = "FAMILIES = {\n"
REGISTRATION = '    "halving": "fpray.families.halving",\n'


def package_with_halving(folder):
    package = shutil.copytree(ROOT / "fpray", folder / "fpray")
    shutil.copytree(Path(__file__).with_name("halving"), package / "families" / "halving")
    registry = package / "families" / "__init__.py"
    registry.write_text(registry.read_text().replace(REGISTRY, REGISTRY + REGISTRATION))


@pytest.mark.slow
def test_a_toy_family_runs_sums_up_verifies_and_reports(tmp_path):
    def command(*arguments):
        environment = os.environ | {"PYTHONPATH": str(tmp_path)}
        return subprocess.run([*FPRAY, *arguments], cwd=tmp_path, env=environment, capture_output=True, text=True)

    def rows(*arguments):
        done = command(*arguments, "--format", "json")
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    package_with_halving(tmp_path)
    # With the bar at 4: 40 ends at 5 and is certified, 24 ends at 3 and falls below it, and 7 is odd already.
    (tmp_path / "numbers.txt").write_text("40\n24\n7\n10\n")
    (tmp_path / "job.yaml").write_text("kind: halving\ndata: {source: numbers.txt}\n")

    printed = rows("run", "job.yaml", "--out", "run", "--workers", "1")
    (summary,) = rows("sql", "run", "summary")
    assert printed == [summary]
    assert (summary["inputs"], summary["preserved"], summary["certified"]) == (4, 0.75, 0.5)
    assert summary["conclusion"] == "the longest took 3 halvings."
    assert [tuple(row.values()) for row in rows("sql", "run", "odd-parts")] == [(3, 1), (5, 2), (7, 1)]

    assert command("report", "run").returncode == 0
    page = (tmp_path / "run" / "report.html").read_text()
    assert "Where the numbers end" in page and "down to 12" in page and "the longest took 3 halvings." in page

    # Without the family, the folder still gives what every run has.
    assert fpray.open(tmp_path / "run").sql("summary").select("certified, conclusion").fetchall() == [(0.5, None)]

    assert rows("verify", "run", "--workers", "1") == [{"name": "halving", "traces": 4, "certificates": 2, "failed": 0}]
    for part in (tmp_path / "run" / "steps").iterdir():
        steps = pq.read_table(part)
        forged = [11 if number == 12 else number for number in steps["number"].to_pylist()]
        pq.write_table(steps.set_column(steps.schema.get_field_index("number"), "number", pa.array(forged)), part)
    failed = command("verify", "run", "--workers", "1")
    assert failed.returncode == 1 and "step 1: number is stored as 11, and replays as 12" in failed.stdout
