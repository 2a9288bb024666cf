"""From an SAE job to its plan."""

from dataclasses import replace
from typing import Any

from fpray.core.errors import JobError
from fpray.core.rows import Table
from fpray.core.workspace import Workspace
from fpray.families import prompting
from fpray.families.planning import Planner
from fpray.families.plans import LONG_ANSWERS, RunPlan
from fpray.families.prompting import PromptedModel
from fpray.families.sae.corpus import Corpus
from fpray.families.sae.encoding import TextEncoder, own_bos_digests
from fpray.families.sae.rows import DriverRow, SaeStep, SaeTrace, SinkRow
from fpray.families.sae.settings import AnswerInTopK, Autoencoding, SaeJob
from fpray.families.sae.sources.locate import LocatedSae, adopt_sae, locate_sae
from fpray.families.sae.tracer import SaeTracer
from fpray.models.copying import copied
from fpray.models.language.model import LanguageModel
from fpray.models.language.vllm_patching import block_number
from fpray.recursion.properties import steps_table

SHARD_ON_CPU = 64
SHARDS_ON_GPU = (16, 32, 64, 128, 256, 512)
STATES_PER_SHARD = 65_536
"""On a GPU, a shard is the largest whose traces can't have more. That bounds its memory and its tables."""
TOKENS_PER_SHARD = 128
"""On a CPU, for a corpus. Each shard reads its texts from their starts."""
VLLM_SHARE = 0.7
"""Of a worker's GPU memory. The rest is for the SAE and the logits."""


def plan_files(job: SaeJob, workspace: Workspace) -> RunPlan:
    """The plan for the prompts, the language model and the SAE that the job names."""
    prompted = prompting.open_files(job.model, job.data, job.resources, VLLM_SHARE, workspace)
    sae = locate_sae(job.explainer, prompted, workspace.folder)
    if job.model.backend == "vllm":
        block_number(prompted.net, sae.settings.module or "")  # It refuses a module that is no whole block.
    return _plan(job, prompted, sae, workspace)


def plan_objects(job: SaeJob, model: Any, prompts: Any, answers: Any) -> RunPlan:
    """The plan for a `(model, tokenizer, sae)` and prompts that the caller holds. The job may name the SAE instead."""
    parts = ["model", "tokenizer"]
    if job.explainer.source is None:
        parts.append("sae")
    if not isinstance(model, tuple) or len(model) != len(parts):
        raise JobError("model: give (model, tokenizer, sae), or (model, tokenizer) with `explainer.source`.")
    net, tokenizer = model[:2]
    prompted = prompting.open_objects(job.model, net, tokenizer, prompts, answers)
    workspace = Workspace()
    if job.explainer.source is None:
        sae = adopt_sae(copied(model[2]), job.explainer, prompted)
    else:
        sae = locate_sae(job.explainer, prompted, workspace.folder)
    return _plan(job, prompted, sae, workspace)


def _plan(job: SaeJob, prompted: PromptedModel, sae: LocatedSae, workspace: Workspace) -> RunPlan:
    ablated = tuple(sorted(set(sae.settings.ablate)))
    job = replace(job, model=prompted.settings, explainer=replace(sae.settings, ablate=ablated))
    planner = Planner(prompted.prompts, job.data, job.seed, workspace)
    planner.digests["SAE"] = sae.digest
    planner.notes += sae.notes
    if any(isinstance(wanted, AnswerInTopK) for wanted in job.properties):
        _check_answers(planner)
    properties = planner.fetch_properties(job.properties)

    encoder = TextEncoder(prompted.unloaded(), job.explainer)
    shard_size = shard_on_gpu(job.max_steps) if prompted.is_for_gpus else SHARD_ON_CPU
    if job.explainer.position == "all":
        _cut_into_tokens(planner, encoder, prompted.files_digest)
        if not prompted.is_for_gpus:
            shard_size = TOKENS_PER_SHARD
    else:
        planner.digests |= _digests_of_prompts(planner, encoder)
    controlled_ids = planner.controlled_ids() if job.controls else frozenset()

    def start(lm: LanguageModel) -> SaeTracer:
        return SaeTracer(lm, sae.load(), job, properties, controlled_ids)

    return planner.finish(
        job,
        prompted.program(start, more_bytes=sae.n_bytes),
        title=_title(job.explainer),
        shard_size=shard_size,
        tables=[Table(SaeTrace), steps_table(SaeStep, properties), Table(DriverRow), Table(SinkRow)],
        dtype=job.model.dtype,
    )


def shard_on_gpu(max_steps: int) -> int:
    """How many inputs a shard has."""
    fitting = [size for size in SHARDS_ON_GPU if size * max_steps <= STATES_PER_SHARD]
    return max(fitting, default=SHARDS_ON_GPU[0])


def _cut_into_tokens(planner: Planner, encoder: TextEncoder, files_digest: str) -> None:
    """The experiments of a sweep that cut the texts alike share one corpus."""
    settings = encoder.settings
    sampling = settings.tokens_per_text and (settings.tokens_per_text, planner.seed)
    cutting = repr((files_digest, settings.prepend_bos, settings.chat_template, settings.window, sampling))
    key = (planner.source, planner.ids, cutting)
    corpus = planner.workspace.once(key, lambda: Corpus(planner.inputs, len(planner.ids), encoder, planner.seed))
    planner.cut_into(corpus, cutting)


def _digests_of_prompts(planner: Planner, encoder: TextEncoder) -> dict[str, str]:
    """The rules that decide the results of only some data."""
    lm = encoder.lm
    ids = range(len(planner.ids))
    digests = {} if encoder.chat else own_bos_digests(lm, planner.inputs.scan(ids), encoder.settings.prepend_bos)
    answers = (row.columns["answer"] for row in planner.inputs.scan(ids))
    if any(answer and not lm.tokens_for(answer) for answer in answers):
        digests[LONG_ANSWERS] = "by the first"
    return digests


def _title(settings: Autoencoding) -> str:
    """Another map has another name."""
    title = "sae-rescaled" if settings.rescale else "sae"
    return f"{title}-ablated" if settings.ablate else title


def _check_answers(planner: Planner) -> None:
    for row in planner.inputs.scan(range(len(planner.ids))):
        if row.columns["answer"] is None:
            raise JobError(f"properties: `answer-in-top-k` needs answers, and input {row.id} has none.")
