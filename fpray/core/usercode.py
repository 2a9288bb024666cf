"""Run a function from a user's file, and note the code that went into its result."""

import hashlib
import importlib.util
import sys
import sysconfig
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

from fpray.core.errors import JobError, describe, nearest
from fpray.core.fingerprint import describe_values
from fpray.core.global_seeds import seeded

NOT_THE_USERS = (Path(sysconfig.get_path("stdlib")).resolve(), Path(__file__).resolve().parents[1])


class Built(NamedTuple):
    value: Any
    digest: str
    """Of the file, of the user's own modules that it imported, and of the numbers in their globals."""


def build(path: Path, function: str, key: str) -> Built:
    """Call `function` from the file at `path`. `key` is the setting to blame for a failure."""
    return _run(path, function, key, call=True)


def fetch(path: Path, function: str, key: str) -> Built:
    """The function itself."""
    return _run(path, function, key, call=False)


def _run(path: Path, function: str, key: str, call: bool) -> Built:
    path = path.resolve()
    spec = importlib.util.spec_from_file_location(f"fpray_user_{path.stem}", path)
    assert spec is not None and spec.loader is not None
    module = importlib.util.module_from_spec(spec)
    # Weights that the function leaves random must be the same at every resume.
    with _own_imports(path.parent) as imported, seeded(0), redirect_stdout(sys.stderr):
        sys.modules[spec.name] = module
        with _blaming(key, path):
            spec.loader.exec_module(module)
        if not callable(value := getattr(module, function, None)):
            names = [name for name, item in vars(module).items() if callable(item)]
            raise JobError(f"{key}: {path} has no function `{function}`. {nearest(function, names)}")
        with _blaming(key, path):
            value = value() if call else value
    contents = sorted(_module_digest(found) for found in {module, *imported})
    return Built(value, hashlib.sha256(repr((function, contents)).encode()).hexdigest())


@contextmanager
def _blaming(key: str, path: Path) -> Iterator[None]:
    try:
        yield
    except (Exception, SystemExit) as error:
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(path)]
        place = f"{path}, line {lines[-1]}," if lines else path
        raise JobError(f"{key}: {place} raised {describe(error)}") from error


@contextmanager
def _own_imports(folder: Path) -> Iterator[list[ModuleType]]:
    """Let a file import its neighbours afresh, and forget them afterwards.

    So a notebook never gets a stale helper, and cloudpickle sends the forgotten modules by value,
    which is how they reach workers that share no disk with the driver.
    """
    stale = {name: module for name, module in _user_modules().items() if _file(module).is_relative_to(folder)}
    for name in stale:
        del sys.modules[name]
    before, wrote_bytecode = set(sys.modules), sys.dont_write_bytecode
    imported: list[ModuleType] = []
    sys.path.insert(0, str(folder))
    sys.dont_write_bytecode = True
    importlib.invalidate_caches()
    try:
        yield imported
    finally:
        imported += [sys.modules.pop(name) for name in _user_modules() if name not in before]
        sys.modules.update(stale)
        sys.path.remove(str(folder))
        sys.dont_write_bytecode = wrote_bytecode


def _user_modules() -> dict[str, ModuleType]:
    files = {name: getattr(module, "__dict__", {}).get("__file__") for name, module in sys.modules.copy().items()}
    return {
        name: sys.modules[name]
        for name, file in files.items()
        if isinstance(file, str) and name not in ("__main__", "__mp_main__") and _is_users(file)
    }


def _is_users(file: str) -> bool:
    if not file.endswith(".py") or "site-packages" in file or "dist-packages" in file:
        return False
    path = Path(file)
    return path.is_absolute() and path.is_file() and not any(map(path.resolve().is_relative_to, NOT_THE_USERS))


def _file(module: ModuleType) -> Path:
    return Path(str(module.__file__)).resolve()


def _module_digest(module: ModuleType) -> str:
    # Text is left out of the globals: it is where a file keeps its own, movable, location.
    numbers = {name: value for name, value in vars(module).items() if not name.startswith("__")}
    return hashlib.sha256(_file(module).read_bytes() + describe_values(numbers, text=False).encode()).hexdigest()
