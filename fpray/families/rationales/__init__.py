"""Appendix D.2: a chat model explains its answer, then answers and explains again from that explanation."""

from fpray.families.base import Family
from fpray.families.rationales.settings import RationalesJob

FAMILY = Family(RationalesJob)
