"""Section 3.2: go to the nearest prototype, decode it, encode that, and go to the nearest again."""

from fpray.families.base import Family
from fpray.families.prototypes.settings import PrototypesJob, TrainingJob

FAMILY = Family(PrototypesJob, TrainingJob)
