"""The recursion on activations. A repeated set of latents is not a fixed point: the vector has to stay too."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fpray.families.sae.autoencoder import Autoencoder
from fpray.recursion.loop import System, Trace

STEP_TOLERANCE = 1e-5
"""The largest relative step that counts as none. float32's floor is 4e-8, and 1e-2 lets diverging runs pass."""
CYCLE_TOLERANCE = 1e-3
"""A cycle closes to within this share of its smallest step. A damped oscillation doesn't."""
DIVERGED_GROWTH = 1000
"""A path has diverged once its norm is more than so many times its first."""
EARLIEST_REPEAT = 2
"""The first state has no latents, so step 1 can't repeat any."""


class Activation(NamedTuple):
    """A state of the recursion: the model's own activation, or a reconstruction of the state before."""

    z: NDArray[np.float32]
    norm: float
    moved: float = math.nan
    """Its distance from the state before."""
    latents: NDArray[np.int64] | None = None
    """The active ones of the code that decoded to `z`, in rising order. The first state has none."""
    values: NDArray[np.float32] | None = None
    """The value of each of those latents."""
    repeats: bool = False
    """Are its latents those of the state before?"""


def first_activation(z: NDArray[np.float32]) -> Activation:
    """The state that a trace starts from."""
    return Activation(z, _norm(z))


@dataclass(frozen=True)
class Reconstructing(System[Activation]):
    """Each step passes an activation through the SAE."""

    sae: Autoencoder
    device: torch.device
    norms: Sequence[float] | None = None
    """What to rescale each row to, if at all."""

    @torch.no_grad()
    def step(self, rows: Sequence[int], states: Sequence[Activation]) -> list[Activation]:
        stacked = np.stack([state.z for state in states])
        z = torch.from_numpy(stacked).to(self.device)
        reconstruction, latents, values = self.sae(z)
        if self.norms is not None:
            wanted_norms = z.new_tensor([self.norms[row] for row in rows])
            reconstruction = rescaled(reconstruction, wanted_norms)

        precise = reconstruction.double()
        norms = precise.norm(dim=1).tolist()
        moves = (precise - z).norm(dim=1).tolist()
        vectors = reconstruction.cpu().numpy()
        slot_latents = latents.cpu().numpy()
        slot_values = values.cpu().numpy()

        following = []
        for i, before in enumerate(states):
            is_active = slot_values[i] != 0
            active_latents = slot_latents[i][is_active]
            active_values = slot_values[i][is_active]
            repeats = math.isfinite(norms[i]) and _same_latents(before.latents, active_latents)
            following.append(Activation(vectors[i], norms[i], moves[i], active_latents, active_values, repeats))
        return following

    def returned(self, path: Sequence[Activation], earlier: int) -> bool:
        new = path[-1]
        old = path[earlier]
        # Relative to the first norm too, or a decay to zero would never end.
        tolerance = STEP_TOLERANCE * max(new.norm, path[0].norm)
        if abs(new.norm - old.norm) > tolerance:
            return False
        if earlier > 0 and not _same_latents(old.latents, new.latents):  # The first state has none to compare.
            return False

        is_step_before = earlier == len(path) - 2
        if is_step_before:
            return new.moved <= tolerance
        smallest_step = min(state.moved for state in path[earlier + 1 :])
        return _norm(new.z - old.z) <= min(tolerance, CYCLE_TOLERANCE * smallest_step)

    def empty(self, state: Activation) -> bool:
        return state.latents is not None and len(state.latents) == 0

    def diverged(self, path: Sequence[Activation]) -> bool:
        norm = path[-1].norm
        first_norm = path[0].norm if path[0].norm != 0 else path[1].norm
        is_bounded = math.isfinite(norm) and norm <= DIVERGED_GROWTH * first_norm
        return not is_bounded

    def follow(self, path: Sequence[Activation]) -> bool:
        """A diverged path goes on to where the paper stops, for its Table 2."""
        return math.isfinite(path[-1].norm) and not any(state.repeats for state in path)


def finite_part(path: Sequence[Activation]) -> Sequence[Activation]:
    """The path without a last state that has overflowed. Its first state always stays."""
    return [state for state in path if math.isfinite(state.norm)] or path[:1]


def support_repeat_step(trace: Trace[Activation]) -> int | None:
    """The paper's stopping step: the first whose latents are those of the step before."""
    states = trace.path if trace.closing is None else [*trace.path, trace.closing]
    for step, state in enumerate(states):
        if state.repeats:
            return step
    if trace.period == 1:  # The input came back at once, and the next step would have had the same latents.
        return EARLIEST_REPEAT
    return None


def _norm(vector: NDArray[np.float32]) -> float:
    return float(np.linalg.norm(vector.astype(np.float64)))


def rescaled(vectors: Tensor, wanted_norms: Tensor) -> Tensor:
    """The vectors with these norms. A vector of zeros stays one."""
    norms = vectors.double().norm(dim=1)
    factors = wanted_norms / norms.where(norms > 0, 1)
    return (vectors * factors[:, None]).float()


def _same_latents(latents: NDArray[np.int64] | None, others: NDArray[np.int64] | None) -> bool:
    return latents is not None and others is not None and latents.tobytes() == others.tobytes()
