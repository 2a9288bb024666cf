"""A place in a language model at which there is one vector for each token, and how to get at those."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from torch import Tensor, nn

from fpray.core.errors import JobError
from fpray.models.language.anatomy import ATTENTION, NORM_AFTER_ATTENTION, attention_writer, child_among, find_module

if TYPE_CHECKING:
    from transformers import PreTrainedModel

SECOND_NORMS = ("ln_2", "final_layer_norm", NORM_AFTER_ATTENTION)
"""A block whose MLP follows its attention has one of these."""
Change = Callable[[Tensor], Tensor]
ModuleOutput = Tensor | tuple[Tensor, ...]


class Site(NamedTuple):
    """A module's output or input, or the residual stream once its output has been added to its block's input."""

    module: nn.Module
    side: Literal["output", "input", "stream"] = "output"
    block: nn.Module | None = None
    """For `stream`, the block that the module is in."""

    def hooked(self, change: Change) -> AbstractContextManager[object]:
        """Within the block, the vectors pass through `change`."""
        if self.side == "output":
            return _output_hooked(self.module, change)
        if self.side == "input":
            return _input_hooked(self.module, change)
        assert self.block is not None
        return _stream_hooked(self.block, self.module, change)


def find_site(net: "PreTrainedModel", name: str, key: str) -> Site:
    """The site of a module's name, which may end in `.input` or `.stream`. `key` is the setting that gave it."""
    module_name, _, side = name.rpartition(".")
    if side == "input":
        return Site(find_module(net, module_name, key), "input")
    if side != "stream":
        return Site(find_module(net, name, key))

    find_module(net, module_name, key)
    block_name, _, child = module_name.rpartition(".")
    if child not in ATTENTION:
        raise JobError(f"{key}: `.stream` goes after the attention of a block, as in `layers.3.self_attn.stream`.")
    block = find_module(net, block_name, key)
    if getattr(net.config, "use_parallel_residual", False) or not child_among(block, SECOND_NORMS):
        raise JobError(f"{key}: this model runs attention and its MLP side by side, and has no stream between them.")
    return Site(block.get_submodule(attention_writer(block) or child), "stream", block)


def _output_hooked(module: nn.Module, change: Change) -> AbstractContextManager[object]:
    def hook(module: nn.Module, inputs: object, output: ModuleOutput) -> ModuleOutput:
        if isinstance(output, tuple):
            return (change(output[0]), *output[1:])
        return change(output)

    return module.register_forward_hook(hook)


def _input_hooked(module: nn.Module, change: Change) -> AbstractContextManager[object]:
    def hook(module: nn.Module, inputs: tuple[Any, ...], keywords: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
        if inputs:
            return (change(inputs[0]), *inputs[1:]), keywords
        return inputs, keywords | {"hidden_states": change(keywords["hidden_states"])}

    return module.register_forward_pre_hook(hook, with_kwargs=True)


@contextmanager
def _stream_hooked(block: nn.Module, module: nn.Module, change: Change) -> Iterator[None]:
    """No module gives this sum, so the module's output is made to be whatever brings the sum about."""
    block_inputs = []

    def keep(block_input: Tensor) -> Tensor:
        block_inputs.append(block_input)
        return block_input

    def change_sum(output: Tensor) -> Tensor:
        block_input = block_inputs.pop()
        return change(block_input + output) - block_input

    with _input_hooked(block, keep), _output_hooked(module, change_sum):
        yield
