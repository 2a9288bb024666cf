"""From one job to its experiments: each of its `cases` at each point of its `sweep`, with `--set` over both."""

import copy
import json
import math
from collections import Counter
from collections.abc import Iterator
from itertools import product
from pathlib import PurePath
from typing import Any, NamedTuple

from fpray.core.errors import JobError

MAX_EXPERIMENTS = 10_000
VARYING_KEYS = ("sweep", "cases")
"""The keys of a job that say how its experiments differ, and are no settings themselves."""

Tree = dict[str, Any]
"""A job, or a part of one, as nested mappings."""
Changes = dict[str, Any]
"""Values by dotted key, such as `explainer.name`."""


class _Variant(NamedTuple):
    """One experiment, before it has its name."""

    job: Tree
    differences: Changes
    """What its name has to tell."""


def expand(job: Tree, overrides: Changes) -> list[Tree]:
    """Makes a complete, named job for each experiment. The later wins: the file, the case, the sweep, `--set`."""
    job, pinned = _apply_overrides(job, overrides)
    axes = _unpinned_axes(job, pinned)
    cases = _cases(job)
    count = len(cases) * math.prod(len(values) for values in axes.values())
    if count > MAX_EXPERIMENTS:
        raise JobError(f"sweep: {count:,} experiments are more than the limit of {MAX_EXPERIMENTS:,}.")

    base = {key: value for key, value in job.items() if key not in VARYING_KEYS}
    variants: dict[str, _Variant] = {}
    for case in cases:
        for values in product(*axes.values()):
            swept = dict(zip(axes, values, strict=True))
            variant = _variant(base, dict(leaves(case)), dict(leaves(swept)), pinned)
            # `--set` can make two cases the same. Then the first is kept.
            nameless = json.dumps(variant.job | {"name": None}, sort_keys=True)
            variants.setdefault(nameless, variant)
    return _named(list(variants.values()))


def leaves(tree: Tree, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Gives a nested mapping's values with dotted keys, so that an override changes only what it names."""
    for key, value in tree.items():
        if isinstance(value, dict) and value:
            yield from leaves(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def _apply_overrides(job: Tree, overrides: Changes) -> tuple[Tree, Changes]:
    """The job with the overrides of its sweep and cases, and the other overrides, which pin a setting throughout."""
    job = copy.deepcopy(job)
    pinned: Changes = {}
    for key, value in overrides.items():
        if key.startswith("sweep."):
            job["sweep"] = _axes(job) | {key.removeprefix("sweep."): value}
        elif key.split(".")[0] in VARYING_KEYS:
            _assign(job, key, value)
        else:
            pinned.update(leaves({key: value}))
    return job, pinned


def _axes(job: Tree) -> Changes:
    sweep = job.get("sweep") or {}
    if not isinstance(sweep, dict):
        raise JobError("sweep: give keys with lists of values, as in `explainer.name: [lime, lrp]`.")
    return dict(leaves(sweep))


def _unpinned_axes(job: Tree, pinned: Changes) -> dict[str, list[Any]]:
    axes = {key: values for key, values in _axes(job).items() if key not in pinned}
    for key, values in axes.items():
        if not isinstance(values, list) or not values:
            raise JobError(f"sweep.{key}: give a list of values to try, as in `seed: [0, 1, 2]`.")
    return axes


def _cases(job: Tree) -> list[Tree]:
    cases = job.get("cases")
    if cases is None or cases == []:
        return [{}]
    if not isinstance(cases, list) or not all(isinstance(case, dict) for case in cases):
        raise JobError("cases: give a list of overrides, as in `- {data.source: mnist, model.source: net}`.")
    return cases


def _variant(base: Tree, case: Changes, swept: Changes, pinned: Changes) -> _Variant:
    set_twice = (case.keys() & swept.keys()) - {"name"}
    if set_twice:
        raise JobError(f"cases: `{min(set_twice)}` is set by a case and by the sweep. Keep one of them.")

    job: Tree = {}
    for changes in (base, case, swept, pinned):
        for key, value in leaves(changes):
            _assign(job, key, copy.deepcopy(value))

    case_keys = list(case)
    if "name" in case:
        # A name tells what ran. A case's name already stands for its settings, except those that `--set` changed.
        case_keys = [key for key in case if _value_at(job, key) != case[key]]
    differences = {key: _value_at(job, key) for key in [*case_keys, *swept] if key != "name"}
    return _Variant(job, differences)


def _assign(tree: Tree, key: str, value: Any) -> None:
    """Sets the value at a dotted key, and makes the mappings that are missing on the way to it."""
    parts = key.split(".")
    branch: Any = tree
    for depth, part in enumerate(parts):
        index = _index_in(branch, part)
        if index is None:
            parent_key = ".".join(parts[:depth])
            raise JobError(f"{key}: `{parent_key}` is {json.dumps(branch)}, and has no `{part}`.")
        if depth == len(parts) - 1:
            branch[index] = value
            return
        child = branch.get(index) if isinstance(branch, dict) else branch[index]
        if child is None:
            branch[index] = {}
        branch = branch[index]


def _index_in(branch: Any, part: str) -> str | int | None:
    """One part of a dotted key as a mapping's key or a list's position. None if the branch has no such place."""
    if isinstance(branch, dict):
        return part
    if isinstance(branch, list) and part.isdecimal() and int(part) < len(branch):
        return int(part)
    return None


def _value_at(tree: Tree, key: str) -> Any:
    """The value at a dotted key. A key that leads into a list gives the whole list."""
    branch: Any = tree
    for part in key.split("."):
        if not isinstance(branch, dict):
            break
        branch = branch.get(part)
    return branch


def _named(variants: list[_Variant]) -> list[Tree]:
    """Each job with a short name or, where two would get the same, with one that spells out its keys."""
    short_names = [_name(variant, short=True) for variant in variants]
    uses = Counter(short_names)
    jobs = []
    for variant, short_name in zip(variants, short_names, strict=True):
        name = short_name if uses[short_name] == 1 else _name(variant, short=False)
        jobs.append(variant.job | {"name": name or None})
    return jobs


def _name(variant: _Variant, short: bool) -> str:
    words = [_word(key, value, short) for key, value in variant.differences.items()]
    if variant.job.get("name"):
        words.insert(0, str(variant.job["name"]))
    distinct_words = dict.fromkeys(words)
    return " ".join(distinct_words)


def _word(key: str, value: Any, short: bool) -> str:
    text = value if isinstance(value, str) else json.dumps(value, separators=(",", ":"))
    if not short:
        return f"{key}={text}"
    last_part = key.split(".")[-1]
    if last_part in ("name", "source"):  # These values speak for themselves.
        return PurePath(text).name
    return f"{last_part}={text}"
