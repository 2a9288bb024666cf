"""A classifier of a table's rows: a torch module, or any object with `predict_proba`."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from fpray.data.table import Layout, Table
from fpray.errors import JobError
from fpray.models.classifier import Classifier, adopt
from fpray.models.settings import TableModel
from fpray.seeds import sample_ids

Open = Callable[[Sequence[str] | None, Sequence[str], Sequence[str] | None], Table]
"""From the model's columns, the categorical ones and its class names, to the data."""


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


def adopt_table(given: Any, open_table: Open, settings: TableModel, code: str = "") -> tuple[Classifier, Table]:
    if not isinstance(given, nn.Module) and not hasattr(given, "predict_proba"):
        raise JobError(
            f"model.source: give a torch module or an object with `predict_proba`, not a {type(given).__name__}."
        )
    fitted, known = (getattr(given, name, None) for name in ("feature_names_in_", "classes_"))
    if fitted is not None and settings.columns not in (None, tuple(fitted)):
        raise JobError(f"model.columns: the model was fitted on {', '.join(fitted)}. Leave this key out.")
    own = (
        None if known is None else tuple(f"{c:g}" if isinstance(c, float) else str(c) for c in np.ravel(known).tolist())
    )
    table = open_table(settings.columns or (None if fitted is None else tuple(fitted)), settings.categorical or (), own)
    layout, classes = table.layout, settings.classes or own
    if getattr(given, "n_features_in_", len(layout.names)) != len(layout.names):
        raise JobError(
            f"model.columns: the model takes {given.n_features_in_} columns, and the data has "
            f"{', '.join(layout.names)}. List the model's, in its order."
        )
    rows = torch.from_numpy(table.values[sample_ids(len(table), 256, 0, "probe")])[:, None]
    typical = torch.from_numpy(layout.typical).expand_as(rows)
    rows = rows.where(rows.isfinite(), typical)
    if not hasattr(given, "predict_proba"):
        if texts := [name for name, kinds in zip(layout.names, layout.texts, strict=True) if kinds]:
            raise JobError(f"data.source: a torch module takes numbers, and `{texts[0]}` is text. Store its codes.")
        probe = torch.cat([typical[:1], rows[:2]]).to(getattr(torch, settings.dtype))
        return adopt(Flat(given), layout, probe, classes, code), table
    model = adopt(Estimator(given, layout), layout, torch.cat([typical[:1], rows[:2]]), classes, code)
    outputs = model.logits(rows).softmax(1).numpy().round(5).tobytes()
    return replace(model, digest=hashlib.sha256(model.digest.encode() + outputs).hexdigest()), table
