"""Read a module's output at one token, and see what the model predicts with other vectors in its place."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import NamedTuple, Protocol

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from fpray.core.errors import JobError
from fpray.models.language.model import LanguageModel

LAST_TOKEN = -1
ModuleOutput = Tensor | tuple[Tensor, ...]


class Reading(NamedTuple):
    """What a module gave at one position of a prompt."""

    tokens: list[int]
    position: int
    z: Tensor
    """The module's output at `position`."""
    hidden: Tensor | None = None
    """(tokens, width): the residual stream from which the rest of the model can carry on."""


class Patching(Protocol):
    """What a back end offers at one module."""

    @property
    def lm(self) -> LanguageModel:
        """The model that the module is part of."""

    def outputs(self, prompts: Sequence[list[int]]) -> Tensor:
        """The module's output as (prompts, tokens, width). A shorter prompt is padded at its end."""

    def read(self, prompts: Sequence[list[int]], position: int) -> list[Reading]:
        """The module's output at this position of each prompt."""

    def logits(self, readings: Sequence[Reading], states: Sequence[Tensor]) -> Iterator[Tensor]:
        """For each reading, the next token's logits (states, vocabulary) with each of its states patched in."""


class Enough(Exception):
    """Ends a forward pass whose rest nobody needs."""


@contextmanager
def hooked(module: nn.Module, change: Callable[[Tensor], Tensor]) -> Iterator[None]:
    """Within the block, the module's output passes through `change`. Of a tuple, the first item does."""

    def hook(module: nn.Module, inputs: object, output: ModuleOutput) -> ModuleOutput:
        if isinstance(output, tuple):
            return (change(output[0]), *output[1:])
        return change(output)

    with module.register_forward_hook(hook):
        yield


class Patcher:
    """`Patching` in the plain way, which is right for any architecture: whole passes, over copies of one prompt."""

    def __init__(self, lm: LanguageModel, module: nn.Module) -> None:
        self.lm = lm
        self.module = module

    @torch.no_grad()
    def outputs(self, prompts: Sequence[list[int]]) -> Tensor:
        # Padding follows each prompt, where no token of a causal model sees it.
        ids = pad_sequence([torch.tensor(tokens) for tokens in prompts], batch_first=True)
        output = None

        def take(module_output: Tensor) -> Tensor:
            nonlocal output
            output = module_output
            raise Enough

        with hooked(self.module, take), suppress(Enough):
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

    def logits(self, readings: Sequence[Reading], states: Sequence[Tensor]) -> Iterator[Tensor]:
        for reading, its_states in zip(readings, states, strict=True):
            yield self._whole_passes(reading, its_states)

    @torch.no_grad()
    def _whole_passes(self, reading: Reading, states: Tensor) -> Tensor:
        logits = self.lm.in_batches(list(states), lambda _: len(reading.tokens), partial(self._whole_pass, reading))
        return torch.stack(logits)

    def _whole_pass(self, reading: Reading, states: list[Tensor]) -> list[Tensor]:
        def put_states(output: Tensor) -> Tensor:
            output = output.clone()
            output[:, reading.position] = torch.stack(states).to(output)
            return output

        def last_logits(hidden: Tensor) -> Tensor:
            return self.lm.head(hidden[:, -1:])

        ids = torch.tensor([reading.tokens] * len(states), device=self.lm.device)
        with hooked(self.module, put_states), self.lm.with_head(last_logits):
            logits = self.lm.net(input_ids=ids, use_cache=False).logits
        return list(logits[:, -1].float())
