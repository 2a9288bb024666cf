"""From a planned rules experiment to the measurement that its `verdict` block asks for."""

from importlib.resources import files

from fpray.core.rows import Table
from fpray.core.workspace import Workspace
from fpray.families.lift import TESTED_FOR_BLINDNESS, DonorRows, part_of, sample_of
from fpray.families.measuring import measurement
from fpray.families.plans import Measurement, RunPlan
from fpray.families.rules.settings import RulesJob
from fpray.families.rules.verdict.lift import RuleLiftMeter
from fpray.inputs.table.medium import TableMedium
from fpray.recursion.rows import LiftRow

COLUMNS_QUERY = (files(__package__) / "sql" / "_columns.sql").read_text(encoding="utf-8")
SHARD_SIZE = 50


def plan_stages(job: RulesJob, plan: RunPlan, experiment_id: str, workspace: Workspace) -> list[Measurement]:
    """The lift has an id of its own, so it can be added to a finished run."""
    if not job.verdict.sample:
        return []
    input_ids = sample_of(plan, job.verdict)
    sample_size = len(input_ids)
    n_donors = job.verdict.donors
    donors = DonorRows.of(plan, TableMedium.donor_pool, workspace)
    # The user's function isn't given the model, so it can't be tried on another. It would always seem blind.
    tested_ids = frozenset() if job.explainer.source else part_of(input_ids, TESTED_FOR_BLINDNESS)

    stage = measurement(
        plan,
        experiment_id,
        stage="verdict",
        options={"donors": n_donors},
        input_ids=input_ids,
        program=plan.program.then(lambda tracer: RuleLiftMeter(tracer, donors.rows, n_donors, sample_size, tested_ids)),
        shard_size=SHARD_SIZE,
        tables=[Table(LiftRow)],
        query=COLUMNS_QUERY,
    )
    return [donors.given_to(stage)]
