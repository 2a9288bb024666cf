"""Where a job's model is: a folder, a function or the hub. Nothing here imports torch."""

from pathlib import Path

from fpray.core.errors import JobError
from fpray.core.functions import split_function

CARD, WEIGHTS = "model.json", "model.safetensors"
"""The files of a model folder."""


def locate_model(source: str, folder: Path, key: str = "model.source") -> Path:
    """The Python file or the model folder that `source` names."""
    function = split_function(source)
    path = folder / Path(function[0] if function else source).expanduser()
    if (path if function else path / CARD).is_file():
        return path
    if not path.exists():
        problem = f"there is nothing at {path}. Paths start at the job file's folder"
    elif path.suffix in (".pt", ".pth", ".pkl", ".ckpt", ".bin"):
        problem = f"{path} is a pickle, and fpray never unpickles. Build the model in a function"
    else:
        problem = f"{path} is not a model folder"
    raise JobError(f"{key}: {problem}. Give a folder from `fpray train`, or `file.py:function`.")


def locate_checkpoint(source: str, folder: Path, key: str) -> None:
    if not source.startswith("hf:") and not (path := folder / Path(source).expanduser()).is_dir():
        raise JobError(f"{key}: there is no folder {path}. For the hub, write `hf:OWNER/NAME`.")
