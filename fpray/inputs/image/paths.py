"""A table whose rows name image files."""

import posixpath
from collections.abc import Sequence
from pathlib import PurePath

from fpray.core.uris import is_uri
from fpray.core.work import Failure, Record
from fpray.inputs.cells import as_plain_text
from fpray.inputs.files.file import File
from fpray.inputs.files.joined import JoinedFiles
from fpray.inputs.image.folder import IMAGE_SUFFIXES
from fpray.inputs.labelled import LABEL_COLUMNS, Labelled
from fpray.inputs.roles import Renamed, find_column

IMAGE_COLUMNS = ("image", "img", "path", "image_path", "file", "file_name", "filename", "filepath", "file_path")
"""The usual names of the column of images, or of their paths."""


class ImagePaths(Labelled):
    """A relative path starts at the folder of the file that has its row. The paths are passed on to the results."""

    records: JoinedFiles

    def __init__(self, records: JoinedFiles, path_column: str, renamed: Renamed) -> None:
        label_column = find_column("label", list(records.types), renamed, *LABEL_COLUMNS)
        super().__init__(records, label_column, input_columns=())
        self.path_column = path_column
        self.files: dict[str, File] = {}
        """Each in the version that was first read."""

    @property
    def is_in_a_store(self) -> bool:
        return is_uri(self.records.file_of(0).path)

    def input_of(self, position: int, record: Record) -> bytes | Failure:
        written = (as_plain_text(record.get(self.path_column), "path") or "").strip()
        table_folder = posixpath.dirname(self.records.file_of(position).path)
        path = written if is_uri(written) else posixpath.join(table_folder, written.replace("\\", "/"))
        missing = Failure(f"there is no readable file `{written}`, counting from the table's folder")
        if "\0" in path:
            return missing
        if path not in self.files:
            self.files[path] = File.at(path)
        try:
            return self.files[path].read() if self.files[path].exists else missing
        except (IsADirectoryError, PermissionError):
            return missing


def are_image_paths(cells: Sequence[object]) -> bool:
    """Is any of these cells the name of an image file?"""
    return any(isinstance(cell, str) and PurePath(cell.strip()).suffix.lower() in IMAGE_SUFFIXES for cell in cells)
