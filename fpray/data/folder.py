"""Image files, labelled by the folder that they lie in."""

import os
from collections.abc import Sequence

from fpray.data.file import File
from fpray.data.labels import number_names
from fpray.data.listing import Files
from fpray.data.source import Source
from fpray.errors import JobError
from fpray.work import Failure, Row

# HEIC is listed though Pillow can't read it: such a photo should be an error row, not go missing.
SUFFIXES = {
    *(".avif", ".bmp", ".gif", ".heic", ".heif", ".jfif", ".jpeg", ".jpg"),
    *(".pbm", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp"),
}


class ImageFiles(Source):
    """`ROOT/CLASS/.../FILE` or, without labels, `ROOT/FILE`, in the order of their paths."""

    def __init__(self, files: Files) -> None:
        self.names, self.files = [path.as_posix() for path in files], list(files.values())
        self.columns = {"label": int, "file": str}
        folders = {path.parts[0] for path in files if len(path.parts) > 1}
        if "train" in folders and folders & {"test", "val", "valid", "validation"}:
            raise JobError("data.source: this folder holds splits, not classes. Name one of its folders.")
        self.numbers, self.classes = number_names(folders)
        self.numbered = self.classes is None

    def __len__(self) -> int:
        return len(self.files)

    def read(self, ids: Sequence[int]) -> list[Row]:
        return [self._row(position, self.names[position], self.files[position]) for position in ids]

    def _row(self, position: int, name: str, file: File) -> Row:
        label = self.numbers.get(name.partition("/")[0])
        columns = {"label": label, "file": os.fsencode(name).decode(errors="backslashreplace")}
        try:
            return Row(position, file.read(), columns)
        except (FileNotFoundError, PermissionError) as error:
            return Row(position, Failure(f"the file can't be opened: {error.strerror}"), columns)
