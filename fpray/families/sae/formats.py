"""SAEs as sparsify and SAELens save them. Whatever could change the maths is either understood or refused."""

import json
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor

from fpray.core.errors import JobError
from fpray.families.sae.autoencoder import Sae

SPARSIFY, SAELENS, CONFIG = "sae.safetensors", "sae_weights.safetensors", "cfg.json"
SPARSIFY_KEYS = {
    *("activation", "d_in", "expansion_factor", "k", "num_latents", "signed", "skip_connection", "transcode"),
    *("multi_topk", "normalize_decoder"),  # These two matter only in training.
}
SAELENS_KEYS = {
    *("architecture", "d_in", "d_sae", "k", "apply_b_dec_to_input", "normalize_activations", "reshape_activations"),
    *("rescale_acts_by_decoder_norm", "metadata", "dtype", "device"),
}
"""Since release 6. Older files mix these with every setting of the training, and are checked by name."""


def refuse(problem: str) -> JobError:
    return JobError(f"explainer.source: {problem}")


@dataclass(frozen=True)
class Config:
    weights: str
    """The name of the file that goes with it."""
    width: int
    latents: int
    activation: Any
    k: int = 0
    subtracts_b_dec: bool = True
    normalize: Any = "none"
    by_decoder_norm: bool = False
    training: dict[str, Any] = field(default_factory=dict)
    """What SAELens says of the model that the SAE was trained on."""

    @classmethod
    def read(cls, path: Path) -> Self:
        try:
            cfg = json.loads(path.read_bytes())
            if cfg.get("transcode") or "transcoder" in cfg.get("architecture", "") or "d_out" in cfg:
                raise refuse("this is a transcoder. Its output is not its own input's space, so it can't be iterated.")
            found = cls._saelens(cfg) if "d_sae" in cfg else cls._sparsify(cfg)
        except JobError:
            raise
        except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
            raise refuse(f"{path} is neither sparsify's nor SAELens's: {error!r}") from error
        if found.activation in ("topk", "groupmax") and not 0 < found.k <= found.latents:
            raise refuse(f"k is {found.k}, with {found.latents} latents.")
        return found

    @classmethod
    def _sparsify(cls, cfg: dict[str, Any]) -> Self:
        _understand(cfg, SPARSIFY_KEYS, activation=("topk", "groupmax"), signed=(False,), skip_connection=(False,))
        latents = cfg.get("num_latents") or cfg["d_in"] * cfg.get("expansion_factor", 32)
        return cls(SPARSIFY, cfg["d_in"], latents, cfg.get("activation", "topk"), cfg["k"])

    @classmethod
    def _saelens(cls, cfg: dict[str, Any]) -> Self:
        training, known = (cfg["metadata"], SAELENS_KEYS) if "metadata" in cfg else (cfg, set(cfg))
        if "metadata" not in cfg:
            arguments = cfg.get("activation_fn_kwargs") or {}
            _understand(arguments, {"k"})
            _understand(cfg, known, activation_fn=("relu", "topk"), activation_fn_str=("relu", "topk"))
            _understand(cfg, known, finetuning_scaling_factor=(False,), hook_head_index=(), hook_point_head_index=())
            if "topk" in (cfg.get("activation_fn"), cfg.get("activation_fn_str")):
                cfg = cfg | {"architecture": "topk", "k": arguments["k"]}
        _understand(
            cfg,
            known | {"architecture", "k"},
            architecture=("standard", "topk", "jumprelu", "gated"),
            normalize_activations=("none", False, "constant_norm_rescale", "layer_norm"),
            reshape_activations=("none",),
        )
        return cls(
            SAELENS,
            cfg["d_in"],
            cfg["d_sae"],
            cfg.get("architecture", "standard").replace("standard", "relu"),
            cfg.get("k") or 0,
            cfg.get("apply_b_dec_to_input", True),
            cfg.get("normalize_activations") or "none",
            cfg.get("rescale_acts_by_decoder_norm", False),
            training if "metadata" in cfg else {"prepend_bos": True} | training,
        )

    def module(self, blocks: str, mlp: str = "mlp") -> str | None:
        """SAELens's hook by its name in transformers, where `blocks` is that of the list of blocks."""
        name = self.training.get("hook_name") or self.training.get("hook_point")
        if not name or not name.startswith("blocks."):
            return name
        found = re.fullmatch(r"blocks\.(\d+)\.hook_(resid_pre|resid_post|mlp_out)", name)
        if not found or (found[1], found[2]) == ("0", "resid_pre"):
            raise JobError(f"explainer.module: name the module of transformers whose output is `{name}`.")
        return f"{blocks}.{int(found[1]) - (found[2] == 'resid_pre')}{f'.{mlp}' * (found[2] == 'mlp_out')}"

    def expects_centering(self, model_type: str) -> bool:
        """TransformerLens centres a LayerNorm model's residual stream. The oldest files don't say that it did."""
        loading = self.training.get("model_from_pretrained_kwargs")
        if loading is None:
            return (
                self.weights == SAELENS
                and "sae_lens_version" not in self.training
                and model_type in ("gpt2", "gpt_neox")
            )
        return bool(loading.get("center_writing_weights")) and model_type in ("gpt2", "gpt_neox")

    def load(self, folder: Path) -> Sae:
        try:
            tensors = {
                name: tensor.to(torch.float32, copy=True) for name, tensor in load_file(folder / self.weights).items()
            }
        except (OSError, SafetensorError) as error:
            raise refuse(f"{folder / self.weights} can't be read: {error}") from error

        def take(name: str, *shape: int) -> Tensor:
            if name not in tensors or tensors[name].shape != shape:
                raise refuse(f"{self.weights} has no `{name}` of shape {list(shape)}, as its {CONFIG} promises.")
            return tensors.pop(name)

        n, d, gated = self.latents, self.width, self.activation == "gated"
        if self.weights == SPARSIFY:
            W_enc, b_enc = take("encoder.weight", n, d), take("encoder.bias", n)
        else:
            W_enc, b_enc = take("W_enc", d, n).T, take("b_gate" if gated else "b_enc", n)
        W_dec, b_dec = take("W_dec", n, d), take("b_dec", d)
        if self.by_decoder_norm:
            norms = W_dec.norm(dim=1)
            W_enc, b_enc, W_dec = W_enc * norms[:, None], b_enc * norms, W_dec / norms[:, None]
        sae = Sae(
            activation=self.activation,
            W_enc=W_enc,
            b_enc=b_enc,
            W_dec=W_dec,
            b_dec=b_dec,
            shift=b_dec * self.subtracts_b_dec,
            k=self.k,
            threshold=take("threshold", n) if self.activation == "jumprelu" else None,
            gain=take("r_mag", n).exp() if gated else None,
            b_mag=take("b_mag", n) if gated else None,
            normalize=self.normalize,
        )
        if left := [name for name, tensor in tensors.items() if name != "scaling_factor" or (tensor != 1).any()]:
            raise refuse(f"{self.weights} has a tensor `{left[0]}` that fpray would leave unused. {BY_FUNCTION}")
        return sae


BY_FUNCTION = "Load it with its own library, in `file.py:function`."


def _understand(cfg: dict[str, Any], known: set[str], **allowed: tuple[Any, ...]) -> None:
    for key, value in cfg.items():
        if (key not in known and value is not None) or (
            key in allowed and value is not None and value not in allowed[key]
        ):
            raise refuse(f"its {CONFIG} has `{key}: {json.dumps(value)}`, which fpray doesn't implement. {BY_FUNCTION}")
