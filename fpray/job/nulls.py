"""Keys without a value. `null` takes a known key out, which is how a case or `--set` gets a default back.

YAML also makes such keys of slips: `{limit:10}` has the key `limit:10`, and `{limit: 1,000}` has the key `0`.
"""

from collections.abc import Sequence
from typing import Any

from fpray.core.errors import JobError
from fpray.inputs.settings import ROLES
from fpray.job.blocks import blocks_at, setting_names
from fpray.job.complaints import slip_in, unknown_key


def without_nulls(tree: Any) -> Any:
    """A copy without the keys that have no value."""
    if isinstance(tree, list):
        return [without_nulls(item) for item in tree]
    if isinstance(tree, dict):
        return {key: without_nulls(value) for key, value in tree.items() if value is not None}
    return tree


def refuse_unknown_nulls(tree: Any, blocks: Sequence[type], path: Sequence[str] = ()) -> None:
    """Refuse a key without a value, unless one of the `blocks` that could stand in this place has it.

    Any of them will do, as a case that chooses another explainer has to take back the keys of the first.
    """
    if isinstance(tree, list):
        for item in tree:
            refuse_unknown_nulls(item, blocks, path)
    if not isinstance(tree, dict):
        return

    are_roles = list(path) == ["data", "columns"]
    choices = ROLES if are_roles else setting_names(blocks)
    for key, value in tree.items():
        # Where no block stands, the keys are names of the user's or a library's, such as a table's columns.
        is_unknown = key not in choices if blocks or are_roles else slip_in(key) is not None
        if is_unknown and (value is None or _is_cut_at_a_decimal_point(key, value)):
            raise JobError(unknown_key([*path, key], choices))
        if not is_unknown or not blocks:
            inner_blocks = [inner for block in blocks for inner in blocks_at(block, key)]
            refuse_unknown_nulls(value, inner_blocks, [*path, key])


def _is_cut_at_a_decimal_point(key: str, value: Any) -> bool:
    """`share:0.5` has been read as a dotted key, so it is `share:0` with the valueless key `5` in it."""
    return not key.isdecimal() and isinstance(value, dict) and list(value.values()) == [None]
