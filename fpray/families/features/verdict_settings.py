"""A features job's `verdict` block."""

from dataclasses import dataclass
from typing import Literal

from fpray.core.settings import Settings
from fpray.families.settings import LiftSettings

TRUTH_KEY = "verdict.truth"
Form = Literal["masks", "boxes", "words", "columns"]
FORMS: tuple[Form, ...] = ("masks", "boxes", "words", "columns")
BoxFormat = Literal["xyxy", "xywh"]


@dataclass(frozen=True, kw_only=True)
class Truth(Settings):
    """Where the truth is. A text names a column of the data, and a list is the truth of every input."""

    masks: str | None = None
    """For image files, it is a folder of masks."""
    boxes: str | tuple[float, ...] | tuple[tuple[float, ...], ...] | None = None
    words: str | tuple[str, ...] | None = None
    columns: str | tuple[str, ...] | None = None
    format: BoxFormat | None = None
    """What a box's four numbers are, in pixels of the stored image."""

    def __post_init__(self) -> None:
        given = [form for form in FORMS if getattr(self, form) is not None]
        if len(given) != 1:
            raise ValueError("give exactly one of `masks`, `boxes`, `words` and `columns`")
        if not self.value:
            raise ValueError(f"`{self.form}` is empty")
        if self.boxes is not None and self.format is None:
            raise ValueError(
                "boxes need a `format`: `xyxy` for left, top, right, bottom, or `xywh` for left, top, width, height"
            )
        if self.boxes is None and self.format is not None:
            raise ValueError("`format` is for boxes. Leave this key out")

    @property
    def form(self) -> Form:
        """The one key that is given."""
        return next(form for form in FORMS if getattr(self, form) is not None)

    @property
    def value(self) -> str | tuple[object, ...]:
        return getattr(self, self.form)

    @property
    def table_column(self) -> str | None:
        """The column of a table that holds the truth, and so is no input of the model."""
        return self.columns if isinstance(self.columns, str) else None


@dataclass(frozen=True, kw_only=True)
class Verdict(LiftSettings):
    """What is measured of the explanations, and on how many inputs."""

    truth: Truth | None = None
    """What the explanations should find, where the user knows it."""
    curves: bool = False
    """Also take the sample's deletion and insertion curves."""
