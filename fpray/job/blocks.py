"""What the types of a job's settings say of its keys. A block is a dataclass of settings."""

from collections.abc import Iterable
from dataclasses import fields, is_dataclass
from functools import cache
from typing import Any, get_args, get_type_hints


@cache
def field_types(block: type) -> dict[str, Any]:
    """The annotation of each of the block's settings."""
    hints = get_type_hints(block)
    return {field.name: hints[field.name] for field in fields(block)}


def setting_names(blocks: Iterable[type]) -> list[str]:
    """The keys of all these blocks."""
    return [name for block in blocks for name in field_types(block)]


def blocks_at(owner: type, setting: str) -> list[type]:
    """The blocks that one setting can hold."""
    return _blocks_in(field_types(owner).get(setting))


def _blocks_in(annotation: Any) -> list[type]:
    if isinstance(annotation, type) and is_dataclass(annotation):
        return [annotation]
    return [block for argument in get_args(annotation) for block in _blocks_in(argument)]
