"""A classifier of a table's rows: a torch module, or any object with `predict_proba`."""

import hashlib
import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from fpray.core.errors import JobError
from fpray.core.seeds import sample_ids
from fpray.inputs.table.layout import Layout
from fpray.inputs.table.medium import TableMedium
from fpray.inputs.table.source import Expected, TableSource
from fpray.models.classifiers.classifier import Classifier, adopt
from fpray.models.classifiers.settings import TableModel


class Flat(nn.Module):
    """Rows travel as (batch, 1, columns): one channel, as of a grey image."""

    def __init__(self, net: nn.Module) -> None:
        super().__init__()
        self.net = net

    def forward(self, x: Tensor) -> Tensor:
        return self.net(x[:, 0])


class Estimator(nn.Module):
    """`predict_proba` as logits. It has no gradient."""

    def __init__(self, estimator: Any, layout: Layout) -> None:
        super().__init__()
        # In a closure, where neither torch nor the fingerprint looks: an estimator is known by its outputs.
        self.estimator, self.layout = lambda: estimator, layout
        self.named = hasattr(estimator, "feature_names_in_") or not hasattr(estimator, "n_features_in_")

    def given(self, rows: NDArray[np.float64]) -> Any:
        """As it was fitted: on named columns, or on an array."""
        frame = self.layout.frame(rows)
        return frame if self.named else frame.to_numpy()

    def forward(self, x: Tensor) -> Tensor:
        p = np.asarray(self.estimator().predict_proba(self.given(x[:, 0].detach().cpu().numpy())), np.float64)
        if p.ndim == 2 and ((p < 0).any() or (abs(p.sum(1) - 1) > 1e-4).any()):
            raise ValueError("`predict_proba` gives rows that are not probabilities with a sum of 1")
        return torch.from_numpy(np.log(p.clip(1e-300))).to(x)


def adopt_table(
    given: Any, open_table: Callable[[Expected], TableSource], settings: TableModel, code: str = ""
) -> tuple[Classifier, TableSource]:
    expected = _expected(given, settings)
    table, classes = open_table(expected), settings.classes or expected.classes
    layout, is_estimator = table.layout, hasattr(given, "predict_proba")
    if getattr(given, "n_features_in_", len(layout.names)) != len(layout.names):
        raise JobError(
            f"model.columns: the model takes {given.n_features_in_} columns, and the data has "
            f"{', '.join(layout.names)}. List the model's, in its order."
        )
    if not is_estimator and (texts := [name for name, kinds in zip(layout.names, layout.texts, strict=True) if kinds]):
        raise JobError(f"data.source: a torch module takes numbers, and `{texts[0]}` is text. Store its codes.")
    some = table.values[sample_ids(len(table), 256, 0, "probe")]
    rows = torch.from_numpy(np.vstack([layout.typical, np.where(np.isfinite(some), some, layout.typical)]))[:, None]
    rows = rows if is_estimator else rows.to(getattr(torch, settings.dtype))
    model = adopt(
        Estimator(given, layout) if is_estimator else Flat(given),
        TableMedium(layout),
        rows[:3],
        tuple(classes or ()) or None,
        code,
    )
    gaps = np.flatnonzero(np.isnan(table.values).any(0)).tolist()
    model = replace(
        model, medium=TableMedium(layout, gapless=tuple(c for c in gaps if not _takes_gap(model, rows[:1], c)))
    )
    if not is_estimator:
        return model, table

    p = model.logits(rows).softmax(1).numpy()
    _check_decisions(model, given, rows[:, 0].numpy(), p)
    digest = hashlib.sha256(model.digest.encode() + p.round(5).tobytes()).hexdigest()
    return replace(model, digest=digest, aliases={name: i for i, name in enumerate(expected.classes or ())}), table


def _expected(given: Any, settings: TableModel) -> Expected:
    if not isinstance(given, nn.Module) and not hasattr(given, "predict_proba"):
        kind = type(given).__name__
        raise JobError(f"model.source: give a torch module or an object with `predict_proba`, not a {kind}.")
    fitted, known = (getattr(given, name, None) for name in ("feature_names_in_", "classes_"))
    if fitted is not None and settings.columns not in (None, tuple(fitted)):
        raise JobError(f"model.columns: the model was fitted on {', '.join(fitted)}. Leave this key out.")
    own = [] if known is None else [f"{c:g}" if isinstance(c, float) else str(c) for c in np.ravel(known).tolist()]
    if any(name in own and own.index(name) != i for i, name in enumerate(settings.classes or ())):
        raise JobError(f"model.classes: the model's outputs are {', '.join(own)}, in that order. Leave this key out.")
    columns = settings.columns or (None if fitted is None else tuple(fitted))
    return Expected(columns, settings.categorical or (), dict(_categories(given)), own or None)


def _categories(part: Any, depth: int = 8) -> Iterator[tuple[str, list[str]]]:
    """The text that scikit-learn's encoders, anywhere within a model, were fitted on."""
    if hasattr(part, "categories_") and hasattr(part, "feature_names_in_"):
        for name, values in zip(part.feature_names_in_, part.categories_, strict=True):
            # Digits may be a step's work, as with `astype(str)`, and so say nothing of the data. "01" can't be.
            if (texts := [v for v in values if isinstance(v, str)]) and not all(
                re.fullmatch(r"0|-?[1-9]\d*", v) for v in texts
            ):
                yield name, texts
    elif depth and not isinstance(part, nn.Module):
        inner = (
            part[:50] if isinstance(part, list | tuple) else vars(part).values() if hasattr(part, "get_params") else ()
        )
        yield from (found for item in inner for found in _categories(item, depth - 1))


def _takes_gap(model: Classifier, row: Tensor, column: int) -> bool:
    try:
        return bool(model.logits(row.index_fill(2, torch.tensor(column), torch.nan)).isfinite().all())
    except (ValueError, TypeError):
        return False


def _check_decisions(model: Classifier, given: Any, rows: NDArray[np.float64], p: NDArray[np.float64]) -> None:
    """fpray's prediction is the likeliest class. A model that decides otherwise would get another's certificates."""
    if hasattr(given, "predict") and hasattr(given, "classes_"):
        net: Any = model.net
        decided = np.ravel(given.predict(net.given(rows)))[:, None] == np.ravel(given.classes_)
        if differing := int(((p * decided).sum(1) < p.max(1) - 1e-9).sum()):
            raise JobError(
                f"model.source: for {differing} of {len(rows)} rows, `predict` is not the likeliest class of "
                "`predict_proba`. Return an object with only `predict_proba`, whose likeliest class is your decision."
            )
