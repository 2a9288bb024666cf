"""Read and patch the residual stream inside vLLM. This leans on its model runner, which is private."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from itertools import islice
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from fpray.core.errors import JobError, RunError
from fpray.models.language.model import blocks_of, find_module
from fpray.models.language.patching import Reading
from fpray.models.language.vllm_engine import Vllm

REQUESTS_PER_CALL = 512
"""Each holds a vocabulary of logits until the call ends."""
KEY = "fpray_probe"


@dataclass
class Probe:
    """One pass over a prompt: where to look, what to put there, and what was seen."""

    tokens: list[int]
    positions: range
    state: Tensor | None = None
    seen: dict[int, Tensor] = field(default_factory=dict)
    """The stream at each position, before any patch."""
    firings: int = 0
    logits: Tensor | None = None

    @classmethod
    def at(cls, tokens: list[int], position: int, state: Tensor | None = None) -> "Probe":
        position %= len(tokens)
        return cls(tokens, range(position, position + 1), state)

    @property
    def stream(self) -> Tensor:
        return torch.stack([self.seen[position] for position in self.positions])


class Tap:
    """Follows probes through the runner, which flattens, reorders and chunks its batches, and renames requests."""

    def __init__(self, probes: Sequence[Probe]) -> None:
        self.probes = probes
        self.by_request: dict[str, Probe] = {}
        self.chunks: list[tuple[Probe, range, int]] = []
        """Of each request in this pass: its probe, the positions that are computed now, and their first row."""

    def admitted(self, _: None, scheduled: Any) -> None:
        for request in scheduled.scheduled_new_reqs:
            self.by_request[request.req_id] = self.probes[request.sampling_params.extra_args[KEY]]

    def batched(self, batch: Any, *_: Any) -> None:
        done, rows = batch.num_computed_tokens_np.tolist(), batch.query_start_loc_np.tolist()
        self.chunks = [
            (self.by_request[request], range(done[i], done[i] + rows[i + 1] - rows[i]), rows[i])
            for i, request in enumerate(batch.req_ids)
        ]

    def hook(self, block: nn.Module, inputs: Any, output: Any) -> None:
        # vLLM's own models give (delta, residual), whose sum is the stream. Those of transformers give the stream.
        pieces = [piece for piece in (output if isinstance(output, tuple) else [output]) if piece is not None]
        first, *others = (piece.view(-1, piece.shape[-1]) for piece in pieces)
        for probe, chunk, start in self.chunks:
            for position in range(max(chunk.start, probe.positions.start), min(chunk.stop, probe.positions.stop)):
                row = start + position - chunk.start
                # A copy, as the next norm works in place.
                probe.seen[position] = sum((other[row] for other in others), first[row].clone())
                probe.firings += 1
                if probe.state is not None:
                    first[row] = probe.state
                    for other in others:
                        other[row] = 0

    def scored(self, logits: Tensor, *_: Any) -> None:
        for (probe, chunk, _row), own in zip(self.chunks, logits, strict=True):
            if chunk.stop == len(probe.tokens):
                probe.logits = own.to(torch.float32, copy=True)


def _watching(owner: Any, method: str, see: Callable[..., None]) -> AbstractContextManager[Any]:
    """Within the block, `see` is shown the result and the arguments of each call."""
    original = getattr(owner, method)

    def watched(*arguments: Any, **keywords: Any) -> Any:
        see(result := original(*arguments, **keywords), *arguments)
        return result

    return patch.object(owner, method, watched)


def block_number(net: Any, module: str) -> int:
    """Within a block, vLLM's modules are not those of transformers."""
    name, blocks = blocks_of(net) or ("layers", [])
    if (found := find_module(net, module, "explainer.hookpoint")) not in list(blocks):
        raise JobError(
            f"model.backend: vLLM can patch only the output of a whole block, such as `{name}.0`, "
            f"and not `{module}`. Use `transformers`."
        )
    return list(blocks).index(found)


class VllmPatcher:
    """As `Patcher`, with a request for each state. It checks itself before it is used."""

    def __init__(self, lm: Vllm, module: str) -> None:
        self.lm, depth = lm, lm.net.config.get_text_config().num_hidden_layers
        (self.runner,) = lm.engine.collective_rpc(lambda worker: worker.model_runner)
        lists = [m for m in self.runner.get_model().modules() if isinstance(m, nn.ModuleList) and len(m) == depth]
        if len(lists) != 1:
            raise _refusal("its list of blocks could not be told from its other modules")
        self.block = lists[0][block_number(lm.net, module)]
        self._check()

    def outputs(self, prompts: Sequence[list[int]]) -> Tensor:
        probes = self._run([Probe(tokens, range(len(tokens))) for tokens in prompts])
        return pad_sequence([probe.stream for probe in probes], batch_first=True)

    def read(self, prompts: Sequence[list[int]], position: int) -> list[Reading]:
        probes = self._run([Probe.at(tokens, position) for tokens in prompts])
        return [Reading(probe.tokens, position, probe.stream[0]) for probe in probes]

    def logits(self, readings: Sequence[Reading], states: Sequence[Tensor]) -> Iterator[Tensor]:
        def rows() -> Iterator[Any]:
            probes = (Probe.at(r.tokens, r.position, s) for r, own in zip(readings, states, strict=True) for s in own)
            while some := list(islice(probes, REQUESTS_PER_CALL)):
                yield from (probe.logits for probe in self._run(some))

        found = rows()
        return (torch.stack(list(islice(found, len(own)))) for own in states)

    def _run(self, probes: list[Probe]) -> list[Probe]:
        tap = Tap(probes)
        with (
            _watching(self.runner, "add_requests", tap.admitted),
            _watching(self.runner, "prepare_inputs", tap.batched),
            _watching(self.runner.get_model(), "compute_logits", tap.scored),
            self.block.register_forward_hook(tap.hook),
        ):
            options = [{"max_tokens": 1, "extra_args": {KEY: i}} for i in range(len(probes))]
            self.lm.submit([probe.tokens for probe in probes], options)
        if any(len(probe.seen) < len(probe.positions) or probe.logits is None for probe in probes):
            raise _refusal("the hook did not fire for every prompt")
        return probes

    def _check(self) -> None:
        if self.lm.engine.llm_engine.vllm_config.cache_config.enable_prefix_caching:
            raise _refusal("its prefix cache is on, where a patch would reach other prompts")
        clean = self._run([Probe.at(tokens, -1) for tokens in ([5, 6, 7, 8], [9, 10], list(range(11, 31)))])
        if any(probe.firings != 1 for probe in clean):
            raise _refusal("the hook did not fire exactly once for each prompt")

        def changes(donors: list[Probe]) -> Tensor:
            patched = self._run([Probe.at(p.tokens, -1, d.stream[0]) for p, d in zip(clean, donors, strict=True)])
            return (_log_probabilities(patched) - _log_probabilities(clean)).abs().mean(1)

        own, other = changes(clean), changes(clean[1:] + clean[:1])
        if not (own < (1e-3 if clean[0].stream.dtype == torch.float32 else 0.1)).all():
            raise _refusal(f"patching a vector with itself moved the log-probabilities by {own.max():.2g}")
        if not (other > (2 * own).clamp_min(1e-3)).all():
            raise _refusal("patching in another prompt's vector changed nothing")


def _log_probabilities(probes: list[Probe]) -> Tensor:
    return torch.stack([probe.logits for probe in probes if probe.logits is not None]).log_softmax(1)


def _refusal(cause: str) -> RunError:
    return RunError(f"vLLM failed fpray's check on this model: {cause}. Use `model.backend: transformers`.")
