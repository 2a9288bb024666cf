"""The fate of every start under an autoencoder that is affine as a whole."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from fpray.families.sae.autoencoder import Autoencoder
from fpray.families.sae.theory import MARGINAL, Reasons

LINEARITY_PROBES = 8
FAR = 1e3
"""An affine map is also tried this many times as far out as real activations lie."""
LINEARITY_TOLERANCE = 1e-4


@torch.no_grad()
def linear_reasons(sae: Autoencoder, activations: Tensor) -> Reasons:
    """The verdict for every start, if the autoencoder is affine on these activations and far from them."""
    width = activations.shape[1]
    offset = sae(activations.new_zeros(1, width)).reconstruction
    near = activations[:LINEARITY_PROBES]
    probes = torch.cat([near, -near, FAR * near, -FAR * near])
    responses = sae(probes).reconstruction - offset
    to_near, to_opposite, _, _ = responses.chunk(4)
    if not _match(to_near, -to_opposite):  # This is cheap, and nearly every SAE fails it.
        return Reasons()

    typical_norm = float(activations.norm(dim=1).median()) or 1.0
    reach = FAR * typical_norm
    W = (sae(reach * torch.eye(width, device=probes.device)).reconstruction - offset) / reach
    if not _match(responses, probes @ W):
        return Reasons()
    eigenvalues = np.linalg.eigvals(W.double().cpu().numpy())
    return Reasons(spectral_radius=float(abs(eigenvalues).max()), linear_verdict=_verdict(eigenvalues.tolist()))


def _match(responses: Tensor, expected: Tensor) -> bool:
    errors = (responses - expected).norm(dim=1)
    return bool((errors <= LINEARITY_TOLERANCE * expected.norm(dim=1)).all())


def _verdict(eigenvalues: Sequence[complex]) -> str:
    radius = max(map(abs, eigenvalues))
    if abs(radius - 1) > MARGINAL:
        return "contracts" if radius < 1 else "expands"
    largest = [eigenvalue for eigenvalue in eigenvalues if abs(eigenvalue) > 1 - MARGINAL]
    are_all_one = all(abs(eigenvalue - 1) <= 2 * MARGINAL for eigenvalue in largest)
    return "neutral" if are_all_one else "rotates"
