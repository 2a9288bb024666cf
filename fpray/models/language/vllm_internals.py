"""The one module that touches vLLM's private parts: the engine behind an `LLM`, its model runner, and its batches."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from torch import Tensor, nn

from fpray.core.swapping import swapped

if TYPE_CHECKING:
    from vllm import LLM

NUMBER_KEY = "fpray_probe"


class Chunk(NamedTuple):
    """The part of one request that a pass computes."""

    request: int
    """The number that `numbered` gave the request."""
    positions: range
    """The positions in its prompt."""
    first_row: int
    """Where those start among the pass's tokens, which lie in one flat batch."""


class PassWatcher(Protocol):
    """What is told of each pass of the model."""

    def before_pass(self, chunks: list[Chunk]) -> None:
        """These are about to be computed."""

    def after_pass(self, logits: Tensor) -> None:
        """`logits` has a row for the last position of each chunk."""


def most_tokens(engine: "LLM") -> int:
    """The most tokens in a prompt and its reply together."""
    return engine.model_config.max_model_len


def prefix_cache_is_on(engine: "LLM") -> bool:
    """Is a prompt served what an earlier one with the same start computed?"""
    return engine.llm_engine.vllm_config.cache_config.enable_prefix_caching


def shut_down(engine: "LLM") -> None:
    """Free the engine's memory and its process groups. `LLM` has no method for that."""
    engine.llm_engine.engine_core.shutdown()


def numbered(number: int) -> dict[str, dict[str, int]]:
    """The `SamplingParams` by which a request is known again in a `Chunk`. The runner renames requests."""
    return {"extra_args": {NUMBER_KEY: number}}


def pieces_of_stream(block_output: Tensor | tuple[Tensor | None, ...]) -> list[Tensor]:
    """Views of a block's output, each (tokens, width), whose sum is the residual stream."""
    # vLLM's own models give (delta, residual). Those that run on transformers' layers give the stream.
    pieces = block_output if isinstance(block_output, tuple) else (block_output,)
    return [piece.view(-1, piece.shape[-1]) for piece in pieces if piece is not None]


class ModelRunner:
    """The part of an engine that runs the model. It flattens, reorders and chunks its batches."""

    def __init__(self, engine: "LLM") -> None:
        (self._runner,) = engine.collective_rpc(lambda worker: worker.model_runner)

    @property
    def model(self) -> nn.Module:
        """vLLM's own network, with the weights."""
        return self._runner.get_model()

    @contextmanager
    def watched_by(self, watcher: PassWatcher) -> Iterator[None]:
        """Within the block, the watcher is told of each pass. Every request must be `numbered`."""
        numbers: dict[str, int] = {}

        def note_requests(_: None, scheduled: Any) -> None:
            for request in scheduled.scheduled_new_reqs:
                numbers[request.req_id] = request.sampling_params.extra_args[NUMBER_KEY]

        def tell_of_batch(batch: Any, *_: object) -> None:
            watcher.before_pass(_chunks(batch, numbers))

        def tell_of_logits(logits: Tensor, *_: object) -> None:
            watcher.after_pass(logits)

        with (
            _after_each_call(self._runner, "add_requests", note_requests),
            _after_each_call(self._runner, "prepare_inputs", tell_of_batch),
            _after_each_call(self.model, "compute_logits", tell_of_logits),
        ):
            yield


def _chunks(batch: Any, numbers: dict[str, int]) -> list[Chunk]:
    already_computed = batch.num_computed_tokens_np.tolist()
    first_rows = batch.query_start_loc_np.tolist()
    chunks = []
    for index, request_id in enumerate(batch.req_ids):
        start = already_computed[index]
        length = first_rows[index + 1] - first_rows[index]
        chunks.append(Chunk(numbers[request_id], range(start, start + length), first_rows[index]))
    return chunks


def _after_each_call(owner: object, method: str, see: Callable[..., None]) -> AbstractContextManager[None]:
    """Within the block, `see` is shown the result and then the positional arguments of each call of the method."""
    original = getattr(owner, method)

    def watched(*arguments: object, **keywords: object) -> object:
        result = original(*arguments, **keywords)
        see(result, *arguments)
        return result

    return swapped(owner, method, watched)
