"""What the language model makes of each state of a trace."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fpray.core.work import Columns, Record
from fpray.models.language.patching import Patching, Reading

COLUMNS: Columns = {
    "token": str,
    "top_tokens": list[str],
    "top_probabilities": list[float],
    "kl_final": float,
    "answer_rank": int,
}
OVERFLOW = 1e19
"""From this norm on, a layer norm's squares overflow float32, and what comes out only looks like logits."""


def score(
    patcher: Patching, readings: Sequence[Reading], paths: Sequence[NDArray[np.float32]], answers: Sequence[str | None]
) -> Iterator[list[Record]]:
    """For each path of (states, width), a record for each state. The first state is the unpatched model's."""
    usable = [np.linalg.norm(path.astype(np.float64), axis=1) < OVERFLOW for path in paths]
    states = [torch.from_numpy(np.where(ok[:, None], path, path[0])) for path, ok in zip(paths, usable, strict=True)]
    found = patcher.logits(readings, [own.to(patcher.lm.device) for own in states])
    for logits, ok, answer in zip(found, usable, answers, strict=True):
        yield _reduce(logits, ok, patcher.lm.tokens_for(answer), patcher.lm.vocabulary)


def _reduce(logits: Tensor, usable: NDArray[np.bool_], answer: list[int], vocabulary: list[str]) -> list[Record]:
    log_p = logits.log_softmax(1)
    top = log_p.topk(5)
    # The sums are of differences: KL as cross-entropy less entropy would lose a small one to rounding.
    kl, kl_final = (
        ((reference - log_p) @ reference.exp()).clamp_min(0).tolist() for reference in (log_p[0], log_p[-1])
    )
    ranks: list[int | None] = [None] * len(log_p)
    if answer:  # Counted as floats, which torch adds ten times as fast as booleans.
        ahead = torch.gt(log_p, log_p[:, answer].amax(1, keepdim=True), out=torch.empty_like(log_p))
        ranks = (1 + ahead.sum(1).long()).tolist()
    lowest = log_p.amin(1)
    # Logits that are all tied are what a norm layer gives after an overflow.
    sound = (usable & (lowest.isfinite() & (lowest < top.values[:, 0])).cpu().numpy()).tolist()
    records: list[Record] = []
    for k, (tokens, probabilities) in enumerate(zip(top.indices.tolist(), top.values.exp().tolist(), strict=True)):
        if not sound[k]:
            records.append({"prediction": None})
            continue
        # A tie falls as it does for the prediction, so rank 1 means that the top token is the answer.
        place = next((place for place, token in enumerate(tokens, 1) if token in answer), None)
        records.append(
            {
                "prediction": tokens[0],
                "token": vocabulary[tokens[0]],
                "top_tokens": [vocabulary[token] for token in tokens],
                "top_probabilities": probabilities,
                "kl": kl[k],
                "kl_final": kl_final[k] if sound[-1] else None,
                "answer_rank": place or (max(6, ranks[k] or 0) if answer else None),
            }
        )
    return records
