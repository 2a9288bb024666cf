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
from fpray.families.rationales.settings import Rationale, RationalesJob
from fpray.families.rationales.system import Explaining
from fpray.inputs.text.readable import unreadable
from fpray.models.language import vllm_engine
from fpray.models.language.agreement import SAMPLE, finding, using
from fpray.models.language.chat import Chat, Turn
from fpray.models.language.model import LanguageModel

TOLERANCES = {"float32": 1e-3, "bfloat16": 0.5}
"""In nats."""


class Written(NamedTuple):
    """What transformers made of some turns."""

    prompts: list[list[int]]
    limit: int
    replies: list[list[int]]
    logits: list[Tensor]
    """For each reply, (tokens, vocabulary)."""


def compare(job: RationalesJob, workspace: Workspace) -> list[Record]:
    vllm_engine.require()
    plain, fast = (replace(job, model=replace(job.model, backend=b)).plan(workspace) for b in ("transformers", "vllm"))
    prompts = (row.input for row in plain.source.scan(range(plain.n_inputs)) if not unreadable(row.input))
    truth = using(plain.load, lambda lm: _write(Chat(lm), job.explainer, list(islice(prompts, SAMPLE))))
    found = using(fast.load, lambda lm: [lm.generate(written.prompts, written.limit) for written in truth.values()])
    return [
        finding(
            f"{name}: nats behind at the first other token",
            list(map(shortfall, written.replies, replies, written.logits)),
            TOLERANCES[plain.facts["dtype"]],
        )
        for (name, written), replies in zip(truth.items(), found, strict=True)
    ]


def shortfall(reply: list[int], other: list[int], logits: Tensor) -> float:
    """Zero for equal replies only. One that stops where the other goes on is infinitely far off."""
    if reply == other:
        return 0.0
    gaps = (abs(float(row[own] - row[its])) for own, its, row in zip(reply, other, logits, strict=False) if own != its)
    return max(next(gaps, torch.inf), torch.finfo().tiny)


def _write(chat: Chat, settings: Rationale, prompts: list[str]) -> dict[str, Written]:
    system, rows = Explaining(chat, settings, prompts), range(len(prompts))
    states = enumerate(system.answer(rows, [None] * len(rows)))
    explaining = [system.explaining(row, state) for row, state in states if not isinstance(state, Failure)]
    return {
        "answers": _reply(chat, [system.answering(row, None) for row in rows], settings.answer_tokens),
        "explanations": _reply(chat, explaining, settings.explanation_tokens),
    }


def _reply(chat: Chat, turns: list[Turn], limit: int) -> Written:
    encoded = (chat.encode(turn, limit) for turn in turns)
    prompts = [p for p in encoded if not isinstance(p, Failure) and len(p) + limit < vllm_engine.CONTEXT]
    if not prompts:
        raise JobError("data.source: none of its first prompts can be run, so there is nothing to compare.")
    replies = chat.lm.generate(prompts, limit)
    return Written(prompts, limit, replies, [_logits(chat.lm, *pair) for pair in zip(prompts, replies, strict=True)])


@torch.no_grad()
def _logits(lm: LanguageModel, prompt: list[int], reply: list[int]) -> Tensor:
    with lm.with_head(lambda hidden: lm.head(hidden[:, -len(reply) :])):
        return lm.net(input_ids=torch.tensor([prompt + reply[:-1]], device=lm.device), use_cache=False).logits[0].cpu()
