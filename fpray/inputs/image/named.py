"""MNIST, Fashion-MNIST and CIFAR-10 by name, from torchvision's download."""

import os
import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from filelock import FileLock

from fpray.core.errors import JobError, RunError
from fpray.inputs.settings import NAMED_DATA_SETS

if TYPE_CHECKING:
    from torchvision.datasets import VisionDataset


def fetch(name: str, split: str) -> Path:
    """Gives an .npz file of the split. It is made once from torchvision's files, so that readers need no torch."""
    if split == "validation":
        raise JobError(f"data.split: {name} has only `train` and `test`.")
    cache = _cache_folder()
    cache.mkdir(parents=True, exist_ok=True)
    path = cache / f"{name}-{split}.npz"
    with FileLock(cache / f"{name}.lock"):
        if not path.exists():
            _save(_download(name, split, cache), path)
    return path


def _cache_folder() -> Path:
    if folder := os.environ.get("FPRAY_DATA"):
        return Path(folder)
    return Path.home() / ".cache" / "fpray"


def _download(name: str, split: str, cache: Path) -> "VisionDataset":
    from torchvision import datasets

    dataset_class = getattr(datasets, NAMED_DATA_SETS[name])
    try:
        with redirect_stdout(sys.stderr):  # Standard output is for results, and not for torchvision's progress.
            return dataset_class(cache, train=split == "train", download=True)
    except (OSError, RuntimeError) as error:
        raise RunError(
            f"{name} could not be downloaded into {cache}: {error}\n"
            "Set FPRAY_DATA to a torchvision root that has it, or point `data.source` at a local copy."
        ) from error


def _save(dataset: "VisionDataset", path: Path) -> None:
    # torchvision calls MNIST's classes "0 - zero" and so on; everybody else calls them 0 to 9.
    classes = [title.split(" - ")[0] for title in dataset.classes]
    unfinished = path.with_suffix(".unfinished.npz")
    np.savez(unfinished, image=np.asarray(dataset.data), label=np.asarray(dataset.targets), classes=classes)
    unfinished.replace(path)
