"""What a classifier's logits say of each state: its class, the confidence in the target, and the label's rank."""

from collections.abc import Sequence

import numpy as np

from fpray.core.rows import Integers, Numbers
from fpray.recursion.rows import ClassifierStep

NOT_FINITE = "the model's logits are not finite"
"""The cause of an input's error, where the model gives it no class at all."""


def classify(steps: Sequence[ClassifierStep], logits: Numbers, targets: Sequence[int]) -> None:
    """Fill the steps in from their logits, (steps, classes). A step whose logits are not finite gets no class."""
    precise = logits.astype(np.float64)
    are_finite = np.all(np.isfinite(precise), axis=1).tolist()
    predictions = precise.argmax(1).tolist()
    confidences = _probabilities(precise, targets).tolist()
    ranks = _ranks(precise, np.array([step.label or 0 for step in steps])).tolist()
    for i, step in enumerate(steps):
        step.logits = logits[i]
        if are_finite[i]:
            step.prediction = predictions[i]
            step.confidence = confidences[i]
            step.label_rank = None if step.label is None else ranks[i]


def _probabilities(logits: Numbers, classes: Sequence[int]) -> Numbers:
    with np.errstate(invalid="ignore"):
        odds = np.exp(logits - logits.max(1, keepdims=True))
    return odds[np.arange(len(logits)), classes] / odds.sum(1)


def _ranks(logits: Numbers, classes: Integers) -> Integers:
    """A tie falls as it does for the prediction, so rank 1 means that the class is predicted."""
    class_logits = logits[np.arange(len(logits)), classes, None]
    comes_earlier = np.arange(logits.shape[1]) < classes[:, None]
    is_ahead = (logits > class_logits) | ((logits == class_logits) & comes_earlier)
    return 1 + np.count_nonzero(is_ahead, axis=1)
