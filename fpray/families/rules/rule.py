"""A rule, the rows that obey it, and the support function that makes a row of it."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fpray.core.errors import JobError, nearest
from fpray.inputs.table.columns import Values
from fpray.inputs.table.layout import Layout

RELATIONS = ("=", "<=", ">")


class Condition(NamedTuple):
    column: int
    relation: Literal["=", "<=", ">"]
    value: float | None
    """None for a missing value, since NaN would not equal itself."""

    def met(self, values: Values) -> NDArray[np.bool_]:
        if self.value is None:
            return np.isnan(values)
        return {"=": np.equal, "<=": np.less_equal, ">": np.greater}[self.relation](values, self.value)


Rule = frozenset[Condition]


def columns_of(rule: Rule) -> list[int]:
    return sorted({condition.column for condition in rule})


def obeying(rule: Rule, column: int, values: Values) -> NDArray[np.bool_]:
    """Which of these values the rule allows in a column."""
    return np.all([np.ones(len(values), bool), *(c.met(values) for c in rule if c.column == column)], axis=0)


def in_words(rule: Rule, layout: Layout) -> str:
    ordered = sorted(rule, key=lambda c: (c.column, c.relation != ">", c.value or 0))
    phrases = (layout.phrase(c.column, np.nan if c.value is None else c.value, c.relation) for c in ordered)
    return " and ".join(phrases) or "any row"


def from_words(conditions: Iterable[Any], layout: Layout) -> Rule:
    """From a user's `(column, relation, value)` triples."""
    found = []
    for name, relation, value in conditions:
        if name not in layout.names:
            raise JobError(f"explainer.source: a rule names the column `{name}`. {nearest(str(name), layout.names)}")
        kinds = layout.texts[column := layout.names.index(name)]
        if relation not in (RELATIONS[:1] if kinds or value is None else RELATIONS) or (
            isinstance(value, str) and not kinds
        ):
            raise JobError(f"explainer.source: `{name} {relation} {value}` is no condition. Numbers take =, <= and >.")
        if kinds and value is not None and value not in kinds:
            raise JobError(f"explainer.source: `{name}` is never `{value}`. {nearest(str(value), kinds)}")
        found.append(
            Condition(column, relation, None if value is None else float(kinds.index(value) if kinds else value))
        )
    return frozenset(found)


@dataclass(frozen=True)
class Population:
    """A sample of the data, which stands for the rows that a rule speaks of."""

    rows: Values

    def covered(self, rule: Rule) -> NDArray[np.bool_]:
        allowed = [obeying(rule, column, self.rows[:, column]) for column in columns_of(rule)]
        return np.all([np.ones(len(self.rows), bool), *allowed], axis=0)

    def coverage(self, rule: Rule) -> float:
        return float(self.covered(rule).mean())

    def draw(self, rule: Rule, row: Values, count: int, seed: int) -> Values:
        """As in Anchors: rows of the data, with each value that breaks the rule drawn anew from those that don't."""
        stream = np.random.RandomState(seed)
        drawn, luck = self.rows[stream.randint(len(self.rows), size=count)], stream.rand(len(row), count)
        for column in columns_of(rule):
            allowed = self.rows[obeying(rule, column, self.rows[:, column]), column]
            allowed, broken = allowed if len(allowed) else row[[column]], ~obeying(rule, column, drawn[:, column])
            drawn[broken, column] = allowed[(luck[column, broken] * len(allowed)).astype(int)]
        return drawn

    def support(self, rule: Rule, original: Values, fill: Values) -> Values | None:
        """A row that obeys the rule, and is `fill` in the open columns. None if no known value can.

        A column that was open can get its original value back. Without that, a row could only lose
        values, and no recursion could change its mind for long.
        """
        row = fill.copy()
        for column in columns_of(rule):
            stated = [c.value for c in rule if c.column == column and c.relation == "="]
            choices = np.array([original[column], fill[column], *stated, *self.rows[:, column]], float)
            if not (allowed := obeying(rule, column, choices)).any():
                return None
            row[column] = choices[allowed.argmax()]
        return row
