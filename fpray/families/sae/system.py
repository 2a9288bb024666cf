"""The recursion on activations. A step waits for the device a few times, however large its batch is."""

import math
from collections.abc import Sequence
from itertools import repeat

import torch
from torch import Tensor

from fpray.families.sae.active_sets import VACANT, ActiveSets, compacted
from fpray.families.sae.autoencoder import Autoencoder, SparseCode
from fpray.families.sae.returns import Trail, marking_directions, note_returns
from fpray.families.sae.states import Activation, History
from fpray.recursion.loop import System, Trace, recurse

DIVERGED_GROWTH = 1000
"""A path has diverged once its norm is more than so many times its first."""


class Reconstructing(System[Activation]):
    """Each step passes an activation through the SAE. It serves one recursion, from the rows of `z`.

    With `rescale`, each state is brought back to its first norm. A state keeps its latents if it has at most `stored`.
    """

    def __init__(self, sae: Autoencoder, z: Tensor, *, rescale: bool = False, stored: float = 0) -> None:
        self.sae = sae
        self.rescale = rescale
        self.stored = stored
        self.device = z.device
        self.history = History(z)
        self.directions = marking_directions(z.shape[1], z.device)
        self.first_norms = z.double().norm(dim=1)

        no_latents = torch.full((len(z), 1), VACANT, device=z.device)
        self.first_sets = ActiveSets.of(no_latents.clone())
        """The latents of each row's step 1."""
        self.last_sets = ActiveSets.of(no_latents.clone())
        """Those of the last finite state of each row's path."""

        marks = (z.double() @ self.directions).tolist()
        self.starts = [Activation(0, row, norm, marks[row]) for row, norm in enumerate(self.first_norms.tolist())]
        self.trails = [Trail(start) for start in self.starts]

    def run(self, max_steps: int) -> list[Trace[Activation]]:
        """The trace of each row."""
        return recurse(self, self.starts, max_steps)

    @torch.no_grad()
    def step(self, rows: Sequence[int], states: Sequence[Activation]) -> list[Activation]:
        step = states[0].step + 1
        running = self._on_device(rows)
        z = self.history.at(states)
        reconstruction, latents, values = self.sae(z)
        if self.rescale:
            reconstruction = rescaled(reconstruction, self.first_norms[running].float())
        code = compacted(latents, values)
        previous_sets = self.last_sets[running]
        sets = previous_sets.followed_by(code.latents, step)
        if step == 1:
            self.first_sets = sets

        following = self._measure(step, z, reconstruction, sets, previous_sets, self.first_sets[running])
        self._store_latents(following, code)
        for before, new in zip(states, following, strict=True):
            _carry_on(before, new)
        within_bound = [
            (self.trails[row], new) for row, new in zip(rows, following, strict=True) if not new.has_diverged
        ]
        note_returns(within_bound, self.history)

        staying = [place for place, new in enumerate(following) if math.isfinite(new.norm) and new.period is None]
        staying_places = self._on_device(staying)
        self.last_sets[running[staying_places]] = sets[staying_places]
        return following

    def period(self, path: Sequence[Activation]) -> int | None:
        return path[-1].period

    def empty(self, state: Activation) -> bool:
        return state.step > 0 and state.size == 0

    def diverged(self, path: Sequence[Activation]) -> bool:
        return path[-1].has_diverged

    def follow(self, path: Sequence[Activation]) -> bool:
        """A diverged path goes on to where the paper stops, for its Table 2."""
        return math.isfinite(path[-1].norm) and not path[-1].has_repeated

    def _measure(
        self, step: int, z: Tensor, new: Tensor, sets: ActiveSets, previous_sets: ActiveSets, first_sets: ActiveSets
    ) -> list[Activation]:
        """The states that have the `new` vectors, which came from `z`."""
        precise = new.double()
        norms, moves = torch.stack([precise.norm(dim=1), (precise - z).norm(dim=1)]).tolist()
        marks = (precise @ self.directions).tolist()
        counts = [sets.sizes(), previous_sets.shared_with(sets), first_sets.shared_with(sets), sets.fingerprints()]
        places = self.history.append(new)
        # The columns are in the order of the fields.
        return list(map(Activation, repeat(step), places, norms, marks, moves, *torch.stack(counts).tolist()))

    def _store_latents(self, states: Sequence[Activation], code: SparseCode) -> None:
        sizes = [state.size for state in states if state.size <= self.stored]
        if not sizes:
            return
        latents = code.latents[:, : max(sizes)].contiguous().cpu().numpy()
        values = code.values[:, : max(sizes)].double().cpu().numpy()
        for row, state in enumerate(states):
            if state.size <= self.stored:
                state.latents = latents[row, : state.size]
                state.values = values[row, : state.size]

    def _on_device(self, numbers: Sequence[int]) -> Tensor:
        return torch.tensor(numbers, dtype=torch.long, device=self.device)


def _carry_on(before: Activation, new: Activation) -> None:
    """Give a new state what follows from its path."""
    is_finite = math.isfinite(new.norm)
    new.repeats = is_finite and before.step > 0 and new.size == before.size == new.shared_with_previous
    new.has_repeated = before.has_repeated or new.repeats

    # A path from zero is measured by its step 1.
    new.bound = before.bound if before.step > 0 else DIVERGED_GROWTH * (before.norm or new.norm)
    is_bounded = is_finite and new.norm <= new.bound
    new.has_diverged = before.has_diverged or not is_bounded


def rescaled(vectors: Tensor, wanted_norms: Tensor) -> Tensor:
    """The vectors with these norms. A vector of zeros stays one."""
    norms = vectors.double().norm(dim=1)
    factors = wanted_norms / norms.where(norms > 0, 1)
    return (vectors * factors[:, None]).float()
