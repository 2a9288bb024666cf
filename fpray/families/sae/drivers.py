"""The latents that drive a divergence: their parts in the eigenvector that it follows, and what they promote."""

from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from fpray.families.sae import theory
from fpray.families.sae.autoencoder import Sae
from fpray.families.sae.escape import escapes
from fpray.families.sae.rows import DriverRow
from fpray.families.sae.system import Activation
from fpray.models.language.patching import Patching, Reading

MOST_DRIVERS = 20
REMEMBERED_MODES = 1024
"""Many traces escape on the same latents."""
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
        self.mode_of = lru_cache(maxsize=REMEMBERED_MODES)(self._mode_of)
        self.promoted: dict[int, list[list[str] | None]] = {}

    def of(self, paths: Mapping[int, Sequence[Activation]]) -> Iterator[DriverRow]:
        """The rows for these diverged paths, which are given by their inputs' ids."""
        if not paths:
            return
        for input_id, escape in zip(paths, escapes(self.sae, list(paths.values())), strict=True):
            mode = None if escape is None else self.mode_of(escape.latents.tobytes())
            if escape is None or mode is None or not mode.leads_to(escape.direction):
                continue
            for place in np.argsort(-mode.parts, kind="stable")[:MOST_DRIVERS]:
                latent = int(escape.latents[place])
                yield DriverRow(
                    input_id=input_id,
                    latent=latent,
                    part=mode.parts[place],
                    entry_step=int(escape.entry_steps[place]),
                    growth=mode.growth,
                    promoted_tokens=self._promoted_by(latent),
                )

    def _mode_of(self, latents: bytes) -> theory.Mode | None:
        return theory.leading_mode(theory.AffineMap.of(self.sae, np.frombuffer(latents, np.int64).copy()))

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

        best = gains.topk(PROMOTED_TOKENS).indices.tolist()
        are_finite = gains.isfinite().all(1).tolist()
        return [
            [self.patcher.lm.legible(token) for token in tokens] if is_finite else None
            for tokens, is_finite in zip(best, are_finite, strict=True)
        ]
