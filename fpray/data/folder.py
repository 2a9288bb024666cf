"""Image files, labelled by the folder that they lie in."""

import os
from collections.abc import Sequence
from pathlib import Path

from fpray.data.labels import number_names
from fpray.data.source import File, Source
from fpray.errors import JobError
from fpray.work import Failure, Row

# HEIC is listed though Pillow can't read it: such a photo should be an error row, not go missing.
SUFFIXES = {
    *(".avif", ".bmp", ".gif", ".heic", ".heif", ".jfif", ".jpeg", ".jpg"),
    *(".pbm", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp"),
}


class ImageFiles(Source):
    """`ROOT/CLASS/.../FILE` or, without labels, `ROOT/FILE`, in the order of their paths."""

    def __init__(self, root: Path, paths: Sequence[Path]) -> None:
        self.root, self.files = root, [File.at(path) for path in paths]
        self.columns = {"label": int, "file": str}
        folders = {parts[0] for path in paths if len(parts := path.relative_to(root).parts) > 1}
        if "train" in folders and folders & {"test", "val", "valid", "validation"}:
            raise JobError(f"data.source: {root} holds splits, not classes. Name one of its folders.")
        self.numbers, self.classes = number_names(folders)
        self.numbered = self.classes is None

    def __len__(self) -> int:
        return len(self.files)

    def read(self, ids: Sequence[int]) -> list[Row]:
        return [self._row(position, self.files[position]) for position in ids]

    def _row(self, position: int, file: File) -> Row:
        relative = Path(file.path).relative_to(self.root)
        name = os.fsencode(relative.as_posix()).decode(errors="backslashreplace")
        columns = {"label": self.numbers.get(relative.parts[0]), "file": name}
        try:
            with file.open() as stream:
                return Row(position, stream.read(), columns)
        except OSError as error:
            return Row(position, Failure(f"the file can't be opened: {error.strerror}"), columns)
