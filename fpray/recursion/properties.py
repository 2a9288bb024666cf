"""The P of definition 2.4: what has to stay true of the model along a trace."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Generic, Literal, TypeVar

from fpray.core.errors import JobError
from fpray.core.functions import split_function
from fpray.core.rows import Table, columns_on_request
from fpray.core.settings import Settings, setting
from fpray.core.work import Record
from fpray.recursion.rows import ClassifierStep, StepRow

StepT = TypeVar("StepT", bound=StepRow, contravariant=True)


@dataclass(frozen=True, kw_only=True)
class Property(Settings, Generic[StepT]):
    """An item of a job's `properties`, which can be tested on steps of one type."""

    name: str
    observes: ClassVar[tuple[str, ...]] = ()
    """The columns of `steps` that it is judged by, and that are stored on request."""
    needs_label: ClassVar[bool] = False

    @property
    def column(self) -> str:
        """The column of `steps` that holds its result."""
        return f"holds_{self.name.replace('-', '_')}"

    def holds(self, step: StepT, first: StepT) -> bool:
        """Is it true of this step, in the trace that begins with `first`? The step has a prediction."""
        raise NotImplementedError


@dataclass(frozen=True, kw_only=True)
class SamePrediction(Property[StepRow]):
    """The prediction is still step 0's. Every job has it, whatever else it lists, unless it is switched off."""

    name: Literal["same-prediction"] = "same-prediction"
    enabled: bool = setting(True, identity=False)
    """`false` switches it off. That takes the item out of the list when the job is spelt out."""

    def holds(self, step: StepRow, first: StepRow) -> bool:
        return step.prediction == first.prediction


@dataclass(frozen=True, kw_only=True)
class CorrectLabel(Property[ClassifierStep]):
    """The prediction is the label."""

    name: Literal["correct-label"]
    needs_label = True

    def holds(self, step: ClassifierStep, first: ClassifierStep) -> bool:
        return step.prediction == step.label


@dataclass(frozen=True, kw_only=True)
class LabelInTopK(Property[ClassifierStep]):
    """The label is among the `k` likeliest classes."""

    name: Literal["label-in-top-k"]
    k: int = setting(5, ge=1)
    observes = ("label_rank",)
    needs_label = True

    def holds(self, step: ClassifierStep, first: ClassifierStep) -> bool:
        return step.label_rank is not None and step.label_rank <= self.k


@dataclass(frozen=True, kw_only=True)
class Confidence(Property[ClassifierStep]):
    """Step 0's class has a probability of `at_least` or more."""

    name: Literal["confidence"]
    at_least: float = setting(gt=0, le=1)
    observes = ("confidence",)

    def holds(self, step: ClassifierStep, first: ClassifierStep) -> bool:
        return step.confidence is not None and step.confidence >= self.at_least


@dataclass(frozen=True, kw_only=True)
class CustomProperty(Property[StepRow]):
    """The user's own function, as a job names it. It can be tested once it is a `FetchedProperty`."""

    name: Literal["custom"]
    source: str = setting(identity=False)
    """`file.py:function`, which takes a step and the trace's first."""

    def __post_init__(self) -> None:
        if not split_function(self.source):
            raise ValueError("`source` is `file.py:function`")

    @property
    def column(self) -> str:
        function_name = self.source.rpartition(":")[2]
        return f"holds_{function_name.lower()}"


@dataclass(frozen=True, kw_only=True)
class FetchedProperty(CustomProperty):
    """The user's own function, loaded. It gets each step as a dictionary."""

    function: Callable[[Record, Record], Any]

    def holds(self, step: StepRow, first: StepRow) -> bool:
        answer = self.function(_as_observed(step), _as_observed(first))
        is_scalar_of_numpy_or_torch = getattr(answer, "ndim", None) == 0
        if is_scalar_of_numpy_or_torch:
            answer = answer.item()
        if not isinstance(answer, bool):
            raise JobError(f"properties: {self.source} must return True or False, not a {type(answer).__name__}.")
        return answer


def _as_observed(step: StepRow) -> Record:
    """The step's cells, without those that nothing has filled in for this job, or not yet."""
    row_type: type = type(step)
    optional = {"holds", *columns_on_request(row_type)}
    return {name: value for name, value in step.cells().items() if value is not None or name not in optional}


OfClassifiers = SamePrediction | CorrectLabel | LabelInTopK | Confidence | CustomProperty


def check_distinct(properties: Sequence[Property[Any]]) -> None:
    """Refuse a job's list unless it has a property, and no two that would share a column."""
    columns = {wanted.column for wanted in properties}
    if not properties or len(columns) < len(properties):
        raise ValueError("properties: list one or more, and each once")


def steps_table(row_type: type[StepT], properties: Sequence[Property[StepT]], requested: Sequence[str] = ()) -> Table:
    """The table of such steps, with the columns that these properties observe, and one for the result of each."""
    observed = [column for wanted in properties for column in wanted.observes]
    results = {wanted.column: bool for wanted in properties}
    return Table(row_type, requested=(*requested, *observed), added=results)


def apply_properties(properties: Sequence[Property[StepT]], steps: Sequence[StepT], first: StepT) -> None:
    """Give each step each property's result, and `holds` for all together. A step with no prediction never holds."""
    by_column = {wanted.column: wanted for wanted in properties}
    for step in steps:
        has_prediction = step.prediction is not None
        step.results = {column: has_prediction and wanted.holds(step, first) for column, wanted in by_column.items()}
        step.holds = all(step.results.values())
