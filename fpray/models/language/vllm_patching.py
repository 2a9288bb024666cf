"""Read and patch the residual stream inside vLLM."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import TYPE_CHECKING, Self

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from fpray.core.errors import JobError, RunError
from fpray.models.language import vllm_internals
from fpray.models.language.anatomy import blocks_of, depth_of
from fpray.models.language.patching import LAST_TOKEN, Passage, Reading, read_one_by_one
from fpray.models.language.sites import ModuleOutput, find_site
from fpray.models.language.vllm_engine import Vllm
from fpray.models.language.vllm_internals import Chunk, ModelRunner

if TYPE_CHECKING:
    from transformers import PreTrainedModel

REQUESTS_PER_CALL = 512
"""Each holds a vocabulary of logits until the call ends."""
PROBE_PROMPTS = [[5, 6, 7, 8], [9, 10], list(range(11, 31))]
FLOAT32_TOLERANCE = 1e-3
"""How far patching a vector with itself may move the log-probabilities, on average."""
HALF_PRECISION_TOLERANCE = 0.1
SMALLEST_EFFECT = 1e-3
"""Another prompt's vector must move them by more than this, and by `EFFECT_OVER_NOISE` times what their own does."""
EFFECT_OVER_NOISE = 2


@dataclass
class TapRequest:
    """One pass over a prompt: where to look, what to put there, and what was seen."""

    tokens: list[int]
    positions: range
    state: Tensor | None = None
    """What is put in the place of the stream, if anything."""
    seen: dict[int, Tensor] = field(default_factory=dict)
    """The stream at each position, before any patch."""
    firings: int = 0
    """How often the hook has met one of the positions."""
    logits: Tensor | None = None

    @classmethod
    def at(cls, tokens: list[int], position: int, state: Tensor | None = None) -> Self:
        """A request for one position, which may count from the end."""
        position %= len(tokens)
        return cls(tokens, range(position, position + 1), state)

    @property
    def is_served(self) -> bool:
        """Has all that it asks for been seen?"""
        return len(self.seen) == len(self.positions) and self.logits is not None

    @property
    def stream(self) -> Tensor:
        """(positions, width)"""
        return torch.stack([self.seen[position] for position in self.positions])


class Tap:
    """Serves some requests from a hook on one block, in whatever passes vLLM cuts them into."""

    def __init__(self, requests: Sequence[TapRequest]) -> None:
        self.requests = requests
        self.chunks: list[Chunk] = []
        """Those of the present pass."""

    def before_pass(self, chunks: list[Chunk]) -> None:
        self.chunks = chunks

    def hook(self, block: nn.Module, inputs: object, output: ModuleOutput) -> None:
        """Read, and patch in place, the wanted positions that this pass computes."""
        pieces = vllm_internals.pieces_of_stream(output)
        for chunk in self.chunks:
            request = self.requests[chunk.request]
            start = max(chunk.positions.start, request.positions.start)
            stop = min(chunk.positions.stop, request.positions.stop)
            for position in range(start, stop):
                row = chunk.first_row + position - chunk.positions.start
                request.seen[position] = _read_row(pieces, row)
                request.firings += 1
                if request.state is not None:
                    _write_row(pieces, row, request.state)

    def after_pass(self, logits: Tensor) -> None:
        for chunk, its_logits in zip(self.chunks, logits, strict=True):
            request = self.requests[chunk.request]
            if chunk.positions.stop == len(request.tokens):
                request.logits = its_logits.to(torch.float32, copy=True)


def _read_row(pieces: list[Tensor], row: int) -> Tensor:
    # A copy, as the next norm works in place.
    stream = pieces[0][row].clone()
    for piece in pieces[1:]:
        stream = stream + piece[row]
    return stream


def _write_row(pieces: list[Tensor], row: int, stream: Tensor) -> None:
    pieces[0][row] = stream
    for piece in pieces[1:]:
        piece[row] = 0


def block_number(net: "PreTrainedModel", module: str) -> int:
    """Which block the module is. Any other is refused, as within a block vLLM's modules are not transformers'."""
    site = find_site(net, module, "explainer.hookpoint")
    blocks = blocks_of(net)
    if blocks is not None and site.module in blocks.modules and site.side == "output":
        return list(blocks.modules).index(site.module)
    list_name = "layers" if blocks is None else blocks.name
    raise JobError(
        f"model.backend: vLLM can patch only the output of a whole block, such as `{list_name}.0`, "
        f"and not `{module}`. Use `transformers`."
    )


