"""The writer on toy tables, held against what a plain Parquet reader finds in the folder."""

import os
from unittest.mock import patch

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from fpray.core.errors import RunError
from fpray.store.folder import LocalFolder
from fpray.store.manifest import Entry, Facts, Manifest
from fpray.store.status import status
from fpray.store.writer import Result, Writer

SCHEMA = pa.schema({"input_id": pa.int64(), "error": pa.string()})


def entry(probe=1.0):
    return Entry(name="toy", inputs=10, identity={}, settings={}, facts=Facts(), probe=[probe])


def result(ids, failing=()):
    errors = ["no luck" if input_id in failing else None for input_id in ids]
    traces = pa.table({"input_id": ids, "error": errors}, SCHEMA)
    return Result(ids, {"traces": traces}, len(failing))


def manifest_in(path):
    return Manifest.read(LocalFolder(path))


def reopened(path):
    return Writer(LocalFolder(path), manifest_in(path))


def stored_ids(path):
    return sorted(pq.read_table(path / "traces")["input_id"].to_pylist())


@pytest.fixture
def writer(tmp_path):
    """Experiment `a` has inputs 0 to 3, of which 1 failed, and in a second commit 4, which failed. `b` has 9."""
    writer = Writer(LocalFolder(tmp_path), Manifest("toy"))
    writer.adopt("toy", {"a": entry(), "b": entry()}, {"traces": SCHEMA})
    writer.add("a", result(range(2, 4)), {"device": "cpu"})
    writer.add("a", result(range(2), failing=[1]), {"device": "cpu"})
    writer.flush()
    writer.add("a", result(range(4, 5), failing=[4]), None)
    writer.add("b", result(range(9, 10)), None)
    writer.flush()
    return writer


def test_a_flush_commits_one_part_for_each_experiment_in_the_order_of_its_inputs(writer, tmp_path):
    manifest = manifest_in(tmp_path)
    commits = [(commit.experiment, commit.inputs, len(commit.ranges), commit.errors) for commit in manifest.commits]
    assert commits == [("a", 4, 1, 1), ("a", 1, 1, 1), ("b", 1, 1, 0)]
    assert pq.read_table(tmp_path / manifest.parts("traces")[0].file)["input_id"].to_pylist() == [0, 1, 2, 3]
    assert manifest.experiments["a"].ran_on == [{"device": "cpu"}]


def test_results_count_only_once_they_are_flushed_and_then_once(writer, tmp_path):
    writer.add("a", result(range(7, 8)), None)
    assert manifest_in(tmp_path).missing("a") == [range(5, 10)]
    writer.flush()
    writer.flush()
    assert manifest_in(tmp_path).missing("a") == [range(5, 7), range(8, 10)]
    assert stored_ids(tmp_path) == [0, 1, 2, 3, 4, 7, 9]


def test_forgetting_errors_takes_back_only_the_failed_inputs(writer, tmp_path):
    writer.forget_errors("a", ["traces"], range(10))
    manifest = manifest_in(tmp_path)
    assert manifest.missing("a") == [range(1, 2), range(4, 10)] and manifest.errors("a") == 0
    assert stored_ids(tmp_path) == [0, 2, 3, 9]


def test_forgetting_an_experiment_deletes_its_parts_and_nobody_elses_file(writer, tmp_path):
    (tmp_path / "traces" / "_mine.parquet").touch()
    writer.forget(["a"])
    assert stored_ids(tmp_path) == [9] and manifest_in(tmp_path).done("a") == 0
    assert (tmp_path / "traces" / "_mine.parquet").exists()


def test_adopting_reads_no_part_that_is_as_it_was_listed(writer, tmp_path):
    later = reopened(tmp_path)
    with patch.object(later.folder, "read", wraps=later.folder.read) as read:
        assert later.adopt("toy", {"a": entry(), "b": entry()}, {"traces": SCHEMA}) == []
    assert later.manifest.parts("traces") and read.call_count == 0


def test_damage_that_no_listing_shows_is_never_written_into_a_new_part(writer, tmp_path):
    file = tmp_path / writer.manifest.parts("traces")[0].file
    before = file.stat()
    file.write_bytes(bytes(before.st_size))
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    wider = SCHEMA.append(pa.field("new", pa.int64()))
    with pytest.raises(RunError, match=r"is damaged\. Delete it"):
        reopened(tmp_path).adopt("toy", {"a": entry(), "b": entry()}, {"traces": wider})


