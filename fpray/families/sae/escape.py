"""Where a diverged trace is heading. When it crosses the bound, its direction is often still turning."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from fpray.families.sae.active_sets import ActiveSets, compacted
from fpray.families.sae.autoencoder import Sae
from fpray.families.sae.states import Activation, last_finite
from fpray.families.sae.system import Reconstructing
from fpray.recursion.loop import Trace

MOST_FURTHER_STEPS = 300
SETTLED_TURN = 1e-3
"""A direction has settled once a step moves it, as a unit vector, by less than this."""
FAR_OUT = 1e7
"""At this many times the first norm, no bias counts in float32. So scaling back to it changes no direction."""


class Escapes(NamedTuple):
    """The directions in which some traces leave for good."""

    rows: list[int]
    """Those traces' rows in their recursion."""
    directions: Tensor
    sets: ActiveSets
    """The latents that are active out there. They may have entered beyond the trace's last step."""


@torch.no_grad()
def escapes(sae: Sae, system: Reconstructing, traces: Sequence[Trace[Activation]], rows: Sequence[int]) -> Escapes:
    """Carry these rows' traces on until they are far out, and their directions and latents stay. Some never do."""
    lasts = [last_finite(traces[row].path) for row in rows]
    z = system.history.at(lasts)
    sets = system.last_sets[torch.tensor(rows, device=z.device)]
    next_steps = torch.tensor([last.step + 1 for last in lasts], device=z.device)
    largest_norms = FAR_OUT * z.new_tensor([traces[row].path[0].norm or 1 for row in rows], dtype=torch.float64)

    have_settled = z.new_zeros(len(rows), dtype=torch.bool)
    running = torch.arange(len(rows), device=z.device)
    for further_steps in range(MOST_FURTHER_STEPS):
        directions, norms = _directions_and_norms(z[running])
        largest = largest_norms[running]
        reconstruction, latents, values = sae((directions * norms.minimum(largest)[:, None]).float())
        new_directions, _ = _directions_and_norms(reconstruction)
        turns = (new_directions - directions).norm(dim=1)

        before = sets[running]
        after = before.followed_by(compacted(latents, values).latents, next_steps[running, None] + further_steps)
        settle_now = (norms >= largest) & (turns < SETTLED_TURN) & after.equal(before)
        z[running] = reconstruction
        sets[running] = after
        have_settled[running] = settle_now
        running = running[~settle_now & turns.isfinite()]
        if len(running) == 0:
            break

    settled = have_settled.nonzero()[:, 0]
    directions, _ = _directions_and_norms(z[settled])
    return Escapes([rows[place] for place in settled.tolist()], directions, sets[settled])


def _directions_and_norms(z: Tensor) -> tuple[Tensor, Tensor]:
    norms = z.double().norm(dim=1)
    return z / norms[:, None], norms
