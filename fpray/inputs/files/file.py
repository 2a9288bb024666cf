"""A file, here or in object storage, as it was when the run began. A later version never joins its results."""

import io
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO, NamedTuple, Self

from fpray.core import uris
from fpray.core.errors import RunError

if TYPE_CHECKING:
    from pyarrow.fs import FileInfo

BUFFER_BYTES = 2**20
NANOSECONDS_PER_SECOND = 10**9


class Stamp(NamedTuple):
    """What tells one version of a file from the next."""

    size: int
    modified: int


@dataclass(frozen=True, slots=True)
class File:
    """One version of a file. Once the file has changed, reading it is an error."""

    path: str
    """A local path, or a URI."""
    stamp: Stamp | None
    """None if the file wasn't there."""

    @classmethod
    def at(cls, path: str | Path) -> Self:
        """Gives the version that is at this path or URI at the moment."""
        if uris.is_uri(path):
            file_system, inner_path = uris.resolve(str(path))
            return cls.listed(str(path), file_system.get_file_info(inner_path))
        try:
            stat = Path(path).stat()
        except OSError:
            return cls(str(path), None)
        return cls(str(path), Stamp(stat.st_size, stat.st_mtime_ns))

    @classmethod
    def listed(cls, uri: str, info: "FileInfo") -> Self:
        """Gives the version that an object store has described."""
        if not info.is_file:
            return cls(uri, None)
        # Whole seconds are all that a store says of a single object.
        return cls(uri, Stamp(info.size, info.mtime_ns // NANOSECONDS_PER_SECOND))

    @property
    def exists(self) -> bool:
        """Was there a file?"""
        return self.stamp is not None

    def check(self) -> None:
        """Ends the run if the file is no longer this version."""
        try:
            at_present = File.at(self.path)
        except PermissionError as error:  # It is this machine that the store refuses, and no fault of the file.
            raise RunError(f"{self.path} can't be reached: {error}") from error
        if at_present != self:
            raise RunError(f"{self.path} changed while the run was reading it. Run the job again.")

    def open(self) -> BinaryIO:
        """Checks the file, and opens it as a stream that can seek."""
        self.check()
        if not uris.is_uri(self.path):
            return Path(self.path).open("rb")
        file_system, inner_path = uris.resolve(self.path)
        return io.BufferedReader(file_system.open_input_file(inner_path), BUFFER_BYTES)

    def read(self) -> bytes:
        """Checks the file, and reads all of it."""
        with self.open() as stream:
            return stream.read(self.stamp.size) if self.stamp else stream.read()
