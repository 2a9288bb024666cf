"""Check that a network gives logits: a row for each input, and always the same. A final softmax is taken off.

The names and attributes of `BeforeSoftmax` and `Logarithm` are hashed into experiments' ids, and must not change.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from fpray.core.errors import JobError, describe
from fpray.models.rounding import close

SQUASHES = ("softmax", "log_softmax", "sigmoid")
"""The functions that turn logits into probabilities."""
FEWEST_CLASSES = 2
SUM_TOLERANCE = 1e-5
"""How far from 1 a row of probabilities may add up."""


class CheckedNetwork(NamedTuple):
    """A network that gives logits, and what its trial showed."""

    net: nn.Module
    logits: Tensor
    """For the probe."""
    activations: int
    """How many numbers its layers produce for one input."""


class SquashCounter(TorchFunctionMode):
    """Within its block, it counts the calls of `SQUASHES`. It leaves out call number `skipped`, counting from 1."""

    def __init__(self, skipped: int | None = None) -> None:
        super().__init__()
        self.skipped = skipped
        self.count = 0
        self.last_name = ""

    def __torch_function__(
        self, func: Callable[..., Any], types: object, args: tuple[Any, ...] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        if func.__name__ in SQUASHES:
            self.count += 1
            self.last_name = func.__name__
            if self.count == self.skipped:
                return args[0]
        return func(*args, **(kwargs or {}))


class BeforeSoftmax(nn.Module):
    """A network without its last softmax. A log of that softmax would be another function to explain."""

    def __init__(self, net: nn.Module, position: int) -> None:
        super().__init__()
        self.net = net
        self.position = position

    def forward(self, x: Tensor) -> Tensor:
        with SquashCounter(skipped=self.position):
            return self.net(x)


class Logarithm(nn.Module):
    """Logits from probabilities that no single softmax made, such as an ensemble's mean."""

    def __init__(self, net: nn.Module) -> None:
        super().__init__()
        self.net = net

    def forward(self, x: Tensor) -> Tensor:
        probabilities = self.net(x)
        return probabilities.clamp_min(torch.finfo(probabilities.dtype).tiny).log()


def checked(net: nn.Module, probe: Tensor, probe_title: str) -> CheckedNetwork:
    """Try the network on the batch `probe`, and refuse it unless it gives logits or can be made to."""
    output, activations = _run_and_count(net, probe, probe_title)
    _check_shape(output, len(probe))

    output_alone, _ = _run_and_count(net, probe[:1], probe_title)
    if output_alone.shape != output[:1].shape:
        shape = list(output_alone.shape)
        raise JobError(f"model.source: for one input the model returns {shape}. Look for a `squeeze()`.")

    with SquashCounter() as squashes:
        output_again = net(probe.clone())
    if not close(output_again, output) or not close(output_alone, output[:1]):
        raise JobError(
            "model.source: the model's output for an input changes from call to call, or with the rest of "
            "the batch. Look for dropout or batch norm that ignores `self.training`."
        )

    giving_logits = _giving_logits(net, probe, output, squashes)
    logits = output if giving_logits is net else giving_logits(probe.clone())
    return CheckedNetwork(giving_logits, logits, activations)


def _run_and_count(net: nn.Module, probe: Tensor, probe_title: str) -> tuple[Any, int]:
    """Whatever the network returns, and how many numbers its layers produce for one input."""
    sizes = [probe.numel()]

    def count(layer: nn.Module, inputs: object, output: object) -> None:
        if isinstance(output, Tensor):
            sizes.append(output.numel())

    leaves = [layer for layer in net.modules() if not any(layer.children())]
    hooks = [layer.register_forward_hook(count) for layer in leaves]
    try:
        output = net(probe.clone())
    except Exception as error:
        raise JobError(f"model.source: on {probe_title} the model raised {describe(error)}") from error
    finally:
        for hook in hooks:
            hook.remove()
    return output, sum(sizes) // len(probe)


def _check_shape(output: object, n_inputs: int) -> None:
    if not isinstance(output, Tensor):
        returned = type(output).__name__
    elif output.ndim != 2 or len(output) != n_inputs or output.shape[1] < FEWEST_CLASSES:
        returned = f"the shape {list(output.shape)}"
    else:
        return
    raise JobError(
        f"model.source: for {n_inputs} inputs the model must return one tensor of logits, "
        f"[{n_inputs}, classes] with two classes or more, but it returned {returned}."
    )


def _giving_logits(net: nn.Module, probe: Tensor, output: Tensor, squashes: SquashCounter) -> nn.Module:
    """The network itself or, if its `output` for the probe is probabilities, a wrapper that undoes that."""
    if squashes.count > 0:
        unsquashed = BeforeSoftmax(net, squashes.count).eval()
        before = unsquashed(probe.clone())
        if before.shape == output.shape:
            if close(before.softmax(1), output) or close(before.log_softmax(1), output):
                return unsquashed
            if squashes.last_name == "sigmoid" and close(before.sigmoid(), output):
                raise JobError("model.source: the model ends in a sigmoid. Return the logits before it.")
    if _are_probabilities(output):
        return Logarithm(net).eval()
    return net


def _are_probabilities(output: Tensor) -> bool:
    adds_up = (output.sum(1) - 1).abs() < SUM_TOLERANCE
    return bool((output >= 0).all() and adds_up.all())
