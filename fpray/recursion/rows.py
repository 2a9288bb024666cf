"""The rows that every family writes. A family's own rows extend these."""

from dataclasses import dataclass
from typing import Any, Self

from fpray.core.rows import Numbers, Row, on_request, unstored
from fpray.recursion.loop import Outcome


@dataclass(kw_only=True)
class TraceRow(Row):
    """How the recursion went for one input."""

    table = "traces"
    replayed_by = "input_id"

    input_id: int
    """The input's position, from 0, in its source or in a `data.sample`. There `source_row` is that in the source."""
    label: int | None = None
    """Its class according to the data."""
    prediction: int | None = None
    """The model's class at the first state."""
    final_prediction: int | None = None
    """The model's class at the last state."""
    outcome: str | None = None
    """How the recursion ended."""
    n_steps: int | None = None
    """The applications that gave a new state. The path x, A, B, A has 2, and ends at B."""
    period: int | None = None
    """After how many steps a state came back: 1 where it settled, and 2 or more in a cycle."""
    size: int | None = None
    """How large the first state is. Each family says what it counts."""
    final_size: int | None = None
    """How large the last state is."""
    preserved: bool | None = None
    """`holds` is true at every step."""
    certified: bool | None = None
    """It is `preserved`, and the outcome is `fixed_point`. Some families certify `unchanged` too."""
    first_violation: int | None = None
    """The first step that doesn't hold."""
    diverged_step: int | None = None
    """The step at which the state crossed the bound."""
    error: str | None = None
    """Why there is no result. Such a trace has no steps, and its `outcome` is all that is known of it."""

    @classmethod
    def failed(cls, input_id: int, cause: str) -> Self:
        """The row of an input that has no result."""
        return cls(input_id=input_id, outcome=Outcome.ERROR.value, error=cause)

    def withhold_verdict(self) -> None:
        """For a trace whose properties were not what was asked, or could not be tested."""
        self.preserved = None
        self.certified = None
        self.first_violation = None


@dataclass(kw_only=True)
class StepRow(Row):
    """One state of a trace, and what the model makes of it."""

    table = "steps"
    replayed_by = "step"

    input_id: int
    """The input whose trace it belongs to."""
    step: int
    """Step 0 is the input itself, so a trace has `n_steps + 1` rows."""
    prediction: int | None = None
    """The model's class. It is NULL where the logits are not finite."""
    holds: bool | None = None
    """All of the job's properties are true. By default there is one: the prediction is still step 0's."""
    size: int | None = None
    """How large the state is. Each family says what it counts."""
    jaccard_previous: float | None = None
    """The state's overlap with the one before it."""
    jaccard_first: float | None = None
    """The state's overlap with the first."""
    results: dict[str, bool] = unstored(default_factory=dict)
    """Each property's own result, by the name of its column."""

    def cells(self) -> dict[str, Any]:
        cells = super().cells()
        cells.update(cells.pop("results"))
        return cells


@dataclass(kw_only=True)
class ClassifierStep(StepRow):
    """A step of a family whose model is a classifier. It has what the properties of classifiers look at."""

    confidence: float | None = on_request()
    """The probability of step 0's class."""
    label_rank: int | None = on_request()
    """Where the label stands among the classes, from 1 for the likeliest."""
    label: int | None = unstored(default=None)
    logits: Numbers | None = unstored(default=None)


@dataclass(kw_only=True)
class ControlRow(Row):
    """One control on one input. Its table has the columns of `traces` too, for the control's own trace."""

    table = "controls"
    replayed_by = "control"

    input_id: int
    """The input that it ran on."""
    control: str
    """The control's name."""
    control_met: bool | None = None
    """The control got what the real recursion claims. Each control says what that is."""
    control_target: int | None = None
    """The class that it was aimed at, if that is not the prediction."""
    control_overlap: float | None = None
    """The Jaccard index of its last state and the real trace's."""
    trace_holds: bool | None = None
    """The properties hold at the end of the real trace."""
    trace: TraceRow | None = unstored(default=None)

    def cells(self) -> dict[str, Any]:
        cells = super().cells()
        del cells["trace"]
        return cells if self.trace is None else self.trace.cells() | cells


@dataclass(kw_only=True)
class SampleRow(Row):
    """One of a seeded sample of images, kept so that a report needs neither the data nor the model."""

    table = "samples"

    input_id: int
    """The input that it shows."""
    image: bytes
    """The input as the model receives it, as PNG."""


@dataclass(kw_only=True)
class LiftRow(Row):
    """How much better one input's explanations keep its class than chance ones, and whether they follow the model."""

    table = "lifts"
    in_every_run = True
    replayed_by = "input_id"

    input_id: int
    """The input that was measured."""
    sample: int | None = None
    """How many inputs the experiment's sample has. It gets its verdict when they all have their rows."""
    footing: str | None = None
    """What else decides the scale of its lift: the baseline, and any background data."""
    donors: int | None = None
    """How many different donors it had. Without any, it has no lift."""
    precision: float | None = None
    """How often the class stays when what the fixed point lacks comes from a donor."""
    chance: float | None = None
    """The same, with the same donors, for chance masks that keep as much."""
    lift: float | None = None
    """`precision` less `chance`."""
    first_precision: float | None = None
    """`precision`, for the first explanation."""
    first_chance: float | None = None
    """`chance`, for the first explanation."""
    first_lift: float | None = None
    """`lift`, for the first explanation."""
    agreement_on_repeat: float | None = None
    """For the inputs of the test for blindness: Cohen's kappa of the first explanation and a repeat of it."""
    agreement_on_other_model: float | None = None
    """The same, where the repeat explains a model that has learnt nothing."""
    error: str | None = None
    """Why it could not be measured."""
