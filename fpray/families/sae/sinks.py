"""Attention sinks: tokens whose activations are many times the others', and which SAEs are not meant for."""

from collections.abc import Sequence
from functools import cached_property

import torch
from torch import Tensor

from fpray.models.language import backends
from fpray.models.language.anatomy import blocks_of
from fpray.models.language.patching import Patching

SINK_NORM = 3
"""In medians. In pythia-70m's residual stream, ordinary tokens stay below 1.5, and sinks reach 30."""


class Sinks:
    """Tells the sinks at one site. `probes` are the tokens of a few plain sentences, which show the usual norm.

    A sink is a text's first token, a BOS, or a token that is large both here and in the middle of the residual stream.
    An MLP's output alone can be large for an ordinary token.
    """

    def __init__(self, patcher: Patching, probes: Sequence[list[int]]) -> None:
        self.lm = patcher.lm
        self.probes = probes
        self.bound = _bound(patcher, probes)

    def among(self, tokens: list[int], positions: Sequence[int], z: Tensor) -> list[bool]:
        """Whether each of these positions of a text is one. `z` has their activations."""
        bos = self.lm.tokenizer.bos_token_id
        are_sinks = [position == 0 or tokens[position] == bos for position in positions]
        are_large = (_norms(z) > self.bound).tolist()
        suspects = [place for place, is_large in enumerate(are_large) if is_large and not are_sinks[place]]
        if suspects:
            middle, bound = self._middle
            is_large_there = _norms(middle.outputs([tokens[: positions[suspects[-1]] + 1]])[0]) > bound
            for place in suspects:
                are_sinks[place] = bool(is_large_there[positions[place]])
        return are_sinks

    @cached_property
    def _middle(self) -> tuple[Patching, float]:
        """The middle block's output, and the bound there."""
        blocks = blocks_of(self.lm.net)
        assert blocks is not None
        middle = backends.patcher(self.lm, f"{blocks.name}.{(len(blocks.modules) - 1) // 2}", position=0)
        return middle, _bound(middle, self.probes)


def _bound(patcher: Patching, probes: Sequence[list[int]]) -> float:
    if blocks_of(patcher.lm.net) is None:  # It has no stream to look at.
        return torch.inf
    norms = torch.cat([_norms(patcher.outputs([tokens])[0, 1:]) for tokens in probes])
    return SINK_NORM * float(norms.median())


def _norms(vectors: Tensor) -> Tensor:
    return vectors.float().norm(dim=1)
