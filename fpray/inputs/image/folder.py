"""Image files, labelled by the folder that they lie in."""

import os
from collections.abc import Sequence

from fpray.core.errors import JobError
from fpray.core.uris import is_uri
from fpray.core.work import Failure, InputRow
from fpray.inputs.files.listing import Files
from fpray.inputs.files.splits import are_splits
from fpray.inputs.numbering import Numbering
from fpray.inputs.source import Source

READABLE_SUFFIXES = {
    ".avif",
    ".bmp",
    ".gif",
    ".jfif",
    ".jpeg",
    ".jpg",
    ".pbm",
    ".pgm",
    ".png",
    ".ppm",
    ".tif",
    ".tiff",
    ".webp",
}
IMAGE_SUFFIXES = READABLE_SUFFIXES | {".heic", ".heif"}
"""Pillow can't read HEIC, but such a photo should be an error row, and not go missing."""


class ImageFiles(Source):
    """The files `ROOT/CLASS/.../FILE` or, without labels, `ROOT/FILE`, in the order of their paths."""

    def __init__(self, files: Files) -> None:
        folders = {path.parts[0] for path in files if len(path.parts) > 1}
        if are_splits(folders):
            raise JobError("data.source: this folder holds splits, not classes. Name one of its folders.")
        self.paths = [path.as_posix() for path in files]
        self.files = list(files.values())
        self.columns = {"label": int, "file": str}
        self.numbering = Numbering.of_text(folders)

    def __len__(self) -> int:
        return len(self.files)

    def labels_at(self, ids: Sequence[int]) -> list[int | None]:
        return [self._label(position) for position in ids]

    @property
    def is_in_a_store(self) -> bool:
        return is_uri(self.files[0].path)

    def read(self, ids: Sequence[int]) -> list[InputRow]:
        return [self._row(position) for position in ids]

    def _label(self, position: int) -> int | None:
        folder = self.paths[position].split("/")[0]
        return self.numbering.number(folder)

    def _row(self, position: int) -> InputRow:
        path = self.paths[position]
        # A file's name need not be UTF-8, but a table's text must be.
        storable_path = os.fsencode(path).decode(errors="backslashreplace")
        columns = {"label": self._label(position), "file": storable_path}
        try:
            return InputRow(position, self.files[position].read(), columns)
        except (FileNotFoundError, PermissionError) as error:
            return InputRow(position, Failure(f"the file can't be opened: {error.strerror}"), columns)
