"""What happens near a state: the search for a counterexample to robustness, and the explanation under noise."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from fpray.core.rows import Mask
from fpray.core.work import Failure
from fpray.families.features.properties import Robust, Stable
from fpray.families.features.system import Masking, overlap
from fpray.inputs.medium import Room, continuous
from fpray.models.classifiers.classifier import Classifier

RIVALS = 3
"""How many of the other classes the gradient attack aims at."""
BISECTIONS = 20
FIRST_STRIDE = 8
"""In octaves: the bisection for a shift's length tries this much longer first, and then half as much each time."""
SHORTEST_DIRECTION = 1e-30


def room_around(model: Classifier, x: Tensor) -> Room:
    """How this batch may be perturbed. A model of text is refused."""
    return continuous(model.medium, "properties", "`robust` and `stable` are").room(x)


@dataclass(frozen=True)
class Ball:
    """The shifts of one input that are within a radius, and leave it a valid input. They are in the user's units."""

    radius: float
    p: int | str
    down: Tensor
    """(1, values): how far each value can go down, as a number that is zero or negative."""
    up: Tensor

    def farthest(self, directions: Tensor) -> Tensor:
        """The shift that goes farthest in each of these directions."""
        sign = directions.sign()
        lengths = directions.abs()
        free = torch.where(sign > 0, self.up, -self.down).clamp_max(self.radius) * sign.abs()
        if self.p == "inf":
            return sign * free
        if self.p == 1:
            return sign * self._spend_on_largest(lengths, free)
        return sign * self._longest_multiple(lengths, free)

    def _spend_on_largest(self, lengths: Tensor, free: Tensor) -> Tensor:
        order = lengths.argsort(dim=1, descending=True, stable=True)
        ranked_free = free.gather(1, order)
        spent_before = ranked_free.cumsum(1) - ranked_free
        spent = (self.radius - spent_before).clamp_min(0).minimum(ranked_free)
        return torch.zeros_like(free).scatter_(1, order, spent)

    def _longest_multiple(self, lengths: Tensor, free: Tensor) -> Tensor:
        """The longest multiple of the direction that, once clipped, is still within the radius."""
        unit_lengths = lengths / lengths.norm(dim=1, keepdim=True).clamp_min(SHORTEST_DIRECTION)
        scale = torch.full_like(unit_lengths[:, :1], self.radius)
        for bisection in range(BISECTIONS):
            longer = scale * 2 ** (FIRST_STRIDE / 2**bisection)
            fits = (longer * unit_lengths).minimum(free).norm(dim=1, keepdim=True) <= self.radius
            scale = torch.where(fits, longer, scale)
        return (scale * unit_lengths).minimum(free)


def counterexample(
    model: Classifier, x: Tensor, prediction: int, robust: Robust, stream: np.random.RandomState
) -> int | None:
    """The class of some point near `x`, a batch of one, that is not `prediction`. None if the search finds none."""
    for points in _candidates(model, x, prediction, robust, stream):
        for point_class in model.logits(points).argmax(1).tolist():
            if point_class != prediction:
                return point_class
    return None


def _candidates(
    model: Classifier, x: Tensor, prediction: int, robust: Robust, stream: np.random.RandomState
) -> Iterator[Tensor]:
    """Random points on the ball's edge, and then the iterates of a gradient attack."""
    room = room_around(model, x)
    movable = (room.unit > 0) & x.isfinite()
    down = ((room.low - x) / room.unit).where(movable, 0).flatten(1).clamp_max(0)
    up = ((room.high - x) / room.unit).where(movable, 0).flatten(1).clamp_min(0)
    ball = Ball(robust.radius, robust.p, down, up)

    def moved(shifts: Tensor) -> Tensor:
        return x + shifts.view(-1, *x.shape[1:]) * room.unit

    def margins(points: Tensor) -> Tensor:
        logits = model.net(points)
        return logits - logits[:, prediction, None]

    if robust.samples:
        directions = x.new_tensor(stream.standard_normal((robust.samples, x.numel())))
        yield moved(ball.farthest(directions))
    if not model.differentiable:
        return

    # Frank-Wolfe on the margin to each rival: every iterate is a mixture of points of the ball.
    ranked_classes = model.logits(x)[0].argsort(descending=True, stable=True)
    rivals = ranked_classes[ranked_classes != prediction][:RIVALS]
    shifts = x.new_zeros(len(rivals), x.numel())
    for k in range(robust.steps):
        slopes = model.gradients(moved(shifts), rivals, margins) * room.unit
        corners = ball.farthest(slopes.nan_to_num(0, 0, 0).flatten(1))
        shifts = shifts.lerp(corners, 2 / (k + 2))
        yield moved(shifts)


def stability(model: Classifier, system: Masking, mask: Mask, stable: Stable) -> float:
    """The least overlap between the explanation of a state, and that of the state with noise on what is left of it.

    The system has one row. An explanation that fails overlaps with nothing.
    """
    # What `max_removed` holds back would agree by construction.
    explainer = replace(system.explainer, settings=replace(system.explainer.settings, max_removed=None))
    x = system.cut.x
    room = room_around(model, x)
    low, high = room.low.minimum(x), room.high.maximum(x)
    noises = system.stream(0, "stable", mask).standard_normal((stable.samples, *x.shape)) * stable.noise

    explanations = []
    for noise in (0, *noises):
        push = (x.new_tensor(noise) * room.unit).where(x != system.cut.baseline, 0)
        noisy_cut = replace(system.cut, x=(x + push).clamp(low, high))
        (explanation,) = replace(system, explainer=explainer, cut=noisy_cut).step([0], [mask])
        if isinstance(explanation, Failure):
            return 0.0
        explanations.append(explanation)
    clean, *noisy = explanations
    return min(overlap(clean, other) for other in noisy)
