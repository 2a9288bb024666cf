"""A toy family: halve a whole number until it is odd. The "model" says whether a number is above a bar."""

from fpray.families.halving.rows import HalvingStep, HalvingTrace
from fpray.families.halving.settings import HalvingJob

from fpray.families.family import Family

FAMILY = Family(package=__name__, job=HalvingJob, rows=(HalvingTrace, HalvingStep))
