"""Other people's explainers: any class of captum, and the user's own function."""

import inspect
import warnings
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn

from fpray.core.errors import JobError, nearest
from fpray.core.global_seeds import seeded
from fpray.families.features.explainers.base import Explainer, OneByOne, Query, denoised
from fpray.models.copying import copied

ADDING_UP = ("DeepLift", "DeepLiftShap", "IntegratedGradients")
SAMPLING = ("KernelShap", "Lime")
"""They draw 25 samples by default, which is fewer than most inputs have features."""
WITHOUT_GRADIENT = ("Occlusion", "KernelShap", "Lime", "FeatureAblation", "ShapleyValueSampling", "ShapleyValues")


class InTurn(nn.Module):
    """A module that a pass calls several times, as a copy for each call. captum's hooks remember only one."""

    def __init__(self, layer: nn.Module, calls: int) -> None:
        super().__init__()
        self.copies, self.turn = nn.ModuleList(copied(layer) for _ in range(calls)), -1

    def forward(self, x: Tensor) -> Tensor:
        self.turn = (self.turn + 1) % len(self.copies)
        return self.copies[self.turn](x)


def hookable(net: nn.Module, x: Tensor) -> tuple[nn.Module, list[nn.Module]]:
    """A copy in which no activation works in place or twice, and its layers in the order of their calls."""
    net, called = copied(net), list[nn.Module]()
    leaves = [layer for layer in net.modules() if not any(layer.children())]
    hooks = [layer.register_forward_pre_hook(lambda layer, _: called.append(layer)) for layer in leaves]
    net(x.clone())
    for hook in hooks:
        hook.remove()
    for layer in leaves:
        if hasattr(layer, "inplace"):
            vars(layer)["inplace"] = False
    stand_ins = {
        layer: InTurn(layer, n) for layer in leaves if (n := called.count(layer)) > 1 and not layer.state_dict()
    }
    for parent in list(net.modules()):
        parent._modules.update(
            {name: stand_ins[child] for name, child in parent._modules.items() if child in stand_ins}
        )
    return net, called


