"""The eigenvectors that diverging traces follow, and each latent's part in them."""

from typing import NamedTuple

import torch
from torch import Tensor

from fpray.families.sae.active_sets import ActiveSets
from fpray.families.sae.affine import LargeMaps, SmallMaps, large_maps, small_maps
from fpray.families.sae.autoencoder import Sae
from fpray.families.sae.spectra import eigenvectors
from fpray.families.sae.theory import MARGINAL

LEAST_ALIGNMENT = 0.99
SAME_VALUE = 1e-4
"""The share by which the left and the right vector's eigenvalues may differ."""


class Modes(NamedTuple):
    """The leading eigenvector of the map on each of some sets."""

    growth: Tensor
    """The size of its eigenvalue. NaN where no one eigenvalue, or pair of conjugates, leads."""
    parts: Tensor
    """(sets, slots): each latent's participation factor, the product of its entries in the left and the right vector.

    They add up to 1, and no rescaling of a latent changes them.
    """
    directions: Tensor
    """(sets, width): among activations, as a complex unit vector."""

    def lead_to(self, directions: Tensor) -> Tensor:
        """Does each grow, and along its one of these unit vectors?"""
        alignments = (self.directions * directions).sum(1).abs()
        return (self.growth > 1) & (alignments > LEAST_ALIGNMENT)


@torch.no_grad()
def leading_modes(sae: Sae, sets: ActiveSets) -> Modes:
    """For the SAE's map on each of these sets."""
    sizes = sets.sizes().tolist()
    growth = sae.b_dec.new_empty(len(sizes), dtype=torch.float64)
    parts = growth.new_zeros(len(sizes), sets.slots)
    directions = growth.new_empty(len(sizes), len(sae.b_dec), dtype=torch.complex128)
    for small in small_maps(sae, sets, sizes):
        slots = small.c.shape[1]
        growth[small.rows], parts[small.rows, :slots], directions[small.rows] = _modes_of(small)
    if large := large_maps(sae, sets, sizes):
        growth[large.rows], by_latent, directions[large.rows] = _modes_of(large)
        their_sets = sets[large.rows]
        parts[large.rows] = by_latent.gather(1, their_sets.indices).double() * their_sets.is_active
    return Modes(growth, parts, directions)


def _modes_of(maps: SmallMaps | LargeMaps) -> Modes:
    transposed = maps.transposed
    left_start, right_start = maps.leading_directions()
    values, left = eigenvectors(lambda z: maps.decode(maps.encode(z)), left_start)
    right_values, right = eigenvectors(lambda z: transposed.decode(transposed.encode(z)), right_start)

    left_codes = torch.complex(maps.encode(left.real), maps.encode(left.imag))
    right_codes = torch.complex(transposed.encode(right.real), transposed.encode(right.imag))
    products = left_codes * right_codes
    totals = products.sum(1)
    are_of_one_value = (values - right_values).abs() <= SAME_VALUE * values.abs()
    are_at_right_angles = totals.abs() <= MARGINAL * products.abs().sum(1)
    growth = values.abs().where(are_of_one_value & ~are_at_right_angles, torch.nan)
    return Modes(growth, (products / totals[:, None]).real, left)
