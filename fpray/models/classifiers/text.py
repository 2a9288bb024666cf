"""A sequence classifier of transformers, as a function of its tokens' embeddings."""

from dataclasses import replace
from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn

from fpray.core.errors import JobError
from fpray.inputs.text.medium import TextMedium
from fpray.models.classifiers import digests
from fpray.models.classifiers.classifier import Classifier, adopt
from fpray.models.linear import with_dense_layers
from fpray.models.rounding import close

if TYPE_CHECKING:
    from transformers import PreTrainedModel, PreTrainedTokenizerFast

PROBE_TEXTS = ["The soup was cold, but nobody at our table seemed to mind."] * 2
"""A run records the model's logits for them, so they must never change."""
TYPICAL_TOKENS = 64
"""The length of text for which a batch is sized."""
UNLIMITED_TOKENS = 1 << 20


class FromEmbeddings(nn.Module):
    """The network on (batch, width, tokens), as an image model takes channels first. No text is padded.

    Its name and attributes are hashed into experiments' ids, and must not change.
    """

    def __init__(self, net: nn.Module) -> None:
        super().__init__()
        self.net = net

    def forward(self, x: Tensor) -> Tensor:
        return self.net(inputs_embeds=x.transpose(1, 2)).logits


def adopt_text(
    net: "PreTrainedModel",
    tokenizer: "PreTrainedTokenizerFast",
    classes: tuple[str, ...] | None,
    dtype: str,
    code: str = "",
) -> Classifier:
    """`adopt` a text classifier, once it has shown that its tokens' embeddings are all that it reads."""
    medium = _text_medium(net, tokenizer)
    digests.forget_folder(net)
    from_embeddings = FromEmbeddings(with_dense_layers(net))
    from_embeddings.eval().requires_grad_(False).to("cpu", getattr(torch, dtype))

    encoded = tokenizer(PROBE_TEXTS, return_tensors="pt")
    probe = medium.embed(encoded["input_ids"])
    model = adopt(from_embeddings, medium, probe, classes, code + digests.of_tokenizer(tokenizer))
    if not close(model.logits(probe), net(**encoded).logits):
        raise JobError(
            "model.source: this model reads more than its tokens' embeddings, so fpray can't mask its words."
        )
    probe_tokens = probe.shape[2]
    return replace(model, activations=model.activations * TYPICAL_TOKENS // probe_tokens)


def _text_medium(net: "PreTrainedModel", tokenizer: "PreTrainedTokenizerFast") -> TextMedium:
    candidates = (tokenizer.mask_token_id, tokenizer.unk_token_id, tokenizer.pad_token_id)
    stand_ins = [token for token in candidates if token is not None]
    if not tokenizer.is_fast or not stand_ins:
        raise JobError("model.source: it needs a fast tokenizer, with a mask, unknown or padding token.")
    positions = getattr(net.config, "max_position_embeddings", None) or UNLIMITED_TOKENS
    most_tokens = min(tokenizer.model_max_length, positions)
    return TextMedium(tokenizer, net.get_input_embeddings(), most_tokens, mask_token=stand_ins[0])
