"""From a planned SAE experiment to the measurement that its `evaluation` block asks for."""

from dataclasses import replace

from fpray.core.rows import Table
from fpray.core.seeds import sample_ids
from fpray.core.workspace import Workspace
from fpray.families.measuring import SAMPLE_SEED, measurement
from fpray.families.plans import Measurement, RunPlan
from fpray.families.sae.corpus import Corpus
from fpray.families.sae.evaluation.meter import Evaluator
from fpray.families.sae.evaluation.rows import EvaluationRow
from fpray.families.sae.settings import SaeJob

TEXTS_PER_SHARD = 4
TRACES_QUERY = """
SELECT input_id, prediction, error FROM traces
WHERE experiment = $experiment AND input_id IN (SELECT unnest($inputs))
ORDER BY input_id
"""


def plan_stages(job: SaeJob, plan: RunPlan, experiment_id: str, workspace: Workspace) -> list[Measurement]:
    """It has an id of its own, so it can be added to a finished run."""
    if job.evaluation.texts == 0:
        return []
    last_inputs = (plan.source.ends - 1).tolist() if isinstance(plan.source, Corpus) else range(plan.n_inputs)
    count = len(last_inputs) if job.evaluation.texts == "all" else job.evaluation.texts
    input_ids = [last_inputs[place] for place in sample_ids(len(last_inputs), count, SAMPLE_SEED, "evaluation")]
    sample_size = len(input_ids)
    n_steps = min(job.evaluation.steps, job.max_steps)

    program = plan.program.then(lambda tracer: Evaluator(tracer, n_steps, sample_size))
    stage = measurement(
        plan,
        experiment_id,
        stage="evaluation",
        options={"texts": job.evaluation.texts, "steps": n_steps},
        input_ids=input_ids,
        program=replace(program, untried=False),  # The recursion has tried it.
        shard_size=TEXTS_PER_SHARD,
        tables=[Table(EvaluationRow)],
        query=TRACES_QUERY,
    )
    return [stage]
