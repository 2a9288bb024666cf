"""A sequence classifier of transformers, as a function of its tokens' embeddings."""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from fpray.core.errors import JobError
from fpray.inputs.text.medium import TextMedium
from fpray.models.classifiers.classifier import Classifier, adopt
from fpray.models.classifiers.outputs import close
from fpray.models.device import with_dense_layers

PROBE = "The soup was cold, but nobody at our table seemed to mind."
TYPICAL_TOKENS = 64


class FromEmbeddings(nn.Module):
    """Takes (batch, width, tokens), as an image model takes channels first. Texts of one length need no padding."""

    def __init__(self, net: Any) -> None:
        super().__init__()
        self.net = net

    def forward(self, x: Tensor) -> Tensor:
        return self.net(inputs_embeds=x.transpose(1, 2)).logits


def adopt_text(net: Any, tokenizer: Any, classes: tuple[str, ...] | None, dtype: str, code: str = "") -> Classifier:
    stand_ins = (tokenizer.mask_token_id, tokenizer.unk_token_id, tokenizer.pad_token_id)
    if not tokenizer.is_fast or (mask := next((token for token in stand_ins if token is not None), None)) is None:
        raise JobError("model.source: it needs a fast tokenizer, with a mask, unknown or padding token.")
    longest = min(tokenizer.model_max_length, getattr(net.config, "max_position_embeddings", None) or 1 << 20)
    medium, embedded = (
        TextMedium(tokenizer, net.get_input_embeddings(), longest, mask),
        FromEmbeddings(with_dense_layers(net)),
    )
    embedded.eval().requires_grad_(False).to("cpu", getattr(torch, dtype))
    given = tokenizer([PROBE] * 2, return_tensors="pt")
    model = adopt(embedded, medium, probe := medium.embed(given["input_ids"]), classes, f"{code}{given['input_ids']}")
    if not close(model.logits(probe), net(**given).logits):
        raise JobError(
            "model.source: this model reads more than its tokens' embeddings, so fpray can't mask its words."
        )
    return replace(model, activations=model.activations * TYPICAL_TOKENS // probe.shape[2])