class VllmPatcher:
    """`Patching` on vLLM, with a request for each state. It checks itself before it is used."""

    def __init__(self, lm: Vllm, module: str) -> None:
        self.lm = lm
        self.runner = ModelRunner(lm.engine)
        lists = [part for part in self.runner.model.modules() if isinstance(part, nn.ModuleList)]
        block_lists = [modules for modules in lists if len(modules) == depth_of(lm.net)]
        if len(block_lists) != 1:
            raise _refusal("its list of blocks could not be told from its other modules")
        self.block = block_lists[0][block_number(lm.net, module)]
        self._check()

    def outputs(self, prompts: Sequence[list[int]]) -> Tensor:
        served = self._serve([TapRequest(tokens, range(len(tokens))) for tokens in prompts])
        return pad_sequence([request.stream for request in served], batch_first=True)

    def read(self, prompts: Sequence[list[int]], position: int) -> list[Reading]:
        served = self._serve([TapRequest.at(tokens, position) for tokens in prompts])
        return [Reading(request.tokens, position, request.stream[0]) for request in served]

    def read_along(self, passages: Sequence[Passage]) -> list[Reading]:
        return read_one_by_one(self, passages)

    def losses(self, tokens: list[int], versions: Tensor) -> None:
        """vLLM computes the logits of a prompt's last token only."""

    def logits(self, readings: Sequence[Reading], states: Sequence[Tensor]) -> Iterator[Tensor]:
        served = self._serve_in_calls(_patching_requests(readings, states))
        for its_states in states:
            yield _logits_of(list(islice(served, len(its_states))))

    def _serve_in_calls(self, requests: Iterator[TapRequest]) -> Iterator[TapRequest]:
        while batch := list(islice(requests, REQUESTS_PER_CALL)):
            yield from self._serve(batch)

    def _serve(self, requests: list[TapRequest]) -> list[TapRequest]:
        """The same requests, filled in by one call to the engine."""
        tap = Tap(requests)
        options = [{"max_tokens": 1, **vllm_internals.numbered(number)} for number in range(len(requests))]
        with self.runner.watched_by(tap), self.block.register_forward_hook(tap.hook):
            self.lm.submit([request.tokens for request in requests], options)
        if not all(request.is_served for request in requests):
            raise _refusal("the hook did not fire for every prompt")
        return requests

    def _check(self) -> None:
        if vllm_internals.prefix_cache_is_on(self.lm.engine):
            raise _refusal("its prefix cache is on, where a patch would reach other prompts")
        clean = self._serve([TapRequest.at(tokens, LAST_TOKEN) for tokens in PROBE_PROMPTS])
        if any(request.firings != 1 for request in clean):
            raise _refusal("the hook did not fire exactly once for each prompt")

        vectors = [request.stream[0] for request in clean]
        noise = self._effects(clean, vectors)
        effects = self._effects(clean, vectors[1:] + vectors[:1])
        tolerance = FLOAT32_TOLERANCE if vectors[0].dtype == torch.float32 else HALF_PRECISION_TOLERANCE
        if not (noise < tolerance).all():
            raise _refusal(f"patching a vector with itself moved the log-probabilities by {noise.max():.2g}")
        smallest_effects = (EFFECT_OVER_NOISE * noise).clamp_min(SMALLEST_EFFECT)
        if not (effects > smallest_effects).all():
            raise _refusal("patching in another prompt's vector changed nothing")

    def _effects(self, clean: list[TapRequest], vectors: list[Tensor]) -> Tensor:
        """How far each prompt's log-probabilities move, on average, with its vector at its last token."""
        pairs = zip(clean, vectors, strict=True)
        patched = self._serve([TapRequest.at(request.tokens, LAST_TOKEN, vector) for request, vector in pairs])
        changes = _logits_of(patched).log_softmax(1) - _logits_of(clean).log_softmax(1)
        return changes.abs().mean(1)


def _patching_requests(readings: Sequence[Reading], states: Sequence[Tensor]) -> Iterator[TapRequest]:
    for reading, its_states in zip(readings, states, strict=True):
        for state in its_states:
            yield TapRequest.at(reading.tokens, reading.position, state)


def _logits_of(served: list[TapRequest]) -> Tensor:
    return torch.stack([request.logits for request in served if request.logits is not None])


def _refusal(cause: str) -> RunError:
    return RunError(f"vLLM failed fpray's check on this model: {cause}. Use `model.backend: transformers`.")
