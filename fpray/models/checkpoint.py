"""Files on the hub or in a folder, pinned, so that every worker and every resume gets the same ones."""

import getpass
import hashlib
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Self

from fpray.core.errors import JobError, RunError
from fpray.core.work import beside_driver
from fpray.inputs.files.file import File

PIECE = 64 << 20


@dataclass(frozen=True)
class HubFiles:
    repository: str
    revision: str
    key: str
    """The setting that named it."""

    @classmethod
    def pin(cls, repository: str, revision: str | None, file: str, key: str) -> Self | None:
        """The revision that is current, or None if it has no such file."""
        from huggingface_hub import hf_hub_download

        with _explained(repository, key) as absent:
            try:
                path = Path(hf_hub_download(repository, file, revision=revision))
            except absent:
                return None
        return cls(repository, path.parents[file.count("/")].name, key)

    @property
    def digest(self) -> str:
        return f"{self.repository}@{self.revision}"

    def folder(self, patterns: Sequence[str]) -> Path:
        """Download what matches, and nothing else."""
        from huggingface_hub import snapshot_download
        from huggingface_hub.utils import disable_progress_bars

        disable_progress_bars()
        with _explained(self.repository, self.key):
            return Path(snapshot_download(self.repository, revision=self.revision, allow_patterns=list(patterns)))


@contextmanager
def _explained(repository: str, key: str) -> Iterator[type[Exception]]:
    """The hub's refusals in our own words, which can't hold a token."""
    from huggingface_hub import errors

    login = "Log in with `hf auth login`, or set HF_TOKEN."
    try:
        yield errors.RemoteEntryNotFoundError
    except errors.GatedRepoError:
        raise JobError(
            f"{key}: {repository} is gated. Accept its terms at huggingface.co/{repository}. {login}"
        ) from None
    except (errors.RepositoryNotFoundError, errors.HFValidationError):
        raise JobError(f"{key}: the hub has no {repository}. Check the name. If it is private: {login}") from None
    except errors.RevisionNotFoundError:
        raise JobError(f"{key}: {repository} has no such revision.") from None
    except (OSError, errors.HfHubHTTPError) as error:
        raise RunError(
            f"{repository} is not in the cache, and the hub didn't give it ({type(error).__name__}). {login}"
        ) from None


@dataclass(frozen=True)
class LocalFiles:
    root: Path
    files: tuple[File, ...]
    digest: str
    revision = None

    @classmethod
    def pin(cls, root: Path, patterns: Sequence[str]) -> Self:
        paths = sorted({path for pattern in patterns for path in root.glob(pattern) if path.is_file()})
        files, digest = tuple(map(File.at, paths)), hashlib.sha256()
        for path, file in zip(paths, files, strict=True):
            with file.open() as stream:
                digest.update(path.name.encode() + hashlib.file_digest(stream, "sha256").digest())  # type: ignore[call-overload]
        return cls(root, files, digest.hexdigest())

    def folder(self, patterns: Sequence[str]) -> Path:
        """The folder itself or, on a node that doesn't have it, a copy from the driver that is kept there."""
        if all(File.at(file.path) == file for file in self.files):
            return self.root
        from filelock import FileLock

        copy = Path(tempfile.gettempdir(), f"fpray-{getpass.getuser()}", self.digest)
        copy.parent.mkdir(mode=0o700, exist_ok=True)
        with FileLock(f"{copy}.lock"):
            for file in self.files:
                if not (path := copy / Path(file.path).relative_to(self.root)).exists():
                    path.parent.mkdir(parents=True, exist_ok=True)
                    with (unfinished := copy / ".unfinished").open("wb") as stream:
                        for start in range(0, file.stamp[0] if file.stamp else 0, PIECE):
                            stream.write(beside_driver.get()(partial(_piece, file, start)))
                    unfinished.replace(path)
        return copy


def _piece(file: File, start: int) -> bytes:
    with file.open() as stream:
        stream.seek(start)
        return stream.read(PIECE)


Checkpoint = HubFiles | LocalFiles
