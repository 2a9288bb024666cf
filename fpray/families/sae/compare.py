"""The same prompts and the same patches on transformers and on vLLM."""

from dataclasses import replace
from itertools import islice
from typing import NamedTuple, cast

import torch
from torch import Tensor

from fpray.core.errors import JobError
from fpray.core.work import Failure, Record
from fpray.core.workspace import Workspace
from fpray.families.base import Plan
from fpray.families.sae.settings import SaeJob
from fpray.families.sae.tracer import Experiment
from fpray.models.language import vllm_engine
from fpray.models.language.agreement import SAMPLE, finding, using

TOLERANCES = {"float32": (1e-3, 1e-4), "bfloat16": (0.1, 0.05)}
"""For the activation's relative error, and for the KL divergence in nats."""
PATCHES = ("its own activation", "the SAE's reconstruction", "another prompt's activation")


class Seen(NamedTuple):
    prompts: list[list[int]]
    states: Tensor
    """(prompts, patches, width)"""
    z: Tensor
    log_p: Tensor
    """(prompts, patches, vocabulary)"""


def compare(job: SaeJob, workspace: Workspace) -> list[Record]:
    vllm_engine.require()
    plain, fast = (replace(job, model=replace(job.model, backend=b)).plan(workspace) for b in ("transformers", "vllm"))
    truth = using(plain.load, lambda lm: _see(cast(Experiment, plain.start(lm)), plain, None))
    found = using(fast.load, lambda lm: _see(cast(Experiment, fast.start(lm)), fast, truth))
    errors = (found.z - truth.z).norm(dim=1) / truth.z.norm(dim=1)
    kl = (truth.log_p.exp() * (truth.log_p - found.log_p)).sum(2).abs()
    for_z, for_kl = TOLERANCES[plain.facts["dtype"]]
    return [finding("the activation: relative error", errors.tolist(), for_z)] + [
        finding(f"patched with {patch}: KL", own.tolist(), for_kl) for patch, own in zip(PATCHES, kl.T, strict=True)
    ]


@torch.no_grad()
def _see(experiment: Experiment, plan: Plan, earlier: Seen | None) -> Seen:
    """The second back end is given the first one's vectors, so that a difference can't compound."""
    prompts = earlier.prompts if earlier else _prompts(experiment, plan)
    readings = experiment.patcher.read(prompts, experiment.job.explainer.position)
    z = torch.stack([reading.z for reading in readings]).float()
    states = earlier.states if earlier else torch.stack([z, experiment.sae(z).reconstruction, z.roll(1, 0)], dim=1)
    logits = torch.stack(list(experiment.patcher.logits(readings, list(states.to(z.device)))))
    return Seen(prompts, states.cpu(), z.cpu(), logits.cpu().double().log_softmax(2))


def _prompts(experiment: Experiment, plan: Plan) -> list[list[int]]:
    encoded = (experiment.encode(row.input) for row in plan.source.scan(range(plan.n_inputs)))
    usable = (tokens for tokens in encoded if not isinstance(tokens, Failure) and len(tokens) < vllm_engine.CONTEXT)
    if not (prompts := list(islice(usable, SAMPLE))):
        raise JobError("data.source: none of its prompts can be run, so there is nothing to compare.")
    return prompts
