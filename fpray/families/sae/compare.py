"""The same prompts and the same patches on transformers and on vLLM."""

from dataclasses import replace
from functools import partial
from itertools import islice
from typing import NamedTuple

import torch
from torch import Tensor

from fpray.core.errors import JobError
from fpray.core.work import Failure, Record
from fpray.core.workspace import Workspace
from fpray.families.plans import RunPlan
from fpray.families.sae.corpus import Token
from fpray.families.sae.plan import plan_files
from fpray.families.sae.settings import SaeJob
from fpray.families.sae.tracer import SaeTracer
from fpray.models.language import vllm_engine
from fpray.models.language.agreement import SAMPLE, finding, using
from fpray.models.language.model import LanguageModel

TOLERATED_RELATIVE_ERROR = {"float32": 1e-3, "bfloat16": 0.1, "float16": 0.1}
TOLERATED_KL = {"float32": 1e-4, "bfloat16": 0.05, "float16": 0.05}
PATCHES = ("its own activation", "the SAE's reconstruction", "another prompt's activation")


class Patched(NamedTuple):
    """What one back end made of some prompts."""

    prompts: list[list[int]]
    patches: Tensor
    """(prompts, patches, width)"""
    z: Tensor
    """(prompts, width): the activations that it read."""
    log_p: Tensor
    """(prompts, patches, vocabulary)"""


def compare_backends(job: SaeJob, workspace: Workspace) -> list[Record]:
    """A finding for the activations of the first few prompts, and one for the predictions under each patch."""
    vllm_engine.require()
    on_transformers = plan_files(replace(job, model=replace(job.model, backend="transformers")), workspace)
    on_vllm = plan_files(replace(job, model=replace(job.model, backend="vllm")), workspace)
    expected = using(on_transformers.program.load, partial(_patch, on_transformers, None))
    actual = using(on_vllm.program.load, partial(_patch, on_vllm, expected))

    dtype = on_transformers.dtype or "float32"
    errors = (actual.z - expected.z).norm(dim=1) / expected.z.norm(dim=1)
    findings = [finding("the activation: relative error", errors.tolist(), TOLERATED_RELATIVE_ERROR[dtype])]
    kl = (expected.log_p.exp() * (expected.log_p - actual.log_p)).sum(2).abs()
    for patch, kl_by_prompt in zip(PATCHES, kl.T, strict=True):
        findings.append(finding(f"patched with {patch}: KL", kl_by_prompt.tolist(), TOLERATED_KL[dtype]))
    return findings


@torch.no_grad()
def _patch(plan: RunPlan, earlier: Patched | None, lm: LanguageModel) -> Patched:
    """The second back end is given the `earlier` one's vectors, so that a difference can't compound."""
    tracer = plan.program.start(lm)
    assert isinstance(tracer, SaeTracer)
    prompts = earlier.prompts if earlier else _first_prompts(tracer, plan)
    readings = tracer.patcher.read(prompts, tracer.position)
    z = torch.stack([reading.z for reading in readings]).float()
    patches = earlier.patches if earlier else torch.stack([z, tracer.sae(z).reconstruction, z.roll(1, 0)], dim=1)
    all_logits = torch.cat(list(tracer.patcher.logits(readings, list(patches.to(z.device)))))
    logits = all_logits.unflatten(0, patches.shape[:2])
    return Patched(prompts, patches.cpu(), z.cpu(), logits.cpu().double().log_softmax(2))


def _first_prompts(tracer: SaeTracer, plan: RunPlan) -> list[list[int]]:
    inputs = (row.input for row in plan.source.scan(range(plan.n_inputs)))
    encoded = (_tokens_of(one, tracer) for one in inputs)
    usable = (tokens for tokens in encoded if not isinstance(tokens, Failure) and len(tokens) < vllm_engine.CONTEXT)
    prompts = list(islice(usable, SAMPLE))
    if not prompts:
        raise JobError("data.source: none of its prompts can be run, so there is nothing to compare.")
    return prompts


def _tokens_of(one: str | Token | Failure | None, tracer: SaeTracer) -> list[int] | Failure:
    if isinstance(one, Token):
        return one.tokens[: one.position + 1]
    return one if isinstance(one, Failure) else tracer.encoder.prompt(one)
