"""What happens near a state: the search for a counterexample to robustness, and the explanation under noise."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from fpray.core.work import Failure
from fpray.families.features.properties import Robust, Stable
from fpray.families.features.system import Mask, Masking, overlap
from fpray.inputs.medium import Room
from fpray.models.classifiers.classifier import Classifier

RIVALS = 3


def counterexample(
    model: Classifier, x: Tensor, own: int, room: Room, ball: Robust, stream: np.random.RandomState
) -> int | None:
    """The class of some point near `x`, a batch of one, that is not `own`. None if the search finds none."""
    for points in _candidates(model, x, own, room, ball, stream):
        if others := [found for found in model.logits(points).argmax(1).tolist() if found != own]:
            return others[0]
    return None


def _candidates(
    model: Classifier, x: Tensor, own: int, room: Room, ball: Robust, stream: np.random.RandomState
) -> Iterator[Tensor]:
    movable = (room.unit > 0) & x.isfinite()
    down, up = (((bound - x) / room.unit).where(movable, 0).flatten(1) for bound in (room.low, room.high))
    corner = partial(_farthest, down=down.clamp_max(0), up=up.clamp_min(0), ball=ball)

    def moved(shifts: Tensor) -> Tensor:
        return x + shifts.view(-1, *x.shape[1:]) * room.unit

    if ball.samples:
        yield moved(corner(x.new_tensor(stream.standard_normal((ball.samples, x.numel())))))
    if not model.differentiable:
        return
    # Frank-Wolfe on the margin to each rival: every iterate is a mixture of points of the ball.
    ranked = model.logits(x)[0].argsort(descending=True, stable=True)
    rivals = ranked[ranked != own][:RIVALS]
    shifts = x.new_zeros(len(rivals), x.numel())
    for k in range(ball.steps):
        slopes = model.gradients(moved(shifts), rivals, lambda points: (z := model.net(points)) - z[:, own, None])
        shifts = shifts.lerp(corner((slopes * room.unit).nan_to_num(0, 0, 0).flatten(1)), 2 / (k + 2))
        yield moved(shifts)


def _farthest(directions: Tensor, down: Tensor, up: Tensor, ball: Robust) -> Tensor:
    """The shift that goes farthest in each direction, within the ball and between `down` and `up`."""
    sign = directions.sign()
    free, size = torch.where(sign > 0, up, -down).clamp_max(ball.radius) * sign.abs(), directions.abs()
    if ball.p == "inf":
        return sign * free
    if ball.p == 1:
        order = size.argsort(dim=1, descending=True, stable=True)
        ranked = free.gather(1, order)
        spent = (ball.radius - (ranked.cumsum(1) - ranked)).clamp_min(0).minimum(ranked)
        return sign * torch.zeros_like(free).scatter_(1, order, spent)
    # The longest multiple of the direction that, once clipped, is still within the radius.
    size = size / size.norm(dim=1, keepdim=True).clamp_min(1e-30)
    scale = torch.full_like(size[:, :1], ball.radius)
    for halving in range(20):
        longer = scale * 2 ** (8 / 2**halving)
        scale = torch.where((longer * size).minimum(free).norm(dim=1, keepdim=True) <= ball.radius, longer, scale)
    return sign * (scale * size).minimum(free)


def stability(system: Masking, row: int, mask: Mask, room: Room, wanted: Stable) -> float:
    """The least overlap between the explanation of a state, and that of the state with noise on what is left of it."""
    # What `max_removed` holds back would agree by construction.
    explainer = replace(system.explainer, settings=replace(system.explainer.settings, max_removed=None))
    copies, stream = system.of([row]), system.stream(row, "stable", mask)
    x, live, found = copies.cut.x, copies.cut.x != copies.cut.baseline, []
    for noise in (0, *stream.standard_normal((wanted.samples, *x.shape)) * wanted.noise):
        noisy = (x + x.new_tensor(noise) * room.unit * live).clamp(room.low.minimum(x), room.high.maximum(x))
        found += replace(copies, explainer=explainer, cut=replace(copies.cut, x=noisy)).step([0], [mask])
    masks = [each for each in found if not isinstance(each, Failure)]
    return min(overlap(masks[0], other) for other in masks[1:]) if len(masks) == len(found) else 0.0
