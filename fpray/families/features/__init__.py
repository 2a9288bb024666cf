"""Section 3.1: keep the features that an explainer scores highly, blank the rest, and explain again."""

from fpray.families.family import Family
from fpray.families.features.audit.rows import AUDIT_ROWS
from fpray.families.features.audit.settings import AuditJob
from fpray.families.features.rows import CheckRow, FeatureSample, FeatureStep, FeatureTrace
from fpray.families.features.settings import ClassifierTrainingJob, FeaturesJob
from fpray.families.features.verdict.rows import PlaceRow

FAMILY = Family(
    package=__name__,
    job=FeaturesJob,
    rows=(FeatureTrace, FeatureStep, FeatureSample, CheckRow, PlaceRow, *AUDIT_ROWS),
    training_job=ClassifierTrainingJob,
    corrected_tables=("controls",),
    standing_stages=("verdict",),
    staged_jobs={"audit": AuditJob},
)
