"""The rows that a features experiment writes."""

from dataclasses import dataclass
from typing import Any

from fpray.core.rows import Integers, Mask, Row, everywhere, on_request, unstored
from fpray.recursion.rows import ClassifierStep, SampleRow, TraceRow


@dataclass(kw_only=True)
class FeatureTrace(TraceRow):
    """The recursion on one input's masks."""

    size: int | None = None
    """The features that differ from the baseline to begin with."""
    kept_share: float | None = None
    """The share of the input that those features make up. Of an image, that is a share of its area."""
    final_kept_share: float | None = everywhere(default=None)
    """The share that is left in the end."""
    n_features: int | None = None
    """How many features the input has."""
    segments: Integers | None = everywhere(default=None)
    """For superpixels: each pixel's feature, row by row."""
    text: str | None = on_request()
    """For text: the input."""
    features: list[str] | None = on_request()
    """For text and tables: each of the input's words, or its columns with their values."""


@dataclass(kw_only=True)
class FeatureStep(ClassifierStep):
    """One mask, and what the model makes of the input under it."""

    state = ("mask", "text")
    bulky = ("mask",)

    size: int
    """The features that are left."""
    mask: Mask = everywhere()
    """A boolean for each feature, which is true where it is kept. Pixels and patches go row by row."""
    confidence: float | None = None
    """The probability of step 0's class."""
    kept_share: float
    """The share of the input that is left. Of an image, that is a share of its area."""
    text: str | None = on_request()
    """For text and tables: what is left of the input."""
    robustness: str | None = on_request()
    """For the property `robust`: `refuted`, or `no counterexample found`."""
    counterexample_class: int | None = on_request()
    """For the property `robust`: the class of the point that refutes it."""
    stability: float | None = on_request()
    """For the property `stable`: the least overlap of the explanation under noise with the clean one."""
    input: Any = unstored(default=None)
    """For a property of the user's: the state as its owner would write it."""


@dataclass(kw_only=True)
class FeatureSample(SampleRow):
    """An image with its baseline, from which any of its states can be drawn."""

    baseline: bytes
    """What stands in for its removed features, as PNG."""


@dataclass(kw_only=True)
class CheckRow(Row):
    """What Theorems 1 and 2 assume and claim, tried on one input."""

    table = "checks"
    in_every_run = True
    replayed_by = "input_id"

    input_id: int
    """The input that was checked."""
    nested_pairs: int | None = None
    """For `monotone`: how many pairs A ⊆ B were explained."""
    monotone_pairs: int | None = None
    """For `monotone`: how many of them have ε(A) ⊆ ε(B)."""
    removable: int | None = None
    """For `minimal`: how many features of the fixed point can go, each on its own, with the properties still true."""
    first_removable: int | None = None
    """For `minimal`: the first of those features."""
    minimal: bool | None = None
    """For `minimal`: none can go. It is NULL unless the trace settled with something left and the properties true."""
