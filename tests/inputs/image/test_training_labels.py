"""A new model's classes come from the whole of its data, read as a run would read them."""

import numpy as np
import pytest
from labelling import advised

import fpray
from fpray.job.experiment import plan_training
from fpray.job.file import load


def training(folder, labels, overrides=None):
    """Image `k` has the brightness `k`."""
    images = np.arange(len(labels), dtype=np.uint8)[:, None, None].repeat(4, 1).repeat(4, 2)
    np.savez(folder / "data.npz", image=images, label=labels)
    job = {"data": {"source": str(folder / "data.npz")}, "model": {"source": "small-cnn"}, "training": {}}
    (experiment,) = plan_training(load(job, overrides, training=True))
    return experiment


def classes_by_row(experiment):
    rows = experiment.plan.source.read(range(experiment.plan.n_inputs))
    return dict(sorted((int(row.input[0, 0]), row.columns["label"]) for row in rows))


@pytest.mark.parametrize("labels", [[-1, 1], [-1, 0, 1], [-2, -1, 0, 1]])
def test_negative_labels_are_never_dropped_in_silence(tmp_path, labels):
    with pytest.raises(fpray.JobError) as refusal:
        training(tmp_path, labels * 10)
    for setting in (advised(refusal)[0], {"data.labels": "sorted"}):
        experiment = training(tmp_path, labels * 10, setting)
        assert list(classes_by_row(experiment).values()) == list(range(len(labels))) * 10
        assert list(experiment.plan.card["classes"]) == [str(label) for label in labels]


@pytest.mark.parametrize(
    ("labels", "keys", "expected", "n_classes"),
    [
        (["0", "NA", "1"], {}, [0, None, 1], 2),
        (["cat", "NA", "dog"], {}, [0, None, 1], 2),
        (["EU", "NA"], {"model.classes": ["EU", "NA"]}, [0, 1], 2),
        ([False, True], {}, [0, 1], 2),
        ([-1, 0, 1], {"data.labels": "from-0"}, [None, 0, 1], 2),
        ([1, 2], {}, [1, 2], 3),
        ([1, 2], {"data.labels": "from-1"}, [0, 1], 2),
    ],
)
def test_labels_and_the_number_of_classes(tmp_path, labels, keys, expected, n_classes):
    experiment = training(tmp_path, labels * 20, keys)
    assert list(classes_by_row(experiment).values()) == expected * 20
    assert experiment.plan.source.n_classes == n_classes


def test_a_limit_on_sorted_data_hides_no_class_and_is_noted(tmp_path):
    limited = training(tmp_path, [0] * 30 + [1] * 30 + [2] * 60, {"data.limit": 60})
    assert limited.plan.source.n_classes == 3 and "no fair sample" in limited.plan.card["notes"][0]
    assert limited.id != training(tmp_path, [0] * 30 + [1] * 30).id


def test_a_sample_is_divided_into_training_and_test_images(tmp_path):
    sampled = training(tmp_path, [0] * 100 + [1] * 100, {"data.sample": 40})
    classes = classes_by_row(sampled)
    assert len(classes) == sampled.plan.n_inputs == 40 and sampled.plan.source.n_train == 36
    assert classes == {row: row // 100 for row in classes} and set(classes.values()) == {0, 1}
