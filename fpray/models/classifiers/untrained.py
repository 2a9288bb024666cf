"""Models that take a classifier's inputs and have learnt nothing. To a blind explainer they are all the same."""

import copy
from dataclasses import replace

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from fpray.core.global_seeds import seeded
from fpray.core.seeds import derive
from fpray.inputs.table.columns import Values
from fpray.models.classifiers.classifier import Classifier
from fpray.models.classifiers.tabular import Estimator

FOREST_TREES = 5
FOREST_DEPTH = 6
LEAST_DISAGREEMENT = 0.1
"""Shuffled weights make another model only if they change this share of the predictions."""


def with_shuffled_weights(model: Classifier, seed: int) -> Classifier:
    """A copy with each parameter's values in a random order. That keeps every layer's scale, on any architecture."""
    net = copy.deepcopy(model.net)
    with seeded(derive(seed, "random weights")), torch.no_grad():
        for weight in net.parameters():
            order = torch.randperm(weight.numel()).to(weight.device)
            weight.copy_(weight.flatten()[order].view(weight.shape))
    return replace(model, net=net)


def untrained(model: Classifier, examples: list[Tensor], seed: int) -> Classifier:
    """A model that any explainer of this one can run on. `examples` are batches, as the network receives them."""
    if isinstance(model.net, Estimator):
        return replace(model, net=_forest_of_random_labels(model, torch.cat(examples), seed))

    shuffled = _kept_alive(with_shuffled_weights(model, seed), seed)
    logits = torch.cat([shuffled.logits(x) for x in examples])
    predictions = torch.cat([model.logits(x).argmax(1) for x in examples])
    is_another_model = (logits.argmax(1) != predictions).double().mean() >= LEAST_DISAGREEMENT
    reads_its_input = (logits != logits[0]).any() and logits.isfinite().all()
    has_one_shape = len({x.shape[1:] for x in examples}) == 1
    if (is_another_model and reads_its_input) or not has_one_shape:
        return shuffled

    # What this network knows is in its code, and not in its weights.
    with seeded(derive(seed, "random layer")):
        layer = nn.Linear(examples[0][0].numel(), model.n_classes)
    net = nn.Sequential(nn.Flatten(), layer).requires_grad_(False)
    return replace(model, net=net.to(model.device, model.dtype))


def _kept_alive(shuffled: Classifier, seed: int) -> Classifier:
    """With random signs and without biases. Trained weights lean negative, and once shuffled can silence a layer."""
    with seeded(derive(seed, "random signs")), torch.no_grad():
        for name, weight in shuffled.net.named_parameters():
            if weight.ndim > 1:
                weight.mul_((2 * torch.randint(2, weight.shape) - 1).to(weight))
            elif name.endswith("bias"):
                weight.zero_()
    return shuffled


class CodesEstimator(Estimator):
    """An estimator that was fitted on rows as fpray holds them, with a number for each category."""

    def as_fitted(self, rows: Values) -> pd.DataFrame | Values:
        return rows


def _forest_of_random_labels(model: Classifier, x: Tensor, seed: int) -> Estimator:
    """An estimator has no weights to shuffle. Trees stand in for it, as even TreeSHAP can read those."""
    from sklearn.ensemble import RandomForestClassifier

    assert isinstance(model.net, Estimator)
    stream = np.random.RandomState(derive(seed, "random labels"))
    n_rows = max(len(x), model.n_classes)
    rows = x[:, 0].cpu().numpy()[np.arange(n_rows) % len(x)]
    labels = stream.permutation(n_rows) % model.n_classes
    forest = RandomForestClassifier(FOREST_TREES, max_depth=FOREST_DEPTH, random_state=stream)
    return CodesEstimator(forest.fit(rows, labels), model.net.layout)
