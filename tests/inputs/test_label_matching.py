"""The data's labels become the model's classes by name, or are refused."""

import json
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import encoded, pixels

import fpray
from fpray.inputs.classes import ModelClasses
from fpray.inputs.image.source import open_images
from fpray.inputs.labels import Relabelled
from fpray.inputs.memory import InMemory
from fpray.inputs.settings import Data
from fpray.inputs.text.source import open_texts

X, _ = pixels(2)


def source(path):
    return open_images(Data(source=str(path)), Path())


def match_labels(images, n_classes, classes, aliases=None):
    return Relabelled(images, ModelClasses(n_classes, classes, aliases or {}))


def test_named_folders_are_matched_by_name_or_refused(tmp_path):
    for name in ("ankle_boot", "T-shirt top"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "a.png").write_bytes(encoded(X[0]))
    images = source(tmp_path)
    matched = match_labels(images, 3, ["Bag", "Ankle boot", "T-shirt/top"])
    assert [row.columns["label"] for row in matched.read([0, 1])] == [2, 1]
    with pytest.raises(fpray.JobError, match="no class named `ankle_boot`"):
        match_labels(images, 2, ["Bag", "T-shirt/top"])
    with pytest.raises(fpray.JobError, match=r"model\.classes"):
        match_labels(images, 2, None)


def test_names_that_differ_only_in_a_sign_are_never_merged(tmp_path):
    np.savez(tmp_path / "a.npz", image=X[:2], label=["HER2+", "HER2-"])
    images = source(tmp_path / "a.npz")
    assert [row.columns["label"] for row in match_labels(images, 2, ["HER2-", "HER2+"]).read([0, 1])] == [1, 0]
    with pytest.raises(fpray.JobError, match="no class named `HER2-`"):
        match_labels(images, 2, ["her2+", "other"])


def test_a_label_may_be_one_of_the_synonyms_of_a_class_or_an_alias(tmp_path):
    np.savez(tmp_path / "a.npz", image=X, label=["tabby_cat", "n01440764"])
    classes = ["tench", "goldfish", "tabby, tabby cat"]
    matched = match_labels(source(tmp_path), 3, classes, aliases={"n01440764": 0})
    assert [row.columns["label"] for row in matched.read([0, 1])] == [2, 0]


def test_the_work_of_matching_names_grows_only_as_their_number():
    class Counted(str):
        uses = 0
        __hash__ = str.__hash__

        def __eq__(self, other):
            Counted.uses += 1
            return super().__eq__(other)

    n_classes = 21_000
    model = ModelClasses(n_classes, [Counted(f"Class {number}, synonym {number}") for number in range(n_classes)])
    labels = [f"synonym_{number}" for number in reversed(range(n_classes))]
    matched = Relabelled(InMemory(range(n_classes), labels), model)
    assert [row.columns["label"] for row in matched.read(range(n_classes))] == list(reversed(range(n_classes)))
    assert Counted.uses < 10 * n_classes
    with pytest.raises(fpray.JobError, match="no class named `zzz`") as refusal:
        Relabelled(InMemory(range(1), ["zzz"]), model)
    assert len(str(refusal.value)) < 300


@pytest.mark.parametrize(("names", "labels"), [(["positive", "negative"], [1, 0]), (["pos", "neg"], [0, 1])])
def test_the_names_that_a_table_records_count_if_the_model_has_them(tmp_path, names, labels):
    described = {"huggingface": json.dumps({"info": {"features": {"label": {"names": names}}}})}
    pq.write_table(pa.table({"text": ["great", "dull"], "label": [0, 1]}, metadata=described), tmp_path / "a.parquet")
    source = open_texts(Data(source="a.parquet"), tmp_path)
    relabelled = Relabelled(source, ModelClasses(2, ["NEGATIVE", "POSITIVE"]))
    assert [row.columns["label"] for row in relabelled.read([0, 1])] == labels
    assert bool(relabelled.digest([0, 1])) == (labels == [1, 0])


def test_labels_of_minus_one_and_zero_are_in_doubt():
    with pytest.raises(fpray.JobError, match="-1 could be a class"):
        Relabelled(InMemory(["a", "b"], [-1, 0]), ModelClasses(2))
