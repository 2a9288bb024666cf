"""A model that knows the labels under another reading is refused, and one that is near chance is told so."""

import numpy as np
import pytest
from labelling import advised, brightest, images_of, labelled_job, labels_and_predictions, planned
from support import records
from torchvision.datasets import ImageFolder

import fpray
from fpray.families.label_check import Predictor, check_labels
from fpray.inputs.classes import ModelClasses
from fpray.inputs.image.medium import ImageMedium
from fpray.inputs.labels import Relabelled
from fpray.inputs.memory import InMemory

AS_TEXT = sorted(range(12), key=str)
"""The label of each output."""


def checked(predictions, labels, n_classes, reading=None, names=None):
    net, classes = brightest(n_classes).requires_grad_(False), ModelClasses(n_classes, names)
    source = Relabelled(InMemory(images_of(predictions, n_classes), labels), classes, reading)
    return check_labels(source, classes, Predictor(ImageMedium((1, 1, n_classes)), net, net[1].weight.dtype, ""))


def noisy(classes, n_classes, accuracy, random):
    return np.where(random.random(len(classes)) < accuracy, classes, random.integers(n_classes, size=len(classes)))


def test_folders_that_torchvision_numbered_are_refused_and_the_advice_works(tmp_path):
    job = labelled_job(tmp_path, "folders", list(range(12)) * 2, AS_TEXT * 2, 12)
    with pytest.raises(fpray.JobError, match="17% of 24 sampled inputs, but for 100% if") as refusal:
        planned(job, {"data.limit": 1})
    theirs, ours = advised(refusal)
    assert list(theirs) == ["model.classes"]

    targets = ImageFolder(job["data"]["source"]).targets
    for setting in (theirs, {"data.labels": "sorted-as-text"}):
        plan = planned(job, setting).plan
        assert labels_and_predictions(plan) == (targets, targets) and not plan.notes
    assert planned(job, ours).id != planned(job, {"data.labels": "sorted-as-text"}).id


@pytest.mark.parametrize(
    ("label_of_output", "shares", "accuracy", "reading"),
    [
        (AS_TEXT, [1] * 12, 0.5, "sorted as text"),
        (AS_TEXT, [40, 40] + [2] * 10, 0.95, "sorted as text"),
        (AS_TEXT, [1] * 11 + [0], 0.9, "sorted as text"),
        (range(1, 6), [1, 1, 1, 1, 0], 0.6, "from 1"),
        ([-1, 0], [1, 1], 0.9, "rising order"),
    ],
    ids=["a weak model", "most rows are read right", "a folder is absent", "the last class is absent", "-1 and 0"],
)
def test_other_readings_are_found(label_of_output, shares, accuracy, reading):
    random = np.random.default_rng(0)
    classes = np.sort(random.choice(len(shares), 600, p=np.divide(shares, sum(shares))))
    predictions = noisy(classes, len(shares), accuracy, random)
    with pytest.raises(fpray.JobError, match=reading):
        checked(predictions, np.array(label_of_output)[classes], len(shares))


@pytest.mark.parametrize("kind", ["features", "rules"])
def test_a_model_of_tables_is_tried_too(tmp_path, kind):
    job = labelled_job(tmp_path, "csv", [0, 1, 2] * 10, [1, 2, 3] * 10, 4)
    if kind == "rules":
        job |= {"kind": "rules", "explainer": {}}
    with pytest.raises(fpray.JobError, match="0% of 30 sampled inputs, but for 100% if") as refusal:
        planned(job)
    assert labels_and_predictions(planned(job, advised(refusal)[0]).plan) == ([0, 1, 2] * 10, [0, 1, 2] * 10)


def test_names_in_the_wrong_order_are_found():
    with pytest.raises(fpray.JobError, match=r'model\.classes: \["cat", "dog"\]'):
        checked([0, 1] * 20, ["cat", "dog"] * 20, 2, names=["dog", "cat"])


def test_a_model_that_knows_nothing_is_never_refused():
    random = np.random.default_rng(0)
    for _ in range(150):
        n_classes = random.choice([3, 5, 12])
        n_rows = random.choice([1, 3, 8, 20, 80])
        label_shares, prediction_shares = (random.dirichlet([0.5] * count) for count in (n_classes - 1, n_classes))
        labels = 1 + random.choice(n_classes - 1, n_rows, p=label_shares)
        checked(random.choice(n_classes, n_rows, p=prediction_shares), labels, n_classes)


@pytest.mark.parametrize(
    ("predictions", "labels"),
    [([1] * 300, [1] * 297 + [2] * 3), ([1, 1, 0] * 100, [1] * 300), ([0, 1, 0], [1, 2, 1])],
    ids=["one answer, mostly right", "one class", "three rows"],
)
def test_too_little_evidence_gives_neither_a_refusal_nor_a_note(predictions, labels):
    assert checked(predictions, labels, 3) is None


def test_one_answer_that_would_mostly_be_right_under_another_reading_is_no_skill():
    assert "under every usual reading" in checked([0] * 300, [1] * 280 + [2] * 20, 3)


@pytest.mark.parametrize("shares", [[1] * 10, [1, 1], [19, 1]])
def test_a_fair_model_gets_no_note(shares):
    for seed in range(5):
        random = np.random.default_rng(seed)
        labels = random.choice(len(shares), 300, p=np.divide(shares, sum(shares)))
        assert checked(noisy(labels, len(shares), 0.35, random), labels, len(shares)) is None


def test_a_chosen_reading_is_kept_and_the_note_names_the_better_one():
    note = checked([0, 1, 2] * 40, [1, 2, 3] * 40, 4, "from-0")
    assert "0% of 120" in note and "`data.labels: from-1`" in note


@pytest.mark.parametrize("is_near_chance", [False, True])
def test_the_summary_points_to_the_preprocessing(is_near_chance):
    labels = [0, 1, 2, 3] * 30
    inputs = images_of([0] * 120 if is_near_chance else labels, 4)
    traced = fpray.trace(brightest(4), inputs, "random", labels=labels, set={"verdict.sample": 0, "controls": []})
    assert ("preprocessing" in records(traced, "summary")[0]["conclusion"]) == is_near_chance
    assert [row["topic"] for row in records(traced, "advice")].count("data") == is_near_chance
