"""The rows that a rules experiment writes."""

from dataclasses import dataclass

from fpray.core.rows import unstored
from fpray.core.work import Record
from fpray.recursion.rows import ClassifierStep, TraceRow


@dataclass(kw_only=True)
class RuleTrace(TraceRow):
    """The recursion on one row's rules."""

    features: list[str] | None = None
    """The input: each column with its value."""
    grew: bool | None = None
    """Some rule names a column that the one before it left open."""
    final_rule: str | None = None
    """The last step's `rule`."""
    final_rule_precision: float | None = None
    """The last step's `rule_precision`."""
    final_table_precision: float | None = None
    """The last step's `table_precision`."""
    final_coverage: float | None = None
    """The last step's `coverage`."""
    final_precise: bool | None = None
    """The last step's `precise`."""


@dataclass(kw_only=True)
class RuleStep(ClassifierStep):
    """One rule, and the row that it leads to. Step 0 is the input, and has no rule."""

    state = ("mask", "text")
    bulky = ("mask",)

    size: int
    """How many columns the rule names. At step 0 it is all of them."""
    mask: list[bool]
    """A boolean for each column, which is true where the rule names it."""
    rule: str | None = None
    """The rule in words."""
    rule_precision: float | None = None
    """How often a row that is drawn to obey it gets the class that it explains."""
    table_precision: float | None = None
    """The same share among the table's own rows that obey it."""
    coverage: float | None = None
    """The share of the table's rows that obey it."""
    precise: bool | None = None
    """`rule_precision` reaches the job's `precision`."""
    text: str
    """The filled row."""
    input: Record = unstored()
    """For a property of the user's: the filled row, by column name."""
