"""From a planned features experiment to the measurements that its `verdict` block asks for."""

from dataclasses import replace

from fpray.core.rows import Table
from fpray.core.workspace import Workspace
from fpray.families.features.preflight import first_usable, probe_rows, seconds_per_pass
from fpray.families.features.settings import FeaturesJob
from fpray.families.features.tracer import FeatureTracer
from fpray.families.features.verdict.curve_plan import plan_curves
from fpray.families.features.verdict.explained import MASKS_QUERY
from fpray.families.features.verdict.lift import LiftMeter
from fpray.families.features.verdict.rows import PlaceRow
from fpray.families.features.verdict.truth.plan import plan_truth
from fpray.families.lift import TESTED_FOR_BLINDNESS, DonorRows, part_of, sample_of
from fpray.families.measuring import measurement
from fpray.families.plans import Measurement, RunPlan
from fpray.recursion.rows import LiftRow

PLACED_INPUTS = 1000
"""The most that the mean fixed points are taken over."""
PASSES_PER_DONOR = 4
"""The first mask and the final one, and a chance mask for each."""
EXPLANATIONS_PER_TEST = 2
ACTIVATIONS_PER_SHARD = 500_000_000
LARGEST_SHARD = 100
WITH_THE_TESTED = f"""
WITH of_the_sample AS ({MASKS_QUERY.replace("$inputs", "$sample")}),
tested AS (
    SELECT input_id FROM of_the_sample
    WHERE list_contains(first_mask, true) AND first_mask <> live_mask
    ORDER BY md5(input_id::VARCHAR) LIMIT {TESTED_FOR_BLINDNESS}
)
SELECT *, input_id IN (FROM tested) AS is_tested
FROM of_the_sample SEMI JOIN (SELECT unnest($inputs) AS input_id) USING (input_id)
"""
"""The test for blindness takes inputs whose first explanation made a choice: it kept some features, and not all.

They are chosen from the whole sample, also where `verify` measures only a part of it.
"""


def plan_stages(job: FeaturesJob, plan: RunPlan, experiment_id: str, workspace: Workspace) -> list[Measurement]:
    """Each measurement has an id of its own, so one can be added to a finished run without redoing the others."""
    stages = []
    if job.verdict.sample:
        stages.append(_lift(job, plan, experiment_id, workspace))
    if job.verdict.truth or workspace.held_truth is not None:
        stages.append(plan_truth(job.verdict.truth, plan, experiment_id, workspace))
    if job.verdict.curves:
        stages.append(plan_curves(job, plan, experiment_id, workspace))
    return stages


def _lift(job: FeaturesJob, plan: RunPlan, experiment_id: str, workspace: Workspace) -> Measurement:
    tracer = plan.program.start(plan.program.load("cpu"))
    assert isinstance(tracer, FeatureTracer)
    model = tracer.model
    input_ids = sample_of(plan, job.verdict)
    placed_ids = part_of(input_ids, PLACED_INPUTS)
    donors = DonorRows.of(plan, model.medium.donor_pool, workspace)
    footing = f"baseline {tracer.cutting.baseline}{donors.footing}"
    n_donors = job.verdict.donors
    sample_size = len(input_ids)

    system = first_usable(tracer, probe_rows(plan.source, plan.n_inputs))
    n_tested = min(sample_size, TESTED_FOR_BLINDNESS)
    testing_passes = n_tested * EXPLANATIONS_PER_TEST * tracer.explainer.passes(system.cut.width)
    passes = sample_size * PASSES_PER_DONOR * n_donors + testing_passes
    affordable_inputs = ACTIVATIONS_PER_SHARD * sample_size // (model.activations * passes)

    stage = measurement(
        plan,
        experiment_id,
        stage="verdict",
        options={"donors": n_donors},
        input_ids=input_ids,
        program=plan.program.then(
            lambda tracer: LiftMeter(tracer, donors.rows, n_donors, sample_size, footing, placed_ids)
        ),
        shard_size=max(1, min(LARGEST_SHARD, affordable_inputs)),
        tables=[Table(LiftRow), Table(PlaceRow)],
        query=WITH_THE_TESTED,
    )
    seconds = workspace.once((model.digest, "seconds per pass"), lambda: seconds_per_pass(system))
    stage = replace(stage, parameters={"sample": input_ids}, seconds=seconds * passes)
    return donors.given_to(stage)
