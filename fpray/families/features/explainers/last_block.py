"""Find the output of a convolutional network's last block: the layer that Grad-CAM is meant for."""

from collections import Counter
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.graph import Node

from fpray.families.features.explainers.calls import Call, Watching

LOCAL_POOLS = ("max_pool2d", "avg_pool2d")
MAP_AXES = 4


@dataclass
class FeatureMap:
    """A tensor of a pass that has channels for each of several places in the image."""

    call: str
    """The title of the call that made it."""
    modules: list[str] = field(default_factory=list)
    """The modules that returned it, from the innermost."""


@dataclass
class MapSurvey:
    """Follows a pass, and keeps the maps that have the size of the last one."""

    size: torch.Size | None = None
    maps: dict[Node, FeatureMap] = field(default_factory=dict)
    """By the node of the gradient's graph, which an operation in place changes and a dropout doesn't."""
    module_calls: Counter[str] = field(default_factory=Counter)
    tokens_follow: bool = False
    """Does a linear layer work on each place after the last map, as in a transformer?"""

    def see_call(self, call: Call) -> None:
        result = call.result
        node = result.grad_fn
        if node is None or node in self.maps:
            return
        if call.name == "linear" and result.shape[:-1].numel() > 1:
            self.tokens_follow = True
        # An adaptive pooling belongs to the head, and may well enlarge a map.
        if result.ndim != MAP_AXES or result.shape[2:].numel() == 1 or call.name.startswith("adaptive"):
            return

        size = result.shape[2:]
        sets_size = call.name == "conv2d" or (call.name in LOCAL_POOLS and self.size is not None)
        if sets_size and size != self.size:
            self.size = size
            self.maps.clear()
        if size == self.size:
            self.maps[node] = FeatureMap(call.title)
            self.tokens_follow = False

    def see_module(self, name: str, module: nn.Module, inputs: tuple[Any, ...], output: object) -> None:
        self.module_calls[name] += 1
        if not isinstance(output, Tensor) or output.grad_fn not in self.maps:
            return
        only_hands_on = any(output is given for given in inputs)
        if not only_hands_on:
            self.maps[output.grad_fn].modules.append(name)

    def name_of(self, feature_map: FeatureMap) -> str:
        """The outermost module that stands for this map alone, or else the call that made it."""
        called_once = [name for name in feature_map.modules if self.module_calls[name] == 1]
        return called_once[-1] if called_once else feature_map.call


def last_block(net: nn.Module, modules: Mapping[str, nn.Module], x: Tensor) -> str | None:
    """The name of the last map of more than one place, through which all of the input `x` reaches the logits."""
    survey = MapSurvey()
    with ExitStack() as hooks, torch.enable_grad():
        for name, module in modules.items():
            hooks.enter_context(module.register_forward_hook(partial(survey.see_module, name)))
        x = x.detach().requires_grad_().clone()
        start = x.grad_fn
        with Watching(survey.see_call):
            logits = net(x)

    if survey.tokens_follow:
        return None
    for node, feature_map in reversed(survey.maps.items()):
        if start not in _reached(logits, avoiding=node):
            return survey.name_of(feature_map)
    return None


def _reached(logits: Tensor, avoiding: Node) -> set[Node]:
    """The nodes that the gradient reaches without passing this one."""
    reached: set[Node] = set()
    waiting = [logits.grad_fn]
    while waiting:
        node = waiting.pop()
        if node is not None and node is not avoiding and node not in reached:
            reached.add(node)
            waiting += [earlier for earlier, _ in node.next_functions]
    return reached
