"""Later stages: in which round each runs, and which are out of date when other work runs again."""

import pytest
from support import job

from fpray.job.experiment import plan_run
from fpray.job.file import load
from fpray.runner.resume import entry_for
from fpray.runner.stages import in_rounds, outdated
from fpray.store.manifest import Commit, Manifest

INPUTS = 40


@pytest.fixture(scope="module")
def experiments():
    """Two experiments. Each has a verdict, a stage that needs only its inputs, and one that reads results."""
    cases = [{"name": "a"}, {"name": "b", "seed": 1}]
    return plan_run(load(job(INPUTS, audit={}, cases=cases)))


def names(experiments):
    return [experiment.name for experiment in experiments]


def test_the_stages_that_read_results_wait_for_all_other_work(experiments):
    first, second = in_rounds(experiments)
    assert names(first) == ["a", "a: twins", "b", "b: twins"]
    assert names(second) == ["a: verdict", "a: audit", "b: verdict", "b: audit"]


def test_no_round_is_empty(experiments):
    a, _, _, its_audit = experiments[:4]
    assert list(map(names, in_rounds([a]))) == [["a"]]
    assert list(map(names, in_rounds([its_audit]))) == [["a: audit"]]


@pytest.mark.parametrize(
    ("unfinished", "expected"),
    [
        ([], []),
        (["a"], ["a: verdict", "a: audit"]),
        (["b: twins"], ["b: audit"]),
        (["a: twins", "b"], ["a: audit", "b: verdict", "b: audit"]),
        (["a: audit"], []),  # It resumes where it stopped.
    ],
    ids=str,
)
def test_a_stage_is_outdated_if_what_it_read_is_about_to_change(experiments, unfinished, expected):
    manifest = Manifest("features", {experiment.id: entry_for(experiment) for experiment in experiments})
    for experiment in experiments:
        done = INPUTS - 1 if experiment.name in unfinished else INPUTS
        manifest.commits.append(Commit(experiment.id, ranges=[(0, done)], errors=0, time=0, parts={}))
    assert [manifest.experiments[key].name for key in outdated(experiments, manifest)] == expected
