"""A language model on the back end that its job names: transformers, or vLLM."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import torch

from fpray.core.errors import JobError
from fpray.models.checkpoint import SMALL_FILES, Checkpoint
from fpray.models.language import loading, vllm_engine
from fpray.models.language.model import LanguageModel, load
from fpray.models.language.packed_patching import fastest_patcher
from fpray.models.language.patching import Patching
from fpray.models.language.settings import CausalModel, Dtype
from fpray.models.language.sites import find_site
from fpray.models.language.vllm_patching import VllmPatcher

if TYPE_CHECKING:
    from transformers import PreTrainedModel

MOST_PARAMETERS_FOR_CPUS = 2_000_000_000
"""A job that doesn't say, and has a larger model, is taken to be for GPUs."""


@dataclass(frozen=True)
class Pinned:
    """A model that has been located, but not loaded."""

    settings: CausalModel
    """With its revision and dtype filled in."""
    dtype: str
    checkpoint: Checkpoint
    net: "PreTrainedModel"
    """It has no weights."""
    is_for_gpus: bool

    @property
    def digest(self) -> str:
        """It is hashed into experiments' ids, so its wording must never change."""
        digest = f"{self.checkpoint.digest} {self.dtype}"
        return f"{digest} vllm" if self.settings.backend == "vllm" else digest

    @property
    def n_bytes(self) -> int:
        """The memory that its weights take."""
        return self.net.num_parameters() * getattr(torch, self.dtype).itemsize

    def unloaded(self) -> LanguageModel:
        """It can encode texts, and no weights are fetched for that."""
        return LanguageModel(self.net, loading.load_tokenizer(self.checkpoint.folder(SMALL_FILES)))

    def loader(self, share: float) -> Callable[[str], LanguageModel]:
        """From a device to the model. vLLM takes its memory at the start: this share of the GPU's."""
        if self.settings.backend == "vllm":
            return partial(vllm_engine.load, self.checkpoint, self.dtype, share=share)
        return partial(_load_on_transformers, self.checkpoint, self.dtype)


def _load_on_transformers(checkpoint: Checkpoint, dtype: str, device: str) -> LanguageModel:
    vllm_engine.shut_down()  # In a sweep over back ends, it would keep most of the GPU.
    return load(checkpoint, dtype, device)


def pin(settings: CausalModel, folder: Path, gpus: float | None) -> Pinned:
    """Locate a job's model, and settle its revision and dtype. `gpus` is what the job asks for, if it says."""
    checkpoint = loading.pin(settings, folder)
    net = loading.skeleton(checkpoint)
    # The dtype is part of the experiment's id, so no machine has a say in it.
    is_for_gpus = net.num_parameters() > MOST_PARAMETERS_FOR_CPUS if gpus is None else gpus > 0
    dtype = settings.dtype or (_own_dtype(net) if is_for_gpus else "float32")
    settings = replace(settings, revision=checkpoint.revision, dtype=dtype)
    return Pinned(settings, dtype, checkpoint, net, is_for_gpus)


def _own_dtype(net: "PreTrainedModel") -> Dtype:
    """That of its checkpoint. In any narrower one, or in the other of 16 bits, it is another model."""
    halves: dict[object, Dtype] = {torch.bfloat16: "bfloat16", torch.float16: "float16"}
    return halves.get(net.config.dtype, "float32")


def describe_held(settings: CausalModel, net: "PreTrainedModel") -> CausalModel:
    """The settings of a model that the caller holds."""
    if settings.backend != "transformers":
        raise JobError("model.backend: vLLM loads a model from its files. Use `fpray.run`, or leave the key out.")
    if net.training:
        raise JobError("model: it is in training mode, where dropout is on. Call `model.eval()`.")
    dtype = str(net.dtype).removeprefix("torch.")
    # The caller's model may have a dtype that a job file can't ask for.
    return replace(settings, dtype=dtype)  # type: ignore[arg-type]


def patcher(lm: LanguageModel, module: str, position: int) -> Patching:
    """The way to read and patch the output of the module with this name, at this position of each prompt."""
    if isinstance(lm, vllm_engine.Vllm):
        return VllmPatcher(lm, module)
    return fastest_patcher(lm, find_site(lm.net, module, "explainer.hookpoint"), position)
