"""What stands for a published model's preprocessing in experiments' ids. The wording of these must never change."""

import hashlib
import json
from enum import Enum
from typing import TYPE_CHECKING, Any

from torch import nn

from fpray.core.fingerprint import describe_values

if TYPE_CHECKING:
    from transformers import BaseImageProcessor, PreTrainedTokenizerFast

USUAL_TRANSFORM = {"resize_size": [256], "crop_size": [224], "interpolation": "bilinear", "antialias": True}
"""torchvision's for ImageNet."""
HASHED_ELSEWHERE = ("mean", "std", "training")
TOKENIZING_STEPS = ("added_tokens", "normalizer", "pre_tokenizer", "model", "post_processor")
"""Padding and truncation are not among them, as a tokenizer keeps those of whoever called it last."""


def of_transform(transform: Any) -> str:
    """The settings in which a transform of torchvision departs from the usual one, so for that one it is empty."""
    unusual = {}
    for name, value in vars(transform).items():
        plain = value.value if isinstance(value, Enum) else value
        if not name.startswith("_") and name not in HASHED_ELSEWHERE and plain != USUAL_TRANSFORM.get(name):
            unusual[name] = plain
    return describe_values(unusual)


def of_processor(processor: "BaseImageProcessor") -> str:
    """All that an image processor of transformers would save of itself."""
    return _hashed(json.loads(processor.to_json_string()))


def of_tokenizer(tokenizer: "PreTrainedTokenizerFast") -> str:
    """Its vocabulary, and every step from a text to its tokens."""
    saved = json.loads(tokenizer.backend_tokenizer.to_str())
    return _hashed([saved[step] for step in TOKENIZING_STEPS])


def forget_folder(net: nn.Module) -> None:
    """A model of transformers notes where it was loaded from. That decides no result, so it must not be hashed."""
    for module in net.modules():
        if "name_or_path" in vars(module):
            vars(module)["name_or_path"] = ""


def _hashed(settings: Any) -> str:
    return hashlib.sha256(json.dumps(settings, sort_keys=True).encode()).hexdigest()
