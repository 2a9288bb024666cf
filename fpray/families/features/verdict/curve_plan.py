"""From a planned features experiment to the measurement that `verdict.curves` asks for."""

from dataclasses import replace

from fpray.core.errors import JobError
from fpray.core.rows import Table
from fpray.core.workspace import Workspace
from fpray.families.features.explainers.settings import Combination
from fpray.families.features.preflight import first_usable, probe_rows, seconds_per_pass
from fpray.families.features.settings import FeaturesJob
from fpray.families.features.tracer import FeatureTracer
from fpray.families.features.verdict.curve_rows import CurveRow
from fpray.families.features.verdict.curves import MOST_STEPS, CurveMeter, counts_by_step
from fpray.families.features.verdict.explained import MASKS_QUERY
from fpray.families.lift import sample_of
from fpray.families.measuring import measurement
from fpray.families.plans import Measurement, RunPlan

PASSES_PER_POINT = 2
"""One for deletion, and one for insertion."""
ACTIVATIONS_PER_SHARD = 500_000_000
LARGEST_SHARD = 100


def plan_curves(job: FeaturesJob, plan: RunPlan, experiment_id: str, workspace: Workspace) -> Measurement:
    """The deletion and insertion curves of the verdict's sample."""
    if not job.verdict.sample:
        raise JobError("verdict.curves: they are taken on the verdict's sample, so `verdict.sample` can't be 0.")
    if isinstance(job.explainer, Combination):
        raise JobError(
            "verdict.curves: a combination of explainers has votes, and no scores to order the features by. "
            "Ask for the curves of each of its explainers alone."
        )

    tracer = plan.program.start(plan.program.load("cpu"))
    assert isinstance(tracer, FeatureTracer)
    model = tracer.model
    input_ids = sample_of(plan, job.verdict)
    sample_size = len(input_ids)

    system = first_usable(tracer, probe_rows(plan.source, plan.n_inputs))
    n_features = system.cut.width
    passes_per_input = tracer.explainer.passes(n_features) + PASSES_PER_POINT * len(counts_by_step(n_features))
    affordable_inputs = ACTIVATIONS_PER_SHARD // (model.activations * passes_per_input)

    stage = measurement(
        plan,
        experiment_id,
        stage="curves",
        options={"most_steps": MOST_STEPS},
        input_ids=input_ids,
        program=plan.program.then(lambda tracer: CurveMeter(tracer, sample_size)),
        shard_size=max(1, min(LARGEST_SHARD, affordable_inputs)),
        tables=[Table(CurveRow)],
        query=MASKS_QUERY,
    )
    seconds = workspace.once((model.digest, "seconds per pass"), lambda: seconds_per_pass(system))
    return replace(stage, seconds=seconds * passes_per_input * sample_size)
