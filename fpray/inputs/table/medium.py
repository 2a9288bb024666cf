"""Rows of a table, as named columns. A removed column gets its value in a baseline row."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import compress

import numpy as np
import torch
from torch import Tensor

from fpray.core.rows import Mask
from fpray.core.work import Failure, Record
from fpray.inputs.cut import Cut
from fpray.inputs.cutting import TABLE_FEATURES, Cutting, Grain
from fpray.inputs.medium import ContinuousMedium, Description, OtherBaseline, Places, Room
from fpray.inputs.table.baseline_row import NumberedCategories, baseline_row
from fpray.inputs.table.columns import Values
from fpray.inputs.table.layout import Layout

ONE_HOT_DISTANCE = 2**0.5


@dataclass(frozen=True)
class TableMedium(ContinuousMedium[Values]):
    """The network receives a row as (1, columns): one channel, as of a grey image."""

    layout: Layout
    gapless: tuple[int, ...] = ()
    """The columns in which the model takes no missing value."""
    numbered_categories: NumberedCategories = field(default_factory=dict)

    title = "tables"
    features = TABLE_FEATURES
    baselines = ("contrast", "median")
    other_baseline = OtherBaseline(dict, "a row as `{column: value, ...}`")
    described_by = ("features",)
    donor_pool = 2000

    @property
    def identity(self) -> str:
        return self.layout.identity

    def decode(self, stored: Values) -> Values | Failure:
        for column in self.gapless:
            if np.isnan(stored[column]):
                return Failure(f"`{self.layout.names[column]}` is missing, and the model takes no gap there")
        if np.isinf(stored).any():
            return Failure("the row has an infinite value")
        return stored

    def batch(self, rows: Values, device: str, dtype: torch.dtype) -> Tensor:
        """From (rows, columns) to what the network receives."""
        return torch.from_numpy(rows)[:, None].to(device, dtype)

    def with_defaults(self, cutting: Cutting, grain: Grain) -> Cutting:
        cutting = super().with_defaults(cutting, grain)
        if isinstance(cutting.baseline, dict):  # So that 1 and 1.0 give one id.
            return replace(cutting, baseline=self.layout.record(self.baseline_of(cutting)))
        return cutting

    def baseline_of(self, cutting: Cutting) -> Values:
        """The user's row, or else the median. Under `contrast`, whoever knows the predictions has to replace that."""
        if isinstance(cutting.baseline, Mapping):
            return baseline_row(cutting.baseline, self.layout, self.numbered_categories)
        return self.layout.typical

    def cut(self, inputs: Sequence[Values], cutting: Cutting, device: str, dtype: torch.dtype) -> Cut:
        x = self.batch(np.stack(inputs), device, dtype)
        baseline = x.new_tensor(self.baseline_of(cutting)).expand_as(x)
        segments = torch.arange(len(self.layout.names), device=x.device).expand(len(x), -1)
        return Cut.of(x, baseline, segments)

    def received(self, inputs: Sequence[Values], device: str, dtype: torch.dtype) -> Tensor:
        return self.batch(np.stack(inputs), device, dtype)

    def elsewhere(self, mask: Mask, live: Mask, cutting: Cutting, stream: np.random.RandomState, count: int) -> Mask:
        """Columns have no order, so there is no shape to keep.

        Only live ones are drawn. A contrast baseline leaves the causes live, and that is not the explainer's merit.
        """
        shuffled = np.zeros((count, len(mask)), bool)
        shuffled[:, live] = [stream.permutation(mask[live]) for _ in range(count)]
        return shuffled

    def places(self, decoded: Values, segments: Tensor) -> Places:
        columns = np.arange(len(self.layout.names))
        return Places(list(self.layout.names), columns, columns)

    def natural(self, decoded: Values, x: Tensor, mask: Mask) -> Record:
        received = x[0].cpu().numpy()
        # The network's dtype may have rounded what it receives. The median is known to the last digit.
        is_median = received == self.layout.typical.astype(received.dtype)
        stand_ins = np.where(is_median, self.layout.typical, received)
        return self.layout.record(np.where(mask, decoded, stand_ins))

    def describe(self, decoded: Values, cutting: Cutting, segments: Tensor) -> Description:
        return Description(features=self.layout.phrases(decoded))

    def what_is_left(self, decoded: Values, mask: Mask) -> str:
        return ", ".join(compress(self.layout.phrases(decoded), mask))

    def room(self, x: Tensor) -> Room:
        return Room(unit=x.new_tensor(self.layout.spread), low=x.new_tensor(-torch.inf), high=x.new_tensor(torch.inf))

    def shifted(self, decoded: Values, change: Tensor) -> Values:
        return decoded + change[0, 0].cpu().numpy().astype(decoded.dtype)

    def vectors(self, x: Tensor) -> Tensor:
        """Numbers count in their columns' standard deviations. Any two categories are 1 apart, whatever their codes."""
        parts = []
        columns = x[:, 0].cpu().T
        for values, is_categorical, spread in zip(columns, self.layout.categorical, self.layout.spread, strict=True):
            if is_categorical:
                one_hot = (values[:, None] == values.unique()).to(values)
                parts.append(one_hot / ONE_HOT_DISTANCE)
            else:
                parts.append(values[:, None] / (spread or 1))
        return torch.cat(parts, 1)
