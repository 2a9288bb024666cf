"""A report tells nothing of where its author keeps things."""

import json
import re
import shutil
from base64 import b64decode

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import ROOT

import fpray
from fpray.report.paths import shortened, shortened_apart

RUNS = ROOT / "tests" / "released" / "0.2.0" / "runs"
HOME = "/home/Jane Secret/work"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("/home/jane/a.csv", "…/a.csv"),
        ("No such file: '/home/Jane Doe/My Data (old)/a.png'", "No such file: '…/a.png'"),
        ("/home/o'brien/nets.py, line 3, raised in /opt/lib/b.py", "…/nets.py, line 3, raised in …/b.py"),
        ("('/a/b','/c/d') or '/e/f' or /g/h is not /i/j", "('…/b','…/d') or '…/f' or …/h is not …/j"),
        ("background=/data/a.csv seed=1", "background=…/a.csv seed=1"),
        ("file:///home/jane/a.csv", "file://…/a.csv"),
        ("T-shirt/top, 1 / 2, </s>, ../a/b, ~/a/b, s3://bucket/a/b, hf:owner/name", None),
    ],
)
def test_a_path_is_cut_to_its_end_and_nothing_else_is(text, expected):
    assert shortened(text) == (expected or text)


def test_paths_that_differ_stay_different():
    assert shortened_apart(["/x/a/run", "/x/b/run", "runs/c"]) == ["…/a/run", "…/b/run", "runs/c"]


def with_paths_everywhere(name, folder):
    shutil.copytree(RUNS / name, folder)
    written = (folder / "run.json").read_text().replace("../", f"{HOME}/")
    manifest = json.loads(written)
    for entry in manifest["experiments"].values():
        entry["name"] += f" background={HOME}/others.csv"
    for commit in manifest["commits"]:
        part = commit["parts"].get("traces")
        if part and commit["errors"]:
            traces = pq.read_table(folder / part[0])
            errors = [error and f"can't read '{HOME}/broken.png'" for error in traces["error"].to_pylist()]
            traces = traces.set_column(traces.column_names.index("error"), "error", pa.array(errors))
            pq.write_table(traces, folder / part[0])
            part[1] = (folder / part[0]).stat().st_size
    (folder / "run.json").write_text(json.dumps(manifest))
    return folder


@pytest.mark.parametrize(
    ("names", "still_told"),
    [(["images"], "…/broken.png"), (["prototypes"], "…/clothes.parquet"), (["rules", "rules"], "…/1/run")],
)
def test_no_absolute_path_is_on_the_page_or_in_its_charts(tmp_path, names, still_told):
    folders = [with_paths_everywhere(name, tmp_path / str(number) / "run") for number, name in enumerate(names)]
    page = fpray.open(*folders).html()
    charts = [b64decode(chart).decode() for chart in re.findall(r"svg\+xml;base64,([^\"]+)", page)]
    assert still_told in page and any("others.csv" in chart for chart in charts)
    for text in (page, *charts):
        assert not [path for path in ("/home", "Jane Secret", "/tmp/", str(tmp_path), str(ROOT)) if path in text]
