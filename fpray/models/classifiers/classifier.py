"""A classifier with all that is needed to feed it, once it has shown that it behaves like one."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, Self

import torch
from torch import Tensor, nn

from fpray.core.errors import JobError
from fpray.core.fingerprint import fingerprint
from fpray.inputs.cut import Cut
from fpray.inputs.cutting import Cutting
from fpray.inputs.medium import Medium
from fpray.models.classifiers.chain import Chain, as_chain
from fpray.models.classifiers.outputs import checked
from fpray.models.device import prepare

ACTIVATIONS_PER_BATCH = {"cpu": 4_600_000, "cuda": 500_000_000}
"""A CPU is fastest while a batch stays in its cache; a GPU while it is kept full."""


@dataclass(frozen=True)
class Classifier:
    net: nn.Module
    """From a batch of tensors to logits, frozen and in evaluation mode."""
    medium: Medium[Any]
    """How images, texts or rows become those tensors."""
    dtype: torch.dtype
    n_classes: int
    classes: tuple[str, ...] | None
    activations: int
    """The numbers that its layers produce for one input: a measure of both time and memory."""
    digest: str
    probe: list[float]
    """Its first logits for a fixed input."""
    device: str = "cpu"
    aliases: dict[str, int] = field(default_factory=dict)
    """Other names for its classes."""
    differentiable: bool = True

    @cached_property
    def batch_size(self) -> int:
        fitting = ACTIVATIONS_PER_BATCH["cpu" if self.device == "cpu" else "cuda"] // self.activations
        # Weights too large for any cache are read once a batch, so a batch should outweigh them.
        outweighing = 2 * sum(weight.numel() for weight in self.net.parameters()) // self.activations
        return min(4096, max(8, fitting, min(128, outweighing)))

    @property
    def dtype_name(self) -> str:
        return str(self.dtype).removeprefix("torch.")

    @cached_property
    def chain(self) -> Chain | None:
        return as_chain(self.net) if self.device == "cpu" else None

    def to(self, device: str) -> Self:
        prepare(device)
        return replace(self, net=self.net.to(device), device=device)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "chain"}

    def cut(self, inputs: Sequence[Any], cutting: Cutting) -> Cut:
        """Decoded inputs as the network receives them, on its device."""
        return self.medium.cut(inputs, cutting, self.device, self.dtype)

    @torch.no_grad()
    def logits(self, x: Tensor) -> Tensor:
        # A copy, as a network may well change its input in place.
        forward = self.chain.logits if self.chain else lambda batch: self.net(batch.clone())
        return torch.cat([forward(batch) for batch in x.split(self.batch_size)])

    def gradients(self, x: Tensor, target: Tensor, forward: Callable[[Tensor], Tensor] | None = None) -> Tensor:
        """Of each row's target logit, with respect to that row."""
        return self.differentiate(x, target, forward)[0]

    def differentiate(
        self, x: Tensor, target: Tensor, forward: Callable[[Tensor], Tensor] | None = None
    ) -> tuple[Tensor, Tensor]:
        """The gradients, and the logits that came up on the way."""
        way = self.chain.gradients if self.chain and not forward else partial(_by_autograd, forward or self.net)
        gradients, logits = zip(*map(way, x.split(self.batch_size), target.split(self.batch_size)), strict=True)
        return torch.cat(gradients), torch.cat(logits)


@torch.enable_grad()
def _by_autograd(forward: Any, x: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
    logits = forward((x := x.detach().requires_grad_()).clone())
    return torch.autograd.grad(logits.gather(1, target[:, None]).sum(), x)[0], logits.detach()


def adopt(net: Any, medium: Medium[Any], probe: Tensor, classes: tuple[str, ...] | None, code: str = "") -> Classifier:
    """Take a network over, once it has shown that it maps `probe` to logits, and always the same."""
    if not isinstance(net, nn.Module) or isinstance(net, torch.jit.ScriptModule):
        raise JobError(f"model.source: the model must be a plain torch module, not a {type(net).__name__}.")
    net, logits, activations = checked(net.eval().requires_grad_(False).to("cpu", probe.dtype), probe)
    if classes and len(classes) != logits.shape[1]:
        raise JobError(f"model.classes: {len(classes)} names for {logits.shape[1]} outputs.")
    digest = fingerprint(net, code + medium.identity)
    model = Classifier(net, medium, probe.dtype, logits.shape[1], classes, activations, digest, logits[0, :16].tolist())
    try:
        model.gradients(probe[:1], logits[:1].argmax(1))
    except RuntimeError:
        return replace(model, differentiable=False)
    return model
