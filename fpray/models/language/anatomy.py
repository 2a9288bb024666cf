"""Find the parts and the sizes of a model of transformers. It needs no weights for that."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from torch import nn

from fpray.core.errors import JobError, nearest

if TYPE_CHECKING:
    from transformers import PreTrainedModel

MAX_SUGGESTED_DOTS = 2
"""A message suggests `layers.3.mlp`, but none of the many modules within that."""
ATTENTION = ("self_attn", "attn", "attention")
"""The names that architectures have for a block's attention."""
NORM_AFTER_MLP = "post_feedforward_layernorm"
NORM_AFTER_ATTENTION = "post_attention_layernorm"
"""It is on attention's output in a block that has a norm after its MLP, and otherwise on the stream."""


class BlockList(NamedTuple):
    """A model's transformer blocks."""

    name: str
    """The list's name in the base model."""
    modules: nn.ModuleList


def context_of(net: "PreTrainedModel") -> int | None:
    """The most tokens that the model can read, if its configuration says."""
    return getattr(net.config.get_text_config(), "max_position_embeddings", None)


def depth_of(net: "PreTrainedModel") -> int | None:
    """The number of its blocks, if its configuration says."""
    return getattr(net.config.get_text_config(), "num_hidden_layers", None)


def blocks_of(net: "PreTrainedModel") -> BlockList | None:
    """Its blocks, which are taken to be the first list of modules that has as many items as the model has blocks."""
    depth = depth_of(net)
    for name, module in net.base_model.named_modules():
        if isinstance(module, nn.ModuleList) and len(module) == depth:
            return BlockList(name, module)
    return None


def child_among(module: nn.Module, names: Sequence[str]) -> str | None:
    """The first of these names that the module has a child of."""
    return next((name for name in names if hasattr(module, name)), None)


def attention_writer(block: nn.Module) -> str | None:
    """The name of the child whose output the block adds to the stream for its attention."""
    return NORM_AFTER_ATTENTION if hasattr(block, NORM_AFTER_MLP) else child_among(block, ATTENTION)


def find_module(net: "PreTrainedModel", name: str, key: str) -> nn.Module:
    """A module by its name in the base model, as sparsify has it (`layers.23`), or in the whole (`model.layers.23`)."""
    modules = dict(net.named_modules()) | dict(net.base_model.named_modules())
    del modules[""]  # The model itself.
    if name not in modules:
        choices = [choice for choice in modules if choice.count(".") <= MAX_SUGGESTED_DOTS]
        raise JobError(f"{key}: the model has no module `{name}`. {nearest(name, choices)}")
    return modules[name]
