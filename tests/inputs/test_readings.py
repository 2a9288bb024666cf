"""Labels are read alike in every source, against all of it, and the advice of each refusal works."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from labelling import (
    FORMS,
    advised,
    brightest,
    images_of,
    labelled_job,
    labels_and_predictions,
    planned,
    rows_of,
    zeros,
)
from sklearn.tree import DecisionTreeClassifier

import fpray

DOUBTFUL = {
    "signs": [-1, 1],
    "signs and zero": [-1, 0, 1],
    "from 1": [1, 2, 3],
    "gaps": [0, 5, 20],
    "negative": [-2, -1, 0, 1, 2],
    "names": ["no", "yes"],
}
"""The label of each of the model's classes."""
PLAIN = {
    "booleans": ([False, True], [0, 1]),
    "booleans as text": (["FALSE", "TRUE"], [0, 1]),
    "NA": (["0", "2", "NA"], [0, 2, None]),
    "floats as text": (["0.0", "2.0", "nan"], [0, 2, None]),
    "no label": ([-1, 0, 1, 2], [None, 0, 1, 2]),
    "a class is absent": ([0, 2], [0, 2]),
}
"""Labels for a model of three classes, and what they are read as."""


def traced_labels(model, inputs, labels, overrides=None):
    explainer = {"name": "random"} if inputs.ndim > 2 else {"name": "random", "baseline": zeros(inputs.shape[1])}
    keys = {"verdict.sample": 0, "controls": [], "max_steps": 1} | (overrides or {})
    return fpray.trace(model, inputs, explainer, labels=labels, set=keys).traces["label"].to_pylist()


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("case", DOUBTFUL)
def test_doubtful_labels_are_refused_whatever_the_limit_and_the_advice_works(tmp_path, form, case):
    labels = DOUBTFUL[case]
    job = labelled_job(tmp_path, form, range(len(labels)), labels, len(labels))
    with pytest.raises(fpray.JobError, match=r"model\.classes") as refusal:
        planned(job)
    with pytest.raises(fpray.JobError) as under_a_limit:
        planned(job, {"data.limit": 1})
    assert str(under_a_limit.value) == str(refusal.value)

    first, *others = advised(refusal)
    found, predictions = labels_and_predictions(planned(job, first).plan)
    assert found == predictions
    assert len({planned(job, setting).id for setting in [first, *others]}) == 1 + len(others)


@pytest.mark.parametrize("case", DOUBTFUL)
def test_trace_reads_doubtful_labels_as_a_file_does(case):
    labels = DOUBTFUL[case]
    classes = list(range(len(labels)))
    arguments = (brightest(len(labels)), images_of(classes, len(labels)), labels)
    with pytest.raises(fpray.JobError) as refusal:
        traced_labels(*arguments)
    assert traced_labels(*arguments, advised(refusal)[0]) == classes


@pytest.mark.parametrize("form", [*FORMS, "trace"])
@pytest.mark.parametrize("case", PLAIN)
def test_plain_labels_need_no_key(tmp_path, form, case):
    labels, expected = PLAIN[case]
    predictions = [0] * len(labels)
    if form == "trace":
        assert traced_labels(brightest(3), images_of(predictions, 3), labels) == expected
    else:
        assert labels_and_predictions(planned(labelled_job(tmp_path, form, predictions, labels, 3)).plan)[0] == expected


@pytest.mark.parametrize(
    ("labels", "classes", "expected"),
    [
        (["EU", "NA"], ["NA", "EU"], [1, 0]),
        (["EU", "NA"], ["AS", "EU"], [1, None]),
        ([True, False], ["true", "false"], [0, 1]),
        ([True, False], ["healthy", "ill"], [1, 0]),
        (pd.Series([1, None], dtype="boolean"), ["healthy", "ill"], [1, None]),
        (pd.Series(["ill", None], dtype="string"), ["healthy", "ill"], [1, None]),
    ],
)
def test_a_mark_is_a_class_only_if_the_model_has_it(labels, classes, expected):
    assert traced_labels(brightest(2), images_of([0, 1], 2), labels, {"model.classes": classes}) == expected


def test_none_among_names_is_not_dropped():
    with pytest.raises(fpray.JobError, match="no class named `None`"):
        traced_labels(brightest(2), images_of([0, 1], 2), ["None", "ill"], {"model.classes": ["healthy", "ill"]})


