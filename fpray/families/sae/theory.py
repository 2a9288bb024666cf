"""Appendix C: why a recursion settles or escapes.

While its active set S stays the same an SAE is affine, z -> (z - shift) U V + b V + b_dec, where U and V
are the encoder's columns and the decoder's rows for S. Codes follow a -> a V U + c.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.sparse.linalg import ArpackError, eigs
from torch import Tensor

from fpray.core.rows import Integers
from fpray.families.sae.autoencoder import Autoencoder, Sae

SQUARINGS = 26
FEWEST_SQUARINGS = 10
SETTLED = 1e-12
"""The relative change of a power's norm below which more squarings would change nothing."""
MARGINAL = 1e-5
"""How near 1 an eigenvalue's size may be before float32 can't tell."""
LARGEST_DECOMPOSED = 64
"""Of a larger matrix, only the leading eigenvector is worked out."""
EIGENVALUE_TOLERANCE = 1e-10
LEAST_ALIGNMENT = 0.99
LINEARITY_PROBES = 8
FAR = 1e3
"""An affine map is also tried this many times as far out as real activations lie."""
LINEARITY_TOLERANCE = 1e-4


@dataclass(frozen=True)
class Reasons:
    """What the theory says of a trace. `SaeTrace` has columns of these names, and says what each means."""

    spectral_radius: float | None = None
    closed_form_norm: float | None = None
    closed_form_distance: float | None = None
    closed_form_keeps_set: bool | None = None
    contraction_radius: float | None = None
    linear_verdict: str | None = None


def spectral_radius(A: Tensor) -> float:
    """Gelfand's |A^n|^(1/n) at n = 2^26: good to seven digits, and quick on a GPU."""
    if len(A) == 0:
        return 0.0
    log_radius = A.new_zeros(())
    previous_norm = A.new_zeros(())
    for squarings in range(SQUARINGS + 1):
        norm = torch.linalg.matrix_norm(A).clamp_min(torch.finfo(A.dtype).tiny)
        term = norm.log() / 2**squarings
        log_radius = log_radius + term
        # Once the power has settled, all later norms are this one, and their terms add up to this term.
        # Only all of them can show a radius below 1. On a GPU, asking would cost more than it saves.
        may_stop = A.is_cpu and squarings >= FEWEST_SQUARINGS and log_radius > 0
        if may_stop and abs(norm - previous_norm) < SETTLED * norm:
            return float((log_radius + term).exp())
        A = A / norm
        A = A @ A
        previous_norm = norm
    return float(log_radius.exp())


class AffineMap(NamedTuple):
    """An SAE on one active set, in float64."""

    S: Tensor
    U: Tensor
    V: Tensor
    c: Tensor
    A: Tensor
    """V U or U V. They have the same eigenvalues but for zeros, so the smaller serves."""

    @classmethod
    def of(cls, sae: Sae, latents: Integers) -> Self:
        """The map while these latents are the active ones."""
        S = torch.from_numpy(latents).to(sae.W_enc.device)
        U = sae.W_enc[S].double().T
        V = sae.W_dec[S].double()
        b = sae.b_enc[S].double()
        if sae.gain is not None and sae.b_mag is not None:
            U = U * sae.gain[S]
            b = sae.b_mag[S].double()
        c = (sae.b_dec - sae.shift).double() @ U + b
        return cls(S, U, V, c, V @ U if len(S) <= len(U) else U @ V)

    @property
    def in_codes(self) -> bool:
        """Is A the map of codes, and not that of activations?"""
        return len(self.S) <= len(self.U)


class Mode(NamedTuple):
    """The eigenvector that a diverging trace follows."""

    growth: float
    """The size of its eigenvalue, which is the spectral radius."""
    parts: NDArray[np.float64]
    """Each active latent's participation factor: the product of its entries in the left and the right eigenvector.

    They add up to 1, and no rescaling of a latent changes them.
    """
    direction: NDArray[np.complex128]
    """Among activations, as a unit vector."""

    def leads_to(self, direction: NDArray[np.float64]) -> bool:
        """Does it grow, and along this unit vector? Where eigenvalues tie, a trace follows none of them."""
        return self.growth > 1 and float(abs(np.vdot(self.direction, direction))) > LEAST_ALIGNMENT


