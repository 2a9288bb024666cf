"""Section 3.3: feed a sparse autoencoder its own reconstruction, and patch every step into the language model."""

from fpray.families.family import Family
from fpray.families.sae.rows import SaeStep, SaeTrace
from fpray.families.sae.settings import SaeJob, SaeTrainingJob

FAMILY = Family(
    package=__name__,
    job=SaeJob,
    rows=(SaeTrace, SaeStep),
    training_job=SaeTrainingJob,
    model_digests=("model", "SAE"),
    controlled_tables=("controls",),
)
