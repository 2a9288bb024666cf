"""Read a module's output at one token, and see what the model predicts with other vectors in its place."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import Any, NamedTuple, Protocol
from unittest.mock import patch

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from fpray.core.errors import JobError
from fpray.models.language.model import LanguageModel, blocks_of

PACKABLE = {"llama", "gpt2", "gpt_neox", "mistral", "qwen2", "qwen3", "gemma2"}
"""Architectures in which tokens meet only in attention, and attention obeys the mask that it is given."""
STATES_PER_ROW, LOGITS_PER_BATCH = 128, 256


class Reading(NamedTuple):
    tokens: list[int]
    position: int
    z: Tensor
    """The module's output at `position`."""
    hidden: Tensor | None = None
    """(tokens, width): the residual stream from which the rest of the model can carry on."""


class Patching(Protocol):
    """What a back end offers at one module. `Patcher` says what each method means."""

    @property
    def lm(self) -> LanguageModel: ...

    def outputs(self, prompts: Sequence[list[int]]) -> Tensor: ...

    def read(self, prompts: Sequence[list[int]], position: int) -> list[Reading]: ...

    def logits(self, readings: Sequence[Reading], states: Sequence[Tensor]) -> Iterator[Tensor]: ...


class Enough(Exception):
    """Ends a forward pass whose rest nobody needs."""


@contextmanager
def hooked(module: nn.Module, change: Callable[[Tensor], Tensor]) -> Iterator[None]:
    """Pass the module's output through `change`. Of a tuple, that is the first item."""

    def hook(module: nn.Module, inputs: Any, output: Any) -> Any:
        return (change(output[0]), *output[1:]) if isinstance(output, tuple) else change(output)

    with module.register_forward_hook(hook):
        yield


class Patcher:
    """The plain way, which is right for any architecture: whole passes, over copies of one prompt."""

    def __init__(self, lm: LanguageModel, module: nn.Module) -> None:
        self.lm, self.module = lm, module

    @torch.no_grad()
    def outputs(self, prompts: Sequence[list[int]]) -> Tensor:
        """(prompts, tokens, width). Padding follows each prompt, where no token of a causal model sees it."""
        ids, seen = pad_sequence([torch.tensor(tokens) for tokens in prompts], batch_first=True), []

        def take(output: Tensor) -> Tensor:
            seen.append(output)
            raise Enough

        with hooked(self.module, take), suppress(Enough):
            self.lm.net(input_ids=ids.to(self.lm.device), use_cache=False)
        if not seen or not isinstance(seen[0], Tensor) or seen[0].shape[:-1] != ids.shape:
            raise JobError("explainer.hookpoint: this module's output is not one vector for each token.")
        return seen[0]

    def read(self, prompts: Sequence[list[int]], position: int) -> list[Reading]:
        return [Reading(tokens, position, self.outputs([tokens])[0, position].clone()) for tokens in prompts]

    def logits(self, readings: Sequence[Reading], states: Sequence[Tensor]) -> Iterator[Tensor]:
        """For each reading, the next token's logits (states, vocabulary) with each of its states patched in."""
        for reading, own in zip(readings, states, strict=True):
            yield self._whole_passes(reading, own)

    @torch.no_grad()
    def _whole_passes(self, reading: Reading, states: Tensor) -> Tensor:
        def work(batch: list[Tensor]) -> list[Tensor]:
            def put(output: Tensor) -> Tensor:
                output = output.clone()
                output[:, reading.position] = torch.stack(batch).to(output)
                return output

            ids = torch.tensor([reading.tokens] * len(batch), device=self.lm.device)
            with hooked(self.module, put), self.lm.with_head(lambda hidden: self.lm.head(hidden[:, -1:])):
                return list(self.lm.net(input_ids=ids, use_cache=False).logits[:, -1].float())

        return torch.stack(self.lm.in_batches(list(states), lambda _: len(reading.tokens), work))


