"""Does a network give logits, one row for each input, and always the same? One that ends in a softmax is made to."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from fpray.core.errors import JobError, describe


def checked(net: nn.Module, probe: Tensor) -> tuple[nn.Module, Tensor, int]:
    """A network that gives logits, its logits for `probe`, and the numbers that its layers produce for one input."""
    logits, activations = _try(net, probe)
    if not isinstance(logits, Tensor) or logits.ndim != 2 or len(logits) != len(probe) or logits.shape[1] < 2:
        found = f"the shape {list(logits.shape)}" if isinstance(logits, Tensor) else type(logits).__name__
        raise JobError(
            f"model.source: for {len(probe)} inputs the model must return one tensor of logits, "
            f"[{len(probe)}, classes] with two classes or more, but it returned {found}."
        )
    if (alone := _try(net, probe[:1])[0]).shape != logits[:1].shape:
        raise JobError(f"model.source: for one input the model returns {list(alone.shape)}. Look for a `squeeze()`.")
    with Squashes() as seen:
        again = net(probe.clone())
    if not close(again, logits) or not close(alone, logits[:1]):
        raise JobError(
            "model.source: the model's output for an input changes from call to call, or with the rest of "
            "the batch. Look for dropout or batch norm that ignores `self.training`."
        )
    bare = _without_softmax(net, probe, logits, seen)
    return bare, logits if bare is net else bare(probe.clone()), activations


def close(found: Tensor, expected: Tensor) -> bool:
    scale = float(expected.nan_to_num(0, 0, 0).abs().max())
    return torch.allclose(found, expected, rtol=0, atol=1e-4 * scale, equal_nan=True)


def _try(net: nn.Module, probe: Tensor) -> tuple[Any, int]:
    sizes = [probe.numel()]

    def count(module: nn.Module, inputs: Any, output: Any) -> None:
        sizes.append(output.numel() if isinstance(output, Tensor) else 0)

    hooks = [layer.register_forward_hook(count) for layer in net.modules() if not any(layer.children())]
    try:
        return net(probe.clone()), sum(sizes) // len(probe)
    except Exception as error:
        shape = f"`model.input_shape` {list(probe.shape[1:])}" if probe.ndim == 4 else f"{len(probe)} inputs"
        raise JobError(f"model.source: on {shape} the model raised {describe(error)}") from error
    finally:
        for hook in hooks:
            hook.remove()


class Squashes(TorchFunctionMode):
    """Counts the calls that turn logits into probabilities, and leaves one of them out."""

    def __init__(self, skipped: int = 0) -> None:
        super().__init__()
        self.skipped, self.count = skipped, 0
        self.last = ""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func.__name__ in ("softmax", "log_softmax", "sigmoid"):
            self.count, self.last = self.count + 1, func.__name__
            if self.count == self.skipped:
                return args[0]
        return func(*args, **(kwargs or {}))


class BeforeSoftmax(nn.Module):
    """The logits themselves, since a log of the softmax would be another function to explain."""

    def __init__(self, net: nn.Module, position: int) -> None:
        super().__init__()
        self.net, self.position = net, position

    def forward(self, x: Tensor) -> Tensor:
        with Squashes(self.position):
            return self.net(x)


class Logarithm(nn.Module):
    """For probabilities that no single softmax made, such as an ensemble's mean."""

    def __init__(self, net: nn.Module) -> None:
        super().__init__()
        self.net = net

    def forward(self, x: Tensor) -> Tensor:
        p = self.net(x)
        return p.clamp_min(torch.finfo(p.dtype).tiny).log()


def _without_softmax(net: nn.Module, probe: Tensor, output: Tensor, seen: Squashes) -> nn.Module:
    bare = BeforeSoftmax(net, seen.count).eval()
    if seen.count and (before := bare(probe.clone())).shape == output.shape:
        if close(before.softmax(1), output) or close(before.log_softmax(1), output):
            return bare
        if seen.last == "sigmoid" and close(before.sigmoid(), output):
            raise JobError("model.source: the model ends in a sigmoid. Return the logits before it.")
    return Logarithm(net).eval() if (output >= 0).all() and ((output.sum(1) - 1).abs() < 1e-5).all() else net
