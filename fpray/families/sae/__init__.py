"""Section 3.3: feed a sparse autoencoder its own reconstruction, and patch every step into the language model."""

from fpray.families.base import Family
from fpray.families.sae.settings import SaeJob, TrainingJob

FAMILY = Family(SaeJob, TrainingJob)
