"""Image files, labelled by the folder that they lie in."""

import os
from collections.abc import Sequence

from fpray.core.errors import JobError
from fpray.core.work import Failure, InputRow
from fpray.inputs.files.file import File
from fpray.inputs.files.listing import Files
from fpray.inputs.labels import number_names
from fpray.inputs.source import Source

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

    def read(self, ids: Sequence[int]) -> list[InputRow]:
        return [self._row(position, self.names[position], self.files[position]) for position in ids]

    def _row(self, position: int, name: str, file: File) -> InputRow:
        label = self.numbers.get(name.partition("/")[0])
        columns = {"label": label, "file": os.fsencode(name).decode(errors="backslashreplace")}
        try:
            return InputRow(position, file.read(), columns)
        except (FileNotFoundError, PermissionError) as error:
            return InputRow(position, Failure(f"the file can't be opened: {error.strerror}"), columns)
