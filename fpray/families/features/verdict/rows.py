"""What the verdict's measurements store, beside `lifts`."""

from dataclasses import dataclass

from fpray.core.rows import Row


@dataclass(kw_only=True)
class PlaceRow(Row):
    """How much of one place an input's fixed point keeps."""

    table = "kept_places"
    in_every_run = True
    replayed_by = "place"

    input_id: int
    """The input, which is one of up to 1,000 of the verdict's sample."""
    place: str
    """A square of an image, of about an eighth of its side; a word, in lower case; or a column."""
    live: float
    """The share of the place that differs from the baseline."""
    kept: float
    """The share of the place that the fixed point keeps."""
