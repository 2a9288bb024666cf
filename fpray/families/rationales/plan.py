"""From a rationales job to its plan. The driver reads only settings; the weights are loaded where they are used."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from fpray.core.errors import JobError
from fpray.core.workspace import Workspace
from fpray.families.base import Plan
from fpray.families.rationales.settings import SIMILARITY_SOURCE, RationalesJob
from fpray.families.rationales.tracer import COLUMNS, Experiment
from fpray.inputs.source import survey
from fpray.inputs.text.prompts import Prompts, open_prompts
from fpray.models.checkpoint import Checkpoint
from fpray.models.language import backends, embedding
from fpray.models.language import model as language
from fpray.models.language.chat import Chat
from fpray.models.language.model import LanguageModel

SHARD = {False: 32, True: 256}
"""Prompts, on a CPU and on a GPU."""
VLLM_SHARE = 0.85
"""Of a worker's GPU memory."""


def plan_files(job: RationalesJob, workspace: Workspace) -> Plan:
    source = workspace.once(repr(job.data), lambda: open_prompts(job.data, workspace.folder))
    on_gpu = language.wants_gpu(job.resources)
    model = workspace.once((job.model, on_gpu), lambda: backends.pin(job.model, workspace.folder, on_gpu))
    _check_limits(job, model.net)
    load = model.loader(VLLM_SHARE * (job.resources.gpus or 1))
    planned = _plan(replace(job, model=model.settings), source, model.digest, load, workspace.folder, on_gpu)
    return replace(planned, pooled=True, memory=model.n_bytes)


def plan_objects(job: RationalesJob, model: Any, prompts: Any, answers: Any) -> Plan:
    if not isinstance(model, tuple) or len(model) != 2:
        raise JobError("model: give (model, tokenizer).")
    net, tokenizer = model
    job = replace(job, model=backends.describe_held(job.model, net))
    _check_limits(job, net)
    answers = [None] * len(prompts) if answers is None else answers
    if isinstance(prompts, str) or len(answers) != len(prompts) or not len(prompts):
        raise JobError("Give a list of prompts, and as labels one answer for each, or none.")
    records = [{"prompt": prompt, "answer": answer} for prompt, answer in zip(prompts, answers, strict=True)]
    source, on_gpu = Prompts(records, {"prompt": str, "answer": str}, {}), net.device.type == "cuda"
    return _plan(job, source, net.name_or_path, lambda _: LanguageModel(net, tokenizer), Path.cwd(), on_gpu)


def _check_limits(job: RationalesJob, net: Any) -> None:
    for key in ("answer_tokens", "explanation_tokens"):
        if (context := language.context_of(net)) and getattr(job.explainer, key) >= context:
            raise JobError(f"explainer.{key}: the model's context of {context:,} must hold the prompt too. Lower it.")


def _plan(
    job: RationalesJob, source: Prompts, model: str, load: Callable[[str], Any], folder: Path, on_gpu: bool
) -> Plan:
    ids, embedder = range(len(source))[: job.data.limit], None
    digests = {"data": survey(source.scan(ids)).digest, "model": model}
    if similarity := job.explainer.similarity:
        embedder = embedding.pin(similarity.source, similarity.revision, folder, SIMILARITY_SOURCE)
        job = replace(job, explainer=replace(job.explainer, similarity=replace(similarity, revision=embedder.revision)))
        digests["embedding model"] = embedder.digest
    return Plan(
        settings=job,
        source=source,
        n_inputs=len(ids),
        shard_size=SHARD[on_gpu],
        digests=digests,
        load=load,
        start=partial(_start, job, embedder),
        untried=True,
        columns=COLUMNS,
        facts={"explainer": "rationales", "dtype": job.model.dtype},
    )


def _start(job: RationalesJob, embedder: Checkpoint | None, lm: LanguageModel) -> Experiment:
    return Experiment(job, Chat(lm), embedding.Embedder(embedder, SIMILARITY_SOURCE) if embedder else None)
