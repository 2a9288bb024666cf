"""The latents that drive a divergence: their parts in the eigenvector that it follows, and what they promote."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from numpy.typing import NDArray

from fpray.families.sae.autoencoder import Sae
from fpray.families.sae.rows import DriverRow
from fpray.families.sae.system import Activation
from fpray.models.language.patching import Patching, Reading

MOST_DRIVERS = 20
PROMOTED_TOKENS = 5
DOMINANCE = 100
"""A latent's direction is patched in at this many times an activation's norm, so that nothing else counts."""


class Drivers:
    """Writes the rows of one SAE's diverged traces. `reading` is any ordinary token's."""

    def __init__(self, sae: Sae, patcher: Patching, reading: Reading) -> None:
        self.sae = sae
        self.patcher = patcher
        self.reading = reading
        self.promoted: dict[int, list[str] | None] = {}

    def of(self, input_id: int, path: Sequence[Activation], parts: NDArray[np.float64]) -> Iterator[DriverRow]:
        """`parts` has a number for each latent of the path's last state."""
        last_latents = path[-1].latents
        assert last_latents is not None
        places = np.argsort(-parts, kind="stable")[:MOST_DRIVERS]
        latents = last_latents[places]
        are_active = np.array([np.isin(latents, state.latents) for state in path[1:] if state.latents is not None])
        steps_unbroken = are_active[::-1].cumprod(0).sum(0)

        self._look_up([latent for latent in latents.tolist() if latent not in self.promoted])
        for latent, part, n_steps in zip(latents.tolist(), parts[places], steps_unbroken.tolist(), strict=True):
            yield DriverRow(
                input_id=input_id,
                latent=latent,
                part=part,
                entry_step=len(path) - n_steps,
                promoted_tokens=self.promoted[latent],
            )

    def _look_up(self, latents: list[int]) -> None:
        """The tokens that the model favours most under a latent's direction, as against under its opposite.

        In the residual stream that is the logit lens. It also holds where the direction has to pass a projection.
        """
        size = DOMINANCE * self.reading.z.float().norm()
        for latent in latents:  # One at a time, so that its tokens don't depend on which others came with it.
            direction = torch.nn.functional.normalize(self.sae.W_dec[latent], dim=0)
            (logits,) = self.patcher.logits([self.reading], [size * torch.stack([direction, -direction])])
            gains = logits[0] - logits[1]
            tokens = [self.patcher.lm.vocabulary[token] for token in gains.topk(PROMOTED_TOKENS).indices.tolist()]
            self.promoted[latent] = tokens if gains.isfinite().all() else None
