"""Read a module's output at one token, and see what the model predicts with other vectors in its place."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple, Protocol

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from fpray.core.errors import JobError
from fpray.models.language.model import PADDING_TOKEN, LanguageModel
from fpray.models.language.sites import Site

LAST_TOKEN = -1
LOSSES_PER_PASS = 1024
"""Each takes a vocabulary of logits."""


class Reading(NamedTuple):
    """What a module gave at one position of a prompt."""

    tokens: list[int]
    position: int
    z: Tensor
    """The module's output at `position`."""
    hidden: Tensor | None = None
    """(tokens, width): the residual stream from which the rest of the model can carry on. More tokens may follow."""


class Passage(NamedTuple):
    """A text, and the positions in it that are to be read."""

    tokens: list[int]
    positions: list[int]
    """In rising order, from 0."""

    @property
    def needed(self) -> list[int]:
        """The tokens up to the last of the positions."""
        return self.tokens[: self.positions[-1] + 1]

    def readings(self, outputs: Iterable[Tensor], stream: Tensor | None = None) -> list[Reading]:
        """From the output at each position, a reading of it as the last token of the text up to there."""
        pairs = zip(self.positions, outputs, strict=True)
        return [Reading(self.tokens[: position + 1], LAST_TOKEN, z, stream) for position, z in pairs]


class Patching(Protocol):
    """What a back end offers at one module."""

    @property
    def lm(self) -> LanguageModel:
        """The model that the module is part of."""

    def outputs(self, prompts: Sequence[list[int]]) -> Tensor:
        """The module's output as (prompts, tokens, width). A shorter prompt is padded at its end."""

    def read(self, prompts: Sequence[list[int]], position: int) -> list[Reading]:
        """The module's output at this position of each prompt."""

    def read_along(self, passages: Sequence[Passage]) -> list[Reading]:
        """The module's output at each position of each passage, in their order."""

    def logits(self, readings: Sequence[Reading], states: Sequence[Tensor]) -> Iterator[Tensor]:
        """The next token's logits with each reading's states patched in, one reading after another.

        They come as blocks (states, vocabulary), each of which has all the states of one or more readings.
        """

    def losses(self, tokens: list[int], versions: Tensor) -> Tensor | None:
        """The cross-entropy at every token but the last, with all the text's vectors replaced at once.

        `versions` is (versions, tokens, width), and the result (versions, tokens - 1). None if the back end can't.
        """


class Enough(Exception):
    """Ends a forward pass whose rest nobody needs."""


class Patcher:
    """`Patching` in the plain way, which is right for any architecture: whole passes, over copies of one prompt."""

    def __init__(self, lm: LanguageModel, site: Site) -> None:
        self.lm = lm
        self.site = site

    @torch.no_grad()
    def outputs(self, prompts: Sequence[list[int]]) -> Tensor:
        # Padding follows each prompt, where no token of a causal model sees it.
        longest = max(map(len, prompts))
        ids = torch.tensor([tokens + [PADDING_TOKEN] * (longest - len(tokens)) for tokens in prompts])
        output = None

        def take(module_output: Tensor) -> Tensor:
            nonlocal output
            output = module_output
            raise Enough

        with self.site.hooked(take), suppress(Enough):
            self.lm.net(input_ids=ids.to(self.lm.device), use_cache=False)
        if not isinstance(output, Tensor) or output.shape[:-1] != ids.shape:
            raise JobError("explainer.hookpoint: this module's output is not one vector for each token.")
        return output

    def read(self, prompts: Sequence[list[int]], position: int) -> list[Reading]:
        readings = []
        for tokens in prompts:
            z = self.outputs([tokens])[0, position]
            readings.append(Reading(tokens, position, z.clone()))
        return readings

    def read_along(self, passages: Sequence[Passage]) -> list[Reading]:
        return read_one_by_one(self, passages)

    def logits(self, readings: Sequence[Reading], states: Sequence[Tensor]) -> Iterator[Tensor]:
        for reading, its_states in zip(readings, states, strict=True):
            yield self._whole_passes(reading, its_states)

    def _whole_passes(self, reading: Reading, states: Tensor) -> Tensor:
        copies = max(1, self.lm.batch_tokens // len(reading.tokens))
        return torch.cat([self._whole_pass(reading, some) for some in states.split(copies)])

    @torch.no_grad()
    def _whole_pass(self, reading: Reading, states: Tensor) -> Tensor:
        def put_states(output: Tensor) -> Tensor:
            output = output.clone()
            output[:, reading.position] = states.to(output)
            return output

        def last_logits(hidden: Tensor) -> Tensor:
            return self.lm.head(hidden[:, -1:])

        ids = torch.tensor([reading.tokens] * len(states), device=self.lm.device)
        with self.site.hooked(put_states), self.lm.with_head(last_logits):
            logits = self.lm.net(input_ids=ids, use_cache=False).logits
        return logits[:, -1].float()

    @torch.no_grad()
    def losses(self, tokens: list[int], versions: Tensor) -> Tensor:
        ids = torch.tensor(tokens, device=self.lm.device)
        versions_per_pass = max(1, LOSSES_PER_PASS // len(tokens))
        return torch.cat([self._losses_of_pass(ids, some) for some in versions.split(versions_per_pass)])

    def _losses_of_pass(self, ids: Tensor, versions: Tensor) -> Tensor:
        with self.site.hooked(lambda output: versions.to(output, copy=True)), self.lm.with_head(self.lm.head):
            logits = self.lm.net(input_ids=ids.expand(len(versions), -1), use_cache=False).logits
        return torch.stack([cross_entropy(of_version[:-1], ids[1:], reduction="none") for of_version in logits])


def read_one_by_one(patcher: Patching, passages: Sequence[Passage]) -> list[Reading]:
    """`read_along`, with a pass for each passage."""
    readings = []
    for passage in passages:
        readings += passage.readings(patcher.outputs([passage.needed])[0, passage.positions])
    return readings
