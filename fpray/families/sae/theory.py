"""Appendix C: why a recursion settles or escapes, from the affine map on its last active set."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from fpray.families.sae.active_sets import ActiveSets, compacted
from fpray.families.sae.affine import large_maps, small_maps
from fpray.families.sae.autoencoder import Sae
from fpray.families.sae.spectra import by_squaring
from fpray.models.linear import dense

MARGINAL = 1e-5
"""How near 1 an eigenvalue's size may be before float32 can't tell."""


@dataclass
class Reasons:
    """What the theory says of a trace. `SaeTrace` has columns of these names, and says what each means."""

    spectral_radius: float | None = None
    closed_form_norm: float | None = None
    closed_form_distance: float | None = None
    closed_form_keeps_set: bool | None = None
    contraction_radius: float | None = None
    linear_verdict: str | None = None


@torch.no_grad()
def affine_reasons(sae: Sae, sets: ActiveSets, last: Tensor) -> list[Reasons]:
    """What the map on each trace's final set says of it. `last` has the traces' last finite states."""
    sizes = sets.sizes().tolist()
    radii, fixed_points = _radii_and_fixed_points(sae, sets, sizes)
    are_solved = fixed_points.isfinite().all(1) & ((radii - 1).abs() >= MARGINAL)
    fixed_points = fixed_points.where(are_solved[:, None], last)
    _, latents, values = sae(fixed_points.float())
    keep_their_sets = sets.equal(ActiveSets.of(compacted(latents, values).latents))

    attracting = (are_solved & keep_their_sets & (radii < 1)).nonzero()[:, 0]
    rooms = torch.full_like(radii, torch.nan)
    if len(attracting) > 0 and sae.activation != "groupmax":
        rooms[attracting] = _contraction_radii(sae, sets[attracting], fixed_points[attracting].float())

    norms = fixed_points.norm(dim=1)
    distances = (fixed_points - last).norm(dim=1)
    measured = torch.stack([radii, are_solved, norms, distances, keep_their_sets, rooms], dim=1)
    all_reasons = []
    for radius, is_solved, norm, distance, keeps_set, room in measured.tolist():
        reasons = Reasons(spectral_radius=_unless_nan(radius))
        if is_solved:
            reasons.closed_form_norm = norm
            reasons.closed_form_distance = distance
            reasons.closed_form_keeps_set = bool(keeps_set)
            reasons.contraction_radius = _unless_nan(room)
        all_reasons.append(reasons)
    return all_reasons


def _radii_and_fixed_points(sae: Sae, sets: ActiveSets, sizes: Sequence[int]) -> tuple[Tensor, Tensor]:
    """NaN stands for what could not be worked out, such as the fixed point on a large set."""
    radii = sae.b_dec.new_full((len(sizes),), torch.nan, dtype=torch.float64)
    fixed_points = radii.new_full((len(sizes), len(sae.b_dec)), torch.nan)
    for rows, U, V, c in small_maps(sae, sets, sizes):
        A = V @ U
        radii[rows] = by_squaring(A).radii
        identity = torch.eye(A.shape[1], dtype=A.dtype, device=A.device)
        codes, singularities = _solve(identity - A, c[:, None])
        points = (codes @ V)[:, 0] + sae.b_dec
        fixed_points[rows] = points.where(singularities[:, None] == 0, torch.nan)
    if large := large_maps(sae, sets, sizes):
        radii[large.rows] = large.leading().radii
    return radii, fixed_points


def _solve(A: Tensor, c: Tensor) -> tuple[Tensor, Tensor]:
    """Each x with x A = c, and for each a number that is 0 unless A is singular."""
    if not A.is_cpu:
        return torch.linalg.solve_ex(A, c, left=False)
    # With several threads, MKL fails or hangs on a batch of matrices of more than about 150 rows.
    solutions, singularities = zip(*map(partial(torch.linalg.solve_ex, left=False), A, c), strict=True)
    return torch.stack(solutions), torch.stack(singularities)


def _contraction_radii(sae: Sae, sets: ActiveSets, fixed_points: Tensor) -> Tensor:
    """The room around each attracting point, or NaN where its map stretches some direction."""
    stretches = fixed_points.new_full((len(fixed_points),), torch.nan, dtype=torch.float64)
    for rows, U, V, _ in small_maps(sae, sets, sets.sizes().tolist()):
        # The square of the map's operator norm: below 1, it brings any two points of the ball closer.
        stretches[rows] = by_squaring((U.mT @ U) @ (V @ V.mT)).radii
    return _room(sae, sets, fixed_points).double().where(stretches < 1, torch.nan)


def _room(sae: Sae, sets: ActiveSets, z: Tensor) -> Tensor:
    """How far each z can move, at least, before any latent enters or leaves its set."""
    product = dense(z - sae.shift, sae.W_enc)
    pre_activations = product + sae.b_enc
    lengths = sae.W_enc.norm(dim=1)
    is_active = sets.as_mask(len(lengths))

    bar = product.new_zeros(()) if sae.threshold is None else sae.threshold.relu()
    if sae.activation == "topk":
        weakest = pre_activations.where(is_active, torch.inf).amin(1, keepdim=True)
        runner_up = pre_activations.where(~is_active, -torch.inf).amax(1, keepdim=True)
        is_contested = (sets.sizes()[:, None] == sae.k) & (runner_up > 0)
        bar = torch.where(is_contested, (weakest + runner_up) / 2, bar)

    above_bar = (pre_activations - bar) / lengths
    if sae.gain is not None and sae.b_mag is not None:
        magnitude_above_zero = (product * sae.gain + sae.b_mag) / (lengths * sae.gain)
        above_bar = above_bar.minimum(magnitude_above_zero)
    distances = above_bar.where(is_active, -above_bar).nan_to_num(torch.inf, torch.inf)
    return distances.amin(1).clamp_min(0)


def _unless_nan(number: float) -> float | None:
    return None if math.isnan(number) else number
