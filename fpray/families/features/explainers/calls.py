"""The torch functions that a network calls. Unlike a module's hooks, these show every operation."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from torch import Tensor
from torch.overrides import TorchFunctionMode

TorchFunction = Callable[..., Any]
OTHER_ACTIVATIONS = {
    *("leaky_relu", "prelu", "rrelu", "relu6", "hardtanh", "elu", "selu", "celu", "softplus", "softsign"),
    *("gelu", "silu", "mish", "hardswish", "tanh"),
}
"""The names of the functions that networks use in a ReLU's place."""


class Call(NamedTuple):
    """A call that has given a tensor."""

    name: str
    number: int
    """Among the pass's calls of that name, from 1."""
    tensors: list[Tensor]
    """Its positional arguments, as far as they are tensors."""
    result: Tensor

    @property
    def title(self) -> str:
        """What a job calls it, as a `layer`."""
        return f"{self.name}:{self.number}"


class Watching(TorchFunctionMode):
    """Within its block, `watch` is shown each call. If that returns a tensor, the network gets it as the result."""

    def __init__(self, watch: Callable[[Call], Tensor | None]) -> None:
        super().__init__()
        self.watch = watch
        self.counts: Counter[str] = Counter()

    def __torch_function__(
        self, func: TorchFunction, types: object, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        result = func(*args, **(kwargs or {}))
        if not isinstance(result, Tensor):
            return result
        name = name_of(func)
        self.counts[name] += 1
        tensors = [argument for argument in args if isinstance(argument, Tensor)]
        replacement = self.watch(Call(name, self.counts[name], tensors, result))
        return result if replacement is None else replacement


class Replacing(TorchFunctionMode):
    """Within its block, a rule stands in for some functions of one tensor, wherever that tensor varies."""

    def __init__(self, rules: dict[str, Callable[..., Tensor]]) -> None:
        """A rule gets the function and its arguments, and must leave those as they are."""
        super().__init__()
        self.rules = rules

    def __torch_function__(
        self, func: TorchFunction, types: object, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = dict(kwargs or {})
        rule = self.rules.get(name_of(func))
        if rule is None:
            return func(*args, **kwargs)

        x, *others = args or [kwargs.pop("input")]
        if not x.requires_grad:
            return func(x, *others, **kwargs)
        result = rule(func, x, *others, **kwargs)
        works_in_place = func.__name__.endswith("_") or kwargs.get("inplace")
        return x.copy_(result) if works_in_place else result


def name_of(func: TorchFunction) -> str:
    """Without underscores at its ends, so that "add" is also `add_` and `+`."""
    return func.__name__.strip("_")
