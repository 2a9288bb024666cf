"""The tables that have rows for only a sample of an experiment's inputs."""

from fpray.families import family
from fpray.families.planning import controlled_ids, kept_ids
from fpray.families.plans import RunPlan
from fpray.recursion.rows import SampleRow


def sampled_inputs(plan: RunPlan) -> dict[str, frozenset[int]]:
    """By each such table that the plan fills, the inputs that its `Planner` has drawn for it."""
    job = plan.settings
    controlled = controlled_ids(plan.n_inputs, job.seed)
    sampled = {table: controlled for table in family(job.kind).controlled_tables if getattr(job, table)}
    if any(table.name == SampleRow.table for table in plan.tables):
        sampled[SampleRow.table] = kept_ids(plan.n_inputs, job.seed)
    return sampled
