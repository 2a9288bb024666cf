"""The keys of an SAE job, and of a job that trains an SAE."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from fpray.core.errors import JobError
from fpray.core.functions import locate_function, split_function
from fpray.core.settings import Settings, setting
from fpray.families.sae.rows import SaeStep
from fpray.families.settings import Job, RecursionJob, check_controls
from fpray.inputs.settings import Data, locate_data
from fpray.models.language.settings import CausalModel
from fpray.models.locate import idle_revision, locate_checkpoint
from fpray.recursion.properties import CustomProperty, Property, SamePrediction, check_distinct

RELEASE_PREFIX = "saelens:"
FEWEST_TOKENS = 256
"""With fewer activations than this, no SAE is trained."""


@dataclass(frozen=True, kw_only=True)
class AnswerInTopK(Property[SaeStep]):
    """The data's answer is among the `k` likeliest next tokens."""

    name: Literal["answer-in-top-k"]
    k: int = setting(5, ge=1)

    def holds(self, step: SaeStep, first: SaeStep) -> bool:
        return step.answer_rank is not None and step.answer_rank <= self.k


@dataclass(frozen=True, kw_only=True)
class KlBelow(Property[SaeStep]):
    """The next token's distribution stays within `bound` of the unpatched model's."""

    name: Literal["kl-below"]
    bound: float = setting(gt=0)
    """In nats, from the unpatched model."""

    def holds(self, step: SaeStep, first: SaeStep) -> bool:
        return step.kl is not None and step.kl < self.bound


@dataclass(frozen=True, kw_only=True)
class Autoencoding(Settings):
    """The `explainer` block: which SAE, and where in the model it sits."""

    source: str | None = setting(None, identity=False)
    """`saelens:RELEASE`, `hf:NAME`, a folder, or `file.py:function` for any object with `encode` and `decode`."""
    revision: str | None = setting(None, identity=False)
    hookpoint: str | None = setting(None, identity=False)
    """The SAE's id or folder within the source. Unless the SAE or `module` says otherwise, also the module."""
    module: str | None = None
    """The module whose output the SAE takes, by its name in transformers. It may end in `.input` or `.stream`."""
    position: int | Literal["all"] = -1
    """The token, counted as Python does, special tokens included. With `all`, each token is an input."""
    tokens_per_text: int | None = setting(None, ge=1)
    """With `position: all`, take a seeded sample of so many of each text's tokens."""
    window: int | None = setting(None, ge=2)
    """With `position: all`, cut longer texts into windows of so many tokens."""
    chat_template: bool = setting(False, identity="if changed")
    """Each text is a user's message, within the tokenizer's chat template."""
    prepend_bos: bool | None = None
    """By default as SAELens recorded it, or else as the tokenizer does."""
    center: bool | None = None
    """Take each activation's mean out before encoding. By default as TransformerLens did in training."""
    rescale: bool = False
    """Bring every step back to the first norm. That is a different map, and is named `sae-rescaled`."""
    ablate: tuple[int, ...] = setting((), identity="if changed")
    """The latents that are set to zero at every step."""
    stored_latents: int | Literal["all"] = setting(512, identity="if changed")
    """A step that has more active latents than this stores only their number."""
    allow_other_model: bool = setting(False, identity=False)
    """Run an SAE that was made for a model of another name."""
    min_explained_variance: float | Literal["any"] = setting(0.2, identity=False)
    """An SAE that reconstructs less of this hookpoint is taken to be the wrong one, and refused."""

    def __post_init__(self) -> None:
        if min(self.ablate, default=0) < 0:
            raise ValueError("`ablate` lists latents by their numbers, from 0")
        if self.stored_latents != "all" and self.stored_latents < 0:
            raise ValueError("`stored_latents` is a number of latents, or `all`")

    def idle_keys(self) -> dict[str, str]:
        is_release = self.source is not None and self.source.startswith(RELEASE_PREFIX)
        idle = {} if is_release else idle_revision(self.source)
        if self.position != "all":
            idle |= dict.fromkeys(["tokens_per_text", "window"], "without `position: all`")
        if self.chat_template:
            idle["prepend_bos"] = "with `chat_template`, as the template has its own BOS"
        has_no_files = self.source is None or split_function(self.source)
        if has_no_files and self.module not in (None, self.hookpoint):
            idle["hookpoint"] = "on an SAE of your own, where `module` is given"
        return idle


@dataclass(frozen=True, kw_only=True)
class Evaluating(Settings):
    """The `evaluation` block: the sample on which L0, explained variance and cross-entropy recovered are measured."""

    texts: int | Literal["all"] = 50
    """How many texts, or windows. 0 evaluates none."""
    steps: int = setting(20, ge=1)
    """Up to which step, but never beyond `max_steps`."""

    def __post_init__(self) -> None:
        if self.texts != "all" and self.texts < 0:
            raise ValueError("`texts` is a number of texts, or `all`")

    def idle_keys(self) -> dict[str, str]:
        return {"steps": "with `texts: 0`"} if self.texts == 0 else {}


@dataclass(frozen=True, kw_only=True)
class SaeJob(RecursionJob):
    """A job of `kind: sae`."""

    model: CausalModel
    explainer: Autoencoding
    max_steps: int = setting(500, ge=1)
    properties: tuple[SamePrediction | AnswerInTopK | KlBelow | CustomProperty, ...] = (SamePrediction(),)
    controls: tuple[Literal["noise"], ...] = ("noise",)
    evaluation: Evaluating = setting(Evaluating(), identity=False)

    def __post_init__(self) -> None:
        check_distinct(self.properties)
        check_controls(self.controls)
        if self.explainer.position == "all" and any(isinstance(wanted, AnswerInTopK) for wanted in self.properties):
            raise ValueError("properties: `answer-in-top-k` needs answers, and a text's last token has none")

    def idle_keys(self) -> dict[str, str]:
        draws = self.controls or self.explainer.tokens_per_text
        return {} if draws else {"seed": "without `controls`, as nothing else is drawn at random"}

    def locate(self, folder: Path) -> None:
        locate_data(self.data.source, folder)
        locate_checkpoint(self.model.source, folder, "model.source")
        if self.explainer.source is None:
            raise JobError("explainer.source: this key is required.")
        if self.explainer.source.startswith(RELEASE_PREFIX):
            return
        if split_function(self.explainer.source):
            locate_function(self.explainer.source, folder, "explainer.source")
        else:
            locate_checkpoint(self.explainer.source, folder, "explainer.source")


@dataclass(frozen=True, kw_only=True)
class SaeTraining(Settings):
    """The `training` block for an SAE."""

    hookpoint: str
    k: int = setting(192, ge=1)
    expansion_factor: int = setting(4, ge=1)
    """Latents for each dimension of the activation."""
    tokens: int = setting(65_536, ge=FEWEST_TOKENS)
    """The most activations to learn from, of which a tenth is held out."""
    epochs: int = setting(12, ge=1)
    batch_size: int = setting(512, ge=1)
    learning_rate: float = setting(2e-3, gt=0)


@dataclass(frozen=True, kw_only=True)
class SaeTrainingJob(Job):
    """A job for `fpray train` that makes an SAE."""

    data: Data | None = None  # type: ignore[assignment]
    """Texts, as a table of prompts. Without any, the model writes its own."""
    model: CausalModel
    training: SaeTraining

    def __post_init__(self) -> None:
        if self.model.backend != "transformers":
            raise ValueError("model.backend: training runs on transformers only. Leave the key out")

    def locate(self, folder: Path) -> None:
        if self.data:
            locate_data(self.data.source, folder)
        locate_checkpoint(self.model.source, folder, "model.source")
