"""SAEs as sparsify and SAELens save them. Whatever could change the maths is either understood or refused."""

import json
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor

from fpray.core.errors import JobError
from fpray.families.sae.autoencoder import ActivationFunction, Normalization, Sae

# The names of the files.
CONFIG_FILE = "cfg.json"
SPARSIFY_FILE = "sae.safetensors"
SAELENS_FILE = "sae_weights.safetensors"

Choices = Mapping[str, tuple[object, ...]]
"""For some keys of a config, the values that fpray implements. Any key may also be null."""

SPARSIFY_CHOICES: Choices = {"activation": ("topk", "groupmax"), "signed": (False,), "skip_connection": (False,)}
SPARSIFY_TRAINING_KEYS = {"multi_topk", "normalize_decoder"}
SPARSIFY_OTHER_KEYS = {"d_in", "expansion_factor", "k", "num_latents", "transcode"} | SPARSIFY_TRAINING_KEYS
SPARSIFY_EXPANSION_FACTOR = 32
"""Its default."""

SAELENS_CHOICES: Choices = {
    "architecture": ("standard", "topk", "jumprelu", "gated"),
    "normalize_activations": ("none", False, "constant_norm_rescale", "layer_norm"),
    "reshape_activations": ("none",),
}
SAELENS_MATHS_KEYS = {"d_in", "d_sae", "k", "apply_b_dec_to_input", "rescale_acts_by_decoder_norm"}
SAELENS_OTHER_KEYS = SAELENS_MATHS_KEYS | {"metadata", "dtype", "device"}
OLD_SAELENS_CHOICES: Choices = {
    "activation_fn": ("relu", "topk"),
    "activation_fn_str": ("relu", "topk"),
    "finetuning_scaling_factor": (False,),
    "hook_head_index": (),
    "hook_point_head_index": (),
}
"""Before release 6, a config also held every setting of the training. So an unknown key is no reason to refuse one."""

TRANSFORMER_LENS_HOOK = re.compile(r"blocks\.(?P<block>\d+)\.hook_(?P<place>resid_pre|resid_post|mlp_out)")
LAYER_NORM_MODELS = ("gpt2", "gpt_neox")
USE_ITS_LIBRARY = "Load it with its own library, in `file.py:function`."


