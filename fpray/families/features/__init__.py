"""Section 3.1: keep the features that an explainer scores highly, blank the rest, and explain again."""

from fpray.families.family import Family
from fpray.families.features.audit.rows import AUDIT_ROWS
from fpray.families.features.audit.settings import AuditJob
from fpray.families.features.rows import CheckRow, ContrastRow, FeatureSample, FeatureStep, FeatureTrace
from fpray.families.features.settings import ClassifierTrainingJob, FeaturesJob
from fpray.families.features.verdict.curve_rows import CurveRow
from fpray.families.features.verdict.rows import PlaceRow
from fpray.families.features.verdict.truth.rows import TruthRow

FAMILY = Family(
    package=__name__,
    job=FeaturesJob,
    rows=(FeatureTrace, FeatureStep, FeatureSample, ContrastRow, CheckRow, PlaceRow, TruthRow, CurveRow, *AUDIT_ROWS),
    training_job=ClassifierTrainingJob,
    controlled_tables=("controls", "checks"),
    corrected_tables=("controls",),
    standing_stages=("verdict",),
    staged_jobs={"audit": AuditJob},
    takes_truth=True,
)
