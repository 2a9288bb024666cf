"""The tables that have rows for only a sample of an experiment's inputs."""

from fpray.core.seeds import sample_ids
from fpray.families import family, planning
from fpray.families.plans import RunPlan
from fpray.recursion.rows import SampleRow


def sampled_inputs(plan: RunPlan) -> dict[str, frozenset[int]]:
    """By each such table that the plan fills, the inputs that its `Planner` has drawn for it."""
    job = plan.settings
    controlled_ids = frozenset(sample_ids(plan.n_inputs, planning.CONTROLLED_INPUTS, job.seed, "controls"))
    sampled = {table: controlled_ids for table in family(job.kind).controlled_tables if getattr(job, table)}
    if any(table.name == SampleRow.table for table in plan.tables):
        sampled[SampleRow.table] = frozenset(sample_ids(plan.n_inputs, planning.KEPT_INPUTS, job.seed, "kept"))
    return sampled
