"""A hash of a built model, which changes when its weights or its make-up do.

It is part of experiments' ids, so the wording of every string that is hashed here must never change.
"""

import hashlib
from types import ModuleType
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

MAX_DEPTH = 4
"""How many levels of lists and dictionaries are looked into."""


def _bookkeeping() -> set[str]:
    """The attributes that every module has, except for the two dictionaries in which it keeps its tensors."""
    module = nn.Module()
    module.register_parameter("parameter", None)
    module.register_buffer("buffer", None)
    filled = {name for name, value in vars(module).items() if isinstance(value, dict) and value}
    return set(vars(module)) - filled


BOOKKEEPING = _bookkeeping()
"""It is left out, as it differs between releases of torch."""


def fingerprint(model: Any, code: str = "") -> str:
    """A hash of each layer's class, tensors and plain attributes, and of `code`, which is a digest of its source."""
    layers = model.named_modules() if isinstance(model, nn.Module) else [("", model)]
    digest = hashlib.sha256(code.encode())
    for name, layer in layers:
        attributes = {key: value for key, value in vars(layer).items() if key not in BOOKKEEPING}
        digest.update(f"{name} {type(layer).__qualname__} {describe_values(attributes)}".encode())
    return digest.hexdigest()


def describe_values(value: Any, text: bool = True, depth: int = MAX_DEPTH) -> str:
    """The numbers and tensors within a value, as a string that is empty if there are none.

    With `text`, strings count too, functions and classes by their names, and other objects by their public attributes.
    """
    if isinstance(value, Tensor):
        return _describe_tensor(value)
    if isinstance(value, np.ndarray | np.generic) and not value.dtype.hasobject:
        return f"{value.dtype}{value.shape}{hashlib.sha256(value.tobytes()).hexdigest()}"
    if isinstance(value, int | float):
        return repr(value)
    if isinstance(value, nn.Module):
        return describe_values(value.state_dict(), text)
    if text:
        if isinstance(value, str):
            return repr(value)
        if hasattr(value, "__qualname__"):
            return str(value.__qualname__)
        if hasattr(value, "__dict__") and not isinstance(value, ModuleType | dict):
            value = {name: item for name, item in vars(value).items() if not name.startswith("_")}
    if isinstance(value, list | tuple):
        value = dict(enumerate(value))
    if isinstance(value, dict) and depth > 0:
        parts = {str(key): describe_values(item, text, depth - 1) for key, item in value.items()}
        return ",".join(f"{key}=({part})" for key, part in sorted(parts.items()) if part)
    return ""


def _describe_tensor(tensor: Tensor) -> str:
    flat = tensor.detach().to_dense().cpu().contiguous().view(-1)
    content = flat.view(torch.uint8).numpy()
    return f"{tensor.dtype}{tuple(tensor.shape)}{hashlib.sha256(content.data).hexdigest()}"
