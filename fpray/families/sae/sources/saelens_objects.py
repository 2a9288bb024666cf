"""SAELens's configs and objects in fpray's terms. Releases, folders and objects all come this way."""

import sys
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import torch
from packaging.version import Version

from fpray.families.sae.autoencoder import ActivationFunction, Autoencoder, Foreign, Sae
from fpray.families.sae.sources.found import TRANSCODER, Origin, refusal
from fpray.models.rounding import close, passes_check

ACTIVATIONS: dict[str, ActivationFunction] = {
    "standard": "relu",
    "topk": "topk",
    "jumprelu": "jumprelu",
    "gated": "gated",
}
"""The architectures that fpray has the maths of, and so the theory."""
NORMALIZATIONS = ("none", "constant_norm_rescale", "layer_norm")
FIRST_WITHOUT_CENTRING = Version("3.19.2")
"""Earlier releases of SAELens trained on centred activations, and didn't say so."""
FIRST_WITH_METADATA = Version("6.0.0rc0")
PROBE_ROWS = 4


def origin_of(config: Mapping[str, Any], has_scale: bool = False) -> Origin:
    """From a config as SAELens has completed it. `has_scale` says that the registry knows its activations' scale."""
    _refuse_what_cannot_be_iterated(config, has_scale)
    metadata = config["metadata"]
    loading_options = metadata.get("model_from_pretrained_kwargs") or {}
    centred = loading_options.get("center_writing_weights", _was_centred_unasked(metadata))
    if centred is None and config.get("normalize_activations") == "layer_norm":  # It takes the mean out anyway.
        centred = False
    model = metadata.get("model_name")
    return Origin(
        width=config["d_in"],
        latents=config["d_sae"],
        models=(official_name(model),) if model else (),
        hook=metadata.get("hook_name"),
        prepend_bos=metadata.get("prepend_bos"),
        centred=centred,
        folded=loading_options.get("fold_value_biases", bool(centred)),
    )


def _refuse_what_cannot_be_iterated(config: Mapping[str, Any], has_scale: bool) -> None:
    from sae_lens.registry import SAE_CLASS_REGISTRY

    architecture = config["architecture"]
    if "transcoder" in architecture:
        raise refusal(TRANSCODER)
    if architecture == "temporal":
        raise refusal("this is a temporal SAE. It reads the tokens before, so it can't be iterated on one activation.")
    if architecture not in SAE_CLASS_REGISTRY:
        raise refusal(f"`{architecture}` is an architecture for training. Save it with `save_inference_model`.")
    if config["metadata"].get("hook_head_index") is not None:
        raise refusal("it was trained on one head of attention, and fpray patches whole vectors only.")

    normalization = config.get("normalize_activations", "none")
    is_folded_in = has_scale and normalization == "expected_average_only_in"
    if normalization not in NORMALIZATIONS and not is_folded_in:
        raise refusal(
            f"it was trained with `normalize_activations: {normalization}`, and its weights lack that scale. "
            "Name its release as `saelens:RELEASE`, or fold the scale in and save it again."
        )


def _was_centred_unasked(metadata: Mapping[str, Any]) -> bool | None:
    """None if it doesn't say which release of SAELens trained it."""
    if trained_by := metadata.get("sae_lens_training_version"):
        return Version(trained_by) < FIRST_WITHOUT_CENTRING
    # Later releases write their own number here, whoever trained it.
    saved_by = metadata.get("sae_lens_version")
    if saved_by and Version(saved_by) < FIRST_WITH_METADATA:
        return Version(saved_by) < FIRST_WITHOUT_CENTRING
    return None


def official_name(model: str) -> str:
    """A model's name on the hub, where this is TransformerLens's own name for it, such as `gpt2-small`."""
    from transformer_lens.supported_models import get_official_model_name

    with suppress(ValueError):
        return str(get_official_model_name(model))
    return model


def is_its_object(sae: object) -> bool:
    """Nobody has one before SAELens is imported, which is slow."""
    return "sae_lens" in sys.modules and isinstance(sae, sys.modules["sae_lens"].SAE)


def from_object(sae: Any) -> tuple[Origin, Autoencoder]:
    """The SAE that its saved files would give."""
    from sae_lens import SAE, TrainingSAE

    if isinstance(sae, TrainingSAE):  # In training, BatchTopK's code depends on the rest of its batch.
        with tempfile.TemporaryDirectory() as folder:
            sae.save_inference_model(folder)
            sae = SAE.load_from_disk(folder)
    return origin_of(sae.cfg.to_dict()), as_autoencoder(sae)


def as_autoencoder(sae: Any) -> Autoencoder:
    """fpray's own maths where that gives the object's results, and otherwise the object."""
    from sae_lens.registry import get_sae_class

    sae.turn_off_forward_pass_hook_z_reshaping()  # The heads come side by side already.
    theirs = Foreign(sae).to(torch.device("cpu"))
    architecture = sae.cfg.architecture()
    if architecture not in ACTIVATIONS or type(sae) is not get_sae_class(architecture)[0]:
        return theirs

    ours = _restated(sae.requires_grad_(False))
    probe = torch.arange(PROBE_ROWS * sae.cfg.d_in, dtype=torch.float32).sin().view(PROBE_ROWS, -1)
    agrees = passes_check(
        "fpray's own pass through this SAE", lambda: close(ours(probe).reconstruction, theirs(probe).reconstruction)
    )
    return ours if agrees else theirs


def _restated(sae: Any) -> Sae:
    config = sae.cfg
    weights = sae.state_dict()
    activation = ACTIVATIONS[config.architecture()]
    W_enc = weights["W_enc"].T
    b_enc = weights["b_gate" if activation == "gated" else "b_enc"]
    W_dec = weights["W_dec"]
    if getattr(config, "rescale_acts_by_decoder_norm", False):
        norms = W_dec.norm(dim=1)
        W_enc = W_enc * norms[:, None]
        b_enc = b_enc * norms
        W_dec = W_dec / norms.where(norms > 0, 1)[:, None]

    b_dec = weights["b_dec"]
    return Sae(
        activation=activation,
        W_enc=W_enc.contiguous(),
        b_enc=b_enc,
        W_dec=W_dec,
        b_dec=b_dec,
        shift=b_dec if config.apply_b_dec_to_input else torch.zeros_like(b_dec),
        k=getattr(config, "k", 0),
        threshold=weights.get("threshold"),
        gain=weights["r_mag"].exp() if activation == "gated" else None,
        b_mag=weights.get("b_mag"),
        normalize=config.normalize_activations,
    )
