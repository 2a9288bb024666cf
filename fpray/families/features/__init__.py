"""Section 3.1: keep the features that an explainer scores highly, blank the rest, and explain again."""

from fpray.families.base import Family
from fpray.families.features.settings import FeaturesJob, TrainingJob

FAMILY = Family(FeaturesJob, TrainingJob)
