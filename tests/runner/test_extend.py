"""A higher `data.limit` in the same folder, held against a fresh run of the larger job."""

import shutil

import numpy as np
import pytest
from folders import assert_same_run, contents
from pyarrow.fs import LocalFileSystem
from support import ROOT, job, pixels

import fpray
from fpray.core import uris
from fpray.runner.shards import shards
from fpray.store.folder import LocalFolder

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("ray_cluster")]
RELEASED = ROOT / "tests" / "released" / "0.2.0"
SMALL = job(12, controls=["random_mask"], checks=["monotone"], verdict={"sample": 3, "donors": 2})
LARGER = {"data.limit": 20}


@pytest.fixture(scope="module", autouse=True)
def small_samples():
    """So that the samples of 12 inputs and of 20 differ."""
    with pytest.MonkeyPatch.context() as patched:
        patched.setattr("fpray.families.planning.CONTROLLED_INPUTS", 5)
        patched.setattr("fpray.families.planning.KEPT_INPUTS", 4)
        yield


@pytest.fixture(scope="module")
def small(ray_cluster, small_samples, tmp_path_factory):
    return fpray.run(SMALL, tmp_path_factory.mktemp("small"))


@pytest.fixture(scope="module")
def large(ray_cluster, small_samples, tmp_path_factory):
    return fpray.run(SMALL, tmp_path_factory.mktemp("large"), set=LARGER)


@pytest.fixture
def copy(small, tmp_path):
    return shutil.copytree(small.folder.root, tmp_path / "run")


@pytest.fixture
def dealt_out(monkeypatch):
    """The ids that were sent to workers, for each experiment and stage in turn."""
    ids = []

    def noting(gaps, size):
        ids.append({input_id for gap in gaps for input_id in gap})
        return shards(gaps, size)

    monkeypatch.setattr("fpray.runner.run.shards", noting)
    return ids


def inputs_in(run, table):
    return {input_id for (input_id,) in run.sql(f"SELECT input_id FROM {table}").fetchall()}


def test_only_new_inputs_run_and_those_that_join_a_sample(small, large, copy, dealt_out):
    (copy / "report.html").write_text("of 12 inputs")
    fpray.run(SMALL, copy, set=LARGER)
    assert_same_run(copy, large.folder.root)
    assert not (copy / "report.html").exists()

    joining = set()
    for table in ("controls", "checks", "samples"):
        assert inputs_in(small, table) - inputs_in(large, table)
        joining |= inputs_in(large, table) - inputs_in(small, table)
    assert joining & set(range(12)) and dealt_out[0] == joining | set(range(12, 20)) != set(range(20))


def test_a_kill_at_any_write_or_deletion_leaves_one_of_the_two_runs(small, large, copy, tmp_path, monkeypatch):
    moments = []

    def with_a_copy_before(change):
        def changing(folder, *arguments):
            moments.append(shutil.copytree(folder.root, tmp_path / f"killed-{len(moments)}"))
            change(folder, *arguments)

        return changing

    (copy / "report.html").write_text("of 12 inputs")
    with monkeypatch.context() as patched:
        patched.setattr(LocalFolder, "write", with_a_copy_before(LocalFolder.write))
        patched.setattr(LocalFolder, "delete", with_a_copy_before(LocalFolder.delete))
        fpray.run(SMALL, copy, set=LARGER)

    before = [folder for folder in moments if fpray.open(folder).manifest == small.manifest]
    after = moments[len(before) :]
    assert not any(fpray.open(folder).damaged() for folder in moments)
    assert not any((folder / "report.html").exists() for folder in after)
    for folder in (before[-1], after[0]):
        fpray.run(SMALL, folder, set=LARGER)
        assert_same_run(folder, large.folder.root)


def test_a_run_that_lacks_a_part_is_extended_too(large, copy):
    min(copy.glob("steps/*")).unlink()
    fpray.run(SMALL, copy, set=LARGER)
    assert_same_run(copy, large.folder.root)


