"""`cases` crossed with `sweep`, and `--set` over both."""

import copy
import json
import math
from collections import Counter
from collections.abc import Iterator
from itertools import product
from pathlib import PurePath
from typing import Any

from fpray.core.errors import JobError

MAX_EXPERIMENTS = 10_000
Changes = dict[str, Any]
"""Values by dotted key."""


def expand(job: dict[str, Any], overrides: Changes) -> list[dict[str, Any]]:
    """A complete, named job for each experiment. Later wins: the file, the case, the sweep, `--set`."""
    job = copy.deepcopy(job)
    pinned: Changes = {}
    for key, value in overrides.items():
        if key.startswith("sweep."):
            job["sweep"] = _axes(job) | {key.removeprefix("sweep."): value}
        elif key.split(".")[0] in ("sweep", "cases"):
            assign(job, key, value)
        else:
            pinned |= leaves({key: value})
    axes = {key: values for key, values in _axes(job).items() if key not in pinned}
    for key, values in axes.items():
        if not isinstance(values, list) or not values:
            raise JobError(f"sweep.{key}: give a list of values to try, as in `seed: [0, 1, 2]`.")
    cases = [{}] if job.get("cases") in (None, []) else job["cases"]
    if not isinstance(cases, list) or not all(isinstance(case, dict) for case in cases):
        raise JobError("cases: give a list of overrides, as in `- {data.source: mnist, model.source: net}`.")
    if (count := len(cases) * math.prod(map(len, axes.values()))) > MAX_EXPERIMENTS:
        raise JobError(f"sweep: {count:,} experiments are more than the limit of {MAX_EXPERIMENTS:,}.")

    base: Changes = {key: value for key, value in job.items() if key not in ("sweep", "cases")}
    points: dict[str, tuple[dict[str, Any], Changes]] = {}
    for case, values in product(cases, product(*axes.values())):
        point: dict[str, Any] = {}
        own, swept = dict(leaves(case)), dict(leaves(dict(zip(axes, values, strict=True))))
        if clash := sorted(own.keys() & swept.keys() - {"name"}):
            raise JobError(f"cases: `{clash[0]}` is set by a case and by the sweep. Keep one of them.")
        for changes in (base, own, swept, pinned):
            for key, value in leaves(changes):
                assign(point, key, copy.deepcopy(value))
        # `--set` can make two cases one.
        unnamed = json.dumps(point | {"name": None}, sort_keys=True)
        # A name tells what ran: of a named case, only what `--set` has changed needs telling.
        told = [key for key in own if "name" not in own or _found(point, key) != own[key]] + list(swept)
        points.setdefault(unnamed, (point, {key: _found(point, key) for key in told if key != "name"}))
    return _named(list(points.values()))


def _axes(job: dict[str, Any]) -> Changes:
    if not isinstance(sweep := job.get("sweep") or {}, dict):
        raise JobError("sweep: give keys with lists of values, as in `explainer.name: [lime, lrp]`.")
    return dict(leaves(sweep))


def leaves(tree: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """A nested mapping as dotted keys, so that an override changes only what it names."""
    for key, value in tree.items():
        if isinstance(value, dict) and value:
            yield from leaves(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def assign(tree: Any, key: str, value: Any) -> None:
    parts = key.split(".")
    for depth, part in enumerate(parts, 1):
        index: Any = part
        if isinstance(tree, list) and part.isdecimal() and int(part) < len(tree):
            index = int(part)
        elif isinstance(tree, dict):
            tree.setdefault(part, None)
        else:
            raise JobError(f"{key}: `{'.'.join(parts[: depth - 1])}` is {json.dumps(tree)}, and has no `{part}`.")
        if depth == len(parts):
            tree[index] = value
        elif tree[index] is None:
            tree[index] = {}
        tree = tree[index]


def _found(tree: Any, key: str) -> Any:
    for part in key.split("."):
        tree = tree.get(part) if isinstance(tree, dict) else tree
    return tree


def _named(points: list[tuple[dict[str, Any], Changes]]) -> list[dict[str, Any]]:
    def title(point: dict[str, Any], changes: Changes, short: bool) -> str:
        words = [_word(key, value, short) for key, value in changes.items()]
        return " ".join(dict.fromkeys([str(point["name"]), *words] if point.get("name") else words))

    counts = Counter(title(*point, short=True) for point in points)
    return [
        point[0] | {"name": title(*point, short=counts[title(*point, short=True)] == 1) or None} for point in points
    ]


def _word(key: str, value: Any, short: bool) -> str:
    text, last = value if isinstance(value, str) else json.dumps(value, separators=(",", ":")), key.split(".")[-1]
    if not short:
        return f"{key}={text}"
    return PurePath(text).name if last in ("name", "source") else f"{last}={text}"
