"""The latents that drive a divergence: their parts in the eigenvector that it follows, and what they promote."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import normalize

from fpray.families.sae.active_sets import VACANT
from fpray.families.sae.autoencoder import Sae
from fpray.families.sae.escape import Escapes
from fpray.families.sae.modes import leading_modes
from fpray.families.sae.rows import DriverRow
from fpray.models.language.patching import Patching, Reading

MOST_DRIVERS = 20
PROMOTED_TOKENS = 5
DOMINANCE = 100
"""A latent's direction is patched in at this many times an activation's norm, so that nothing else counts."""


def drivers(sae: Sae, escapes: Escapes, input_ids: Sequence[int]) -> list[DriverRow]:
    """The rows for these escapes, as yet without `promoted_tokens`. `input_ids` are those of the whole recursion."""
    if not escapes.rows:
        return []
    sets = escapes.sets
    modes = leading_modes(sae, sets)
    ranked = modes.parts.where(sets.is_active, -torch.inf).sort(descending=True, stable=True)
    slots = ranked.indices[:, :MOST_DRIVERS]
    latents = sets.latents.gather(1, slots).tolist()
    parts = modes.parts.gather(1, slots).tolist()
    entry_steps = sets.since.gather(1, slots).tolist()
    growth = modes.growth.tolist()

    rows = []
    for place, is_followed in enumerate(modes.lead_to(escapes.directions).tolist()):
        input_id = input_ids[escapes.rows[place]]
        for latent, part, entry_step in zip(latents[place], parts[place], entry_steps[place], strict=True):
            if is_followed and latent != VACANT:
                rows.append(
                    DriverRow(input_id=input_id, latent=latent, part=part, entry_step=entry_step, growth=growth[place])
                )
    return rows


def add_promoted_tokens(rows: Sequence[DriverRow], sae: Sae, patcher: Patching, reading: Reading) -> None:
    """Look these rows' latents up, at any ordinary token's `reading`.

    Nothing is kept for the next shard, whose rounding would then depend on which shards the worker has had.
    """
    latents = sorted({row.latent for row in rows})
    at_once = patcher.lm.logits_per_batch // 2
    promoted: dict[int, list[str] | None] = {}
    for start in range(0, len(latents), at_once):
        some = latents[start : start + at_once]
        promoted.update(zip(some, _promoted_by(sae.W_dec[some], patcher, reading), strict=True))
    for row in rows:
        row.promoted_tokens = promoted[row.latent]


def _promoted_by(directions: Tensor, patcher: Patching, reading: Reading) -> list[list[str] | None]:
    """The tokens that the model favours most under each direction, as against under its opposite.

    In the residual stream that is the logit lens. It also holds where a direction has to pass a projection.
    """
    states = DOMINANCE * reading.z.float().norm() * normalize(directions)
    (logits,) = patcher.logits([reading], [torch.cat([states, -states])])
    under_each, under_its_opposite = logits.chunk(2)
    gains = under_each - under_its_opposite

    best = gains.topk(PROMOTED_TOKENS).indices.tolist()
    are_finite = gains.sum(1).isfinite().tolist()
    return [
        [patcher.lm.legible(token) for token in tokens] if is_finite else None
        for tokens, is_finite in zip(best, are_finite, strict=True)
    ]
