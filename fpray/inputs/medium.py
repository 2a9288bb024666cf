"""A medium is a kind of input: image, text or table. It alone knows how to decode, cut, mask and measure that kind."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import replace
from typing import Any, ClassVar, Generic, NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor

from fpray.core.errors import JobError
from fpray.core.rows import Integers, Mask
from fpray.core.work import Failure
from fpray.inputs.cut import Cut
from fpray.inputs.cutting import Baseline, Cutting, Features, Grain

Decoded = TypeVar("Decoded")
"""One input after decoding, and before it is cut: an array of pixels, a text's tokens, or a row's values."""
Draw = Callable[[int, str], list[Any]]
"""From a count and a purpose, to a seeded sample of the background's stored inputs."""


class Description(NamedTuple):
    """What a reader needs to know of an input to make sense of its masks."""

    text: str | None = None
    features: list[str] | None = None
    """Each feature in words."""
    segments: Integers | None = None
    """Each pixel's feature, where the settings alone don't tell."""


class Snapshot(NamedTuple):
    """An input and its baseline as PNG. With a mask, they give any of its states."""

    image: bytes
    baseline: bytes


class Places(NamedTuple):
    """An input's parts under names that other inputs share, so that masks can be averaged over inputs."""

    names: list[str]
    numbers: Integers
    """For each element, the position of its place in `names`. An element is a pixel, a word or a column."""
    features: Integers
    """For each element, its feature."""


class Room(NamedTuple):
    """How an input may be perturbed. Each tensor broadcasts to it."""

    unit: Tensor
    """What the network sees of a change of 1 in the user's units. It is zero where a value can't move."""
    low: Tensor
    high: Tensor


class OtherBaseline(NamedTuple):
    """A baseline that is given as a value, and not by name."""

    its_type: type
    title: str


