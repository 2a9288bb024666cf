"""All that fpray knows of SAELens's insides: its loaders take no revision, so their own calls are given one."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch

from fpray.core.swapping import swapped

CALLS_TO_THE_HUB = ("hf_hub_download", "hf_hub_url")


@contextmanager
def loading_at(commit: str) -> Iterator[None]:
    """Within the block, SAELens's loaders read this commit, and unpickle nothing but tensors."""
    from sae_lens.loading import pretrained_sae_loaders as loaders

    with ExitStack() as swaps:
        for name in CALLS_TO_THE_HUB:
            swaps.enter_context(swapped(loaders, name, _at(commit, getattr(loaders, name))))
        # That is torch's default, but a variable of the environment can turn it off.
        swaps.enter_context(swapped(torch, "load", partial(torch.load, weights_only=True)))
        yield


def _at(commit: str, call: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *args, **options: call(*args, **options | {"revision": commit})