class Captum(OneByOne):
    method: Any = None

    @property
    def needs_gradient(self) -> bool:
        return self.settings.method not in WITHOUT_GRADIENT

    @property
    def exact(self) -> bool:
        return self.settings.method.startswith("DeepLift")

    def passes(self, n_features: int) -> int:
        name = self.settings.method
        if self.settings.perturbs:
            return 200 + 2 * n_features if name in SAMPLING else n_features * (25 if name.startswith("Shapley") else 1)
        return 150 if name.endswith(("IntegratedGradients", "Conductance")) else 6

    @cached_property
    def kind(self) -> Any:
        from captum import attr

        known = {n: c for n, c in vars(attr).items() if isinstance(c, type) and issubclass(c, attr.Attribution)}
        if (name := self.settings.method) not in known:
            raise JobError(f"explainer.name: captum has no `{name}`. {nearest(name, known)}")
        if name.endswith("LRP"):
            self.refuse("goes wrong without a word on residual networks", "Use `lrp`, which checks.")
        return known[name]

    def check(self, query: Query) -> None:
        if self.settings.layer and "layer" not in inspect.signature(self.kind).parameters:
            raise JobError(f"explainer.layer: {self.settings.method} takes no layer. Leave this key out.")
        super().check(query)

    def trial(self) -> Explainer:
        return Glance(self.model, self.settings, self.given) if self.settings.perturbs else self

    def promised_sum(self, query: Query) -> Tensor | None:
        return self.change_from_baseline(query) if self.settings.method in ADDING_UP else None

    def _build(self, x: Tensor) -> Any:
        if self.settings.perturbs:
            return self.kind(self.model.logits)
        net, called = hookable(self.model.net, x)
        whole = nn.Sequential(Copy(), net)
        if "layer" not in inspect.signature(self.kind).parameters:
            return self.kind(whole)
        # Without the names of our wrappers, which the user never gave.
        named = {name.removeprefix("net."): layer for name, layer in net.named_modules()}
        if (name := self.settings.layer) and name not in named:
            raise JobError(f"explainer.layer: the model has no module `{name}`. {nearest(name, named)}")
        convolutions = [layer for layer in called if isinstance(layer, nn.Conv2d)]
        if not name and len(convolutions) < 2:
            self.refuse(
                "takes the last convolution, and this model has at most its first", "Name an `explainer.layer`."
            )
        return self.kind(whole, named[name] if name else convolutions[-1])

    def arguments(self, query: Query) -> dict[str, Any]:
        """Those of the job's settings that the method takes, under the user's `options`."""
        cut, name, size = query.cut, self.settings.method, self.model.batch_size
        window = (cut.x.shape[1], *(min(n, self.settings.patch_size or 1) for n in cut.x.shape[2:]))
        offered = {
            "baselines": torch.cat([cut.baseline] * 2) if name.endswith("DeepLiftShap") else cut.baseline,
            "feature_mask": cut.segments[:, None],
            "sliding_window_shapes": window,
            "strides": window,
            "perturbations_per_eval": size,
            "internal_batch_size": size,
        } | ({"n_samples": 200 + 2 * cut.width} if name in SAMPLING else {})
        taken = inspect.signature(self.method.attribute).parameters
        own = {key: tuple(v) if isinstance(v, list) else v for key, v in (self.settings.options or {}).items()}
        if unknown := sorted(own.keys() - taken.keys()):
            raise JobError(f"explainer.options: {name} takes no `{unknown[0]}`. {nearest(unknown[0], taken)}")
        return {key: value for key, value in offered.items() if key in taken} | own

    def score(self, query: Query) -> Tensor:
        x = query.x
        with seeded(query.seeds[0], self.model.device), warnings.catch_warnings(action="ignore"), torch.enable_grad():
            self.method = self.method or self._build(x)
            arguments = self.arguments(query)
            scores = self.method.attribute(
                x.requires_grad_(not self.settings.perturbs), target=int(query.target), **arguments
            )
        if scores.shape != x.shape:
            if not scores.ndim == x.ndim == 4 or scores.shape[2] * x.shape[3] > 2 * scores.shape[3] * x.shape[2]:
                self.refuse(f"gives scores of the shape {list(scores.shape)}, which is no map of the input")
            scores = nn.functional.interpolate(scores.sum(1, keepdim=True), x.shape[2:], mode="bilinear")
        pooled = query.cut.pool(scores)[0]
        # Such a method gives every place of a feature the whole feature's score.
        return denoised(pooled / (query.cut.sizes()[0] * x.shape[1]), x.dtype) if self.settings.perturbs else pooled


class Glance(Captum):
    """The same call on one feature and few samples."""

    def arguments(self, query: Query) -> dict[str, Any]:
        whole = query.cut.x.shape[1:]
        cheap = {"feature_mask": (query.cut.segments[:, None] > 0).long(), "n_samples": 4}
        cheap |= {"sliding_window_shapes": tuple(whole), "strides": tuple(whole)}
        return {key: cheap.get(key, value) for key, value in super().arguments(query).items()}


class Copy(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return x.clone()


class Custom(OneByOne):
    needs_gradient = False

    def score(self, query: Query) -> Tensor:
        function, x, cut = self.given.functions[self.settings.source], query.x, query.cut
        offered = {"baseline": cut.baseline.clone(), "segments": cut.segments.clone(), "mask": query.masks.clone()}
        asked = {name: offered[name] for name in inspect.signature(function).parameters if name in offered}
        with seeded(query.seeds[0], self.model.device), torch.enable_grad():
            scores = torch.as_tensor(function(self.model.net, x.clone(), int(query.target), **asked)).detach()
        if scores.shape in (
            x.shape,
            x.shape[1:],
            cut.segments.shape,
            cut.segments.shape[1:],
            cut.segments[:, None].shape,
        ):
            return cut.pool(scores.reshape(1, -1, *cut.segments.shape[1:]))[0]
        if scores.shape not in ((cut.width,), (1, cut.width)):
            fix = f"Return the input's, {list(x.shape)}, or one score for each of its {cut.width} features."
            self.refuse(f"gives scores of the shape {list(scores.shape)}", fix)
        return scores.flatten().cpu().double()
