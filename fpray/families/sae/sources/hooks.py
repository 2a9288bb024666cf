"""Where TransformerLens's hooks are in a model of transformers, and what TransformerLens does to them."""

import re
from typing import TYPE_CHECKING

from torch import nn

from fpray.core.errors import JobError
from fpray.families.sae.sources.found import Origin
from fpray.models.language.anatomy import ATTENTION, NORM_AFTER_MLP, attention_writer, blocks_of, child_among

if TYPE_CHECKING:
    from transformers import PreTrainedModel

IN_A_BLOCK = re.compile(r"blocks\.(?P<block>\d+)\.(?P<place>.+)")
EMBEDDING = "hook_embed"
HEADS = "attn.hook_z"
WRITTEN_TO_THE_STREAM = ("hook_resid_pre", "hook_resid_mid", "hook_resid_post", "hook_attn_out", "hook_mlp_out")

# The names that architectures have for the parts of a block.
AFTER_THE_HEADS = ("o_proj", "c_proj", "dense", "out_proj")
MLP = ("mlp", "feed_forward")
AFTER_THE_NEURONS = ("down_proj", "c_proj", "dense_4h_to_h")


def site_name(origin: Origin, net: "PreTrainedModel") -> str | None:
    """What `explainer.module` would call the place that the SAE was trained on, if it says."""
    if origin.hook == EMBEDDING:
        return next(name for name, module in net.base_model.named_modules() if module is net.get_input_embeddings())
    parts = IN_A_BLOCK.fullmatch(origin.hook or "")
    if not parts:  # It is not named as TransformerLens does.
        return origin.hook

    if parts["place"] == HEADS and origin.folded:
        raise JobError(
            "explainer.source: it was trained on attention's heads after TransformerLens had taken their biases out, "
            "and the model itself has no such activation."
        )
    number = int(parts["block"])
    list_name, blocks = blocks_of(net) or ("", [])
    if number >= len(blocks):
        raise JobError(f"explainer.source: it was trained on `{origin.hook}`, and the model has {len(blocks)} blocks.")
    if parts["place"] == "hook_resid_pre" and number > 0:  # What goes into a block comes out of the one before.
        return f"{list_name}.{number - 1}"
    within_block = _places(blocks[number]).get(parts["place"])
    if within_block is None:
        raise JobError(f"explainer.module: name the module of transformers whose output is `{origin.hook}`.")
    return f"{list_name}.{number}{within_block}"


def _places(block: nn.Module) -> dict[str, str]:
    """The hooks that this block has, each with the end of its site's name."""
    places = {"hook_resid_pre": ".input", "hook_resid_post": ""}
    # Where a norm follows attention and the MLP, TransformerLens hooks their outputs after it.
    if attention := child_among(block, ATTENTION):
        places["hook_attn_out"] = f".{attention_writer(block)}"
        places["hook_resid_mid"] = f".{attention}.stream"
        if projection := child_among(block.get_submodule(attention), AFTER_THE_HEADS):
            places[HEADS] = f".{attention}.{projection}.input"
    if mlp := child_among(block, MLP):
        places["hook_mlp_out"] = f".{NORM_AFTER_MLP if hasattr(block, NORM_AFTER_MLP) else mlp}"
        places["mlp.hook_in"] = f".{mlp}.input"
        if projection := child_among(block.get_submodule(mlp), AFTER_THE_NEURONS):
            places["mlp.hook_post"] = f".{mlp}.{projection}.input"
    return places


def expects_centring(origin: Origin, net: "PreTrainedModel") -> bool:
    """TransformerLens can centre only what is written to the stream of a model whose norms take the mean out."""
    _, blocks = blocks_of(net) or ("", [])
    has_layer_norms = any(isinstance(child, nn.LayerNorm) for block in blocks for child in block.children())
    is_written = origin.hook is None or origin.hook.endswith((EMBEDDING, *WRITTEN_TO_THE_STREAM))
    if not has_layer_norms or not is_written:
        return False
    if origin.centred is None:
        raise JobError(
            "explainer.center: the SAE doesn't say whether it was trained on centred activations. Set `true` if it "
            "was trained through TransformerLens with its default processing, and `false` if on the model as it is."
        )
    return origin.centred
