"""A classifier of a table's rows: a torch module, or any object with `predict_proba`.

The names and attributes of `Flat` and `Estimator` are hashed into experiments' ids, and must not change.
"""

import hashlib
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor, nn

from fpray.core.errors import JobError
from fpray.core.seeds import sample_ids
from fpray.inputs.table.baseline_row import numbered_categories
from fpray.inputs.table.columns import Values
from fpray.inputs.table.layout import Layout
from fpray.inputs.table.medium import TableMedium
from fpray.inputs.table.source import Expected, TableSource
from fpray.models.classifiers.classifier import Classifier, adopt
from fpray.models.classifiers.expectations import expectations
from fpray.models.classifiers.settings import TableModel

if TYPE_CHECKING:
    import pandas as pd

SAMPLE_ROWS = 256
"""How many rows of the table an estimator is known by."""
SAMPLE_SEED = 0
PROBE_ROWS = 3
DIGEST_DECIMALS = 5
SUM_TOLERANCE = 1e-4
"""How far from 1 a row of probabilities may add up."""
SMALLEST_PROBABILITY = 1e-300
TIE_TOLERANCE = 1e-9


class Flat(nn.Module):
    """A network on (batch, columns). Rows travel as (batch, 1, columns): one channel, as of a grey image."""

    def __init__(self, net: nn.Module) -> None:
        super().__init__()
        self.net = net

    def forward(self, x: Tensor) -> Tensor:
        return self.net(x[:, 0])


class Estimator(nn.Module):
    """An object with `predict_proba`, as a network that gives logits. It has no gradient."""

    def __init__(self, estimator: Any, layout: Layout) -> None:
        super().__init__()
        # In a closure, where neither torch nor the fingerprint looks: an estimator is known by its outputs.
        # The lambda's qualified name is hashed, so it has to stay a lambda, and stay here.
        self.estimator = lambda: estimator
        self.layout = layout
        self.named = hasattr(estimator, "feature_names_in_") or not hasattr(estimator, "n_features_in_")

    def as_fitted(self, rows: Values) -> "pd.DataFrame | Values":
        """The rows in the form that the estimator was fitted on: named columns, or an array."""
        frame = self.layout.frame(rows)
        return frame if self.named else frame.to_numpy()

    def forward(self, x: Tensor) -> Tensor:
        rows = self.as_fitted(x[:, 0].detach().cpu().numpy())
        probabilities = np.asarray(self.estimator().predict_proba(rows), np.float64)
        # Any other shape is refused by `adopt`, which says what is wanted.
        if probabilities.ndim == 2:
            sum_is_off = abs(probabilities.sum(1) - 1) > SUM_TOLERANCE
            if (probabilities < 0).any() or sum_is_off.any():
                raise ValueError("`predict_proba` gives rows that are not probabilities with a sum of 1")
        logits = np.log(probabilities.clip(SMALLEST_PROBABILITY))
        return torch.from_numpy(logits).to(x)


def adopt_table(
    user_model: Any, open_table: Callable[[Expected], TableSource], settings: TableModel, code: str = ""
) -> tuple[Classifier, TableSource]:
    """Open the table as the model expects it, and `adopt` the model on some of its rows."""
    is_estimator = hasattr(user_model, "predict_proba")
    if not is_estimator and not isinstance(user_model, nn.Module):
        kind = type(user_model).__name__
        raise JobError(f"model.source: give a torch module or an object with `predict_proba`, not a {kind}.")
    expected = expectations(user_model, settings)
    table = open_table(expected)
    _check_width(user_model, table.layout)
    classes = tuple(settings.classes or expected.classes or ()) or None
    sample = _sample(table)

    if not is_estimator:
        _refuse_text(table.layout)
        sample = sample.to(getattr(torch, settings.dtype))
        return _adopt(Flat(user_model), table, sample, classes, code), table

    estimator = Estimator(user_model, table.layout)
    model = _adopt(estimator, table, sample, classes, code)
    probabilities = model.logits(sample).softmax(1).numpy()
    _check_decisions(estimator, sample[:, 0].numpy(), probabilities)
    digest = hashlib.sha256(model.digest.encode() + probabilities.round(DIGEST_DECIMALS).tobytes())
    aliases = {name: number for number, name in enumerate(expected.classes or ())}
    return replace(model, digest=digest.hexdigest(), aliases=aliases), table


def _check_width(user_model: Any, layout: Layout) -> None:
    if getattr(user_model, "n_features_in_", len(layout.names)) != len(layout.names):
        raise JobError(
            f"model.columns: the model takes {user_model.n_features_in_} columns, and the data has "
            f"{', '.join(layout.names)}. List the model's, in its order."
        )


def _refuse_text(layout: Layout) -> None:
    for name, texts in zip(layout.names, layout.texts, strict=True):
        if texts:
            raise JobError(f"data.source: a torch module takes numbers, and `{name}` is text. Store its codes.")


def _sample(table: TableSource) -> Tensor:
    """(rows, 1, columns): the typical row, and then some of the table's, with typical values in their gaps."""
    typical = table.layout.typical
    rows = table.rows(sample_ids(len(table), SAMPLE_ROWS, SAMPLE_SEED, "probe"))
    filled = np.where(np.isfinite(rows), rows, typical)
    return torch.from_numpy(np.vstack([typical, filled]))[:, None]


def _adopt(
    net: nn.Module, table: TableSource, sample: Tensor, classes: tuple[str, ...] | None, code: str
) -> Classifier:
    """`adopt` the network, and tell its medium in which columns it can't take the table's gaps."""
    model = adopt(net, TableMedium(table.layout), sample[:PROBE_ROWS], classes, code)
    columns_with_gaps = [column for column in range(sample.shape[2]) if np.isnan(table.all_values(column)).any()]
    gapless = tuple(column for column in columns_with_gaps if not _takes_gap(model, sample[:1], column))
    return replace(
        model, medium=TableMedium(table.layout, gapless, numbered_categories(table.layout, table.all_values))
    )


def _takes_gap(model: Classifier, row: Tensor, column: int) -> bool:
    with_gap = row.index_fill(2, torch.tensor(column), torch.nan)
    try:
        return bool(model.logits(with_gap).isfinite().all())
    except (ValueError, TypeError):
        return False


def _check_decisions(net: Estimator, rows: Values, probabilities: Values) -> None:
    """fpray's prediction is the likeliest class. A model that decides otherwise would get another's certificates."""
    estimator = net.estimator()
    if not hasattr(estimator, "predict") or not hasattr(estimator, "classes_"):
        return
    decisions = np.ravel(estimator.predict(net.as_fitted(rows)))
    is_decision = decisions[:, None] == np.ravel(estimator.classes_)
    probability_of_decision = np.where(is_decision, probabilities, 0).sum(1)
    n_differing = np.count_nonzero(probability_of_decision < probabilities.max(1) - TIE_TOLERANCE)
    if n_differing:
        raise JobError(
            f"model.source: for {n_differing} of {len(rows)} rows, `predict` is not the likeliest class of "
            "`predict_proba`. Return an object with only `predict_proba`, whose likeliest class is your decision."
        )
