"""A JumpReLU SAE in Gemma Scope's layout: one `params.npz`, and no config."""

from functools import partial
from zipfile import BadZipFile

import numpy as np
import torch

from fpray.families.sae.autoencoder import Sae
from fpray.families.sae.sources.found import FoundSae, Origin, SaeFiles, refusal
from fpray.families.sae.sources.weights import Weights

WEIGHTS_FILE = "params.npz"


def in_files(files: SaeFiles) -> FoundSae:
    """Nothing is known of it before its weights are read."""
    return files.found(Origin(prepend_bos=True), partial(_load, files))


def _load(files: SaeFiles) -> Sae:
    path = files.folder_with(WEIGHTS_FILE) / WEIGHTS_FILE
    try:
        with np.load(path, allow_pickle=False) as arrays:
            tensors = {name.replace("w_", "W_"): torch.from_numpy(array) for name, array in arrays.items()}
        width, latents = tensors["W_enc"].shape
    except (OSError, ValueError, TypeError, KeyError, EOFError, BadZipFile) as error:
        raise refusal(f"{path} is not in Gemma Scope's layout: {error!r}") from error

    weights = Weights(WEIGHTS_FILE, tensors)
    sae = Sae(
        activation="jumprelu",
        W_enc=weights.take("W_enc", width, latents).T,
        b_enc=weights.take("b_enc", latents),
        W_dec=weights.take("W_dec", latents, width),
        b_dec=weights.take("b_dec", width),
        shift=torch.zeros(width),
        threshold=weights.take("threshold", latents),
    )
    weights.require_all_taken()
    return sae
