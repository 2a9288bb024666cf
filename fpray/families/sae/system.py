"""The recursion on activations. A step waits for the device a few times, however large its batch is."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from fpray.families.sae.active_sets import VACANT, ActiveSets, compacted
from fpray.families.sae.autoencoder import Autoencoder, SparseCode
from fpray.families.sae.returns import StateMarker, Trail, note_returns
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
        self.marker = StateMarker(z)
        self.first_norms = z.double().norm(dim=1)

        no_latents = torch.full((len(z), 1), VACANT, device=z.device)
        self.first_sets = ActiveSets.of(no_latents.clone())
        """The latents of each row's step 1."""
        self.last_sets = ActiveSets.of(no_latents.clone())
        """Those of the last finite state of each row's path."""

        norms = self.first_norms.tolist()
        marks = self.marker(z.double(), torch.arange(len(z), device=z.device))
        self.starts = [Activation(step=0, place=row, norm=norms[row], marks=marks[row]) for row in range(len(z))]
        self.trails = [Trail(start) for start in self.starts]

    def run(self, max_steps: int) -> list[Trace[Activation]]:
        """The trace of each row."""
        self.history.most = len(self.starts) * (1 + max_steps)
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

        following = self._measure(step, running, z, reconstruction, sets, previous_sets)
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
        self, step: int, rows: Tensor, z: Tensor, new: Tensor, sets: ActiveSets, previous_sets: ActiveSets
    ) -> list[Activation]:
        """The states of these rows that have the `new` vectors, which came from `z`."""
        places = self.history.append(new)
        precise = new.double()
        norms, moves = torch.stack([precise.norm(dim=1), (precise - z).norm(dim=1)]).tolist()
        marks = self.marker(precise, rows)
        shared = [previous_sets.shared_with(sets), self.first_sets[rows].shared_with(sets)]
        with_previous, with_first, sizes, fingerprints = torch.stack(
            [*shared, sets.sizes(), sets.fingerprints()]
        ).tolist()
        return [
            Activation(
                step=step,
                place=place,
                norm=norms[i],
                marks=marks[i],
                moved=moves[i],
                size=sizes[i],
                shared_with_previous=with_previous[i],
                shared_with_first=with_first[i],
                fingerprint=fingerprints[i],
            )
            for i, place in enumerate(places)
        ]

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
