"""Layer-wise relevance propagation (Bach et al., 2015), starting from the target's logit."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial

import torch
from torch import Tensor, nn

from fpray.core.errors import JobError
from fpray.families.features.explainers import settings as blocks
from fpray.families.features.explainers.base import Explainer, Query, of_target
from fpray.families.features.explainers.lrp_rules import ACTIVATIONS, SUMS, LrpRules, NoRule
from fpray.families.features.explainers.settings import NEGLIGIBLE_EPSILON


class LrpExplainer(Explainer[blocks.Lrp]):
    """Relevance as the input times a gradient, which `LrpRules` has changed on its way back."""

    _operations: set[str] | None = None
    """The torch functions that the network applies to its input. The first query finds them out."""

    def scores(self, query: Query) -> Tensor:
        x = query.x
        if self._operations is None:
            self._operations = _operations_of(self.model.net, x[:1])

        if self._is_plain_gradient(self._operations):
            gradients, logits = self.model.differentiate(x, query.target)
        else:
            is_residual = not self._operations.isdisjoint(SUMS)
            forward = partial(self._forward_with_rules, is_residual=is_residual)
            gradients, logits = self.model.differentiate(x, query.target, forward)
        query.logits.append(logits)

        scores = query.cut.pool(x * gradients)
        if self.settings.rule == "z+":
            return of_logits_size(scores, of_target(logits, query.target))
        return scores

    def _is_plain_gradient(self, operations: set[str]) -> bool:
        """On a network of ReLUs, the epsilon rule leaves the gradient as it is."""
        is_undamped = self.settings.rule == "epsilon" and self.settings.epsilon <= NEGLIGIBLE_EPSILON
        return is_undamped and operations.isdisjoint(ACTIVATIONS)

    def _forward_with_rules(self, x: Tensor, is_residual: bool) -> Tensor:
        with LrpRules(self.settings.rule, self.settings.epsilon, self.settings.gamma, is_residual):
            return self.model.net(x)

    def promised_sum(self, query: Query) -> Tensor | None:
        # Under the other rules each bias keeps a share, as it does under a larger epsilon.
        if self.settings.rule != "z+" or self.settings.epsilon > NEGLIGIBLE_EPSILON:
            return None
        # An input of nothing but zeros can take no relevance.
        if not query.x.flatten(1).any(1).all():
            return None
        return of_target(self.model.logits(query.x), query.target).abs()

    def check(self, query: Query) -> None:
        if self.model.differentiable:
            self._check_operations(query)
        super().check(query)

    def _check_operations(self, query: Query) -> None:
        """Refuse a network with an operation that has no rule, and say in which module that is."""
        with _running_modules(self.model.net) as running:
            try:
                self.scores(query)
            except NoRule as error:
                raise JobError(
                    f"explainer.name: LRP's {self.settings.rule} rule is not defined for `{error}` in {running[-1]}. "
                    "`integrated-gradients`, `shap` and `lime` work on this model."
                ) from None


def of_logits_size(scores: Tensor, target_logits: Tensor) -> Tensor:
    """From shares of each input's logit to shares of that logit's size.

    Under z+ all scores have the logit's sign, so a negative logit would rank the best evidence last.
    """
    is_negative = (target_logits < 0).cpu()
    return torch.where(is_negative[:, None], -scores, scores)


def _operations_of(net: nn.Module, x: Tensor) -> set[str]:
    with LrpRules("epsilon", epsilon=0, gamma=None) as rules, torch.enable_grad():
        net(x.detach().requires_grad_().clone())
    return rules.operations


@contextmanager
def _running_modules(net: nn.Module) -> Iterator[list[str]]:
    """A list that always has the titles of the modules that have begun and not finished, with the innermost last."""
    running: list[str] = []

    def begin(title: str, *_: object) -> None:
        running.append(title)

    def finish(*_: object) -> None:
        running.pop()

    with ExitStack() as hooks:
        for name, module in net.named_modules():
            kind = type(module).__name__
            title = f"`{name.removeprefix('net.')}` ({kind})" if name else kind
            hooks.enter_context(module.register_forward_pre_hook(partial(begin, title)))
            hooks.enter_context(module.register_forward_hook(finish))
        yield running
