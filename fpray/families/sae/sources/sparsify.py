"""SAEs of EleutherAI's sparsify, which `fpray train` writes too. What could change the maths is read or refused."""

import json
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor

from fpray.families.sae.autoencoder import ActivationFunction, Sae
from fpray.families.sae.sources.found import CONFIG_FILE, TRANSCODER, FoundSae, Origin, SaeFiles, refusal
from fpray.families.sae.sources.weights import USE_ITS_LIBRARY, Weights
from fpray.models.checkpoint import HubFiles
from fpray.models.locate import CARD, HUB_PREFIX

WEIGHTS_FILE = "sae.safetensors"
TRAINING_FILE = "config.json"
"""It lies beside the folders of a training's SAEs."""
CHOICES = {"activation": ("topk", "groupmax"), "signed": (False,), "skip_connection": (False,)}
"""For some keys of a config, the values that fpray implements. Any key may also be null."""
TRAINING_KEYS = {"multi_topk", "normalize_decoder"}
OTHER_KEYS = {"d_in", "expansion_factor", "k", "num_latents", "transcode"} | TRAINING_KEYS
DEFAULT_EXPANSION_FACTOR = 32


class TopKShape(NamedTuple):
    """What a config says."""

    width: int
    latents: int
    activation: ActivationFunction
    k: int

    def filled(self, weights: Weights) -> Sae:
        """The SAE with these weights."""
        b_dec = weights.take("b_dec", self.width)
        sae = Sae(
            activation=self.activation,
            W_enc=weights.take("encoder.weight", self.latents, self.width),
            b_enc=weights.take("encoder.bias", self.latents),
            W_dec=weights.take("W_dec", self.latents, self.width),
            b_dec=b_dec,
            shift=b_dec,
            k=self.k,
        )
        weights.require_all_taken()
        return sae


def in_files(files: SaeFiles, config: Mapping[str, Any]) -> FoundSae:
    """The SAE whose `cfg.json` holds this."""
    shape = _shape(config)
    origin = Origin(width=shape.width, latents=shape.latents, models=_trained_on(files))
    return files.found(origin, partial(_load, files, shape))


def is_its_object(sae: object) -> bool:
    """A subclass may do anything, and is not."""
    return type(sae).__module__ == "sparsify.sparse_coder"


def from_object(sae: Any) -> tuple[Origin, Sae]:
    """The SAE that its saved files would give."""
    shape = _shape(sae.cfg.to_dict() | {"d_in": sae.d_in})
    return Origin(width=shape.width, latents=shape.latents), shape.filled(Weights("the SAE", sae.state_dict()))


def _shape(config: Mapping[str, Any]) -> TopKShape:
    if config.get("transcode"):
        raise refusal(TRANSCODER)
    for key, value in config.items():
        is_implemented = value in CHOICES[key] if key in CHOICES else key in OTHER_KEYS
        if value is not None and not is_implemented:
            setting = f"{key}: {json.dumps(value)}"
            raise refusal(f"its {CONFIG_FILE} has `{setting}`, which fpray doesn't implement. {USE_ITS_LIBRARY}")

    width = config["d_in"]
    latents = config.get("num_latents") or width * config.get("expansion_factor", DEFAULT_EXPANSION_FACTOR)
    if not 0 < config["k"] <= latents:
        raise refusal(f"k is {config['k']}, with {latents} latents.")
    return TopKShape(width, latents, config.get("activation", "topk"), config["k"])


def _trained_on(files: SaeFiles) -> tuple[str, ...]:
    """The model that sparsify's record of the training names, or else the card that `fpray train` writes."""
    above = files.folder_with(CONFIG_FILE).parent
    if isinstance(files.checkpoint, HubFiles):
        above = files.checkpoint.folder([TRAINING_FILE, CARD])

    model = _record(above / TRAINING_FILE).get("model")
    if isinstance(model, str):
        return (model,)
    source = _record(above / CARD).get("settings", {}).get("model", {}).get("source", "")
    return (source.removeprefix(HUB_PREFIX),) if source.startswith(HUB_PREFIX) else ()


def _record(path: Path) -> dict[str, Any]:
    """A file of this name may be missing, or be somebody else's."""
    try:
        return dict(json.loads(path.read_bytes()))
    except (OSError, ValueError, TypeError):
        return {}


def _load(files: SaeFiles, shape: TopKShape) -> Sae:
    path = files.folder_with(WEIGHTS_FILE) / WEIGHTS_FILE
    try:
        tensors: dict[str, Tensor] = load_file(path)
    except (OSError, SafetensorError) as error:
        raise refusal(f"{path} can't be read: {error}") from error
    return shape.filled(Weights(WEIGHTS_FILE, tensors))
