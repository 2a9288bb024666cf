"""From YAML, or from a caller's mapping, to the plain values that JSON can hold."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, YAMLError

from fpray.core.errors import JobError

MAX_BYTES = 1 << 20
MAX_VALUES = 100_000
MAX_DEPTH = 20


def read_yaml(path: Path) -> Any:
    """What a job file holds."""
    try:
        with path.open("rb") as stream:
            content = stream.read(MAX_BYTES + 1)
    except OSError as error:
        raise JobError(f"the job file can't be read: {error.strerror}.") from error
    if len(content) > MAX_BYTES:
        raise JobError("a job file is YAML of at most 1 MB.")
    return parse_yaml(content)


def parse_yaml(text: str | bytes) -> Any:
    """The value that some YAML spells. It can build no object but plain ones."""
    try:
        return YAML(typ="safe", pure=True).load(text)
    except (YAMLError, ValueError, TypeError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        place = f" at line {mark.line + 1}" if mark else ""
        problem = getattr(error, "problem", None) or str(error).splitlines()[0]
        raise JobError(f"not valid YAML{place}: {problem}.") from error


def plain(value: Any) -> Any:
    """A copy as JSON would hold it, in which YAML's aliases share nothing."""
    n_values = 0

    def copy(item: Any, depth: int) -> Any:
        nonlocal n_values
        n_values += 1
        if n_values > MAX_VALUES or depth > MAX_DEPTH:
            raise JobError(f"a job holds at most {MAX_VALUES:,} values, nested at most {MAX_DEPTH} deep.")
        item = _row_as_mapping(item)
        if isinstance(item, Mapping):
            return {str(key): copy(inner, depth + 1) for key, inner in item.items()}
        if isinstance(item, list | tuple | range):
            return [copy(inner, depth + 1) for inner in item]
        return json.loads(json.dumps(item, default=_numbers_or_text))

    return copy(value, 0)


def _row_as_mapping(item: Any) -> Any:
    """A row of pandas, or a frame of one row, gives its values by column name. Anything else stays as it is."""
    if not hasattr(item, "iloc"):
        return item
    if item.ndim == 2 and len(item) == 1:
        return item.to_dict("records")[0]
    if item.ndim == 1 and item.index.inferred_type == "string":
        return item.to_dict()
    return item


def _numbers_or_text(item: Any) -> Any:
    """An array or a scalar of NumPy or torch gives its numbers. Anything else, such as a path, gives its text."""
    return item.tolist() if hasattr(item, "tolist") else str(item)
