"""An SAE on the active sets of a batch.

While its active set S stays the same an SAE is affine, z -> (z - shift) U V + b V + b_dec, where U and V
are the encoder's columns and the decoder's rows for S. Codes follow a -> a V U + c.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple, Self

import torch
from torch import Tensor
from torch.nn.functional import normalize

from fpray.families.sae.active_sets import ActiveSets
from fpray.families.sae.autoencoder import Sae
from fpray.families.sae.rows import MOST_SOLVED
from fpray.families.sae.spectra import Leading, by_arnoldi, by_squaring, irregular
from fpray.models.linear import dense

NUMBERS_ON_CPU = 1 << 18
NUMBERS_ON_GPU = 1 << 27
"""How many numbers the U of a group of small maps may have."""
ALL = slice(None)


class SmallMaps(NamedTuple):
    """The maps on some small sets, written out in float64. A vacant slot has zeros."""

    rows: Tensor
    """The places of these sets among all."""
    U: Tensor
    """(sets, width, slots)"""
    V: Tensor
    """(sets, slots, width)"""
    c: Tensor
    """(sets, slots)"""

    @classmethod
    def of(cls, sae: Sae, sets: ActiveSets, rows: Tensor) -> Self:
        S = sets.indices
        gains = sets.is_active.double()
        b = sae.b_enc[S]
        if sae.gain is not None and sae.b_mag is not None:
            gains = gains * sae.gain[S]
            b = sae.b_mag[S]
        U = (sae.W_enc[S] * gains[:, :, None]).mT
        V = sae.W_dec[S].double() * sets.is_active[:, :, None]
        c = (sae.b_dec - sae.shift).double() @ U + b * sets.is_active
        return cls(rows, U, V, c)

    @property
    def transposed(self) -> Self:
        return self._replace(U=self.V.mT, V=self.U.mT)

    def encode(self, vectors: Tensor) -> Tensor:
        """z U, for one vector of each map."""
        return (vectors[:, None] @ self.U)[:, 0]

    def decode(self, codes: Tensor) -> Tensor:
        """a V"""
        return (codes[:, None] @ self.V)[:, 0]

    def leading_directions(self) -> tuple[Tensor, Tensor]:
        """The unit vectors that the maps lead to, and those that their transposes do."""
        P = by_squaring(self.V @ self.U).matrices
        start = irregular(P.shape[1], P.device)
        return normalize(self.decode(start @ P)), normalize(self.transposed.decode(P @ start))


def small_maps(sae: Sae, sets: ActiveSets, sizes: Sequence[int]) -> Iterator[SmallMaps]:
    """For those of the sets that are small, in groups of like size that fit into memory."""
    small = [row for row, size in enumerate(sizes) if size <= MOST_SOLVED]
    small.sort(key=lambda row: sizes[row], reverse=True)
    all_rows = torch.tensor(small, dtype=torch.long, device=sae.W_enc.device)
    most_numbers = NUMBERS_ON_CPU if sae.W_enc.is_cpu else NUMBERS_ON_GPU
    start = 0
    while start < len(small):
        slots = max(1, sizes[small[start]])
        count = max(1, most_numbers // (slots * max(slots, sae.W_enc.shape[1])))
        rows = all_rows[start : start + count]
        yield SmallMaps.of(sae, sets.narrowed(slots)[rows], rows)
        start += count


class LargeMaps(NamedTuple):
    """The maps z -> z U V on some large sets. They are applied through the SAE's own weights, and never written out."""

    rows: Tensor
    """The places of these sets among all."""
    W_in: Tensor
    gains_in: Tensor
    """(sets, latents): 0 for a latent that is not in the set."""
    W_out: Tensor
    gains_out: Tensor

    @property
    def transposed(self) -> Self:
        return type(self)(self.rows, self.W_out, self.gains_out, self.W_in, self.gains_in)

    def encode(self, vectors: Tensor, which: Tensor | slice = ALL) -> Tensor:
        """z U, with a column for every latent."""
        return dense(vectors.float(), self.W_in) * self.gains_in[which]

    def decode(self, codes: Tensor, which: Tensor | slice = ALL) -> Tensor:
        """a V"""
        return ((codes * self.gains_out[which]) @ self.W_out).double()

    def leading(self) -> Leading:
        """Each map's spectral radius, and the direction that it leads to."""

        def apply(which: Tensor, vectors: Tensor) -> Tensor:
            return self.decode(self.encode(vectors, which), which)

        return by_arnoldi(apply, len(self.rows), self.W_in.shape[1], self.W_in.device)

    def leading_directions(self) -> tuple[Tensor, Tensor]:
        """The unit vectors that the maps lead to, and those that their transposes do."""
        return self.leading().vectors, self.transposed.leading().vectors


def large_maps(sae: Sae, sets: ActiveSets, sizes: Sequence[int]) -> LargeMaps | None:
    """For those of the sets that are large, if there are any."""
    large = [row for row, size in enumerate(sizes) if size > MOST_SOLVED]
    if not large:
        return None
    rows = torch.tensor(large, device=sae.W_enc.device)
    is_active = sets[rows].as_mask(len(sae.W_enc))
    gains = is_active if sae.gain is None else is_active * sae.gain
    return LargeMaps(rows, sae.W_enc, gains, sae.W_dec, is_active)