class Medium(ABC, Generic[Decoded]):
    """How one model's inputs reach it, and how parts of them are taken away."""

    title: ClassVar[str]
    """What messages call such inputs."""
    features: ClassVar[tuple[Features, ...]]
    """The ways to cut them. The first is the default."""
    baselines: ClassVar[tuple[Baseline, ...]]
    """What can stand in for a removed feature. The first is the default."""
    other_baseline: ClassVar[OtherBaseline | None] = None
    described_by: ClassVar[tuple[str, ...]]
    """The fields of `Description` that `describe` can fill in."""
    donor_pool: ClassVar[int] = 200
    """How many inputs are drawn to choose donors from. Every worker holds them all."""
    blank_is_filled: ClassVar[bool] = True
    """Does a donor also fill the features that equalled the baseline to begin with?"""
    pictured: ClassVar[bool] = False
    """Is a state shown as a picture, from a `snapshot`? Otherwise it is shown as the text of `what_is_left`."""

    @property
    @abstractmethod
    def identity(self) -> str:
        """All about it that decides results. It is hashed into experiments' ids, so its wording must never change."""

    @abstractmethod
    def decode(self, stored: Any) -> Decoded | Failure:
        """From an input as its source stores it."""

    def decodable(self, stored_inputs: Iterable[Any]) -> list[Decoded]:
        """Those of these inputs that can be decoded, decoded."""
        results = map(self.decode, stored_inputs)
        return [decoded for decoded in results if not isinstance(decoded, Failure)]

    def batch_key(self, decoded: Decoded) -> Hashable:
        """Inputs with equal keys can be cut and run as one batch."""
        return None

    def batch_title(self, x: Tensor) -> str:
        """What a message calls a batch that the network has failed on."""
        return f"{len(x)} inputs"

    def with_defaults(self, cutting: Cutting, grain: Grain) -> Cutting:
        """The cutting with its defaults written out. One that is not for this medium is refused."""
        features = cutting.features or self.features[0]
        if features not in self.features:
            raise JobError(f"explainer.features: for {self.title}, choose from: {', '.join(self.features)}.")

        baseline = self.baselines[0] if cutting.baseline is None else cutting.baseline
        other = self.other_baseline
        is_usable_value = other is not None and isinstance(baseline, other.its_type)
        if baseline not in self.baselines and not is_usable_value:
            choices = [str(choice) for choice in self.baselines]
            if other:
                choices.append(other.title)
            raise JobError(f"explainer.baseline: for {self.title}, choose from: {', '.join(choices)}.")
        return replace(cutting, features=features, baseline=baseline)

    def fitted(self, cutting: Cutting, draw: Draw) -> Cutting:
        """The cutting with whatever it has to learn from the data."""
        return cutting

    @abstractmethod
    def cut(self, inputs: Sequence[Decoded], cutting: Cutting, device: str, dtype: torch.dtype) -> Cut:
        """A batch as the network receives it, cut into features once for all steps."""

    @abstractmethod
    def received(self, inputs: Sequence[Decoded], device: str, dtype: torch.dtype) -> Tensor:
        """A batch as the network receives it, and not cut."""

    def filling(self, decoded: Decoded, donor: Decoded, second_donor: Decoded) -> Decoded:
        """What other inputs give for each place of this one. By default it is the donor as it stands."""
        return donor

    def elsewhere(self, mask: Mask, live: Mask, cutting: Cutting, stream: np.random.RandomState, count: int) -> Mask:
        """`count` chance masks, each moved round the ring of live features. All those are then equally often kept."""
        ring = self.ring(live, cutting)
        moved = np.zeros((count, len(mask)), bool)
        for one, share in zip(moved, stream.random(count), strict=True):
            one[ring] = np.roll(mask[ring], int(share * len(ring)))
        return moved

    def ring(self, live: Mask, cutting: Cutting) -> Integers:
        """The live features, in an order along which a mask can move and keep its shape."""
        return np.flatnonzero(live)

    @abstractmethod
    def places(self, decoded: Decoded, segments: Tensor) -> Places:
        """`segments` is this input's part of `Cut.segments`."""

    def shares(self, cut: Cut) -> Tensor:
        """(batch, features): each feature's share of its input. By default all have the same."""
        exists = cut.sizes() > 0
        return exists.double() / cut.n_features[:, None]

    @abstractmethod
    def natural(self, decoded: Decoded, x: Tensor, mask: Mask) -> Any:
        """A state as its owner would write it, for a property of theirs. `x` is that state as the network gets it."""

    @abstractmethod
    def describe(self, decoded: Decoded, cutting: Cutting, segments: Tensor) -> Description:
        """`segments` is this input's part of `Cut.segments`."""

    def what_is_left(self, decoded: Decoded, mask: Mask) -> str | None:
        """A state in words, for a medium that is not pictured."""
        return None

    def snapshot(self, x: Tensor, baseline: Tensor) -> Snapshot:
        """One input and its baseline, for a medium that is pictured."""
        raise NotImplementedError


class ContinuousMedium(Medium[Decoded]):
    """A medium whose inputs can be moved a little, and so have distances. Text is not one."""

    @abstractmethod
    def room(self, x: Tensor) -> Room:
        """How this batch may be perturbed."""

    @abstractmethod
    def shifted(self, decoded: Decoded, change: Tensor) -> Decoded:
        """The input that reaches the network with this change, which is a batch of one."""

    @abstractmethod
    def vectors(self, x: Tensor) -> Tensor:
        """(batch, width), on the CPU: points whose Euclidean distances are the inputs', in the user's units."""


def continuous(medium: Medium[Decoded], key: str, needed_for: str) -> ContinuousMedium[Decoded]:
    """The medium, if its inputs can be moved a little. Otherwise the setting `key` is refused."""
    if not isinstance(medium, ContinuousMedium):
        raise JobError(f"{key}: a word can't be moved a little, so {needed_for} for images and tables, not for text.")
    return medium
