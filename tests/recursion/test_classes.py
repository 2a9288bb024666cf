"""From logits to a step's class, its confidence and its label's rank."""

from math import inf, log, nan

import numpy as np
import pytest

from fpray.recursion.classes import classify
from fpray.recursion.rows import ClassifierStep


def classified(logits, labels, target=0):
    steps = [ClassifierStep(input_id=0, step=k, label=label) for k, label in enumerate(labels)]
    classify(steps, np.array(logits, np.float32), [target] * len(steps))
    return steps


def test_the_confidence_is_in_the_target_and_not_in_the_prediction():
    (step,) = classified([[log(1), log(5), log(2)]], labels=[0], target=2)
    assert (step.prediction, step.label_rank) == (1, 3)
    assert step.confidence == pytest.approx(2 / 8)


def test_a_tie_goes_to_the_lowest_class_so_that_only_the_prediction_has_rank_1():
    steps = classified([[0, 7, 7, 0]] * 4, labels=range(4))
    assert [step.prediction for step in steps] == [1] * 4
    assert [step.label_rank for step in steps] == [3, 1, 2, 4]


def test_a_step_without_a_label_has_no_rank():
    steps = classified([[2, 1]] * 2, labels=[None, 0])
    assert [step.label_rank for step in steps] == [None, 1]


def test_huge_logits_do_not_overflow():
    (step,) = classified([[3e38, 3e38, -3e38]], labels=[2])
    assert (step.prediction, step.confidence, step.label_rank) == (0, 0.5, 3)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("logits", [[nan, 1], [inf, 1], [-inf, 1], [inf, inf], [-inf, -inf]], ids=str)
def test_logits_that_are_not_finite_give_no_class_and_spoil_no_other_step(logits):
    spoilt, fine = classified([logits, [0, log(3)]], labels=[1, 1])
    assert (spoilt.prediction, spoilt.confidence, spoilt.label_rank) == (None, None, None)
    assert (fine.prediction, fine.confidence, fine.label_rank) == (1, pytest.approx(1 / 4), 1)
