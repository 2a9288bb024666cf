import glob
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from fpray.core.errors import JobError, nearest
from fpray.core.settings import Settings, setting
from fpray.core.uris import is_uri

NAMED = {"mnist": "MNIST", "fashion-mnist": "FashionMNIST", "cifar10": "CIFAR10"}
"""The data sets that a job may ask for by name, with their classes in torchvision."""


@dataclass(frozen=True, kw_only=True)
class Data(Settings):
    source: str = setting(identity=False, min_length=1)
    """A file, a folder, a glob, a URI of one of these, or the name of a data set."""
    split: Literal["train", "test", "validation"] | None = setting(None, identity=False)
    """Which part of a source that has both. By default `test` for a run, `train` for training."""
    limit: int | None = setting(None, ge=1, identity=False)
    """Use only the first so many inputs."""
    columns: dict[str, str] | None = setting(None, identity=False)
    """Where a table's columns have other names than ours: `{image: img, label: fine_label}`."""


def renamed_columns(data: Data, *roles: str) -> dict[str, str]:
    if unknown := sorted((data.columns or {}).keys() - set(roles)):
        example = ", ".join(f"{role}: YOURS" for role in roles[:2])
        raise JobError(f"data.columns: `{unknown[0]}` is not ours. Write `{{{example}}}`.")
    return data.columns or {}


def locate_data(source: str, folder: Path, key: str = "data.source") -> list[Path]:
    """The one file or folder that `source` names, or those that it matches. None for a name or a URI."""
    if source in NAMED or is_uri(source):
        return []
    pattern = Path(source).expanduser()
    if (folder / pattern).exists():
        return [folder / pattern]
    matches = (folder / found for found in glob.iglob(str(pattern), root_dir=folder, recursive=True))  # noqa: PTH207
    if paths := sorted(matches):
        return paths
    hint = f" {nearest(source, NAMED)}" if source.replace("-", "").replace("_", "").isalnum() else ""
    raise JobError(f"{key}: there is nothing at {folder / pattern}. Paths start at the job file's folder.{hint}")
