"""Section 3.2: go to the nearest prototype, decode it, encode that, and go to the nearest again."""

from fpray.families.family import Family
from fpray.families.prototypes.rows import PrototypeRow, PrototypeStep, PrototypeTrace
from fpray.families.prototypes.settings import PrototypesJob, PrototypeTrainingJob

FAMILY = Family(
    package=__name__,
    job=PrototypesJob,
    rows=(PrototypeTrace, PrototypeStep, PrototypeRow),
    training_job=PrototypeTrainingJob,
)