def test_an_unfinished_extension_is_extended_further(large, copy, monkeypatch):
    def interrupted(*arguments):
        raise KeyboardInterrupt

    with monkeypatch.context() as patched, pytest.raises(KeyboardInterrupt):
        patched.setattr("fpray.runner.progress.Meter.advance", interrupted)
        fpray.run(SMALL, copy, set={"data.limit": 16})
    (status,) = fpray.open(copy).status()
    assert 0 < status["done"] < status["inputs"] == 16
    fpray.run(SMALL, copy, set=LARGER)
    assert_same_run(copy, large.folder.root)


def test_it_works_in_object_storage(large, copy, monkeypatch):
    monkeypatch.setattr("fpray.store.remote.SETTLING_SHARE", 0)
    monkeypatch.setattr(uris, "resolve", lambda uri: (LocalFileSystem(), uri.removeprefix("s3://bucket").rstrip("/")))
    fpray.run(SMALL, f"s3://bucket{copy}", set=LARGER)
    assert_same_run(copy, large.folder.root)


def test_other_rows_or_fewer_are_no_extension(copy, tmp_path):
    x, y = pixels(20)
    x[3] = 0
    np.savez(tmp_path / "other.npz", image=x, label=y)
    before = contents(copy)
    for change in ({"data.limit": 11}, {"data.limit": None, "data.source": tmp_path / "other.npz"}):
        with pytest.raises(fpray.JobError, match="the data had 12 inputs"):
            fpray.run(SMALL, copy, set=change)
    assert contents(copy) == before


def test_a_sweep_of_limits_moves_up_and_without_controls_redoes_no_row_of_a_table(tmp_path, dealt_out):
    table = RELEASED / "jobs" / "table.yaml"
    plain = {"controls": [], "verdict.sample": 0}
    fpray.run(table, tmp_path, set=plain | {"sweep": {"data.limit": [6, 12]}})
    run = fpray.run(table, tmp_path, set=plain | {"sweep": {"data.limit": [9, None]}})
    assert dealt_out[2:] == [set(range(6, 9)), set(range(12, 40))] and len(run.sql("FROM traces")) == 49


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("rules", {"data.limit": 8, "verdict.sample": 2}),
        ("prototypes", {"data.limit": 12}),
        pytest.param("images", {"data.limit": 9, "verdict.sample": 0}, marks=pytest.mark.slow),
        pytest.param("audit", {"data.limit": 44, "verdict.sample": 0}, marks=pytest.mark.slow),
    ],
)
def test_a_folder_of_0_2_0_is_extended(tmp_path, monkeypatch, dealt_out, name, change):
    monkeypatch.setattr("fpray.families.planning.CONTROLLED_INPUTS", 200)
    monkeypatch.setattr("fpray.families.planning.KEPT_INPUTS", 100)
    folder = shutil.copytree(RELEASED / "runs" / name, tmp_path / "extended")
    fpray.run(RELEASED / "jobs" / f"{name}.yaml", folder, set=change)
    assert min(dealt_out[0]) >= 6
    fpray.run(RELEASED / "jobs" / f"{name}.yaml", tmp_path / "fresh", set=change)
    assert_same_run(folder, tmp_path / "fresh")


@pytest.mark.slow
@pytest.mark.parametrize("name", ["sae", "rationales"])
def test_without_its_limit_a_job_on_prompts_ends_as_the_released_run(tmp_path, dealt_out, name):
    path = RELEASED / "jobs" / f"{name}.yaml"
    as_released = {"evaluation.texts": 0} if name == "sae" else {}
    fpray.run(path, tmp_path, set=as_released | {"data.limit": 2, "max_errors": 1}, workers=1)
    fpray.run(path, tmp_path, set=as_released, workers=1)
    assert dealt_out == [{0, 1}, {2, 3, 4}]
    assert_same_run(tmp_path, RELEASED / "runs" / name)