def leading_mode(affine: AffineMap) -> Mode | None:
    """None where no one eigenvalue, or pair of conjugates, leads."""
    A = affine.A.cpu().numpy()
    if A.size == 0 or not np.isfinite(A).all():
        return None
    try:
        value, right = _leading_eigenvector(A)
        left_value, left = _leading_eigenvector(A.T)
    except ArpackError:
        return None
    V = affine.V.cpu().numpy()
    direction = left @ V if affine.in_codes else left
    if not affine.in_codes:
        left = left @ affine.U.cpu().numpy()
        right = V @ right
    products = left * right
    are_of_one_value = abs(value - left_value) <= MARGINAL * abs(value)
    if not are_of_one_value or abs(products.sum()) <= MARGINAL * abs(products).sum():
        return None
    return Mode(abs(value), (products / products.sum()).real, direction / np.linalg.norm(direction))


def _leading_eigenvector(A: NDArray[np.float64]) -> tuple[complex, NDArray[np.complex128]]:
    """Of a conjugate pair, that above the real axis."""
    if len(A) <= LARGEST_DECOMPOSED:
        values, vectors = np.linalg.eig(A)
    else:
        values, vectors = eigs(A, k=1, v0=np.sin(np.arange(1, 1 + len(A))), tol=EIGENVALUE_TOLERANCE)
    largest = abs(values).argmax()
    value, vector = complex(values[largest]), vectors[:, largest]
    return (value.conjugate(), vector.conj()) if value.imag < 0 else (value, vector)


def _radius_of_growing(A: Tensor) -> float:
    """A diverged trace can have thousands of latents, and one eigenvalue costs far less than the squarings."""
    if len(A) > LARGEST_DECOMPOSED and A.isfinite().all():
        with suppress(ArpackError):
            value, _ = _leading_eigenvector(A.cpu().numpy())
            return abs(value)
    return spectral_radius(A)


def affine_reasons(sae: Sae, affine: AffineMap, last: NDArray[np.float32], has_diverged: bool = False) -> Reasons:
    """What the map on a trace's final active set says of it. `last` is the trace's last finite state."""
    S, U, V, c, A = affine
    in_codes = affine.in_codes
    radius = _radius_of_growing(A) if has_diverged else spectral_radius(A)

    identity = torch.eye(len(A), dtype=A.dtype, device=A.device)
    solution, is_singular = torch.linalg.solve_ex((identity - A).T, c if in_codes else c @ V)
    fixed_point = (solution @ V if in_codes else solution) + sae.b_dec
    if is_singular or not fixed_point.isfinite().all() or abs(radius - 1) < MARGINAL:
        return Reasons(spectral_radius=radius)

    _, selected, values = sae(fixed_point.float()[None])
    reasons = Reasons(
        spectral_radius=radius,
        closed_form_norm=float(fixed_point.norm()),
        closed_form_distance=float((fixed_point.cpu() - torch.from_numpy(last)).norm()),
        closed_form_keeps_set=torch.equal(selected[values != 0], S),
    )
    if reasons.closed_form_keeps_set and radius < 1:
        # The square of the map's operator norm: below 1, it brings any two points of the ball closer.
        stretch = (U.T @ U) @ (V @ V.T) if in_codes else A @ A.T
        if spectral_radius(stretch) < 1:
            return replace(reasons, contraction_radius=_room(sae, fixed_point.float(), S))
    return reasons


def _room(sae: Sae, z: Tensor, S: Tensor) -> float | None:
    """How far z can move, at least, before any latent enters or leaves S."""
    if sae.activation == "groupmax":
        return None
    product = sae.W_enc @ (z - sae.shift)
    pre_activations = product + sae.b_enc
    lengths = sae.W_enc.norm(dim=1)
    is_active = torch.zeros_like(product, dtype=torch.bool).index_fill_(0, S, True)

    bar = product.new_zeros(()) if sae.threshold is None else sae.threshold.relu()
    is_full_top_k = sae.activation == "topk" and len(S) == sae.k < len(pre_activations)
    if is_full_top_k:
        runner_up = pre_activations[~is_active].max()
        if runner_up > 0:
            bar = (pre_activations[S].min() + runner_up) / 2

    above_bar = (pre_activations - bar) / lengths
    if sae.gain is not None and sae.b_mag is not None:
        magnitude_above_zero = (product * sae.gain + sae.b_mag) / (lengths * sae.gain)
        above_bar = above_bar.minimum(magnitude_above_zero)
    distances = above_bar.where(is_active, -above_bar).nan_to_num(torch.inf, torch.inf)
    return max(0.0, float(distances.min()))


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
