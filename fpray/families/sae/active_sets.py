"""Which latents are active in each row of a batch. They stay on the SAE's device, and are compared there."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor
from torch.nn.functional import pad

from fpray.families.sae.autoencoder import SparseCode

VACANT = 2**31
"""Fills the slots after a row's active latents. No latent has so large a number."""
MIXERS = (0x2545F4914F6CDD1D, 0x5851F42D4C957F2D)
"""Two large odd numbers. Multiplying by them, with overflow, scatters neighbouring latents."""


def compacted(latents: Tensor, values: Tensor) -> SparseCode:
    """The code with each row's active latents first, in rising order, and `VACANT` after them."""
    rising, order = latents.long().where(values != 0, VACANT).sort()
    return SparseCode(rising, values.gather(1, order))


@dataclass
class ActiveSets:
    """A set of latents for each row. Both tensors are (rows, slots)."""

    latents: Tensor
    """As in a `compacted` code."""
    since: Tensor
    """The step from which each has been active."""

    @classmethod
    def of(cls, latents: Tensor) -> Self:
        """Sets without a past."""
        return cls(latents, torch.zeros_like(latents))

    def __getitem__(self, rows: Tensor) -> Self:
        return type(self)(self.latents[rows], self.since[rows])

    def __setitem__(self, rows: Tensor, sets: Self) -> None:
        slots = max(self.slots, sets.slots)
        self.latents = _widened(self.latents, slots).index_copy_(0, rows, _widened(sets.latents, slots))
        self.since = _widened(self.since, slots).index_copy_(0, rows, _widened(sets.since, slots))

    @property
    def slots(self) -> int:
        return self.latents.shape[1]

    @property
    def is_active(self) -> Tensor:
        """(rows, slots): does the slot hold a latent?"""
        return self.latents != VACANT

    @property
    def indices(self) -> Tensor:
        """`latents` with 0 in the vacant slots, so that weights can be looked up."""
        return self.latents.where(self.is_active, 0)

    def narrowed(self, slots: int) -> Self:
        """The same in fewer slots, which must be enough for the largest set."""
        slots = max(1, slots)
        return type(self)(self.latents[:, :slots], self.since[:, :slots])

    def sizes(self) -> Tensor:
        """How many latents each set has."""
        return self.is_active.sum(1)

    def followed_by(self, latents: Tensor, step: Tensor | int) -> Self:
        """The sets of the next step, which has these compacted latents."""
        is_shared, places = self._find(latents)
        return type(self)(latents, self.since.gather(1, places).where(is_shared, step))

    def shared_with(self, others: Self) -> Tensor:
        """How many latents each set has in common with the other of its row."""
        is_shared, _ = self._find(others.latents)
        return is_shared.sum(1)

    def equal(self, others: Self) -> Tensor:
        """Is each set the same as the other of its row?"""
        n_shared = self.shared_with(others)
        return (n_shared == self.sizes()) & (n_shared == others.sizes())

    def fingerprints(self) -> Tensor:
        """A hash of each set, by which it can be compared once its latents are gone."""
        mixed = (self.latents + 1) * MIXERS[0]
        mixed = (mixed ^ (mixed >> 32)) * MIXERS[1]
        mixed = mixed ^ (mixed >> 32)
        return mixed.where(self.is_active, 0).sum(1)

    def as_mask(self, n_latents: int) -> Tensor:
        """(rows, latents): is the latent in the row's set?"""
        with_one_for_vacant = self.latents.new_zeros(len(self.latents), n_latents + 1, dtype=torch.bool)
        return with_one_for_vacant.scatter_(1, self.latents.clamp_max(n_latents), True)[:, :n_latents]

    def _find(self, latents: Tensor) -> tuple[Tensor, Tensor]:
        """For each of these, whether its row's set has it, and if so in which slot."""
        places = torch.searchsorted(self.latents.contiguous(), latents.contiguous()).clamp_max(self.slots - 1)
        is_shared = (self.latents.gather(1, places) == latents) & (latents != VACANT)
        return is_shared, places


def _widened(tensor: Tensor, slots: int) -> Tensor:
    lacking = slots - tensor.shape[1]
    return pad(tensor, (0, lacking), value=VACANT) if lacking else tensor
