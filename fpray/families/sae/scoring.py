"""What the language model makes of each state of a trace."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fpray.families.sae.rows import SaeStep
from fpray.models.language.model import LanguageModel
from fpray.models.language.patching import Patching, Reading

TOP_TOKENS = 5
OVERFLOW = 1e19
"""From this norm on, a layer norm's squares overflow float32, and what comes out only looks like logits."""


class PromptPath(NamedTuple):
    """The vectors that are to be patched into one prompt."""

    input_id: int
    reading: Reading
    vectors: NDArray[np.float32]
    """(states, width). The first is the unpatched model's own."""
    answer_tokens: list[int]


def largest_norm(lm: LanguageModel) -> float:
    """The norm from which a vector overflows the model."""
    return min(OVERFLOW, torch.finfo(lm.dtype).max)


def score(patcher: Patching, paths: Sequence[PromptPath]) -> Iterator[list[SaeStep]]:
    """For each path, a step for each state, with the columns that come from the logits."""
    lm = patcher.lm
    in_range = [np.linalg.norm(path.vectors.astype(np.float64), axis=1) < largest_norm(lm) for path in paths]
    patches = []
    for path, is_in_range in zip(paths, in_range, strict=True):
        harmless_vectors = np.where(is_in_range[:, None], path.vectors, path.vectors[0])
        patches.append(torch.from_numpy(harmless_vectors).to(lm.device))
    all_logits = patcher.logits([path.reading for path in paths], patches)
    for path, logits, is_in_range in zip(paths, all_logits, in_range, strict=True):
        yield _steps(path.input_id, logits, is_in_range, path.answer_tokens, lm.vocabulary)


def _steps(
    input_id: int, logits: Tensor, is_in_range: NDArray[np.bool_], answer_tokens: list[int], vocabulary: list[str]
) -> list[SaeStep]:
    log_p = logits.log_softmax(1)
    top = log_p.topk(TOP_TOKENS)
    top_tokens = top.indices.tolist()
    top_probabilities = top.values.exp().tolist()
    kl = _kl_from(log_p[0], log_p)
    kl_final = _kl_from(log_p[-1], log_p)
    answer_ranks = _answer_ranks(log_p, top_tokens, answer_tokens)

    # Logits that are all tied are what a norm layer gives after an overflow.
    lowest = log_p.amin(1)
    are_distinct = lowest.isfinite() & (lowest < top.values[:, 0])
    are_sound = (is_in_range & are_distinct.cpu().numpy()).tolist()

    steps = [SaeStep(input_id=input_id, step=number) for number in range(len(log_p))]
    for k, step in enumerate(steps):
        if not are_sound[k]:
            continue
        step.prediction = top_tokens[k][0]
        step.top_tokens = [vocabulary[token] for token in top_tokens[k]]
        step.token = step.top_tokens[0]
        step.top_probabilities = top_probabilities[k]
        step.kl = kl[k]
        step.kl_final = kl_final[k] if are_sound[-1] else None
        step.answer_rank = answer_ranks[k]
    return steps


def _kl_from(reference: Tensor, log_p: Tensor) -> list[float]:
    # The sum is of differences: as cross-entropy less entropy, a small KL would be lost to rounding.
    return ((reference - log_p) @ reference.exp()).clamp_min(0).tolist()


def _answer_ranks(log_p: Tensor, top_tokens: list[list[int]], answer_tokens: list[int]) -> Sequence[int | None]:
    """A tie falls as it does for the prediction, so rank 1 means that the top token is the answer."""
    if not answer_tokens:
        return [None] * len(log_p)
    best_of_answer = log_p[:, answer_tokens].amax(1, keepdim=True)
    # As floats, which torch adds ten times as fast as booleans.
    is_ahead = torch.gt(log_p, best_of_answer, out=torch.empty_like(log_p))
    ranks = []
    for tokens, n_ahead in zip(top_tokens, is_ahead.sum(1).long().tolist(), strict=True):
        places = [place for place, token in enumerate(tokens, 1) if token in answer_tokens]
        ranks.append(places[0] if places else 1 + max(TOP_TOKENS, n_ahead))
    return ranks
