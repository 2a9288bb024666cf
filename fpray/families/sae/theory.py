"""Appendix C: why a recursion settles or escapes.

While its active set S stays the same an SAE is affine, z -> (z - shift) U V + b V + b_dec, where U and V
are the encoder's columns and the decoder's rows for S. Codes follow a -> a V U + c.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fpray.core.work import Columns, Record
from fpray.families.sae.autoencoder import Autoencoder, Sae

COLUMNS: Columns = {
    "spectral_radius": float,
    "closed_form_norm": float,
    "closed_form_distance": float,
    "closed_form_keeps_set": bool,
    "contraction_radius": float,
    "linear_verdict": str,
}
SQUARINGS = 26
MARGINAL = 1e-5
"""How near 1 an eigenvalue's size may be before float32 can't tell."""


def spectral_radius(A: Tensor) -> float:
    """Gelfand's |A^n|^(1/n) at n = 2^26: good to seven digits, and quick on a GPU."""
    log, previous = A.new_zeros(()), A.new_zeros(())
    for doublings in range(SQUARINGS + 1):
        norm = torch.linalg.matrix_norm(A).clamp_min(torch.finfo(A.dtype).tiny)
        log, A = log + norm.log() / 2**doublings, A / norm
        # Once the power has settled, all later norms are this one. Only all of them can show a radius below 1.
        if A.is_cpu and doublings > 9 and log > 0 and abs(norm - previous) < 1e-12 * norm:
            return float((log + norm.log() / 2**doublings).exp())
        A, previous = A @ A, norm
    return float(log.exp())


def reason(sae: Sae, latents: NDArray[Any], last: NDArray[np.float32]) -> Record:
    """What the affine map on a trace's final active set says of it."""
    S = torch.from_numpy(latents).to(sae.W_enc.device)
    U, b, V = sae.W_enc[S].double().T, sae.b_enc[S].double(), sae.W_dec[S].double()
    if sae.gain is not None and sae.b_mag is not None:
        U, b = U * sae.gain[S], sae.b_mag[S].double()
    c = (sae.b_dec - sae.shift).double() @ U + b
    # V U and U V have the same eigenvalues but for zeros, so the smaller serves.
    in_codes = len(S) <= len(U)
    A = V @ U if in_codes else U @ V
    found: Record = {"spectral_radius": spectral_radius(A) if len(S) else 0.0}

    identity = torch.eye(len(A), dtype=A.dtype, device=A.device)
    solution, singular = torch.linalg.solve_ex((identity - A).T, c if in_codes else c @ V)
    z = (solution @ V if in_codes else solution) + sae.b_dec
    if singular or not z.isfinite().all() or abs(found["spectral_radius"] - 1) < MARGINAL:
        return found
    _, selected, values = sae(z.float()[None])
    found |= {
        "closed_form_norm": float(z.norm()),
        "closed_form_distance": float((z.cpu() - torch.from_numpy(last)).norm()),
        "closed_form_keeps_set": torch.equal(selected[values != 0], S),
    }
    if found["closed_form_keeps_set"] and found["spectral_radius"] < 1:
        # The square of the map's operator norm: below 1, it brings any two points of the ball closer.
        stretch = (U.T @ U) @ (V @ V.T) if in_codes else A @ A.T
        if not len(S) or spectral_radius(stretch) < 1:
            found["contraction_radius"] = _room(sae, z.float(), S)
    return found


def _room(sae: Sae, z: Tensor, S: Tensor) -> float | None:
    """How far z can move, at least, before any latent enters or leaves S."""
    if sae.activation == "groupmax":
        return None
    product, lengths = sae.W_enc @ (z - sae.shift), sae.W_enc.norm(dim=1)
    pre, inside = product + sae.b_enc, torch.zeros_like(product, dtype=torch.bool).index_fill_(0, S, True)
    bar: Any = 0 if sae.threshold is None else sae.threshold.relu()
    if sae.activation == "topk" and len(S) == sae.k < len(pre) and (runner_up := pre[~inside].max()) > 0:
        bar = (pre[S].min() + runner_up) / 2
    above = (pre - bar) / lengths
    if sae.gain is not None and sae.b_mag is not None:
        above = above.minimum((product * sae.gain + sae.b_mag) / (lengths * sae.gain))
    return max(0.0, float(above.where(inside, -above).nan_to_num(torch.inf, torch.inf).min()))


@torch.no_grad()
def linear_reason(sae: Autoencoder, activations: Tensor) -> Record | None:
    """The verdict for every start, if the autoencoder is affine on these activations and far from them."""
    size, width = float(activations.norm(dim=1).median()) or 1.0, activations.shape[1]
    offset = sae(activations.new_zeros(1, width)).reconstruction
    probes = torch.cat([activations[:8] * factor for factor in (1, -1, 1e3, -1e3)])
    found = sae(probes).reconstruction - offset
    if not _match(found[: len(found) // 4], -found[len(found) // 4 : len(found) // 2]):
        return None
    W = (sae(1e3 * size * torch.eye(width, device=probes.device)).reconstruction - offset) / (1e3 * size)
    if not _match(found, probes @ W):
        return None
    eigenvalues = np.linalg.eigvals(W.double().cpu().numpy())
    return {"spectral_radius": float(abs(eigenvalues).max()), "linear_verdict": _verdict(eigenvalues.tolist())}


def _match(found: Tensor, expected: Tensor) -> bool:
    return bool(((found - expected).norm(dim=1) <= 1e-4 * expected.norm(dim=1)).all())


def _verdict(eigenvalues: Sequence[complex]) -> str:
    radius = max(map(abs, eigenvalues))
    if abs(radius - 1) > MARGINAL:
        return "contracts" if radius < 1 else "expands"
    return "rotates" if any(abs(e) > 1 - MARGINAL and abs(e - 1) > 2 * MARGINAL for e in eigenvalues) else "neutral"
