"""The P of definition 2.4: what has to stay true of the model along a trace."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Literal

import numpy as np
from numpy.typing import NDArray

from fpray.core.errors import JobError
from fpray.core.functions import locate_function, split_function
from fpray.core.settings import Settings, setting
from fpray.core.work import Columns, Record


@dataclass(frozen=True, kw_only=True)
class Property(Settings):
    name: str
    observes: ClassVar[Columns] = {}
    """The columns of `steps` that it is judged by, where those are not always there."""
    needs_label: ClassVar[bool] = False

    @property
    def column(self) -> str:
        return f"holds_{self.name.replace('-', '_')}"

    def holds(self, step: Record, first: Record) -> bool:
        """From what was observed of a state, and of the trace's first. Both have a prediction."""
        raise NotImplementedError


@dataclass(frozen=True, kw_only=True)
class SamePrediction(Property):
    name: Literal["same-prediction"] = "same-prediction"

    def holds(self, step: Record, first: Record) -> bool:
        return step["prediction"] == first["prediction"]


@dataclass(frozen=True, kw_only=True)
class CorrectLabel(Property):
    name: Literal["correct-label"]
    needs_label = True

    def holds(self, step: Record, first: Record) -> bool:
        return step["prediction"] == step["label"]


@dataclass(frozen=True, kw_only=True)
class LabelInTopK(Property):
    name: Literal["label-in-top-k"]
    k: int = setting(5, ge=1)
    observes: ClassVar[Columns] = {"label_rank": int}
    needs_label = True

    def holds(self, step: Record, first: Record) -> bool:
        return step["label_rank"] <= self.k


@dataclass(frozen=True, kw_only=True)
class Confidence(Property):
    name: Literal["confidence"]
    at_least: float = setting(gt=0, le=1)
    """The probability of step 0's class."""
    observes: ClassVar[Columns] = {"confidence": float}

    def holds(self, step: Record, first: Record) -> bool:
        return step["confidence"] >= self.at_least


@dataclass(frozen=True, kw_only=True)
class Custom(Property):
    name: Literal["custom"]
    source: str = setting(identity=False)
    """`file.py:function`, which takes a step and the trace's first."""

    def __post_init__(self) -> None:
        if not split_function(self.source):
            raise ValueError("`source` is `file.py:function`")

    @property
    def column(self) -> str:
        return f"holds_{self.source.rpartition(':')[2].lower()}"


@dataclass(frozen=True, kw_only=True)
class Fetched(Custom):
    function: Callable[[Record, Record], Any]

    def holds(self, step: Record, first: Record) -> bool:
        found = self.function(dict(step), dict(first))
        if not isinstance(result := found.item() if getattr(found, "ndim", None) == 0 else found, bool):
            raise JobError(f"properties: {self.source} must return True or False, not a {type(result).__name__}.")
        return result


OfClassifiers = SamePrediction | CorrectLabel | LabelInTopK | Confidence | Custom


def check_distinct(properties: Sequence[Property]) -> None:
    if not properties or len({found.column for found in properties}) < len(properties):
        raise ValueError("properties: list one or more, and each once")


def check_labels(properties: Sequence[Property], unlabelled: int | None, n_classes: int) -> None:
    """`unlabelled` is an input that has no label, if there is one."""
    for found in properties:
        if found.needs_label and unlabelled is not None:
            raise JobError(f"properties: `{found.name}` needs labels, and input {unlabelled} has none.")
        if isinstance(found, LabelInTopK) and found.k >= n_classes:
            raise JobError(f"properties: with {n_classes} classes, every label is in the top {found.k}. Lower `k`.")


def fetch(properties: Sequence[Property], folder: Path) -> tuple[list[Property], dict[str, str]]:
    """The properties with the user's functions loaded, and the digests of their code."""
    from fpray.core import usercode

    ready, digests = list(properties), {}
    for i, found in enumerate(properties):
        if isinstance(found, Custom):
            built = usercode.fetch(*locate_function(found.source, folder, "properties"), "properties")
            ready[i] = Fetched(name="custom", source=found.source, function=built.value)
            digests[f"code of `{found.column}`"] = built.digest
    return ready, digests


def columns_of(properties: Sequence[Property]) -> Columns:
    observed = {name: kind for found in properties for name, kind in found.observes.items()}
    return observed | {found.column: bool for found in properties}


def classified(logits: NDArray[Any], targets: Sequence[int], labels: Sequence[int | None]) -> list[Record]:
    """What the properties of classifiers need to know of each state, from (states, classes)."""
    logits, rows = logits.astype(np.float64), np.arange(len(logits))
    with np.errstate(invalid="ignore"):
        odds = np.exp(logits - logits.max(1, keepdims=True))
    confidence = odds[rows, targets] / odds.sum(1)
    # A tie falls as it does for the prediction, so rank 1 means that the label is predicted.
    own = np.array([label or 0 for label in labels])
    level, earlier = logits[rows, own, None], np.arange(logits.shape[1]) < own[:, None]
    ranks = 1 + ((logits > level) | ((logits == level) & earlier)).sum(1)
    columns = (np.isfinite(logits).all(1), logits.argmax(1), confidence, ranks)
    return [
        {"prediction": top, "confidence": p, "label": label, "label_rank": None if label is None else rank}
        if finite
        else {"prediction": None}
        for label, finite, top, p, rank in zip(labels, *(column.tolist() for column in columns), strict=True)
    ]


def test(properties: Sequence[Property], steps: Sequence[Record], first: Record | None = None) -> None:
    """Add each property's result, and `holds` for all together. A state with no prediction never holds."""
    first, named = first or steps[0], [(found.column, found.holds) for found in properties]
    for step in steps:
        results = {column: step["prediction"] is not None and holds(step, first) for column, holds in named}
        step.update(results, holds=all(results.values()))