class PackedPatcher(Patcher):
    """For the last token: the early blocks run once, and the late ones once more, on all states together.

    The states follow the prompt in one sequence, at one position, and a mask lets each see only the
    prompt and itself.
    """

    def __init__(self, lm: LanguageModel, module: nn.Module, blocks: nn.ModuleList) -> None:
        super().__init__(lm, module)
        home = next((i for i, block in enumerate(blocks) if module in block.modules()), 0)
        self.early = list(blocks)[: home + (module is blocks[home])]
        self.window = getattr(lm.net.config, "sliding_window", None) or torch.inf

    def read(self, prompts: Sequence[list[int]], position: int) -> list[Reading]:
        def work(batch: list[list[int]]) -> list[Reading]:
            hidden: list[Tensor] = []

            def keep(output: Tensor) -> Tensor:
                hidden.append(output)
                return output

            with hooked(self.early[-1], keep) if self.early else ExitStack():
                z = self.outputs(batch)
            return [
                Reading(tokens, -1, z[i, len(tokens) - 1].clone(), hidden[0][i, : len(tokens)] if hidden else None)
                for i, tokens in enumerate(batch)
            ]

        return self.lm.in_batches(prompts, len, work)

    @torch.no_grad()
    def logits(self, readings: Sequence[Reading], states: Sequence[Tensor]) -> Iterator[Tensor]:
        # Our mask would let a token see past a sliding window.
        fitting = [i for i, reading in enumerate(readings) if len(reading.tokens) <= self.window]
        pieces = [(i, piece) for i in fitting for piece in states[i].split(STATES_PER_ROW)]
        finals = self.lm.in_batches(
            [(readings[i], piece) for i, piece in pieces],
            lambda row: len(row[0].tokens) + len(row[1]),
            self._late_blocks,
        )
        rows = self._head(finals)
        for reading, own in zip(readings, states, strict=True):
            if len(reading.tokens) <= self.window:
                found = (
                    torch.cat([next(rows) for _ in own.split(STATES_PER_ROW)])
                    if len(own) > STATES_PER_ROW
                    else next(rows)
                )
                # One state that overflows poisons its neighbours, mask or no mask.
                if found[:, 0].isfinite().all():
                    yield found
                    continue
            yield self._whole_passes(reading, own)

    def _late_blocks(self, rows: list[tuple[Reading, Tensor]]) -> list[Tensor]:
        device, dtype = self.lm.device, self.lm.net.dtype
        last = torch.tensor([len(reading.tokens) - 1 for reading, _ in rows], device=device)[:, None]
        slots = torch.arange(max(len(reading.tokens) - 1 + len(states) for reading, states in rows), device=device)
        # Every slot from a prompt's last token on is a copy of that token: a state, or else padding.
        positions, row = slots.minimum(last), torch.arange(len(rows), device=device)[:, None]
        sees = (slots <= slots[:, None]) & ((slots < last[:, None]) | (slots == slots[:, None]))
        mask = torch.zeros(sees.shape, dtype=dtype, device=device).masked_fill_(~sees, torch.finfo(dtype).min)
        ids = pad_sequence([torch.tensor(reading.tokens) for reading, _ in rows], batch_first=True).to(device)
        spans = [slice(len(reading.tokens) - 1, len(reading.tokens) - 1 + len(states)) for reading, states in rows]

        def put(output: Tensor) -> Tensor:
            output = output.clone()
            for i, (span, (_, states)) in enumerate(zip(spans, rows, strict=True)):
                output[i, span] = states
            return output

        with ExitStack() as stack:
            if self.early:
                hidden = pad_sequence([r.hidden for r, _ in rows if r.hidden is not None], batch_first=True)[
                    row, positions
                ]
                for block in self.early:
                    stack.enter_context(patch.object(block, "forward", lambda *args, **kwargs: hidden))
            stack.enter_context(hooked(self.module, put))
            final = self.lm.net.base_model(
                input_ids=ids[row, positions], position_ids=positions, attention_mask=mask[:, None], use_cache=False
            ).last_hidden_state
        return [final[i, span] for i, span in enumerate(spans)]

    def _head(self, finals: list[Tensor]) -> Iterator[Tensor]:
        """The logits of each piece. All at once they would be large, and one by one, slow."""
        cap, start = getattr(self.lm.net.config, "final_logit_softcapping", None), 0
        while start < len(finals):
            sizes = [len(finals[start])]
            while start + len(sizes) < len(finals) and sum(sizes) < LOGITS_PER_BATCH:
                sizes.append(len(finals[start + len(sizes)]))
            logits = self.lm.head(torch.cat(finals[start : start + len(sizes)]))
            yield from (((logits / cap).tanh() * cap) if cap else logits).split(sizes)
            start += len(sizes)


def patcher(lm: LanguageModel, module: nn.Module, position: int) -> Patcher:
    """The packed way where it is known to be exact and shows itself so, and the plain way otherwise."""
    plain, config, blocks = Patcher(lm, module), lm.net.config, blocks_of(lm.net)
    # These two stretch their rotation to the longest prompt in the batch.
    stretching = (getattr(config, "rope_parameters", None) or {}).get("rope_type") in ("dynamic", "longrope")
    inside = module in lm.net.base_model.modules()
    if position != -1 or config.model_type not in PACKABLE or stretching or not blocks or not inside:
        return plain
    packed = PackedPatcher(lm, module, blocks[1])
    return packed if _agree(plain, packed) else plain


def _agree(plain: Patcher, packed: PackedPatcher) -> bool:
    prompts = [[5, 6, 7, 8], [9, 10]]
    expected = plain.read(prompts, -1)
    states = [torch.stack([reading.z, other.z]) for reading, other in zip(expected, expected[::-1], strict=True)]
    try:
        found = torch.cat(list(packed.logits(packed.read(prompts, -1), states))).log_softmax(1)
    except (RuntimeError, TypeError, ValueError):
        return False
    truth = torch.cat(list(plain.logits(expected, states))).log_softmax(1)
    tolerance = 1e-2 if plain.lm.net.dtype == torch.float32 else 0.2
    return bool(((found - truth).abs().mean(1) < tolerance).all())
