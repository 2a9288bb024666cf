"""What the language model makes of each state of a batch of traces. The host gets a few numbers of each, at the end."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from fpray.families.sae.rows import SaeStep
from fpray.models.language.model import LanguageModel
from fpray.models.language.patching import Patching, Reading

TOP_TOKENS = 5
OVERFLOW = 1e19
"""From this norm on, a layer norm's squares overflow float32, and what comes out only looks like logits."""
STATES_IN_CACHE = 8
"""A CPU scores so many at a time, whose logits then stay in its cache."""
STATES_ON_GPU = 512


class PromptPath(NamedTuple):
    """The vectors that are to be patched into one prompt."""

    input_id: int
    reading: Reading
    places: Sequence[int]
    """Each state's row among the vectors. The first is the unpatched model's own."""
    answer_tokens: list[int]


class FlatPaths(NamedTuple):
    """The states of some paths, one path after another. Each tensor has a row for each state."""

    places: Tensor
    """Its row among the vectors."""
    firsts: Tensor
    """The position here of its path's first state."""
    lasts: Tensor
    answers: Tensor | None
    """Its path's answer tokens, padded with repeats. None if no path has any."""

    @classmethod
    def of(cls, paths: Sequence[PromptPath], device: torch.device) -> Self:
        lengths = np.array([len(path.places) for path in paths])
        stops = lengths.cumsum().repeat(lengths)
        places = np.concatenate([path.places for path in paths])
        columns = torch.from_numpy(np.stack([places, stops - lengths.repeat(lengths), stops - 1])).to(device)

        answers = None
        if most_answers := max(len(path.answer_tokens) for path in paths):
            padded = np.array([_padded(path.answer_tokens or [0], most_answers) for path in paths])
            answers = torch.from_numpy(padded.repeat(lengths, axis=0)).to(device)
        return cls(columns[0], columns[1], columns[2], answers)


class Scores(NamedTuple):
    """What the logits of some states say. Each tensor has a row for each state."""

    are_sound: Tensor
    top_tokens: Tensor
    top_probabilities: Tensor
    kl: Tensor
    kl_final: Tensor
    answer_ranks: Tensor


def largest_norm(lm: LanguageModel) -> float:
    """The norm from which a vector overflows the model."""
    return min(OVERFLOW, torch.finfo(lm.dtype).max)


@torch.no_grad()
def score(patcher: Patching, paths: Sequence[PromptPath], vectors: Tensor) -> list[list[SaeStep]]:
    """For each path, a step for each state, with the columns that come from the logits."""
    lm = patcher.lm
    flat = FlatPaths.of(paths, vectors.device)
    is_in_range = (vectors.norm(dim=1) < largest_norm(lm))[flat.places]
    harmless_vectors = vectors[flat.places.where(is_in_range, flat.places[flat.firsts])]
    states = harmless_vectors.split([len(path.places) for path in paths])

    pieces: list[Scores] = []
    start = 0
    for logits in patcher.logits([path.reading for path in paths], states):
        pieces += _score_block(logits, start, flat)
        start += len(logits)
    scores = Scores(*map(torch.cat, zip(*pieces, strict=True)))
    return list(_steps(paths, scores._replace(are_sound=scores.are_sound & is_in_range), lm.vocabulary))


def _score_block(block: Tensor, start: int, flat: FlatPaths) -> Iterator[Scores]:
    """For the logits of some whole paths, which begin at position `start` among the states."""
    at_once = STATES_IN_CACHE if block.is_cpu else STATES_ON_GPU
    for logits in block.split(at_once):  # In place, as a long path's logits take gigabytes.
        logits.copy_(logits.log_softmax(1))
    for offset in range(0, len(block), at_once):
        log_p = block[offset : offset + at_once]
        here = slice(start + offset, start + offset + len(log_p))
        top = log_p.topk(TOP_TOKENS)
        # Logits that are all tied are what a norm layer gives after an overflow.
        lowest = log_p.amin(1)
        yield Scores(
            are_sound=lowest.isfinite() & (lowest < top.values[:, 0]),
            top_tokens=top.indices,
            top_probabilities=top.values.exp(),
            kl=_kl(block.index_select(0, flat.firsts[here] - start), log_p),
            kl_final=_kl(block.index_select(0, flat.lasts[here] - start), log_p),
            answer_ranks=_answer_ranks(log_p, top.indices, None if flat.answers is None else flat.answers[here]),
        )


def _kl(references: Tensor, log_p: Tensor) -> Tensor:
    """KL(reference ‖ state) for each row. It overwrites the references."""
    weights = references.exp()
    # The sum is of differences: as cross-entropy less entropy, a small KL would be lost to rounding.
    return references.sub_(log_p).mul_(weights).sum(1).clamp_min(0)


def _answer_ranks(log_p: Tensor, top_tokens: Tensor, answers: Tensor | None) -> Tensor:
    """A tie falls as it does for the prediction, so rank 1 means that the top token is the answer."""
    if answers is None:
        return top_tokens.new_zeros(len(top_tokens))
    best_of_answer = log_p.gather(1, answers).amax(1, keepdim=True)
    # As floats, which torch adds ten times as fast as booleans.
    is_ahead = torch.gt(log_p, best_of_answer, out=torch.empty_like(log_p))
    beyond_the_top = 1 + is_ahead.sum(1).long().clamp_min(TOP_TOKENS)
    is_answer = (top_tokens[:, :, None] == answers[:, None]).any(2)
    return torch.where(is_answer.any(1), 1 + is_answer.int().argmax(1), beyond_the_top)


def _padded(tokens: list[int], length: int) -> list[int]:
    return tokens + tokens[:1] * (length - len(tokens))


def _steps(paths: Sequence[PromptPath], scores: Scores, vocabulary: list[str]) -> Iterator[list[SaeStep]]:
    are_sound, top_tokens, top_probabilities, kl, kl_final, answer_ranks = (column.tolist() for column in scores)
    positions = range(0)
    for path in paths:
        positions = range(positions.stop, positions.stop + len(path.places))
        steps = [SaeStep(input_id=path.input_id, step=number) for number in range(len(positions))]
        for step, position in zip(steps, positions, strict=True):
            if not are_sound[position]:
                continue
            step.prediction = top_tokens[position][0]
            step.top_tokens = [vocabulary[token] for token in top_tokens[position]]
            step.token = step.top_tokens[0]
            step.top_probabilities = top_probabilities[position]
            step.kl = kl[position]
            step.kl_final = kl_final[position] if are_sound[positions[-1]] else None
            step.answer_rank = answer_ranks[position] if path.answer_tokens else None
        yield steps
