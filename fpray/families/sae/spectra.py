"""The leading eigenvalues of a batch of linear maps, worked out on their device."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import normalize

SQUARINGS = 26
FEWEST_SQUARINGS = 10
SETTLED = 1e-12
"""The relative change of a power's norm below which more squarings would change nothing."""
BASIS_SIZE = 32
MOST_RESTARTS = 8
RESIDUAL = 1e-6
"""As a share of a map's output, this is as near to nothing as products in float32 come."""
REAL_TOLERANCE = 1e-5
"""A vector that a map turns by less than this is an eigenvector."""
PLANE_TOLERANCE = 1e-2


def irregular(width: int, device: torch.device) -> Tensor:
    """A vector that has a part of every eigenvector, and draws nothing from a random stream."""
    return torch.arange(1, 1 + width, dtype=torch.float64, device=device).sin()


class HighPower(NamedTuple):
    """What many squarings make of some matrices."""

    radii: Tensor
    """Each one's spectral radius."""
    matrices: Tensor
    """The powers, scaled to a norm of 1. Only the leading eigenvectors are left in them."""


def by_squaring(A: Tensor) -> HighPower:
    """Gelfand's |A^n|^(1/n) at n = 2^26, for matrices (batch, size, size) in float64. It is good to seven digits."""
    log_radii = A.new_zeros(len(A))
    previous_norms = A.new_zeros(len(A))
    for squarings in range(SQUARINGS + 1):
        if squarings > 0:
            A = A @ A
        norms = torch.linalg.matrix_norm(A).clamp_min(torch.finfo(A.dtype).tiny)
        A = A / norms[:, None, None]
        log_radii = log_radii.add(norms.log(), alpha=2**-squarings)

        # Once a power has settled, all later norms are this one, and their terms add up to its own.
        # Only all of them can show a radius below 1. To ask a GPU, the host would have to wait for it.
        if A.is_cpu and squarings >= FEWEST_SQUARINGS:
            have_settled = (log_radii > 0) & ((norms - previous_norms).abs() < SETTLED * norms)
            if have_settled.all():
                return HighPower(log_radii.add(norms.log(), alpha=2**-squarings).exp(), A)
        previous_norms = norms
    return HighPower(log_radii.exp(), A)


class Leading(NamedTuple):
    """What Arnoldi's method has found of some maps."""

    radii: Tensor
    """NaN where no eigenvalue stood out from the rest soon enough."""
    vectors: Tensor
    """A unit eigenvector of each. Where a pair of conjugates leads, it is some vector of their plane."""


def by_arnoldi(apply: Callable[[Tensor, Tensor], Tensor], n_maps: int, width: int, device: torch.device) -> Leading:
    """For maps that are too large to write down. `apply` takes the numbers of some, and a vector for each."""
    vectors = normalize(irregular(width, device).expand(n_maps, width))
    radii = vectors.new_full((n_maps,), torch.nan)
    open_maps = torch.arange(n_maps, device=device)
    for _ in range(MOST_RESTARTS):
        basis, H = _arnoldi(partial(apply, open_maps), vectors[open_maps])
        power = by_squaring(H[:, :-1])
        coordinates = normalize(power.matrices[:, :, 0])
        vectors[open_maps] = (coordinates[:, None] @ basis)[:, 0]

        residuals = H[:, -1, -1] * power.matrices[:, -1].norm(dim=1)
        are_found = residuals <= RESIDUAL * power.radii
        radii[open_maps] = power.radii.where(are_found, torch.nan)
        open_maps = open_maps[~are_found]
        if len(open_maps) == 0:
            break
    return Leading(radii, vectors)


def eigenvectors(apply: Callable[[Tensor], Tensor], vectors: Tensor) -> tuple[Tensor, Tensor]:
    """Each map's complex eigenvalue and unit eigenvector, from a unit vector that the map leads to.

    That is an eigenvector itself, or lies in the plane of two conjugates, of which that above the real axis is given.
    If it does neither, the eigenvalue is NaN.
    """
    basis, H = _arnoldi(apply, vectors, size=2)
    scale = torch.linalg.matrix_norm(H)
    # Within the plane of the vector and its image, the map is [[a, b], [c, d]].
    (a, b), (c, d), (_, out_of_plane) = H.permute(1, 2, 0)
    is_real = c <= REAL_TOLERANCE * scale
    discriminant = ((a - d) / 2) ** 2 + b * c
    is_pair = (discriminant < 0) & (out_of_plane <= PLANE_TOLERANCE * scale)

    of_pair = torch.complex((a + d) / 2, (-discriminant).sqrt()).where(is_pair, torch.nan)
    in_plane = (of_pair - d)[:, None] * basis[:, 0] + c[:, None] * basis[:, 1]
    return of_pair.where(~is_real, a), normalize(in_plane.where(~is_real[:, None], vectors))


def _arnoldi(apply: Callable[[Tensor], Tensor], starts: Tensor, size: int = BASIS_SIZE) -> tuple[Tensor, Tensor]:
    """An orthonormal basis of each start's first images, and the map in it. H's last row is what leaves the basis."""
    n_maps, width = starts.shape
    basis = starts.new_zeros(n_maps, size + 1, width)
    H = starts.new_zeros(n_maps, size + 1, size)
    basis[:, 0] = starts
    for column in range(size):
        known = basis[:, : column + 1]
        image = apply(basis[:, column])
        rest = image[:, None]
        for _ in range(2):  # Once leaves too much rounding.
            coordinates = rest @ known.mT
            rest = rest - coordinates @ known
            H[:, : column + 1, column] += coordinates[:, 0]

        lengths = rest[:, 0].norm(dim=1)
        is_new = lengths > RESIDUAL * image.norm(dim=1)
        H[:, column + 1, column] = lengths * is_new
        basis[:, column + 1] = (rest[:, 0] / lengths[:, None]).where(is_new[:, None], 0)
    return basis[:, :-1], H
