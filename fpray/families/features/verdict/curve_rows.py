"""What `verdict.curves` stores."""

from dataclasses import dataclass

from fpray.core.rows import Numbers, Row


@dataclass(kw_only=True)
class CurveRow(Row):
    """The predicted class's probability as one input's features are deleted, or inserted, with the best first."""

    table = "curves"
    in_every_run = True
    replayed_by = "input_id"
    bulky = ("shares", "deletion_curve", "insertion_curve")

    input_id: int
    """The input that was measured."""
    sample: int | None = None
    """How many inputs the experiment's sample has. It gets its means when they all have their rows."""
    deletion: float | None = None
    """The area under `deletion_curve`. Lower is better."""
    insertion: float | None = None
    """The area under `insertion_curve`. Higher is better."""
    shares: Numbers | None = None
    """At each step, the share of the input that has been deleted or inserted, from 0 to 1."""
    deletion_curve: Numbers | None = None
    """At each step, the probability once that share is replaced by the baseline."""
    insertion_curve: Numbers | None = None
    """At each step, the probability once that share is restored onto the baseline."""
    error: str | None = None
    """Why it could not be measured."""
