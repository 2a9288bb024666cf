"""The keys of a rules job."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from fpray.core.functions import locate_function
from fpray.core.settings import Settings, setting
from fpray.families.settings import LiftSettings, RecursionJob, check_controls
from fpray.inputs.settings import locate_data
from fpray.models.classifiers.settings import TableModel
from fpray.recursion.properties import OfClassifiers, SamePrediction, check_distinct


@dataclass(frozen=True, kw_only=True)
class Ruling(Settings):
    """The `explainer` block: how rules are found, and how a row is made of one."""

    source: str | None = setting(None, identity=False)
    """`file.py:function`, to find the rules yourself. By default they are anchors."""
    precision: float = setting(0.95, gt=0, le=0.99)
    """How often a row that is drawn to obey a rule must get its class."""
    fill: Literal["typical", "draw"] = "typical"
    """For the columns that a rule leaves open: the median or mode, or one row of the data, drawn for each input."""
    bins: int = setting(4, ge=2, le=100)
    """A column of numbers is cut at the borders of so many equal shares of the data."""
    samples: int = setting(1000, ge=100)
    """The rows that a precision is measured on. The search ranks its candidates on a fifth as many."""
    beam: int = setting(2, ge=1)
    max_conditions: int = setting(6, ge=1)

    def idle_keys(self) -> dict[str, str]:
        if self.source is None:
            return {}
        return dict.fromkeys(("bins", "beam", "max_conditions"), "with `source`, which replaces the search")


@dataclass(frozen=True, kw_only=True)
class RulesJob(RecursionJob):
    """A job of `kind: rules`."""

    model: TableModel
    explainer: Ruling = setting(Ruling())
    properties: tuple[OfClassifiers, ...] = (SamePrediction(),)
    controls: tuple[Literal["reseed"], ...] = ("reseed",)
    verdict: LiftSettings = setting(LiftSettings(), identity=False)
    """What is measured of the rules afterwards. The recursion is the same, so a finished run can get more."""

    def __post_init__(self) -> None:
        check_distinct(self.properties)
        check_controls(self.controls)

    def locate(self, folder: Path) -> None:
        locate_data(self.data.source, folder)
        locate_function(self.model.source, folder, "model.source")
