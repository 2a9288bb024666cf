"""Appendix D.1: find a rule that fixes a row's prediction, fill the columns that it leaves open, and explain again."""

from fpray.families.base import Family
from fpray.families.rules.settings import RulesJob

FAMILY = Family(RulesJob)
