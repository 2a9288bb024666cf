"""A rule, the rows that obey it, and the support function that makes a row of it."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fpray.core.errors import JobError, nearest
from fpray.inputs.table.columns import Values
from fpray.inputs.table.layout import Layout

COMPARISONS: dict[str, np.ufunc] = {"=": np.equal, "<=": np.less_equal, ">": np.greater}
"""By relation."""


class Condition(NamedTuple):
    """What a rule asks of one column. A category is given by its number, as in a row."""

    column: int
    relation: Literal["=", "<=", ">"]
    value: float | None
    """None for a missing value, since NaN would not equal itself."""

    def met(self, values: Values) -> NDArray[np.bool_]:
        """Which of these values of its column meet it."""
        if self.value is None:
            return np.isnan(values)
        return COMPARISONS[self.relation](values, self.value)


Rule = frozenset[Condition]
"""A row obeys a rule if it meets all of its conditions. The columns that the rule doesn't name are open."""


def columns_of(rule: Rule) -> list[int]:
    """The columns that a rule names, in rising order."""
    return sorted({condition.column for condition in rule})


def obeying(rule: Rule, column: int, values: Values) -> NDArray[np.bool_]:
    """Which of these values the rule allows in a column."""
    allowed = np.ones(len(values), bool)
    for condition in rule:
        if condition.column == column:
            allowed &= condition.met(values)
    return allowed


def in_words(rule: Rule, layout: Layout) -> str:
    """A rule as people read it, such as `island = Biscoe and mass > 3000`."""
    phrases = []
    for column, relation, value in sorted(rule, key=_reading_order):
        number = np.nan if value is None else value
        phrases.append(layout.phrase(column, number, relation))
    return " and ".join(phrases) or "any row"


def _reading_order(condition: Condition) -> tuple[int, bool, float]:
    """By column, and within one the lower bounds first."""
    is_lower_bound = condition.relation == ">"
    return condition.column, not is_lower_bound, condition.value or 0


def from_words(conditions: Iterable[Any], layout: Layout) -> Rule:
    """The rule of a user's `(column, relation, value)` triples."""
    return frozenset(_condition_of(name, relation, value, layout) for name, relation, value in conditions)


def _condition_of(name: Any, relation: Any, value: Any, layout: Layout) -> Condition:
    if name not in layout.names:
        raise JobError(f"explainer.source: a rule names the column `{name}`. {nearest(str(name), layout.names)}")
    column = layout.names.index(name)
    categories = layout.texts[column]

    has_no_order = bool(categories) or value is None
    relations = ["="] if has_no_order else list(COMPARISONS)
    is_text_among_numbers = isinstance(value, str) and not categories
    if relation not in relations or is_text_among_numbers:
        raise JobError(f"explainer.source: `{name} {relation} {value}` is no condition. Numbers take =, <= and >.")

    if value is None:
        return Condition(column, relation, None)
    if not categories:
        return Condition(column, relation, float(value))
    if value not in categories:
        raise JobError(f"explainer.source: `{name}` is never `{value}`. {nearest(str(value), categories)}")
    return Condition(column, relation, float(categories.index(value)))


@dataclass(frozen=True)
class Population:
    """A sample of the data, which stands for the rows that a rule speaks of."""

    rows: Values

    def covered(self, rule: Rule) -> NDArray[np.bool_]:
        """Which of the rows obey the rule."""
        obeys = np.ones(len(self.rows), bool)
        for condition in rule:
            obeys &= condition.met(self.rows[:, condition.column])
        return obeys

    def coverage(self, rule: Rule) -> float:
        """The share of the rows that obey the rule."""
        obeys = self.covered(rule)
        return np.count_nonzero(obeys) / len(obeys)

    def draw(self, rule: Rule, row: Values, count: int, seed: int) -> Values:
        """As in Anchors: rows of the data, with each value that breaks the rule drawn anew from those that don't.

        Where no value of the data obeys the rule, that of `row`, which the rule explains, stands in.
        """
        stream = np.random.RandomState(seed)
        drawn = self.rows[stream.randint(len(self.rows), size=count)]
        # For every cell, needed or not, so that all rules get the same numbers from one seed.
        uniform = stream.rand(len(row), count)
        for column in columns_of(rule):
            values = self.rows[:, column]
            allowed = values[obeying(rule, column, values)]
            if len(allowed) == 0:
                allowed = row[[column]]
            breaks_rule = ~obeying(rule, column, drawn[:, column])
            picks = (uniform[column, breaks_rule] * len(allowed)).astype(int)
            drawn[breaks_rule, column] = allowed[picks]
        return drawn

    def support(self, rule: Rule, original: Values, fill: Values) -> Values | None:
        """A row that obeys the rule, and is `fill` in the open columns. None if no known value can.

        A column that was open can get its original value back. Without that, a row could only lose
        values, and no recursion could change its mind for long.
        """
        row = fill.copy()
        for column in columns_of(rule):
            stated = [condition.value for condition in rule if condition.column == column and condition.relation == "="]
            by_preference = np.array([original[column], fill[column], *stated, *self.rows[:, column]], float)
            allowed = by_preference[obeying(rule, column, by_preference)]
            if len(allowed) == 0:
                return None
            row[column] = allowed[0]
        return row
