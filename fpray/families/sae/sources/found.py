"""What every source of SAEs gives: what is known of one before its weights are read, and the way to read them."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from fpray.core.errors import JobError
from fpray.families.sae.autoencoder import Autoencoder
from fpray.models.checkpoint import Checkpoint, HubFiles

CONFIG_FILE = "cfg.json"
BYTES_PER_LATENT_AND_DIMENSION = 8
"""A float32 in the encoder, and one in the decoder."""
TRANSCODER = "this is a transcoder. Its output is not its own input's space, so it can't be iterated."


@dataclass(frozen=True, kw_only=True)
class Origin:
    """What an SAE says of itself and of its training."""

    width: int | None = None
    latents: int | None = None
    models: tuple[str, ...] = ()
    """The names that are recorded for the language model."""
    hook: str | None = None
    """By its name in TransformerLens, or in transformers."""
    prepend_bos: bool | None = None
    centred: bool | None = False
    """TransformerLens centred whatever the model writes to its residual stream. None if the SAE leaves that open."""
    folded: bool = False
    """TransformerLens moved the biases of attention's values to its output."""

    @property
    def n_bytes(self) -> int:
        """The memory that its weights take, as far as that is known."""
        return BYTES_PER_LATENT_AND_DIMENSION * (self.width or 0) * (self.latents or 0)


class FoundSae(NamedTuple):
    """An SAE whose weights have not been read."""

    origin: Origin
    load: Callable[[], Autoencoder]
    digest: str
    revision: str | None = None


class SaeFiles(NamedTuple):
    """Where one SAE's files are."""

    checkpoint: Checkpoint
    subfolder: str
    """Within the checkpoint: the hookpoint's name and a slash, or nothing."""

    def folder_with(self, *files: str) -> Path:
        """The SAE's folder, once these files are in it."""
        return self.checkpoint.folder([self.subfolder + file for file in files]) / self.subfolder

    def found(self, origin: Origin, load: Callable[[], Autoencoder]) -> FoundSae:
        """A commit on the hub covers every SAE of its repository, so there the subfolder is in the digest too."""
        digest = self.checkpoint.digest
        if isinstance(self.checkpoint, HubFiles):
            digest += self.subfolder
        return FoundSae(origin, load, digest, self.checkpoint.revision)


def refusal(problem: str) -> JobError:
    """The error for an SAE that can't be used."""
    return JobError(f"explainer.source: {problem}")
