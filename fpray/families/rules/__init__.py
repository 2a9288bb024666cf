"""Appendix D.1: find a rule that fixes a row's prediction, fill the columns that it leaves open, and explain again."""

from fpray.families.family import Family
from fpray.families.rules.rows import RuleStep, RuleTrace
from fpray.families.rules.settings import RulesJob

FAMILY = Family(
    package=__name__,
    job=RulesJob,
    rows=(RuleTrace, RuleStep),
    standing_stages=("verdict",),
    controlled_tables=("controls",),
)
