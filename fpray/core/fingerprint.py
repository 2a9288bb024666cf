"""A hash of a built model, which changes when its weights or its make-up do."""

import hashlib
from types import ModuleType
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

# What every module has, and which differs between releases of torch.
BOOKKEEPING = set(vars(nn.Module())) - {"_parameters", "_buffers"}


def fingerprint(model: Any, code: str = "") -> str:
    """Covers each layer's class, tensors and plain attributes, and `code`, a digest of its source."""
    layers = model.named_modules() if isinstance(model, nn.Module) else [("", model)]
    digest = hashlib.sha256(code.encode())
    for name, layer in layers:
        own = {key: value for key, value in vars(layer).items() if key not in BOOKKEEPING}
        digest.update(f"{name} {type(layer).__qualname__} {describe_values(own)}".encode())
    return digest.hexdigest()


def describe_values(value: Any, text: bool = True, depth: int = 4) -> str:
    """The numbers, tensors and, if asked, text within a value. Functions count by their names."""
    if isinstance(value, Tensor):
        content = value.detach().to_dense().cpu().contiguous().view(-1).view(torch.uint8).numpy()
        return f"{value.dtype}{tuple(value.shape)}{hashlib.sha256(content.data).hexdigest()}"
    if isinstance(value, np.ndarray | np.generic) and not value.dtype.hasobject:
        return f"{value.dtype}{value.shape}{hashlib.sha256(value.tobytes()).hexdigest()}"
    if isinstance(value, int | float) or (text and isinstance(value, str)):
        return repr(value)
    if isinstance(value, nn.Module):
        return describe_values(value.state_dict(), text)
    if text and hasattr(value, "__qualname__"):
        return str(value.__qualname__)
    if text and hasattr(value, "__dict__") and not isinstance(value, ModuleType | dict):
        value = {name: item for name, item in vars(value).items() if not name.startswith("_")}
    if depth and isinstance(value, list | tuple):
        value = dict(enumerate(value))
    if depth and isinstance(value, dict):
        parts = {str(key): describe_values(item, text, depth - 1) for key, item in value.items()}
        return ",".join(f"{key}=({part})" for key, part in sorted(parts.items()) if part)
    return ""
