"""Attention sinks: tokens whose activations are many times the others', and which SAEs are not meant for."""

from collections.abc import Sequence
from functools import cached_property

import torch
from torch import Tensor

from fpray.models.language import backends
from fpray.models.language.anatomy import blocks_of
from fpray.models.language.patching import LAST_TOKEN, Passage, Patching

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

    def among(self, passages: Sequence[Passage], z: Tensor) -> list[bool]:
        """Whether each position of each passage is one, in their order. `z` has their activations."""
        bos = self.lm.tokenizer.bos_token_id
        are_large = (_norms(z) > self.bound).tolist()
        are_sinks: list[bool] = []
        suspects = []
        suspect_passages = []
        for tokens, positions in passages:
            suspect_positions = []
            for position in positions:
                place = len(are_sinks)
                are_sinks.append(position == 0 or tokens[position] == bos)
                if are_large[place] and not are_sinks[place]:
                    suspects.append(place)
                    suspect_positions.append(position)
            if suspect_positions:
                suspect_passages.append(Passage(tokens, suspect_positions))

        if suspects:
            middle, bound = self._middle
            z_there = torch.stack([reading.z for reading in middle.read_along(suspect_passages)])
            for place, is_large_there in zip(suspects, (_norms(z_there) > bound).tolist(), strict=True):
                are_sinks[place] = is_large_there
        return are_sinks

    def of_text(self, tokens: list[int], z: Tensor) -> Tensor:
        """Whether each token of a text is one, on the device of their activations."""
        return torch.tensor(self.among([Passage(tokens, list(range(len(tokens))))], z), device=z.device)

    @cached_property
    def _middle(self) -> tuple[Patching, float]:
        """The middle block's output, and the bound there."""
        blocks = blocks_of(self.lm.net)
        assert blocks is not None
        middle = backends.patcher(self.lm, f"{blocks.name}.{(len(blocks.modules) - 1) // 2}", LAST_TOKEN)
        return middle, _bound(middle, self.probes)


def _bound(patcher: Patching, probes: Sequence[list[int]]) -> float:
    if blocks_of(patcher.lm.net) is None:  # It has no stream to look at.
        return torch.inf
    norms = torch.cat([_norms(patcher.outputs([tokens])[0, 1:]) for tokens in probes])
    return SINK_NORM * float(norms.median())


def _norms(vectors: Tensor) -> Tensor:
    return vectors.float().norm(dim=1)
