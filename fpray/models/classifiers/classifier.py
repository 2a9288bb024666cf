"""A classifier with all that is needed to feed it, once it has shown that it behaves like one."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import torch
from torch import Tensor, nn

from fpray.core.errors import JobError
from fpray.core.fingerprint import fingerprint
from fpray.inputs.cut import Cut
from fpray.inputs.cutting import Cutting
from fpray.inputs.medium import Medium
from fpray.models.classifiers.autograd import Differentiated, Forward, by_autograd
from fpray.models.classifiers.chain import Chain, checked_chain
from fpray.models.classifiers.outputs import checked
from fpray.models.device import prepare

CPU_ACTIVATIONS_PER_BATCH = 4_600_000
"""A CPU is fastest while a batch stays in its cache."""
GPU_ACTIVATIONS_PER_BATCH = 500_000_000
"""A GPU is fastest while it is kept full."""
ACTIVATIONS_PER_WEIGHT = 2
"""Weights too large for any cache are read once a batch, so a batch should outweigh them."""
LARGEST_BATCH_FOR_WEIGHTS = 128
SMALLEST_BATCH = 8
LARGEST_BATCH = 4096
RECORDED_LOGITS = 16


@dataclass(frozen=True)
class Classifier:
    """A network that gives logits and, usually, gradients, for any number of inputs. `adopt` makes one."""

    net: nn.Module
    """From a batch of tensors to logits, frozen and in evaluation mode."""
    medium: Medium[Any]
    """How images, texts or rows become those tensors."""
    dtype: torch.dtype
    n_classes: int
    classes: tuple[str, ...] | None
    activations: int
    """How many numbers its layers produce for one input: a measure of both time and memory."""
    digest: str
    probe: list[float]
    """Its first logits for the first of `probe_inputs`."""
    probe_inputs: Tensor = field(kw_only=True, compare=False, repr=False)
    """A few fixed inputs, on the CPU."""
    device: str = "cpu"
    aliases: dict[str, int] = field(default_factory=dict)
    """Other names for its classes."""
    differentiable: bool = True

    @cached_property
    def batch_size(self) -> int:
        """The most inputs that go through the network at a time."""
        budget = CPU_ACTIVATIONS_PER_BATCH if self.device == "cpu" else GPU_ACTIVATIONS_PER_BATCH
        within_budget = budget // self.activations
        n_weights = sum(weight.numel() for weight in self.net.parameters())
        outweighing = min(ACTIVATIONS_PER_WEIGHT * n_weights // self.activations, LARGEST_BATCH_FOR_WEIGHTS)
        wanted = max(within_budget, outweighing, SMALLEST_BATCH)
        return min(wanted, LARGEST_BATCH)

    @property
    def dtype_name(self) -> str:
        """The dtype as a job writes it."""
        return str(self.dtype).removeprefix("torch.")

    @cached_property
    def chain(self) -> Chain | None:
        """A faster way through the network, where there is one and it has passed its check in this process."""
        return checked_chain(self.net, self.probe_inputs) if self.device == "cpu" else None

    def __getstate__(self) -> dict[str, Any]:
        # oneDNN's weights can't be pickled, and another process has to check the chain for itself.
        return {name: value for name, value in vars(self).items() if name != "chain"}

    def to(self, device: str) -> Self:
        """The classifier on this device. Its network is moved there, not copied."""
        prepare(device)
        return replace(self, net=self.net.to(device), device=device)

    def cut(self, inputs: Sequence[Any], cutting: Cutting) -> Cut:
        """Decoded inputs as the network receives them, on its device."""
        return self.medium.cut(inputs, cutting, self.device, self.dtype)

    @torch.no_grad()
    def logits(self, x: Tensor) -> Tensor:
        """(inputs, classes)"""
        batches = x.split(self.batch_size)
        if self.chain:
            return torch.cat([self.chain.logits(batch) for batch in batches])
        # A copy, as a network may well change its input in place.
        return torch.cat([self.net(batch.clone()) for batch in batches])

    def gradients(self, x: Tensor, target: Tensor, forward: Forward | None = None) -> Tensor:
        """The gradient of each row's target logit, with respect to that row. `forward` stands in for the network."""
        gradients, _ = self.differentiate(x, target, forward)
        return gradients

    def differentiate(self, x: Tensor, target: Tensor, forward: Forward | None = None) -> Differentiated:
        """As `gradients`, with the logits that came up on the way."""
        batches = zip(x.split(self.batch_size), target.split(self.batch_size), strict=True)
        if self.chain and not forward:
            results = [self.chain.gradients(*batch) for batch in batches]
        else:
            results = [by_autograd(forward or self.net, *batch) for batch in batches]
        gradients = torch.cat([result.gradients for result in results])
        logits = torch.cat([result.logits for result in results])
        return Differentiated(gradients, logits)


def adopt(net: Any, medium: Medium[Any], probe: Tensor, classes: tuple[str, ...] | None, code: str = "") -> Classifier:
    """Take a network over, once it has shown that it maps the batch `probe` to logits, and always to the same.

    `code` is a digest of whatever else decides its results, such as its source.
    """
    if not isinstance(net, nn.Module) or isinstance(net, torch.jit.ScriptModule):
        raise JobError(f"model.source: the model must be a plain torch module, not a {type(net).__name__}.")
    frozen = net.eval().requires_grad_(False).to("cpu", probe.dtype)
    net, logits, activations = checked(frozen, probe, medium.batch_title(probe))
    n_classes = logits.shape[1]
    if classes and len(classes) != n_classes:
        raise JobError(f"model.classes: {len(classes)} names for {n_classes} outputs.")

    model = Classifier(
        net=net,
        medium=medium,
        dtype=probe.dtype,
        n_classes=n_classes,
        classes=classes,
        activations=activations,
        digest=fingerprint(net, code + medium.identity),
        probe=logits[0, :RECORDED_LOGITS].tolist(),
        probe_inputs=probe.clone(),
    )
    try:
        by_autograd(net, probe[:1], logits[:1].argmax(1))
    except RuntimeError:
        return replace(model, differentiable=False)
    return model
