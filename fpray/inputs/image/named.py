"""MNIST, Fashion-MNIST and CIFAR-10 by name, from torchvision's download."""

import os
import sys
from contextlib import redirect_stdout
from pathlib import Path

import numpy as np
from filelock import FileLock

from fpray.core.errors import JobError, RunError
from fpray.inputs.settings import NAMED


def cache_folder() -> Path:
    return Path(os.environ.get("FPRAY_DATA") or Path.home() / ".cache" / "fpray")


def fetch(name: str, split: str) -> Path:
    """An .npz of the split, made once from torchvision's files so that readers need no torch."""
    if split == "validation":
        raise JobError(f"data.split: {name} has only `train` and `test`.")
    root = cache_folder()
    root.mkdir(parents=True, exist_ok=True)
    path = root / f"{name}-{split}.npz"
    with FileLock(root / f"{name}.lock"):
        if not path.exists():
            _convert(name, split, path)
    return path


def _convert(name: str, split: str, path: Path) -> None:
    from torchvision import datasets

    try:
        with redirect_stdout(sys.stderr):
            found = getattr(datasets, NAMED[name])(path.parent, train=split == "train", download=True)
    except (OSError, RuntimeError) as error:
        raise RunError(
            f"{name} could not be downloaded into {path.parent}: {error}\n"
            "Set FPRAY_DATA to a torchvision root that has it, or point `data.source` at a local copy."
        ) from error
    # torchvision calls MNIST's classes "0 - zero" and so on; everybody else calls them 0 to 9.
    classes = [title.split(" - ")[0] for title in found.classes]
    unfinished = path.with_suffix(".unfinished.npz")
    np.savez(unfinished, image=np.asarray(found.data), label=np.asarray(found.targets), classes=classes)
    unfinished.replace(path)
