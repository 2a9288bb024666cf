"""From an input and its cell to the pixels, words or columns that are its truth."""

import json
from dataclasses import dataclass
from typing import Any

from fpray.core.errors import JobError
from fpray.core.rows import Mask
from fpray.core.work import Failure, InputRow
from fpray.families.features.verdict.truth import names, regions
from fpray.families.features.verdict_settings import BoxFormat
from fpray.inputs.image.decoding import stored_frame
from fpray.inputs.image.medium import ImageMedium
from fpray.inputs.medium import Medium
from fpray.inputs.table.medium import TableMedium


@dataclass(frozen=True, kw_only=True)
class Marker:
    """Reads the cells of one experiment. Each row's input is an `InputAndTruth`."""

    key: str
    """What messages call the truth."""
    box_format: BoxFormat | None = None
    """Without one, an image's cell is a mask."""
    is_same_for_all: bool = False

    def as_stored(self, medium: Medium[Any], row: InputRow) -> Mask | None:
        """The truth of the input as it is stored. None if it has none, or if the input itself can't be read."""
        stored, cell = row.input
        try:
            cell = _parsed(cell)
            marked = None if cell is None else self._marked(medium, stored, cell)
        except ValueError as error:
            file = f" ({row.columns['file']})" if "file" in row.columns else ""
            cause = str(error) if str(error).endswith((".", "?")) else f"{error}."
            raise JobError(f"{self.key}: input {row.id}{file}: {cause}") from None
        return marked if marked is not None and marked.any() else None

    def as_explained(self, medium: Medium[Any], row: InputRow) -> Mask | None:
        """For each element of the input's `Places`, whether it is in the truth. None if none is."""
        marked = self.as_stored(medium, row)
        if marked is None or not isinstance(medium, ImageMedium):
            return marked
        seen = regions.as_the_model_sees(marked, medium)
        return seen.flatten() if seen.any() else None

    def _marked(self, medium: Medium[Any], stored: Any, cell: Any) -> Mask | None:
        if isinstance(medium, ImageMedium):
            return self._pixels(medium, stored, cell)
        if isinstance(medium, TableMedium):
            return names.of_columns(cell, medium.layout.names)
        tokens = medium.decode(stored)
        if isinstance(tokens, Failure):
            return None
        return names.of_words(cell, tokens, must_occur=not self.is_same_for_all)

    def _pixels(self, medium: ImageMedium, stored: Any, cell: Any) -> Mask | None:
        frame = stored_frame(stored, None if medium.preprocess else medium.shape)
        if frame is None:
            return None
        if frame.is_turned:
            raise ValueError(
                "the image has an EXIF rotation, and its truth may have been drawn before or after that. "
                "Save the image the way up that its truth is, without the tag"
            )
        if self.box_format:
            return regions.of_boxes(cell, self.box_format, frame.size)
        return regions.of_mask(cell, frame.size)


def _parsed(cell: Any) -> Any:
    """A text in brackets is a JSON list, as a CSV file has to hold one. A blank cell gives None."""
    if isinstance(cell, float) and cell != cell:  # That is how pandas leaves a blank.
        return None
    if not isinstance(cell, str):
        return cell
    text = cell.strip()
    if not text.startswith("["):
        return text or None
    try:
        return json.loads(text)
    except ValueError:
        raise ValueError(f'its cell {text} is not a JSON list, such as ["a", "b"]') from None