@dataclass(frozen=True, kw_only=True)
class Config:
    """What an SAE's `cfg.json` says, in the same terms for both libraries."""

    weights: str
    """The name of the file that goes with it."""
    width: int
    latents: int
    activation: ActivationFunction
    k: int = 0
    subtracts_b_dec: bool = True
    normalize: Normalization = "none"
    scales_by_decoder_norm: bool = False
    training: dict[str, Any] = field(default_factory=dict)
    """What SAELens says of the model that the SAE was trained on."""

    @classmethod
    def read(cls, path: Path) -> Self:
        """The config in this file, whichever library wrote it."""
        try:
            config = cls._parse(json.loads(path.read_bytes()))
        except JobError:  # It is a ValueError too, and already says what is wrong.
            raise
        except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
            raise _refusal(f"{path} is neither sparsify's nor SAELens's: {error!r}") from error
        if config.activation in ("topk", "groupmax") and not 0 < config.k <= config.latents:
            raise _refusal(f"k is {config.k}, with {config.latents} latents.")
        return config

    @classmethod
    def _parse(cls, cfg: dict[str, Any]) -> Self:
        if cfg.get("transcode") or "transcoder" in cfg.get("architecture", "") or "d_out" in cfg:
            raise _refusal("this is a transcoder. Its output is not its own input's space, so it can't be iterated.")
        if "d_sae" not in cfg:
            return cls._from_sparsify(cfg)
        if "metadata" not in cfg:
            return cls._from_old_saelens(cfg)
        _require_implemented(cfg, SAELENS_CHOICES, SAELENS_OTHER_KEYS)
        return cls._from_saelens(cfg, training=cfg["metadata"])

    @classmethod
    def _from_sparsify(cls, cfg: dict[str, Any]) -> Self:
        _require_implemented(cfg, SPARSIFY_CHOICES, SPARSIFY_OTHER_KEYS)
        width = cfg["d_in"]
        latents = cfg.get("num_latents") or width * cfg.get("expansion_factor", SPARSIFY_EXPANSION_FACTOR)
        return cls(
            weights=SPARSIFY_FILE, width=width, latents=latents, activation=cfg.get("activation", "topk"), k=cfg["k"]
        )

    @classmethod
    def _from_old_saelens(cls, cfg: dict[str, Any]) -> Self:
        arguments = cfg.get("activation_fn_kwargs") or {}
        _require_implemented(arguments, choices={}, other_keys={"k"})
        _require_implemented(cfg, OLD_SAELENS_CHOICES, other_keys=cfg)
        training = {"prepend_bos": True} | cfg
        if "topk" in (cfg.get("activation_fn"), cfg.get("activation_fn_str")):
            cfg = cfg | {"architecture": "topk", "k": arguments["k"]}
        _require_implemented(cfg, SAELENS_CHOICES, other_keys=cfg)
        return cls._from_saelens(cfg, training)

    @classmethod
    def _from_saelens(cls, cfg: dict[str, Any], training: dict[str, Any]) -> Self:
        return cls(
            weights=SAELENS_FILE,
            width=cfg["d_in"],
            latents=cfg["d_sae"],
            activation=cfg.get("architecture", "standard").replace("standard", "relu"),
            k=cfg.get("k") or 0,
            subtracts_b_dec=cfg.get("apply_b_dec_to_input", True),
            normalize=cfg.get("normalize_activations") or "none",
            scales_by_decoder_norm=cfg.get("rescale_acts_by_decoder_norm", False),
            training=training,
        )

    def module(self, blocks: str, mlp: str = "mlp") -> str | None:
        """The module that the SAE was trained on, by its name in transformers, if the config says.

        `blocks` is the name of the model's list of blocks, and `mlp` that of the module that ends a block's MLP.
        """
        hook = self.training.get("hook_name") or self.training.get("hook_point")
        if not hook or not hook.startswith("blocks."):  # It is not named as TransformerLens does.
            return hook
        if parts := TRANSFORMER_LENS_HOOK.fullmatch(hook):
            block = int(parts["block"])
            if parts["place"] == "mlp_out":
                return f"{blocks}.{block}.{mlp}"
            if parts["place"] == "resid_post":
                return f"{blocks}.{block}"
            if block > 0:  # What goes into a block comes out of the one before.
                return f"{blocks}.{block - 1}"
        raise JobError(f"explainer.module: name the module of transformers whose output is `{hook}`.")

    def expects_centering(self, model_type: str) -> bool:
        """Was it trained on centred activations? TransformerLens centres a LayerNorm model's residual stream."""
        if model_type not in LAYER_NORM_MODELS:
            return False
        loading_options = self.training.get("model_from_pretrained_kwargs")
        if loading_options is not None:
            return bool(loading_options.get("center_writing_weights"))
        # The oldest files don't say that it did.
        return self.weights == SAELENS_FILE and "sae_lens_version" not in self.training

    def load(self, folder: Path) -> Sae:
        """The SAE with the weights in this folder."""
        file = _WeightsFile(folder / self.weights)
        W_enc, b_enc = self._take_encoder(file)
        W_dec = file.take("W_dec", self.latents, self.width)
        b_dec = file.take("b_dec", self.width)
        if self.scales_by_decoder_norm:
            norms = W_dec.norm(dim=1)
            W_enc = W_enc * norms[:, None]
            b_enc = b_enc * norms
            W_dec = W_dec / norms[:, None]

        is_gated = self.activation == "gated"
        sae = Sae(
            activation=self.activation,
            W_enc=W_enc,
            b_enc=b_enc,
            W_dec=W_dec,
            b_dec=b_dec,
            shift=b_dec if self.subtracts_b_dec else torch.zeros_like(b_dec),
            k=self.k,
            threshold=file.take("threshold", self.latents) if self.activation == "jumprelu" else None,
            gain=file.take("r_mag", self.latents).exp() if is_gated else None,
            b_mag=file.take("b_mag", self.latents) if is_gated else None,
            normalize=self.normalize,
        )
        file.require_all_taken()
        return sae

    def _take_encoder(self, file: "_WeightsFile") -> tuple[Tensor, Tensor]:
        """Its weights, as (latents, width), and its bias."""
        if self.weights == SPARSIFY_FILE:
            return file.take("encoder.weight", self.latents, self.width), file.take("encoder.bias", self.latents)
        bias_name = "b_gate" if self.activation == "gated" else "b_enc"
        return file.take("W_enc", self.width, self.latents).T, file.take(bias_name, self.latents)


class _WeightsFile:
    """A file's tensors, in float32. They are taken out one by one, so that what is left over is seen."""

    def __init__(self, path: Path) -> None:
        self.name = path.name
        try:
            self.left = {name: tensor.to(torch.float32, copy=True) for name, tensor in load_file(path).items()}
        except (OSError, SafetensorError) as error:
            raise _refusal(f"{path} can't be read: {error}") from error

    def take(self, name: str, *shape: int) -> Tensor:
        if name not in self.left or self.left[name].shape != shape:
            raise _refusal(f"{self.name} has no `{name}` of shape {list(shape)}, as its {CONFIG_FILE} promises.")
        return self.left.pop(name)

    def require_all_taken(self) -> None:
        for name, tensor in self.left.items():
            has_no_effect = name == "scaling_factor" and (tensor == 1).all()
            if not has_no_effect:
                raise _refusal(f"{self.name} has a tensor `{name}` that fpray would leave unused. {USE_ITS_LIBRARY}")


def _require_implemented(cfg: dict[str, Any], choices: Choices, other_keys: Collection[str]) -> None:
    """Refuse a value that is not among its key's `choices`, and a key that has none and is not among `other_keys`."""
    for key, value in cfg.items():
        is_implemented = value in choices[key] if key in choices else key in other_keys
        if value is not None and not is_implemented:
            setting = f"{key}: {json.dumps(value)}"
            raise _refusal(f"its {CONFIG_FILE} has `{setting}`, which fpray doesn't implement. {USE_ITS_LIBRARY}")


def _refusal(problem: str) -> JobError:
    return JobError(f"explainer.source: {problem}")
