"""The keys of a halving job. Its data is a file of prompts, each of which is a number."""

from dataclasses import dataclass

from fpray.core.settings import setting
from fpray.families.settings import RecursionJob


@dataclass(frozen=True, kw_only=True)
class HalvingJob(RecursionJob):
    bar: int = setting(4, ge=0)
