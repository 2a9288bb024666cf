"""What the families on language models do on the way from a job to its plan.

The driver reads only a model's settings. Its weights are loaded where they are used.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch

from fpray.core.errors import JobError
from fpray.core.settings import Resources
from fpray.core.work import InputRow, Program
from fpray.core.workspace import Workspace
from fpray.inputs.settings import Data
from fpray.inputs.text.prompts import Prompts, held_prompts, open_prompts
from fpray.models.device import prepare
from fpray.models.language import backends
from fpray.models.language.model import LanguageModel
from fpray.models.language.settings import CausalModel
from fpray.models.locate import HUB_PREFIX

if TYPE_CHECKING:
    from transformers import PreTrainedModel, PreTrainedTokenizerBase


@dataclass(frozen=True, kw_only=True)
class PromptedModel:
    """A language model that is ready to be loaded, and the prompts for it."""

    prompts: Prompts
    settings: CausalModel
    """With its revision and dtype filled in."""
    net: "PreTrainedModel"
    """It knows the model's names and sizes, and need not have weights."""
    name: str | None
    """`hf:NAME` or its folder, if that is known."""
    unloaded: Callable[[], LanguageModel]
    """Gives `net` with its tokenizer, which can encode texts."""
    digest: str
    files_digest: str
    """The same whatever its dtype and its back end."""
    load: Callable[[str], LanguageModel]
    is_for_gpus: bool
    """Its shards are sized for them."""
    n_bytes: int = 0
    held_on: str | None = None

    def program(
        self, start: Callable[[LanguageModel], Callable[[list[InputRow]], Any]], more_bytes: int = 0
    ) -> Program:
        """For a pool of actors, each of which holds the model, and `more_bytes` for what `start` sets up."""
        return Program(
            model_key=self.digest,
            load=self.load,
            start=start,
            pooled=True,
            memory=self.n_bytes + more_bytes,
            untried=True,
            held_on=self.held_on,
        )


def open_files(
    model: CausalModel, data: Data, resources: Resources, vllm_share: float, workspace: Workspace
) -> PromptedModel:
    """The model and the prompts that a job names. vLLM would take `vllm_share` of a worker's GPU memory."""
    prompts = workspace.once(repr(data), lambda: open_prompts(data, workspace.folder))
    pinned = workspace.once((model, resources.gpus), lambda: backends.pin(model, workspace.folder, resources.gpus))
    return PromptedModel(
        prompts=prompts,
        settings=pinned.settings,
        net=pinned.net,
        name=model.source,
        unloaded=lambda: workspace.once((pinned.digest, "unloaded"), pinned.unloaded),
        digest=pinned.digest,
        files_digest=pinned.checkpoint.digest,
        load=pinned.loader(vllm_share * (resources.gpus or 1)),
        is_for_gpus=pinned.is_for_gpus,
        n_bytes=pinned.n_bytes,
    )


def open_objects(
    model: CausalModel,
    net: "PreTrainedModel",
    tokenizer: "PreTrainedTokenizerBase",
    prompts: Sequence[str],
    answers: Sequence[str | None] | None,
) -> PromptedModel:
    """A model and prompts that the caller holds. The model is used where it is, and not copied."""
    settings = backends.describe_held(model, net)
    if answers is None:
        answers = [None] * len(prompts)
    is_table = hasattr(prompts, "columns") or isinstance(prompts, Mapping)
    if isinstance(prompts, str) or is_table or len(prompts) == 0 or len(answers) != len(prompts):
        raise JobError("Give a list of prompts, and as labels one answer for each, or none.")
    return PromptedModel(
        prompts=held_prompts(prompts, answers),
        settings=settings,
        net=net,
        name=_source_of(net),
        unloaded=lambda: LanguageModel(net, tokenizer),
        digest=net.name_or_path or "",
        files_digest=net.name_or_path or "",
        load=partial(_where_it_is, net, tokenizer),
        is_for_gpus=net.device.type != "cpu",
        held_on=str(net.device),
    )


def _where_it_is(net: "PreTrainedModel", tokenizer: "PreTrainedTokenizerBase", device: str) -> LanguageModel:
    if torch.zeros(1, device=device).device != net.device:
        raise JobError(
            f"device: the language model is on `{net.device}`, and is used where it is. "
            f"Call `model.to({device!r})` first, or leave `device` out."
        )
    prepare(device)
    return LanguageModel(net, tokenizer)


def _source_of(net: "PreTrainedModel") -> str | None:
    """Where a model that the caller holds came from, as a job would say it."""
    name = net.name_or_path
    if not name or Path(name).exists() or Path(name).is_absolute():
        return name or None
    return HUB_PREFIX + name
