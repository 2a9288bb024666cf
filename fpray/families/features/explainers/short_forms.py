"""The short ways to write a job's `explainer` block, and the whole blocks that they stand for."""

from typing import Any

from fpray.core.errors import JobError
from fpray.core.functions import split_function

UNSIGNED_KEEP = "above-mean"
"""The default `keep` where scores are never negative, and `positive` would remove next to nothing."""


def spelt_out(block: Any) -> Any:
    """A block of a job file, with its short forms written out. One that is malformed is left for validation to refuse.

    A bare name stands for a block with only that key. A name may also be `file.py:function`, or a class of captum.
    An explainer whose scores have no sign gets a `keep` that suits them.
    """
    if isinstance(block, str):
        block = {"name": block}
    if not isinstance(block, dict) or not isinstance(block.get("name"), str):
        return block

    if isinstance(block.get("baseline"), dict):
        block = block | {"baseline": _with_dotted_names(block["baseline"])}
    name = block["name"]
    is_class_name = name[:1].isupper() and not name.isupper()
    if split_function(name):
        block = _with_name_as("source", block) | {"name": "custom"}
    elif is_class_name:
        block = _with_name_as("method", block) | {"name": "captum"}
    if _is_unsigned(block):
        block = {"keep": UNSIGNED_KEEP} | block
    if isinstance(block.get("of"), list):
        return block | {"of": [spelt_out(part) for part in block["of"]]}
    return block


def _with_dotted_names(row: dict[str, Any]) -> dict[str, Any]:
    """A job's dotted keys are read as nested ones. In a row, they are columns such as `Sepal.Length`."""
    flat: dict[str, Any] = {}
    for name, value in row.items():
        if isinstance(value, dict) and value:
            flat |= {f"{name}.{rest}": inner for rest, inner in _with_dotted_names(value).items()}
        else:
            flat[name] = value
    return flat


def _with_name_as(key: str, block: dict[str, Any]) -> dict[str, Any]:
    name = block["name"]
    if block.get(key, name) != name:
        raise JobError(f"explainer.{key}: it has no effect beside `name: {name}`. Leave this key out.")
    return block | {key: name}


def _is_unsigned(block: dict[str, Any]) -> bool:
    """Does the block name an explainer whose scores say how much a feature counts, but not which way?"""
    match block:
        case {"name": "lrp", "rule": "z+"}:
            return True
        case {"name": "captum", "method": "Saliency", "options": {"abs": False}}:
            return False
        case {"name": "captum", "method": "Saliency"}:
            return True
    return False
