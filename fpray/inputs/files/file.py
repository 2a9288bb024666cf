"""A file, here or in object storage, as it was when the run began. A later version never joins its results."""

import io
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO, Self

from fpray.core import uris
from fpray.core.errors import RunError


@dataclass(frozen=True, slots=True)
class File:
    path: str
    stamp: tuple[int, int] | None
    """Its size and time, or None if it wasn't there."""

    @classmethod
    def at(cls, path: str | Path) -> Self:
        if uris.is_uri(path):
            system, within = uris.resolve(str(path))
            return cls.listed(str(path), system.get_file_info(within))
        try:
            stat = Path(path).stat()
        except OSError:
            return cls(str(path), None)
        return cls(str(path), (stat.st_size, stat.st_mtime_ns))

    @classmethod
    def listed(cls, uri: str, info: Any) -> Self:
        # In whole seconds, which is all that a store says of a single object.
        return cls(uri, (info.size, info.mtime_ns // 10**9) if info.is_file else None)

    def check(self) -> None:
        if File.at(self.path) != self:
            raise RunError(f"{self.path} changed while the run was reading it. Run the job again.")

    def open(self) -> BinaryIO:
        self.check()
        if not uris.is_uri(self.path):
            return Path(self.path).open("rb")
        system, within = uris.resolve(self.path)
        return io.BufferedReader(system.open_input_file(within), 1 << 20)

    def read(self) -> bytes:
        with self.open() as stream:
            return stream.read(self.stamp[0] if self.stamp else -1)
