"""The latents that drive a divergence: their parts in the eigenvector that it follows, and what they promote."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import normalize

from fpray.families.sae.autoencoder import Sae
from fpray.families.sae.rows import DriverRow
from fpray.families.sae.system import Activation
from fpray.models.language.patching import Patching, Reading

MOST_DRIVERS = 20
PROMOTED_TOKENS = 5
LOOKED_UP_TOGETHER = 8
DOMINANCE = 100
"""A latent's direction is patched in at this many times an activation's norm, so that nothing else counts."""


class Drivers:
    """Writes the rows of one SAE's diverged traces. `reading` is any ordinary token's."""

    def __init__(self, sae: Sae, patcher: Patching, reading: Reading) -> None:
        self.sae = sae
        self.patcher = patcher
        self.reading = reading
        self.promoted: dict[int, list[list[str] | None]] = {}

    def of(self, input_id: int, path: Sequence[Activation], parts: NDArray[np.float64]) -> Iterator[DriverRow]:
        """`parts` has a number for each latent of the path's last state."""
        last_latents = path[-1].latents
        assert last_latents is not None
        places = np.argsort(-parts, kind="stable")[:MOST_DRIVERS]
        latents = last_latents[places]
        are_active = np.array([np.isin(latents, state.latents) for state in path[1:] if state.latents is not None])
        steps_unbroken = are_active[::-1].cumprod(0).sum(0)

        for latent, part, n_steps in zip(latents.tolist(), parts[places], steps_unbroken.tolist(), strict=True):
            yield DriverRow(
                input_id=input_id,
                latent=latent,
                part=part,
                entry_step=len(path) - n_steps,
                promoted_tokens=self._promoted_by(latent),
            )

    def _promoted_by(self, latent: int) -> list[str] | None:
        """Latents are looked up in fixed groups, so that no rounding depends on which others a worker has met."""
        group, place = divmod(latent, LOOKED_UP_TOGETHER)
        if group not in self.promoted:
            first = group * LOOKED_UP_TOGETHER
            self.promoted[group] = self._look_up(self.sae.W_dec[first : first + LOOKED_UP_TOGETHER])
        return self.promoted[group][place]

    def _look_up(self, directions: Tensor) -> list[list[str] | None]:
        """The tokens that the model favours most under each direction, as against under its opposite.

        In the residual stream that is the logit lens. It also holds where a direction has to pass a projection.
        """
        states = DOMINANCE * self.reading.z.float().norm() * normalize(directions)
        (logits,) = self.patcher.logits([self.reading], [torch.cat([states, -states])])
        under_each, under_its_opposite = logits.chunk(2)
        gains = under_each - under_its_opposite

        vocabulary = self.patcher.lm.vocabulary
        best = gains.topk(PROMOTED_TOKENS).indices.tolist()
        are_finite = gains.isfinite().all(1).tolist()
        return [
            [vocabulary[token] for token in tokens] if is_finite else None
            for tokens, is_finite in zip(best, are_finite, strict=True)
        ]
