"""What a job says of its data, and where on this machine that is. Nothing here reads the data."""

import glob
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from fpray.core.errors import JobError, nearest
from fpray.core.settings import Settings, setting
from fpray.core.uris import is_uri

NAMED_DATA_SETS = {"mnist": "MNIST", "fashion-mnist": "FashionMNIST", "cifar10": "CIFAR10"}
"""The data sets that a job may ask for by name, with their classes in torchvision."""
ROLES = ("image", "text", "label", "prompt", "answer", "category")
"""The keys that `data.columns` can have, under one kind of job or another."""
BACKGROUND_SPLIT = "train"
"""The part that is read of background data that has several."""

Reading = Literal["by-name", "from-0", "from-1", "sorted", "sorted-as-text"]
"""The ways to read labels as a model's classes."""


@dataclass(frozen=True, kw_only=True)
class Data(Settings):
    """A job's `data` block. None of it is part of an experiment's id, which hashes the rows instead."""

    source: str = setting(identity=False, min_length=1)
    """A file, a folder, a glob, a URI of one of these, or the name of a data set."""
    split: Literal["train", "test", "validation", "all"] | None = setting(None, identity=False)
    """Which part of a source that has both. By default `test` for a run, `train` for training."""
    limit: int | None = setting(None, ge=1, identity=False)
    """Use only the first so many inputs."""
    sample: int | None = setting(None, ge=1, identity=False)
    """Use a random sample of so many inputs, which is the same for every seed."""
    labels: Reading | None = setting(None, identity=False)
    """Which class each label stands for. By default names go by name, and numbers count from 0."""
    columns: dict[str, str] | None = setting(None, identity=False)
    """Where a table's columns have other names than ours: `{image: img, label: fine_label}`."""
    encoding: str | None = setting(None, identity=False, min_length=1)
    """Of a text file, by Python's name for it. By default UTF-8."""
    sheet: str | None = setting(None, identity=False, min_length=1)
    """Of a workbook that has several."""

    def __post_init__(self) -> None:
        if self.limit and self.sample:
            raise ValueError("`limit` takes the first inputs, and `sample` random ones. Set one of them to `null`")

    @property
    def has_two_sources(self) -> bool:
        """Do its `encoding` and `sheet` serve both the data and a background?"""
        return False


@dataclass(frozen=True, kw_only=True)
class DataWithBackground(Data):
    """The `data` block of a job that holds its inputs against others."""

    background: str | None = setting(None, identity=False, min_length=1)
    """A source like `source`, of those others. By default they are drawn from `source` itself."""

    @property
    def has_two_sources(self) -> bool:
        return self.background is not None

    @property
    def of_background(self) -> Data | None:
        """The block that reads the background as a source, which needs no labels."""
        if self.background is None:
            return None
        renamed = {role: name for role, name in (self.columns or {}).items() if role != "label"}
        split: Literal["all"] | None = "all" if self.split == "all" else None
        return replace(
            self, source=self.background, split=split, columns=renamed or None, limit=None, sample=None, labels=None
        )


@contextmanager
def reading_background() -> Iterator[None]:
    """Makes the readers' complaints name `data.background`."""
    try:
        yield
    except JobError as error:
        complaint = str(error).removeprefix("data.source: ")
        raise JobError(f"data.background: {complaint}") from error.__cause__


def locate_data(source: str, folder: Path, key: str = "data.source") -> list[Path]:
    """Finds the one file or folder that `source` names, or those that it matches. A name or a URI has no paths."""
    if source in NAMED_DATA_SETS or is_uri(source):
        return []
    pattern = Path(source).expanduser()
    path = folder / pattern
    if path.exists():
        return [path]
    # Unlike `Path.glob`, this takes an absolute pattern.
    matches = glob.glob(str(pattern), root_dir=folder, recursive=True)  # noqa: PTH207
    if matches:
        return sorted(folder / match for match in matches)

    message = f"{key}: there is nothing at {path}. Paths start at the job file's folder."
    looks_like_a_name = source.replace("-", "").replace("_", "").isalnum()
    if looks_like_a_name:
        message += f" {nearest(source, NAMED_DATA_SETS)}"
    raise JobError(message)
