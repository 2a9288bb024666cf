"""Appendix D.2: a chat model explains its answer, then answers and explains again from that explanation."""

from fpray.families.family import Family
from fpray.families.rationales.rows import RationaleStep, RationaleTrace
from fpray.families.rationales.settings import RationalesJob

FAMILY = Family(package=__name__, job=RationalesJob, rows=(RationaleTrace, RationaleStep))
