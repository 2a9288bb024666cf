"""Rows of a table, as named columns. A removed column gets its median, or its most common category."""

from collections.abc import Sequence
from itertools import compress
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from fpray.core.work import Columns, Record
from fpray.inputs.cut import Cut
from fpray.inputs.medium import Medium, Room
from fpray.inputs.table.columns import Values
from fpray.models.classifiers.classifier import Classifier


class Rows(Medium):
    title = "tables"
    features = ("columns",)
    baselines = ("median",)
    explainers = ("lime", "shap", "lrp", "integrated-gradients", "captum")
    columns: ClassVar[dict[str, Columns]] = {"traces": {"features": list[str]}, "steps": {"text": str}}

    def cut(self, model: Classifier, inputs: Sequence[Values]) -> Cut:
        x = torch.from_numpy(np.stack(inputs))[:, None].to(model.device, model.dtype)
        segments = torch.arange(x.shape[2], device=x.device).expand(len(x), -1)
        return Cut.of(x, x.new_tensor(model.inputs.typical).expand_as(x), segments)

    def room(self, model: Classifier, x: Tensor) -> Room:
        return Room(x.new_tensor(model.inputs.spread), x.new_tensor(-torch.inf), x.new_tensor(torch.inf))

    def natural(self, model: Classifier, given: Values, x: Tensor, mask: Any) -> Record:
        return model.inputs.record(np.where(mask, given, model.inputs.typical))

    def describe(
        self, model: Classifier, given: Values, cut: Cut, row: int, trace: Record, steps: list[Record]
    ) -> None:
        trace["features"] = [model.inputs.phrase(column, value) for column, value in enumerate(given)]
        for step in steps:
            step["text"] = ", ".join(compress(trace["features"], step["mask"]))
