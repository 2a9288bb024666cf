"""A language model on the back end that its job names: transformers, or vLLM."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import torch

from fpray.core.errors import JobError
from fpray.models.checkpoint import Checkpoint
from fpray.models.language import model as language
from fpray.models.language import patching, vllm_engine
from fpray.models.language.model import LanguageModel, find_module
from fpray.models.language.settings import CausalModel
from fpray.models.language.vllm_patching import VllmPatcher


@dataclass(frozen=True)
class Pinned:
    """A model that has been located, but not loaded."""

    settings: CausalModel
    """With its revision and dtype filled in."""
    dtype: str
    checkpoint: Checkpoint
    net: Any
    """It has no weights."""

    @property
    def digest(self) -> str:
        return f"{self.checkpoint.digest} {self.dtype}" + " vllm" * (self.settings.backend == "vllm")

    @property
    def n_bytes(self) -> int:
        return self.net.num_parameters() * getattr(torch, self.dtype).itemsize

    def loader(self, share: float) -> Callable[[str], LanguageModel]:
        """From a device to the model. vLLM takes its memory at the start: this share of the GPU's."""
        if self.settings.backend == "vllm":
            return partial(vllm_engine.load, self.checkpoint, self.dtype, share=share)
        return partial(_load_plain, self.checkpoint, self.dtype)


def _load_plain(checkpoint: Checkpoint, dtype: str, device: str) -> LanguageModel:
    vllm_engine.shut_down()  # In a sweep over back ends, it would keep most of the GPU.
    return language.load(checkpoint, dtype, device)


def pin(settings: CausalModel, folder: Path, on_gpu: bool) -> Pinned:
    checkpoint = language.pin(settings, folder)
    dtype = settings.dtype or ("bfloat16" if on_gpu else "float32")
    settings = replace(settings, revision=checkpoint.revision, dtype=dtype)
    return Pinned(settings, dtype, checkpoint, language.skeleton(checkpoint))


def describe_held(settings: CausalModel, net: Any) -> CausalModel:
    """The settings of a model that the caller holds."""
    if settings.backend != "transformers":
        raise JobError("model.backend: vLLM loads a model from its files. Use `fpray.run`, or leave the key out.")
    if net.training:
        raise JobError("model: it is in training mode, where dropout is on. Call `model.eval()`.")
    dtype: Any = str(net.dtype).removeprefix("torch.")
    return replace(settings, dtype=dtype)


def patcher(lm: LanguageModel, module: str, position: int) -> patching.Patching:
    if isinstance(lm, vllm_engine.Vllm):
        return VllmPatcher(lm, module)
    return patching.patcher(lm, find_module(lm.net, module, "explainer.hookpoint"), position)
