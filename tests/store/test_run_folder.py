"""Both kinds of folder keep the same promises. A directory stands in for the remote one's bucket."""

import json
import time

import pytest
from pyarrow.fs import LocalFileSystem

from fpray.core import uris
from fpray.core.errors import JobError, RunError
from fpray.store.folder import LocalFolder
from fpray.store.remote import RemoteFolder, open_folder


@pytest.fixture
def bucket(tmp_path, monkeypatch):
    """The URI of `tmp_path`."""
    monkeypatch.setattr("fpray.store.remote.LEASE_SECONDS", 1.5)
    monkeypatch.setattr("fpray.store.remote.RENEWAL_SHARE", 1)  # No renewal gets in the way of a test's own writes.
    monkeypatch.setattr(uris, "resolve", lambda uri: (LocalFileSystem(), uri.removeprefix("s3://bucket").rstrip("/")))
    (tmp_path / "table").mkdir()
    return f"s3://bucket{tmp_path}"


@pytest.fixture(params=["local", "remote"])
def location(request, bucket, tmp_path):
    return tmp_path if request.param == "local" else bucket


def test_files_are_written_listed_replaced_and_deleted(location, tmp_path):
    folder = open_folder(location)
    assert folder.read("table/part") is None and folder.sizes("nothing") == {}
    folder.write("table/part", b"the first")
    folder.write("table/part", b"new")
    folder.write("table/.hidden", b"")
    assert folder.read("table/part") == (tmp_path / "table" / "part").read_bytes() == b"new"
    assert folder.sizes("table") == {"table/part": 3}
    folder.delete("table/part")
    folder.delete("table/part")
    assert not (tmp_path / "table" / "part").exists()


def test_a_folder_is_in_use_for_as_long_as_it_is_locked(location):
    onlooker = open_folder(location)
    assert not onlooker.in_use()
    with open_folder(location).locked():
        assert onlooker.in_use()
    assert not onlooker.in_use()


def test_a_local_folder_has_one_writer(tmp_path):
    with LocalFolder(tmp_path).locked(), pytest.raises(JobError, match="another fpray"), LocalFolder(tmp_path).locked():
        pass


def test_a_failed_write_leaves_the_old_file(tmp_path, monkeypatch):
    def disk_full(descriptor):
        raise OSError(28, "No space left on device")

    folder = LocalFolder(tmp_path)
    folder.write("file", b"old")
    monkeypatch.setattr("os.fsync", disk_full)
    with pytest.raises(RunError, match="No space left"):
        folder.write("file", b"new")
    assert folder.read("file") == b"old" and folder.sizes() == {"file": 3}


def test_a_lease_that_is_not_renewed_runs_out_whatever_its_clock_says(bucket, tmp_path):
    (tmp_path / ".lease").write_text(json.dumps({"owner": "dead", "time": time.time() + 1000}))
    began = time.monotonic()
    with RemoteFolder(bucket).locked():
        assert time.monotonic() - began > 1.5
        assert json.loads((tmp_path / ".lease").read_text())["owner"] != "dead"


def test_a_driver_whose_lease_was_taken_neither_writes_nor_deletes(bucket, tmp_path):
    folder = RemoteFolder(bucket)
    with folder.locked(), pytest.raises(RunError, match="taken over"):
        (tmp_path / ".lease").write_text('{"owner": "another"}')
        folder.write("run.json", b"{}")
    assert not (tmp_path / "run.json").exists() and (tmp_path / ".lease").exists()


@pytest.mark.parametrize("uri", ["s3://key:secret@bucket/run", "s3://bucket?key=secret", "https://secret/run"])
def test_any_other_uri_is_refused_and_not_repeated(uri):
    with pytest.raises(JobError, match="must be s3://") as refusal:
        open_folder(uri)
    assert "secret" not in str(refusal.value)
