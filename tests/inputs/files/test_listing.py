"""A source means the same files on a disk and in a bucket."""

import pytest
from pyarrow.fs import LocalFileSystem, SubTreeFileSystem

from fpray.core import uris
from fpray.core.errors import JobError
from fpray.inputs.files.listing import find_files

NAMES = ["a.csv", "b/c.csv", "b/d.txt", "b/.hidden.csv", "__MACOSX/a.csv", "out/run.json", "out/traces/x.parquet"]


@pytest.fixture(params=["bucket/data", "s3://bucket/data"])
def root(request, tmp_path, monkeypatch):
    """Each file holds its own name. A folder stands in for the object store."""
    for name in NAMES:
        path = tmp_path / "bucket" / "data" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(name)
    store = SubTreeFileSystem(str(tmp_path), LocalFileSystem())
    monkeypatch.setattr(uris, "resolve", lambda uri: (store, uri.removeprefix("s3://")))
    return request.param


@pytest.mark.parametrize(
    ("below_root", "expected"),
    [
        ("/", {"a.csv": b"a.csv", "b/c.csv": b"b/c.csv", "b/d.txt": b"b/d.txt", "out/run.json": b"out/run.json"}),
        ("/b/*.csv", {"c.csv": b"b/c.csv"}),
        ("/b/d.txt", {"d.txt": b"b/d.txt"}),
    ],
)
def test_hidden_files_and_a_runs_results_are_left_out(root, tmp_path, below_root, expected):
    files = find_files(root + below_root, tmp_path)
    assert [(path.as_posix(), file.read()) for path, file in files.items()] == list(expected.items())


def test_a_pattern_that_matches_nothing_is_refused(root, tmp_path):
    with pytest.raises(JobError, match="there is nothing at"):
        find_files(f"{root}/*.npz", tmp_path)
