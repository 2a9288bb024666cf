"""From a rationales job to its plan."""

from dataclasses import replace
from functools import partial
from typing import Any

from fpray.core.errors import JobError
from fpray.core.rows import Table
from fpray.core.workspace import Workspace
from fpray.families import prompting
from fpray.families.planning import Planner
from fpray.families.plans import RunPlan
from fpray.families.prompting import PromptedModel
from fpray.families.rationales.rows import RationaleStep, RationaleTrace
from fpray.families.rationales.settings import SIMILARITY_SOURCE, Rationale, RationalesJob
from fpray.families.rationales.tracer import RationaleTracer
from fpray.models.checkpoint import Checkpoint
from fpray.models.language import embedding
from fpray.models.language.anatomy import context_of
from fpray.models.language.chat import Chat
from fpray.models.language.model import LanguageModel

SHARD_ON_CPU = 32
SHARD_ON_GPU = 128
VLLM_SHARE = 0.85
"""Of a worker's GPU memory."""


def plan_files(job: RationalesJob, workspace: Workspace) -> RunPlan:
    """The plan for the prompts and the chat model that the job names."""
    return _plan(job, prompting.open_files(job.model, job.data, job.resources, VLLM_SHARE, workspace), workspace)


def plan_objects(job: RationalesJob, model: Any, prompts: Any, answers: Any) -> RunPlan:
    """The plan for a `(model, tokenizer)` and prompts that the caller holds."""
    if not isinstance(model, tuple) or len(model) != 2:
        raise JobError("model: give (model, tokenizer).")
    net, tokenizer = model
    return _plan(job, prompting.open_objects(job.model, net, tokenizer, prompts, answers), Workspace())


def _plan(job: RationalesJob, prompted: PromptedModel, workspace: Workspace) -> RunPlan:
    _check_limits(job.explainer, context_of(prompted.net))
    job = replace(job, model=prompted.settings)
    planner = Planner(prompted.prompts, job.data, job.seed, workspace)

    embedder = None
    if job.explainer.similarity:
        similarity = job.explainer.similarity
        embedder = embedding.pin(similarity.source, similarity.revision, workspace.folder, SIMILARITY_SOURCE)
        planner.digests["embedding model"] = embedder.digest
        pinned_similarity = replace(similarity, revision=embedder.revision)
        job = replace(job, explainer=replace(job.explainer, similarity=pinned_similarity))

    return planner.finish(
        job,
        prompted.program(partial(_start, job, embedder)),
        title="rationales",
        shard_size=SHARD_ON_GPU if prompted.is_for_gpus else SHARD_ON_CPU,
        tables=[Table(RationaleTrace), Table(RationaleStep)],
        dtype=job.model.dtype,
    )


def _check_limits(settings: Rationale, context: int | None) -> None:
    limits = {"answer_tokens": settings.answer_tokens, "explanation_tokens": settings.explanation_tokens}
    for key, limit in limits.items():
        if context and limit >= context:
            raise JobError(f"explainer.{key}: the model's context of {context:,} must hold the prompt too. Lower it.")


def _start(job: RationalesJob, embedder: Checkpoint | None, lm: LanguageModel) -> RationaleTracer:
    chat = Chat(lm)
    embed = None if embedder is None else embedding.Embedder(embedder, SIMILARITY_SOURCE)
    return RationaleTracer(job, chat, embed, lm.fit_batches_to)