def test_adopting_drops_what_is_damaged_and_what_another_model_gave(writer, tmp_path):
    damaged = writer.manifest.parts("traces")[1].file
    (tmp_path / damaged).write_bytes(b"not Parquet")
    assert reopened(tmp_path).adopt("toy", {"a": entry(), "b": entry(probe=2.0)}, {"traces": SCHEMA}) == [damaged]
    assert stored_ids(tmp_path) == [0, 1, 2, 3]
    assert manifest_in(tmp_path).experiments["a"].ran_on == [{"device": "cpu"}]


def test_adopting_a_further_column_gives_it_to_every_part(writer, tmp_path):
    wider = SCHEMA.append(pa.field("site", pa.string()))
    reopened(tmp_path).adopt("toy", {"a": entry(), "b": entry()}, {"traces": wider})
    assert [pq.read_schema(part) for part in (tmp_path / "traces").iterdir()] == [wider] * 3
    assert stored_ids(tmp_path) == [0, 1, 2, 3, 4, 9]


@pytest.mark.parametrize(("age", "interval"), [(10, 2), (1000, 50), (100_000, 120)])
def test_a_flush_is_due_after_a_twentieth_of_the_run_within_bounds(tmp_path, monkeypatch, age, interval):
    def set_clock(seconds):
        monkeypatch.setattr("time.monotonic", lambda: seconds)

    for waited, due in ((0.99 * interval, False), (1.01 * interval, True)):
        set_clock(0)
        writer = Writer(LocalFolder(tmp_path), Manifest("toy"))
        set_clock(age - waited)
        writer.flush()
        set_clock(age)
        assert writer.due is due


@pytest.mark.parametrize(("live", "states"), [(True, ["running", "waiting"]), (False, ["stopped", "not started"])])
def test_the_status_tells_the_state_and_the_time_left(writer, live, states):
    writer.forget(["b"])
    for commit in writer.manifest.commits:
        commit.seconds = 5
    begun, untouched = status(writer.manifest, live)
    assert [begun["state"], untouched["state"]] == states
    assert (begun["done"], begun["errors"], begun["inputs_per_second"], begun["seconds_left"]) == (5, 2, 0.5, 10)
    assert untouched["inputs_per_second"] is None and untouched["seconds_left"] is None


def files(path):
    return {file: file.read_bytes() for file in path.rglob("*") if file.is_file()}


def test_a_commit_knows_a_measurements_inputs_by_their_places(tmp_path):
    writer = Writer(LocalFolder(tmp_path), Manifest("toy"))
    writer.adopt("toy", {"a": entry()}, {"traces": SCHEMA})
    writer.add("a", result(range(20, 30), failing=[22])._replace(ids=range(10)), None)
    writer.flush()
    writer.forget_errors("a", ["traces"], range(20, 30))
    assert manifest_in(tmp_path).missing("a") == [range(2, 3)] and 22 not in stored_ids(tmp_path)


def test_tentative_changes_leave_no_trace_unless_they_are_confirmed(writer, tmp_path):
    (tmp_path / "report.html").write_text("the old results")
    before = files(tmp_path)
    for is_confirmed in (False, True):
        assert files(tmp_path) == before
        writer = reopened(tmp_path)
        with writer.tentatively():
            writer.adopt("toy", {"c": entry()}, {"traces": SCHEMA})
            writer.add("c", result(range(7, 8)), None)
            writer.flush()
            assert files(tmp_path).items() > before.items()
            if is_confirmed:
                writer.confirm()
    assert stored_ids(tmp_path) == [7] and not (tmp_path / "report.html").exists()


def test_a_report_goes_when_the_results_change_and_not_while_they_only_go_on_growing(writer, tmp_path):
    def survives(change):
        (tmp_path / "report.html").touch()
        change()
        return (tmp_path / "report.html").exists()

    def add(input_id):
        writer.add("b", result(range(input_id, input_id + 1)), None)
        writer.flush()

    writer = reopened(tmp_path)
    assert survives(lambda: writer.adopt("toy", {"a": entry(), "b": entry()}, {"traces": SCHEMA}))
    assert not survives(lambda: add(0))
    assert survives(lambda: add(1))
    assert not survives(lambda: writer.forget(["a"]))
