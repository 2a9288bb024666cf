"""Where a job's model is: a folder, a function or the hub. Nothing here imports torch."""

from pathlib import Path

from fpray.core.errors import JobError
from fpray.core.functions import split_function

# The files of a model folder.
CARD = "model.json"
WEIGHTS = "model.safetensors"

HUB_PREFIX = "hf:"
PICKLE_SUFFIXES = (".pt", ".pth", ".pkl", ".ckpt", ".bin")


def local_path(source: str, folder: Path) -> Path:
    """A path that a job gives, which starts at the job's folder unless it is absolute."""
    return folder / Path(source).expanduser()


def locate_model(source: str, folder: Path, key: str = "model.source") -> Path:
    """The Python file or the model folder that `source` names."""
    if function := split_function(source):
        path = local_path(function[0], folder)
        required_file = path
    else:
        path = local_path(source, folder)
        required_file = path / CARD
    if required_file.is_file():
        return path

    if not path.exists():
        problem = f"there is nothing at {path}. Paths start at the job file's folder"
    elif path.suffix in PICKLE_SUFFIXES:
        problem = f"{path} is a pickle, and fpray never unpickles. Build the model in a function"
    else:
        problem = f"{path} is not a model folder"
    raise JobError(f"{key}: {problem}. Give a folder from `fpray train`, or `file.py:function`.")


def idle_revision(source: str | None) -> dict[str, str]:
    """The idle keys of a block that has this `source` and a `revision`."""
    is_on_hub = source is not None and source.startswith(HUB_PREFIX)
    return {} if is_on_hub else {"revision": "on a source that is not on the hub"}


def locate_checkpoint(source: str, folder: Path, key: str) -> None:
    """Refuse a source that is neither a name on the hub nor a folder."""
    if source.startswith(HUB_PREFIX):
        return
    path = local_path(source, folder)
    if not path.is_dir():
        raise JobError(f"{key}: there is no folder {path}. For the hub, write `hf:OWNER/NAME`.")
