"""The recursion on activations. A repeated set of latents is not a fixed point: the vector has to stay too."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from fpray.families.sae.autoencoder import Autoencoder
from fpray.recursion.loop import System, Trace

SAME = 1e-5
"""The largest relative step that counts as none. float32's floor is 4e-8, and 1e-2 lets diverging runs pass."""
RETURN = 1e-3
"""A cycle closes to within this share of its smallest step. A damped oscillation doesn't."""
ESCAPE = 1000


class State(NamedTuple):
    z: NDArray[np.float32]
    norm: float
    moved: float = math.nan
    """Its distance from the state before."""
    latents: NDArray[Any] | None = None
    """With `values`, the code that decoded to `z`. The first state has none."""
    values: NDArray[np.float32] | None = None
    repeats: bool = False
    """Are its latents those of the state before?"""


def start(z: NDArray[np.float32]) -> State:
    return State(z, float(np.linalg.norm(z.astype(np.float64))))


@dataclass(frozen=True)
class Reconstructing(System[State]):
    sae: Autoencoder
    device: torch.device
    norms: Sequence[float] | None = None
    """What to rescale each row to, if at all."""

    @torch.no_grad()
    def step(self, rows: Sequence[int], states: Sequence[State]) -> list[State]:
        z = torch.from_numpy(np.stack([state.z for state in states])).to(self.device)
        new, latents, values = self.sae(z)
        if self.norms is not None:
            wanted, now = z.new_tensor([self.norms[row] for row in rows]), new.double().norm(dim=1)
            new = (new * (wanted / now.where(now > 0, 1))[:, None]).float()
        norms, moves = new.double().norm(dim=1).tolist(), (new.double() - z).norm(dim=1).tolist()
        arrays = (tensor.cpu().numpy() for tensor in (new, latents, values))
        following = []
        for before, norm, moved, vector, slots, code in zip(states, norms, moves, *arrays, strict=True):
            active = code != 0
            repeats = math.isfinite(norm) and _equal(before.latents, slots[active])
            following.append(State(vector, norm, moved, slots[active], code[active], repeats))
        return following

    def returned(self, path: Sequence[State], earlier: int) -> bool:
        new, old = path[-1], path[earlier]
        # Against the first norm too, or a decay to zero would never end.
        near = SAME * max(new.norm, path[0].norm)
        if abs(new.norm - old.norm) > near or (earlier and not _equal(old.latents, new.latents)):
            return False
        if earlier == len(path) - 2:
            return new.moved <= near
        smallest = min(state.moved for state in path[earlier + 1 :])
        return start(new.z - old.z).norm <= min(near, RETURN * smallest)

    def empty(self, state: State) -> bool:
        return state.latents is not None and not len(state.latents)

    def diverged(self, path: Sequence[State]) -> bool:
        return not path[-1].norm <= ESCAPE * (path[0].norm or path[1].norm) or math.isinf(path[-1].norm)

    def follow(self, path: Sequence[State]) -> bool:
        """On to where the paper stops, for its Table 2."""
        return math.isfinite(path[-1].norm) and not any(state.repeats for state in path)


def _equal(latents: NDArray[Any] | None, others: NDArray[Any] | None) -> bool:
    return latents is not None and others is not None and latents.tobytes() == others.tobytes()


def support_repeat_step(trace: Trace[State]) -> int | None:
    """The paper's stopping step: the first whose latents are those of the step before."""
    states = [*trace.path, trace.closing] if trace.closing else trace.path
    found = next((k for k, state in enumerate(states) if state.repeats), None)
    # An input that comes back at once would have its latents again at step 2.
    return 2 if found is None and trace.period == 1 else found
