"""Layer-wise relevance propagation (Bach et al., 2015), starting from the target's logit."""

import copy
import warnings
from functools import cached_property

import torch
from torch import Tensor, nn

from fpray.core.errors import JobError, describe
from fpray.families.features.explainers.base import Explainer, OneByOne, Query
from fpray.families.features.explainers.rules import ACTIVATIONS, NEGLIGIBLE, SUMS, NoRule, Rules


def _signed(scores: Tensor, logits: Tensor, rule: str) -> Tensor:
    """z+ shares out the logit's size. A negative logit would otherwise rank the best evidence last."""
    return scores * torch.where(logits < 0, -1, 1).cpu().view(-1, 1) if rule == "z+" else scores


class Lrp(Explainer):
    operations: set[str] | None = None

    def scores(self, query: Query) -> Tensor:
        x, settings = query.x, self.settings
        if self.operations is None:
            with Rules("epsilon", 0, None) as probe, torch.enable_grad():
                self.model.net(x[:1].detach().requires_grad_().clone())
            self.operations = probe.seen
        residual = not self.operations.isdisjoint(SUMS)

        def forward(batch: Tensor) -> Tensor:
            with Rules(settings.rule, settings.epsilon, settings.gamma, residual):
                return self.model.net(batch)

        # On a network of ReLUs, the epsilon rule leaves the gradient as it is.
        plain = (
            settings.rule == "epsilon" and settings.epsilon <= NEGLIGIBLE and self.operations.isdisjoint(ACTIVATIONS)
        )
        gradients, logits = self.model.differentiate(x, query.target, None if plain else forward)
        query.logits.append(logits)
        return _signed(query.cut.pool(x * gradients), logits.gather(1, query.target[:, None]), settings.rule)

    def promised_sum(self, query: Query) -> Tensor | None:
        """Under the other rules each bias keeps a share, as it does under a larger epsilon."""
        if self.settings.rule != "z+" or self.settings.epsilon > NEGLIGIBLE or not query.x.flatten(1).any(1).all():
            return None
        return self.model.logits(query.x).gather(1, query.target[:, None])[:, 0].abs()

    def check(self, query: Query) -> None:
        inside: list[str] = []
        hooks = []
        for name, layer in self.model.net.named_modules():
            title = f"`{name.removeprefix('net.')}` ({type(layer).__name__})" if name else type(layer).__name__
            hooks.append(layer.register_forward_pre_hook(lambda *_, title=title: inside.append(title)))
            hooks.append(layer.register_forward_hook(lambda *_: inside.__delitem__(-1)))
        try:
            if self.model.differentiable:
                self.scores(query)
        except NoRule as error:
            raise JobError(
                f"explainer.name: LRP's {self.settings.rule} rule is not defined for `{error}` in {inside[-1]}. "
                "`integrated-gradients`, `shap` and `lime` work on this model."
            ) from None
        finally:
            for hook in hooks:
                hook.remove()
        super().check(query)


class SplitSigns(nn.Module):
    """Each channel as two that are never negative. captum's z+ and gamma are right only for those."""

    def __init__(self, dim: int) -> None:
        super().__init__()
        self.dim = dim

    def forward(self, x: Tensor) -> Tensor:
        return _with_negatives(x, self.dim).relu()


def _with_negatives(x: Tensor, dim: int) -> Tensor:
    dim %= x.ndim
    return torch.stack([x, -x], dim + 1).flatten(dim, dim + 1)


class CaptumLrp(OneByOne):
    @cached_property
    def net(self) -> nn.Module:
        """The same function, in the form that captum takes."""
        net = nn.Sequential(copy.deepcopy(self.model.net))
        for parent in list(net.modules()):
            for name, layer in list(parent.named_children()):
                if hasattr(layer, "inplace"):
                    vars(layer)["inplace"] = False
                if isinstance(layer, nn.Flatten | nn.Identity):
                    layer.unused = nn.Dropout()  # captum asks for no rule from a module with children.
                if isinstance(layer, nn.Conv2d | nn.Linear) and self.settings.rule != "epsilon":
                    layer.weight = nn.Parameter(_with_negatives(layer.weight, 1), requires_grad=False)
                    setattr(parent, name, nn.Sequential(SplitSigns(-1 if isinstance(layer, nn.Linear) else 1), layer))
        return net

    def score(self, query: Query) -> Tensor:
        from captum.attr import LRP
        from captum.attr._core.lrp import SUPPORTED_LAYERS_WITH_RULES
        from captum.attr._utils.lrp_rules import Alpha1_Beta0_Rule, EpsilonRule, GammaRule

        # captum takes the rules off again after every call.
        for layer in self.net.modules():
            if isinstance(layer, SplitSigns):
                vars(layer)["rule"] = EpsilonRule(1e-30)
            elif type(layer) in SUPPORTED_LAYERS_WITH_RULES:
                rule = EpsilonRule()
                if isinstance(layer, nn.Conv2d | nn.Linear) and self.settings.rule != "epsilon":
                    gamma = self.settings.gamma
                    rule = Alpha1_Beta0_Rule(set_bias_to_zero=True) if gamma is None else GammaRule(gamma)
                rule.STABILITY_FACTOR = self.settings.epsilon
                vars(layer)["rule"] = rule
        with warnings.catch_warnings(action="ignore"):
            relevance = LRP(self.net).attribute(query.x.requires_grad_(), query.target)
        return _signed(query.cut.pool(relevance), self.model.logits(query.x)[:, query.target], self.settings.rule)[0]

    def check(self, query: Query) -> None:
        # captum sees only modules: past a residual `+` its relevance adds up to anything, with no warning.
        tuned = Lrp(self.model, self.settings, self.given)
        tuned.check(query)
        fix = "Use `engine: tuned`."
        try:
            found, expected = self.scores(query), tuned.scores(query)
        except (TypeError, RuntimeError) as error:
            raise JobError(f"explainer.engine: captum's LRP fails on this model: {describe(error)} {fix}") from error
        if (found - expected).abs().sum() > 0.05 * expected.abs().sum():
            raise JobError(f"explainer.engine: captum's LRP misses operations outside this model's modules. {fix}")
