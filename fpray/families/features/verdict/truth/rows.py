"""What the comparison with the truth stores."""

from dataclasses import dataclass

from fpray.core.rows import Row


@dataclass(kw_only=True)
class TruthRow(Row):
    """How one input's explanations meet its truth, in pixels, words or columns. Without a truth it has no scores."""

    table = "truth_scores"
    in_every_run = True
    replayed_by = "input_id"

    input_id: int
    """The input. Each has a row."""
    precision: float | None = None
    """The share of the final explanation that is in the truth. An empty explanation has none."""
    recall: float | None = None
    """The share of the truth that is in the final explanation. It is NULL for an input without a truth."""
    iou: float | None = None
    """What the two share, divided by what either has."""
    first_precision: float | None = None
    """`precision`, for the first explanation."""
    first_recall: float | None = None
    """`recall`, for the first explanation."""
    first_iou: float | None = None
    """`iou`, for the first explanation."""
    reachable: float | None = None
    """The share of the truth that lies in live features. No recall can be higher."""
    error: str | None = None
    """Why it could not be scored."""
