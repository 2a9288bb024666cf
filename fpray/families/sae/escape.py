"""Where a diverged trace is heading. When it crosses the bound, its direction is often still turning."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fpray.core.rows import Integers
from fpray.families.sae.autoencoder import Sae
from fpray.families.sae.system import Activation

MOST_FURTHER_STEPS = 300
SETTLED_TURN = 1e-3
"""A direction has settled once a step moves it, as a unit vector, by less than this."""
FAR_OUT = 1e7
"""At this many times the first norm, no bias counts in float32. So scaling back to it changes no direction."""


class Escape(NamedTuple):
    """The direction in which a trace leaves for good."""

    direction: NDArray[np.float64]
    latents: Integers
    """Those that are active out there."""
    entry_steps: Integers
    """For each, the step from which it stays active. It can lie beyond the trace's last."""


@torch.no_grad()
def escapes(sae: Sae, paths: Sequence[Sequence[Activation]]) -> list[Escape | None]:
    """Carry each of these finite paths on until it is far out, and its direction and latents stay. Or give None."""
    device = sae.W_enc.device
    z = torch.from_numpy(np.stack([path[-1].z for path in paths])).to(device)
    largest_norms = FAR_OUT * z.new_tensor([path[0].norm or 1 for path in paths], dtype=torch.float64)
    entries = [_entries(path) for path in paths]
    found: list[Escape | None] = [None] * len(paths)
    rows = list(range(len(paths)))

    for further_steps in range(MOST_FURTHER_STEPS):
        directions, norms = _directions_and_norms(z)
        are_far_out = (norms >= largest_norms[rows]).tolist()
        z = (directions * norms.minimum(largest_norms[rows])[:, None]).float()
        z, slot_latents, slot_values = sae(z)
        new_directions, _ = _directions_and_norms(z)
        turns = (new_directions - directions).norm(dim=1).tolist()
        all_latents = slot_latents.cpu().numpy()
        are_active = (slot_values != 0).cpu().numpy()

        going_on = []
        for place, row in enumerate(rows):
            before = entries[row]
            entries[row] = before.followed_by(all_latents[place][are_active[place]], len(paths[row]) + further_steps)
            has_settled = turns[place] < SETTLED_TURN and np.array_equal(entries[row].latents, before.latents)
            if has_settled and are_far_out[place]:
                found[row] = Escape(new_directions[place].cpu().numpy(), *before)
            elif np.isfinite(turns[place]):
                going_on.append(place)
        rows = [rows[place] for place in going_on]
        z = z[going_on]
        if not rows:
            break
    return found


class Entries(NamedTuple):
    """Some active latents, in rising order, and the step since which each has been active."""

    latents: Integers
    steps: Integers

    def followed_by(self, latents: Integers, step: int) -> "Entries":
        """The same for the next step, which has these latents."""
        steps = np.full(len(latents), step)
        _, places, places_before = np.intersect1d(latents, self.latents, assume_unique=True, return_indices=True)
        steps[places] = self.steps[places_before]
        return Entries(latents, steps)


def _entries(path: Sequence[Activation]) -> Entries:
    entries = Entries(np.zeros(0, np.int64), np.zeros(0, np.int64))
    for step, state in enumerate(path):
        if state.latents is not None:
            entries = entries.followed_by(state.latents, step)
    return entries


def _directions_and_norms(z: Tensor) -> tuple[Tensor, Tensor]:
    norms = z.double().norm(dim=1)
    return z / norms[:, None], norms
