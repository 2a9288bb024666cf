"""The keys that every job has. A family's settings extend these, and import no torch."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from fpray.core.functions import split_function
from fpray.core.settings import Resources, Settings, setting
from fpray.inputs.settings import Data
from fpray.recursion.properties import SamePrediction

IN_MEMORY = "memory"
"""The `source` of a model or data that the caller of `trace` holds."""


@dataclass(frozen=True, kw_only=True)
class Job(Settings):
    """One point of a job file's sweep, whether it runs a recursion or trains a model."""

    kind: str
    name: str | None = setting(None, identity=False)
    """What tables call the experiment. By default, the values that its case and the sweep gave it."""
    data: Data
    seed: int = setting(0, ge=0, lt=2**32)
    resources: Resources = setting(Resources(), identity=False)

    @classmethod
    def spelt_out(cls, point: dict[str, Any]) -> dict[str, Any]:
        """A job as it was written, with its short forms in full, and with what it implies."""
        properties = point.get("properties")
        if not isinstance(properties, list) or not properties:
            return point
        blocks = [_property_block(written) for written in properties]
        return point | {"properties": _to_be_tested(blocks)}

    def locate(self, folder: Path) -> None:
        """Refuse at once a job whose files are missing. Its relative paths start at `folder`."""


@dataclass(frozen=True, kw_only=True)
class RecursionJob(Job):
    """A job for `fpray run`."""

    max_steps: int = setting(100, ge=1)
    """The most applications of the explainer, counting the last, which shows that nothing changes."""
    max_errors: float = setting(0.01, identity=False, ge=0, le=1)
    """The share of an experiment's inputs that may be errors before the run counts as failed."""


@dataclass(frozen=True, kw_only=True)
class LiftSettings(Settings):
    """The keys of a job's `verdict` block that any family with a lift has."""

    sample: int | Literal["all"] = 200
    """How many inputs are measured. 0 measures none."""
    donors: int = setting(20, ge=1, le=1000)
    """How many times each input's removed features are filled from another input."""

    def __post_init__(self) -> None:
        if self.sample != "all" and self.sample < 0:
            raise ValueError("`sample` is a number of inputs, or `all`")

    def idle_keys(self) -> dict[str, str]:
        return {"donors": "with `sample: 0`"} if self.sample == 0 else {}


@dataclass(frozen=True, kw_only=True)
class MeasurementJob(Job):
    """What decides the results of one measurement of an experiment."""

    follows: str
    """The id of the experiment."""
    stage: str
    options: Any = None
    """Those settings of the job that this measurement depends on."""


def check_controls(controls: Sequence[str]) -> None:
    """Refuse a job's list if it has a control twice."""
    if len(set(controls)) < len(controls):
        raise ValueError("controls: list each once")


def _property_block(written: Any) -> Any:
    if not isinstance(written, str):
        return written
    if split_function(written):
        return {"name": "custom", "source": written}
    return {"name": written}


def _to_be_tested(blocks: list[Any]) -> list[Any]:
    """The listed properties, and `same-prediction` unless it is switched off. A malformed list is left as it is."""
    mentions = [block for block in blocks if isinstance(block, dict) and block.get("name") == SamePrediction.name]
    if not mentions:
        return [{"name": SamePrediction.name}, *blocks]
    switched_off = {"name": SamePrediction.name, "enabled": False}
    # Python takes 0 for equal to False, and a job doesn't.
    if mentions == [switched_off] and mentions[0]["enabled"] is False:
        return [block for block in blocks if block != switched_off]
    return blocks
