"""Try an SAE on real activations, so that one for another layer or model is refused before any prompt runs."""

import torch
from torch import Tensor

from fpray.core.errors import JobError, describe
from fpray.families.sae.autoencoder import Autoencoder
from fpray.families.sae.settings import Autoencoding
from fpray.families.sae.sinks import Sinks
from fpray.models.language.model import LanguageModel
from fpray.models.language.patching import Patching

PLAIN_ENGLISH = (
    "The committee met on Tuesday to discuss the budget, and agreed to postpone the vote until March.",
    "Water boils at a lower temperature on a mountain, because the air pressure there is lower.",
    "She opened the door, looked at the empty street, and decided that she would walk home after all.",
    "To install the package, download the archive and run the setup script from a terminal window.",
)


def probe_prompts(lm: LanguageModel, settings: Autoencoding) -> list[list[int]]:
    """The tokens of a few plain sentences, as far as the model can read."""
    return [lm.tokens(text, settings.prepend_bos)[: lm.context] for text in PLAIN_ENGLISH]


@torch.no_grad()
def probe_activations(patcher: Patching, sinks: Sinks) -> Tensor:
    """(tokens, width), of those sentences. A sink would be most of their variance, and is easy to reconstruct."""
    activations = []
    for tokens in sinks.probes:
        z = patcher.outputs([tokens])[0].float()
        activations.append(z[~sinks.of_text(tokens, z)])
    return torch.cat(activations)


@torch.no_grad()
def check_reconstruction(sae: Autoencoder, z: Tensor, settings: Autoencoding) -> None:
    """Refuse an SAE that fails on these activations, changes their width, or explains too little of them."""
    width = z.shape[1]
    try:
        reconstruction = sae(z).reconstruction
    except Exception as error:
        raise JobError(
            f"explainer.source: on activations of width {width}, from `{settings.module}`, "
            f"the SAE raised {describe(error)}"
        ) from error
    if reconstruction.shape != z.shape:
        raise JobError(
            f"explainer.source: it turns width {width} into {reconstruction.shape[-1]}, and can't be iterated."
        )
    if settings.min_explained_variance == "any":
        return

    if settings.center:
        z = z - z.mean(1, keepdim=True)
        reconstruction = reconstruction - reconstruction.mean(1, keepdim=True)
    explained = float(1 - (z - reconstruction).square().sum() / (z - z.mean(0)).square().sum())
    is_enough = explained >= settings.min_explained_variance  # NaN is not.
    if not is_enough:
        raise JobError(
            f"explainer.hookpoint: the SAE explains {explained:.0%} of the variance of `{settings.module}` "
            "on plain English, so it seems to be for another layer or model. If it is the one you mean, "
            "set `explainer.min_explained_variance: any`."
        )