@pytest.mark.parametrize("labels", [[-1, 0, 1], [1, 2, 3], [0, 5, 20]])
def test_the_advice_works_for_a_model_that_has_names_of_its_own(labels):
    rows = pd.DataFrame(rows_of(range(3), 3)).add_prefix("x")
    fitted_on_codes = DecisionTreeClassifier().fit(rows, [0, 1, 2])
    named = {"model.classes": ["low", "middle", "high"]}
    for arguments, keys in [((fitted_on_codes, rows), {}), ((brightest(3), images_of(range(3), 3)), named)]:
        with pytest.raises(fpray.JobError, match=r"data\.labels") as refusal:
            traced_labels(*arguments, labels, keys)
        assert traced_labels(*arguments, labels, keys | advised(refusal)[0]) == [0, 1, 2]


def test_rules_match_the_whole_source_too(tmp_path):
    job = labelled_job(tmp_path, "csv", [0, 1, 2] * 3, [1, 2, 3] * 3, 3, limit=2) | {"kind": "rules", "explainer": {}}
    with pytest.raises(fpray.JobError, match="label 3") as refusal:
        planned(job)
    assert labels_and_predictions(planned(job, advised(refusal)[0]).plan) == ([0, 1], [0, 1])


@pytest.mark.parametrize("keys", [{"model.classes": ["-1", "0", "1"]}, {"data.labels": "sorted"}])
def test_an_id_tells_minus_one_from_a_blank_once_it_is_a_class(tmp_path, keys):
    ids = set()
    for second in (-1, np.nan):
        ids.add(planned(labelled_job(tmp_path, "npz", [0, 0, 1, 2], [-1, second, 0, 1], 3), keys).id)
    assert len(ids) == 2


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        ({"data.labels": "from-1"}, "`from-1` means .* the labels 0 and 1 don't fit"),
        ({"data.labels": "from-0", "data.source": "bare.npz"}, "no effect"),
    ],
)
def test_a_reading_that_does_not_fit_is_refused(tmp_path, monkeypatch, data, cause):
    monkeypatch.chdir(tmp_path)
    np.savez("bare.npz", image=rows_of([0, 1], 2)[:, None])
    with pytest.raises(fpray.JobError, match=cause):
        planned(labelled_job(tmp_path, "npz", [0, 1], [0, 1], 2), data)


@pytest.mark.parametrize("labels", [[{"a": 1}, {"a": 0}], [[0], [0, 1]], [[1, 0], [0, 1]]])
def test_a_struct_or_a_list_is_no_label(tmp_path, labels):
    for inputs in (images_of([0, 1], 2), rows_of([0, 1], 2)):
        with pytest.raises(fpray.JobError, match="one class"):
            traced_labels(brightest(2), inputs, labels)
    job = labelled_job(tmp_path, "table.parquet", [0, 1], [0, 1], 2)
    pq.write_table(pa.table({"x0": [1, 0], "x1": [0, 1], "label": labels}), job["data"]["source"])
    with pytest.raises(fpray.JobError, match="`label` must hold one class"):
        planned(job)


def test_naming_the_default_reading_keeps_the_id(tmp_path):
    job = labelled_job(tmp_path, "npz", [0, 1], [1, 2], 3)
    assert planned(job).id == planned(job, {"data.labels": "from-0"}).id != planned(job, {"data.labels": "from-1"}).id


class Autoencoder(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.prototypes = torch.nn.Parameter(torch.eye(2))

    def encode(self, x):
        return x.flatten(1)

    def decode(self, z):
        return z[:, None, None]


class Classifying(Autoencoder):
    def forward(self, x):
        return self.encode(x)


@pytest.mark.parametrize("model", [Autoencoder, Classifying])
def test_prototypes_read_labels_alike(model):
    def traced(labels, keys=None):
        return fpray.trace(model(), images_of([0, 1], 2), kind="prototypes", labels=labels, set=keys).traces

    with pytest.raises(fpray.JobError, match="-1 could be a class") as refusal:
        traced([-1, 1])
    assert traced([-1, 1], advised(refusal)[0])["label"].to_pylist() == [0, 1]
    assert traced([1, 2], {"data.labels": "from-1"})["label"].to_pylist() == [0, 1]
    assert traced(["NA", "1"])["label"].to_pylist() == [None, 1]


def test_a_ragged_list_of_images_is_refused():
    with pytest.raises(fpray.JobError, match=r"item 0 has \(1, 1, 2\) and item 1 has \(1, 1, 3\)"):
        fpray.trace(brightest(2), [images_of([0], 2)[0], images_of([0], 3)[0]], "random")
