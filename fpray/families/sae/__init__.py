"""Section 3.3: feed a sparse autoencoder its own reconstruction, and patch every step into the language model."""

from fpray.families.family import Family
from fpray.families.sae.evaluation.rows import EvaluationRow
from fpray.families.sae.rows import DriverRow, SaeStep, SaeTrace, SinkRow
from fpray.families.sae.settings import SaeJob, SaeTrainingJob

FAMILY = Family(
    package=__name__,
    job=SaeJob,
    rows=(SaeTrace, SaeStep, DriverRow, SinkRow, EvaluationRow),
    training_job=SaeTrainingJob,
    standing_stages=("evaluation",),
    model_digests=("model", "SAE"),
    controlled_tables=("controls",),
    headline_columns=("diverged", "l0", "explained_variance", "ce_recovered", "first_kl"),
)
