"""An SAE's tensors, which are taken out one by one, so that what is left over is seen."""

from collections.abc import Mapping

import torch
from torch import Tensor

from fpray.families.sae.sources.found import refusal

USE_ITS_LIBRARY = "Load it with its own library, in `file.py:function`."


class Weights:
    """The tensors of one SAE. `title` is what messages call their file."""

    def __init__(self, title: str, tensors: Mapping[str, Tensor]) -> None:
        self.title = title
        self.left = dict(tensors)

    def take(self, name: str, *shape: int) -> Tensor:
        """A copy in float32, which doesn't change with the file."""
        if name not in self.left or self.left[name].shape != shape:
            raise refusal(f"{self.title} has no `{name}` of shape {list(shape)}.")
        return self.left.pop(name).to("cpu", torch.float32, copy=True)

    def require_all_taken(self) -> None:
        for name, tensor in self.left.items():
            has_no_effect = name == "scaling_factor" and (tensor == 1).all()
            if not has_no_effect:
                raise refusal(f"{self.title} has a tensor `{name}` that fpray would leave unused. {USE_ITS_LIBRARY}")
