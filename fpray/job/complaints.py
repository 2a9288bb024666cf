"""pydantic's complaints about a job, worded as one line that names the key and the fix.

A block is a dataclass of settings. Where a key can hold one of several kinds of block, its `name` says which.
"""

import json
import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple, get_args

from fpray.core.errors import nearest
from fpray.job.blocks import blocks_at, field_types, setting_names
from fpray.job.sweep import VARYING_KEYS

if TYPE_CHECKING:
    from pydantic_core import ErrorDetails

Location = tuple[int | str, ...]
"""pydantic's way to a value. Besides keys, it has positions in lists and the kinds that were tried."""
UNKNOWN_KEY = "unexpected_keyword_argument"
SHOULD_BE = "Input should be "
KEY_AND_VALUE = re.compile(r"([\w-]+)\s*[:=\s].+")
"""What YAML takes for one key, where no colon and space part the two."""


class _Key(NamedTuple):
    """A key of the job, and the blocks around it."""

    parts: list[str]
    owners: list[type]
    """The blocks that the last part could be a setting of."""
    kinds: list[type]
    """The kinds of block that the key can hold, or else those that its owner was chosen from."""

    def __str__(self) -> str:
        return ".".join(self.parts)


def explain(settings: type, errors: "list[ErrorDetails]") -> str:
    """Words the first cause among the errors that pydantic found in a job of the class `settings`."""
    # pydantic counts only a list's valid items, so one wrong item can make it too short as well.
    errors = [error for error in errors if error["type"] != "too_short"] or errors

    # In a list of named blocks pydantic tries every kind, and only the one with the right name has a say.
    wrong_names = {error["loc"][:-1]: error["input"] for error in errors if _is_at_name_in_list(error["loc"])}
    for wrong_kind in wrong_names:
        errors = [error for error in errors if not _starts_with(error["loc"], wrong_kind)]
    if not errors:  # No kind has that name.
        location, name = next(iter(wrong_names.items()))
        key = _locate(settings, location)
        return f"{key}: there is no `{name}`. {_nearest_kind(str(name), key)}"

    # A misspelt key also leaves the right one missing; the misspelling is the cause.
    for error in errors:
        if error["type"] == UNKNOWN_KEY:
            return _unknown_key(_locate(settings, error["loc"]))
    return _bad_value(settings, errors)


def _is_at_name_in_list(location: Location) -> bool:
    match location:
        case (*_, int(), _kind, "name"):
            return True
    return False


def _starts_with(location: Location, start: Location) -> bool:
    return location[: len(start)] == start


def _unknown_key(key: _Key) -> str:
    setting = key.parts[-1]
    kinds_that_have_it = [_kind_name(kind) for kind in key.kinds if setting in field_types(kind)]
    if kinds_that_have_it:
        chosen_kind = _kind_name(key.owners[0])
        return (
            f"{key}: {chosen_kind} has no such setting; it belongs to {' and '.join(kinds_that_have_it)}. "
            "In a sweep, give it to the right ones under `cases`."
        )
    return unknown_key(key.parts, setting_names(key.owners))


def unknown_key(parts: Sequence[str], choices: Sequence[str]) -> str:
    """Words the refusal of a key whose last part is none of the choices."""
    if len(parts) == 1:
        choices = [*choices, *VARYING_KEYS]
    advice = slip_in(parts[-1]) or nearest(parts[-1], set(choices))
    return f"{'.'.join(parts)}: unknown key. {advice}"


def slip_in(key: str) -> str | None:
    """A sentence on the slip in YAML that gives such a key, or None if it looks like a name."""
    if key.isdecimal():
        return "Within braces a comma ends a value. Write numbers as `1000` and `0.5`."
    if found := KEY_AND_VALUE.fullmatch(key):
        return f"A colon and a space go before a value: `{found[1]}: ...`."
    return None


def _bad_value(settings: type, errors: "list[ErrorDetails]") -> str:
    """Words the first error."""
    error = errors[0]
    key = _locate(settings, error["loc"])
    context = error.get("ctx", {})
    value = json.dumps(error["input"])
    match error["type"]:
        case "missing" if isinstance(error["input"], dict):
            return f"{key}: this key is required."
        case "missing":
            return f"{key}: too few values."
        case "union_tag_invalid" | "union_tag_not_found":
            name = context.get("tag", "")
            fault = f"there is no `{name}`" if name else "this key is required"
            return f"{key}.name: {fault}. {_nearest_kind(name, key)}"
        case "value_error":
            return f"{key}: {context['error']}." if key.parts else f"{context['error']}."
        case "dataclass_type" | "dict_type":
            return f"{key}: give keys and values{_example(key)}, not {value}."
    if not error["msg"].startswith(SHOULD_BE):
        return f"{key}: {value} won't do. {error['msg']}."

    # A key that takes several types has an error for each of them.
    messages = [other["msg"] for other in errors if _locate(settings, other["loc"]).parts == key.parts]
    choices = dict.fromkeys(message.removeprefix(SHOULD_BE) for message in messages)
    return f"{key}: {value} should be {' or '.join(choices)}."


def _example(key: _Key) -> str:
    """A clause that shows how the block at this key begins. It is empty if the key holds a plain mapping."""
    setting = key.parts[-1]
    inner_settings = setting_names(blocks_at(key.owners[0], setting))
    if not inner_settings:
        return ""
    return f", as in `{setting}: {{{inner_settings[0]}: ...}}`"


def _nearest_kind(name: str, key: _Key) -> str:
    return nearest(name, [_kind_name(kind) for kind in key.kinds])


def _locate(settings: type, location: Location) -> _Key:
    """Follows pydantic's location down through the blocks, and keeps the steps that are keys."""
    parts: list[str] = []
    blocks = [settings]  # Those that the key so far can hold.
    owners = [settings]
    chosen_from: list[type] = []
    for step in location:
        named_blocks = [block for block in blocks if step in (_kind_name(block), block.__name__)]
        if len(blocks) > 1 and named_blocks:
            chosen_from = blocks
            blocks = named_blocks
        elif blocks and isinstance(step, str):
            parts.append(step)
            owners = blocks
            blocks = blocks_at(owners[0], step)
            if owners[0] not in chosen_from:
                chosen_from = []
    kinds = blocks if len(blocks) > 1 else chosen_from
    return _Key(parts, owners, kinds)


def _kind_name(block: type) -> str:
    """What a job writes as `name` to choose this block: "lime", for one with `name: Literal["lime"]`."""
    names = get_args(field_types(block).get("name"))
    return str(names[0]) if names else ""
