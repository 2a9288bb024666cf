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

STANDARD_LIBRARY = Path(sysconfig.get_path("stdlib")).resolve()
THIS_PACKAGE = Path(__file__).resolve().parents[1]
MAIN_MODULES = ("__main__", "__mp_main__")
SEED = 0
"""Weights that a function leaves random must be the same at every resume."""


class Built(NamedTuple):
    """What came out of a user's file."""

    value: Any
    digest: str
    """A hash of the file, of the user's own modules that it imported, and of the numbers in their globals."""


def build(path: Path, function: str, key: str) -> Built:
    """Call `function` from the file at `path`. `key` is the setting to blame for a failure."""
    return _run(path, function, key, call=True)


def fetch(path: Path, function: str, key: str) -> Built:
    """As `build`, but the value is the function itself, which is not called."""
    return _run(path, function, key, call=False)


def _run(path: Path, function: str, key: str, call: bool) -> Built:
    path = path.resolve()
    with _fresh_imports(path.parent) as imported, seeded(SEED), redirect_stdout(sys.stderr):
        module = _import_file(path, key)
        value = _function_in(module, function, path, key)
        if call:
            with _blaming(key, path):
                value = value()
    module_digests = sorted(map(_module_digest, {module, *imported}))
    digest = hashlib.sha256(repr((function, module_digests)).encode())
    return Built(value, digest.hexdigest())


def _import_file(path: Path, key: str) -> ModuleType:
    spec = importlib.util.spec_from_file_location(f"fpray_user_{path.stem}", path)
    assert spec is not None and spec.loader is not None
    module = importlib.util.module_from_spec(spec)
    sys.modules[spec.name] = module
    with _blaming(key, path):
        spec.loader.exec_module(module)
    return module


def _function_in(module: ModuleType, name: str, path: Path, key: str) -> Any:
    function = getattr(module, name, None)
    if not callable(function):
        choices = [choice for choice, value in vars(module).items() if callable(value)]
        raise JobError(f"{key}: {path} has no function `{name}`. {nearest(name, choices)}")
    return function


@contextmanager
def _blaming(key: str, path: Path) -> Iterator[None]:
    """Turn whatever the user's code raises into an error that names the setting, and the line in their file."""
    try:
        yield
    except (Exception, SystemExit) as error:
        frames = traceback.extract_tb(error.__traceback__)
        lines = [frame.lineno for frame in frames if frame.filename == str(path)]
        place = f"{path}, line {lines[-1]}," if lines else path
        raise JobError(f"{key}: {place} raised {describe(error)}") from error


@contextmanager
def _fresh_imports(folder: Path) -> Iterator[list[ModuleType]]:
    """Let a file import its neighbours afresh, and forget them afterwards. The list that is yielded then holds them.

    So a notebook never gets a stale module, and cloudpickle sends the forgotten modules by value,
    which is how they reach workers that share no disk with the driver.
    """
    stale = {name: module for name, module in _user_modules().items() if _file(module).is_relative_to(folder)}
    for name in stale:
        del sys.modules[name]
    names_before = set(sys.modules)
    bytecode_was_off = sys.dont_write_bytecode
    sys.dont_write_bytecode = True
    sys.path.insert(0, str(folder))
    importlib.invalidate_caches()

    imported: list[ModuleType] = []
    try:
        yield imported
    finally:
        for name in _user_modules().keys() - names_before:
            imported.append(sys.modules.pop(name))
        sys.modules.update(stale)
        sys.path.remove(str(folder))
        sys.dont_write_bytecode = bytecode_was_off


def _user_modules() -> dict[str, ModuleType]:
    """The imported modules that the user wrote, by name."""
    modules = {}
    for name, module in sys.modules.copy().items():
        # Asking a lazy module for an attribute may set off its import, and looking in its dictionary doesn't.
        file = getattr(module, "__dict__", {}).get("__file__")
        if isinstance(file, str) and name not in MAIN_MODULES and _is_users_file(file):
            modules[name] = module
    return modules


def _is_users_file(file: str) -> bool:
    if not file.endswith(".py") or "site-packages" in file or "dist-packages" in file:
        return False
    path = Path(file)
    if not path.is_absolute() or not path.is_file():
        return False
    path = path.resolve()
    return not path.is_relative_to(STANDARD_LIBRARY) and not path.is_relative_to(THIS_PACKAGE)


def _file(module: ModuleType) -> Path:
    return Path(str(module.__file__)).resolve()


def _module_digest(module: ModuleType) -> str:
    variables = {name: value for name, value in vars(module).items() if not name.startswith("__")}
    # Text is left out, as it is where a file keeps its own location, which may change.
    numbers = describe_values(variables, text=False)
    return hashlib.sha256(_file(module).read_bytes() + numbers.encode()).hexdigest()
