"""The same turns on transformers and on vLLM.

Rounding can tip a near tie, and from there on two greedy replies have nothing to do with each other. So
what counts is how far behind transformers saw the first token that vLLM chose differently.
"""

from dataclasses import replace
from itertools import islice
from typing import NamedTuple

import torch
from torch import Tensor

from fpray.core.errors import JobError
from fpray.core.work import Failure, Record
from fpray.core.workspace import Workspace
from fpray.families.rationales.plan import plan_files
from fpray.families.rationales.settings import Rationale, RationalesJob
from fpray.families.rationales.system import Rationalizing
from fpray.inputs.text.readable import unreadable
from fpray.models.language import vllm_engine
from fpray.models.language.agreement import SAMPLE, finding, using
from fpray.models.language.chat import Chat, Turn
from fpray.models.language.model import LanguageModel

TOLERATED_NATS = {"float32": 1e-3, "bfloat16": 0.5, "float16": 0.5}


class Written(NamedTuple):
    """What transformers made of some turns."""

    prompts: list[list[int]]
    limit: int
    replies: list[list[int]]
    logits: list[Tensor]
    """For each reply, (tokens, vocabulary)."""


def compare_backends(job: RationalesJob, workspace: Workspace) -> list[Record]:
    """A finding for the answers to the first few prompts, and one for their explanations."""
    vllm_engine.require()
    on_transformers = plan_files(replace(job, model=replace(job.model, backend="transformers")), workspace)
    on_vllm = plan_files(replace(job, model=replace(job.model, backend="vllm")), workspace)
    rows = on_transformers.source.scan(range(on_transformers.n_inputs))
    prompts = list(islice((row.input for row in rows if not unreadable(row.input)), SAMPLE))

    expected = using(on_transformers.program.load, lambda lm: _write(Chat(lm), job.explainer, prompts))

    def write_again(lm: LanguageModel) -> dict[str, list[list[int]]]:
        return {name: lm.generate(written.prompts, written.limit) for name, written in expected.items()}

    replies = using(on_vllm.program.load, write_again)
    tolerance = TOLERATED_NATS[on_transformers.dtype or "float32"]
    findings = []
    for name, written in expected.items():
        shortfalls = list(map(shortfall, written.replies, replies[name], written.logits))
        findings.append(finding(f"{name}: nats behind at the first other token", shortfalls, tolerance))
    return findings


def shortfall(reply: list[int], other: list[int], logits: Tensor) -> float:
    """Zero for equal replies only. One that stops where the other goes on is infinitely far off."""
    if reply == other:
        return 0.0
    for token, other_token, scores in zip(reply, other, logits, strict=False):
        if token != other_token:
            return max(abs(float(scores[token] - scores[other_token])), torch.finfo().tiny)
    return torch.inf


def _write(chat: Chat, settings: Rationale, prompts: list[str]) -> dict[str, Written]:
    system = Rationalizing(chat, settings, prompts)
    rows = range(len(prompts))
    answers = system.answer(rows, [None] * len(rows))
    answering = [system.answering(row, None) for row in rows]
    explaining = [
        system.explaining(row, answer) for row, answer in enumerate(answers) if not isinstance(answer, Failure)
    ]
    return {
        "answers": _reply(chat, answering, settings.answer_tokens),
        "explanations": _reply(chat, explaining, settings.explanation_tokens),
    }


def _reply(chat: Chat, turns: list[Turn], limit: int) -> Written:
    encoded = [chat.encode(turn, limit) for turn in turns]
    readable = [tokens for tokens in encoded if not isinstance(tokens, Failure)]
    prompts = [tokens for tokens in readable if len(tokens) + limit < vllm_engine.CONTEXT]
    if not prompts:
        raise JobError("data.source: none of its first prompts can be run, so there is nothing to compare.")
    replies = chat.lm.generate(prompts, limit)
    logits = [_reply_logits(chat.lm, prompt, reply) for prompt, reply in zip(prompts, replies, strict=True)]
    return Written(prompts, limit, replies, logits)


@torch.no_grad()
def _reply_logits(lm: LanguageModel, prompt: list[int], reply: list[int]) -> Tensor:
    """The logits from which each token of the reply was chosen."""
    ids = torch.tensor([prompt + reply[:-1]], device=lm.device)
    with lm.with_head(lambda hidden: lm.head(hidden[:, -len(reply) :])):
        return lm.net(input_ids=ids, use_cache=False).logits[0].cpu()
