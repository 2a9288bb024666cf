"""pydantic's first complaint about a job, worded as the key and the fix."""

import json
from dataclasses import fields, is_dataclass
from functools import cache
from typing import Any, get_args, get_type_hints

from fpray.core.errors import nearest


def explain(settings: type, errors: list[Any]) -> str:
    # pydantic counts only a list's valid items, so one wrong item can make it too short as well.
    errors = [e for e in errors if e["type"] != "too_short"] or errors
    # In a list of named blocks pydantic tries every kind, and only the one with the right name has a say.
    misnamed = {e["loc"][:-1]: e for e in errors if e["loc"][-1:] == ("name",) and isinstance(e["loc"][-3:][0], int)}
    if misnamed and not (errors := [e for e in errors if not any(e["loc"][: len(at)] == at for at in misnamed)]):
        location, given = next((location, e["input"]) for location, e in misnamed.items())
        path, _, kinds = _locate(settings, location)
        return f"{'.'.join(path)}: there is no `{given}`. {nearest(str(given), map(_tag, kinds))}"
    # A misspelt key also leaves the right one missing; the misspelling is the cause.
    error = min(errors, key=lambda e: e["type"] != "unexpected_keyword_argument")
    path, owners, siblings = _locate(settings, error["loc"])
    key, context, given = ".".join(path), error.get("ctx", {}), json.dumps(error["input"])
    match error["type"]:
        case "unexpected_keyword_argument":
            if others := [_tag(other) for other in siblings if path[-1] in _types(other)]:
                return (
                    f"{key}: {_tag(owners[0])} has no such setting; it belongs to {' and '.join(others)}. "
                    "In a sweep, give it to the right ones under `cases`."
                )
            known = [name for owner in owners for name in _types(owner)]
            return f"{key}: unknown key. {nearest(path[-1], known + ['sweep', 'cases'] * (len(path) == 1))}"
        case "missing":
            return f"{key}: {'this key is required' if isinstance(error['input'], dict) else 'too few values'}."
        case "union_tag_invalid" | "union_tag_not_found":
            tag, tags = context.get("tag", ""), [_tag(sibling) for sibling in siblings]
            return f"{key}.name: {f'there is no `{tag}`' if tag else 'this key is required'}. {nearest(tag, tags)}"
        case "value_error":
            return f"{key}: {context['error']}." if key else f"{context['error']}."
        case "dataclass_type" | "dict_type":
            inner = [name for block in _blocks(_types(owners[0]).get(path[-1])) for name in _types(block)]
            example = f", as in `{path[-1]}: {{{inner[0]}: ...}}`" if inner else ""
            return f"{key}: give keys and values{example}, not {given}."
    choices = [e["msg"].removeprefix("Input should be ") for e in errors if _locate(settings, e["loc"])[0] == path]
    if error["msg"].startswith("Input should be "):
        return f"{key}: {given} should be {' or '.join(dict.fromkeys(choices))}."
    return f"{key}: {given} won't do. {error['msg']}."


def _locate(settings: type, location: tuple[Any, ...]) -> tuple[list[str], list[type], list[type]]:
    """pydantic's location as a key, the blocks that could own its last part, and their alternatives."""
    path: list[str] = []
    blocks, owners, siblings = [settings], [settings], []
    for part in location:
        if len(blocks) > 1 and (tagged := [block for block in blocks if part in (_tag(block), block.__name__)]):
            blocks, siblings = tagged, blocks
        elif blocks and isinstance(part, str):
            path.append(part)
            owners, blocks = blocks, _blocks(_types(blocks[0]).get(part))
            siblings = siblings if owners[0] in siblings else []
    return path, owners, blocks if len(blocks) > 1 else siblings


@cache
def _types(block: type) -> dict[str, Any]:
    hints = get_type_hints(block)
    return {field.name: hints[field.name] for field in fields(block)}


def _blocks(annotation: Any) -> list[type]:
    """The dataclasses in a type."""
    if isinstance(annotation, type) and is_dataclass(annotation):
        return [annotation]
    return [block for inner in get_args(annotation) for block in _blocks(inner)]


def _tag(block: type) -> str:
    return str(next(iter(get_args(_types(block).get("name"))), ""))
