"""Files on the hub or in a folder, pinned, so that every worker and every resume gets the same ones."""

import getpass
import hashlib
import json
import tempfile
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Self

from fpray.core.errors import JobError
from fpray.core.work import beside_driver
from fpray.inputs.files.file import File
from fpray.models.hub_errors import from_hub

SMALL_FILES = ("*.json", "*.txt", "*.model", "*.jinja", "*.tiktoken")
"""A published model's configuration and preprocessing."""
MODEL_FILES = (*SMALL_FILES, "model*.safetensors")
"""Those and its weights. No pickle is among them."""
PIECE_BYTES = 64 << 20
"""How much of a file travels from the driver at a time."""


@dataclass(frozen=True)
class HubFiles:
    """One commit of a repository on the Hugging Face hub."""

    repository: str
    revision: str
    key: str
    """The setting that named it."""

    @classmethod
    def pin(cls, repository: str, revision: str | None, file: str, key: str) -> Self | None:
        """The commit that `revision` stands for, or None if it has no such file."""
        from huggingface_hub import hf_hub_download
        from huggingface_hub.errors import RemoteEntryNotFoundError

        def download() -> str | None:
            with suppress(RemoteEntryNotFoundError):
                return hf_hub_download(repository, file, revision=revision)
            return None

        path = from_hub(repository, key, download)
        if path is None:
            return None
        # The cache keeps a commit's files in a folder that is named after it.
        snapshot = Path(path).parents[file.count("/")]
        return cls(repository, snapshot.name, key)

    def has(self, file: str) -> bool:
        """The file is not fetched. Where the hub is out of reach, the cache is asked."""
        from huggingface_hub import hf_hub_download
        from huggingface_hub.errors import HfHubHTTPError, LocalEntryNotFoundError, RemoteEntryNotFoundError

        def look() -> bool:
            try:
                hf_hub_download(self.repository, file, revision=self.revision, dry_run=True)
            except RemoteEntryNotFoundError:
                return False
            except LocalEntryNotFoundError as error:
                if isinstance(error.__cause__, HfHubHTTPError):  # The hub is there, and has refused to say.
                    raise
                return False
            return True

        return from_hub(self.repository, self.key, look)

    @property
    def digest(self) -> str:
        """What stands for these files in an experiment's id."""
        return f"{self.repository}@{self.revision}"

    def folder(self, patterns: Sequence[str]) -> Path:
        """Download the files that match, and no others."""
        from huggingface_hub import snapshot_download
        from huggingface_hub.utils import disable_progress_bars

        disable_progress_bars()

        def download(**options: Any) -> Any:
            return snapshot_download(self.repository, revision=self.revision, allow_patterns=list(patterns), **options)

        def whole_folder() -> Path:
            # Where the hub gives no list of the files, the client returns whatever is cached. A dry run raises instead.
            folder = Path(download())
            if _is_plainly_whole(folder, patterns) or all(file.is_cached for file in download(dry_run=True)):
                return folder
            raise ConnectionResetError("The hub gave its list only to the dry run.")

        return from_hub(self.repository, self.key, whole_folder)


def _is_plainly_whole(folder: Path, patterns: Sequence[str]) -> bool:
    """It has every file by name, or all of a model's weights. So a cache serves without the hub."""
    if all((folder / pattern).is_file() for pattern in patterns):
        return True
    index = folder / "model.safetensors.index.json"
    weights = json.loads(index.read_bytes())["weight_map"].values() if index.is_file() else ["model.safetensors"]
    return all((folder / file).is_file() for file in weights)


def commit_of(repository: str, revision: str | None, repo_type: str | None, key: str) -> str:
    """The commit that `revision` stands for, where none of the repository's files is known."""
    from huggingface_hub import snapshot_download
    from huggingface_hub.utils import disable_progress_bars

    disable_progress_bars()
    download = partial(snapshot_download, repository, repo_type=repo_type, revision=revision, allow_patterns=[])
    return Path(from_hub(repository, key, download)).name


@dataclass(frozen=True)
class LocalFiles:
    """Files in a folder on the driver's machine, as they were when the run began."""

    root: Path
    files: tuple[File, ...]
    digest: str
    """A hash of their names and contents."""
    revision = None

    @classmethod
    def pin(cls, root: Path, patterns: Sequence[str]) -> Self:
        """The files under `root` that match."""
        paths: set[Path] = set()
        for pattern in patterns:
            paths.update(path for path in root.glob(pattern) if path.is_file())
        files = tuple(File.at(path) for path in sorted(paths))

        digest = hashlib.sha256()
        for file in files:
            with file.open() as stream:
                content_digest = hashlib.file_digest(stream, "sha256")  # type: ignore[call-overload]
            digest.update(Path(file.path).name.encode() + content_digest.digest())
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
                destination = copy / Path(file.path).relative_to(self.root)
                if not destination.exists():
                    _fetch_from_driver(file, destination, unfinished=copy / ".unfinished")
        return copy


Checkpoint = HubFiles | LocalFiles


def refuse_missing_weights(names: Iterable[str]) -> None:
    """Refuse a model of which transformers reports that its files lacked these weights."""
    if missing := sorted(names):
        raise JobError(f"model.source: its files lack weights such as `{missing[0]}`, which would be left random.")


def _fetch_from_driver(file: File, destination: Path, unfinished: Path) -> None:
    """The file gets its name only once it is whole."""
    on_driver = beside_driver.get()
    size = file.stamp[0] if file.stamp else 0
    destination.parent.mkdir(parents=True, exist_ok=True)
    with unfinished.open("wb") as stream:
        for start in range(0, size, PIECE_BYTES):
            stream.write(on_driver(partial(_read_piece, file, start)))
    unfinished.replace(destination)


def _read_piece(file: File, start: int) -> bytes:
    with file.open() as stream:
        stream.seek(start)
        return stream.read(PIECE_BYTES)
