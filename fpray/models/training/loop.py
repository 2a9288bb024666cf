"""The loop that trains a network on labelled images, and what is measured afterwards."""

import math
from collections.abc import Callable, Sequence
from dataclasses import asdict

import numpy as np
import torch
from torch import Tensor, nn

from fpray.core.errors import RunError
from fpray.core.work import Failure, InputRow, progress
from fpray.inputs.image.decoding import decode, readable
from fpray.inputs.image.medium import ImageMedium
from fpray.inputs.image.settings import Normalize
from fpray.models.folder import Card
from fpray.models.training.settings import Training

CACHE_BYTES = 2 << 30
FROZEN_BATCH_SIZE = 32
TEST_BATCH_SIZE = 256


class Examples:
    """Labelled images, put through the `frozen` layers that don't learn. That is done once, as far as memory allows."""

    def __init__(
        self, rows: Sequence[InputRow], medium: ImageMedium, device: str, frozen: nn.Module | None = None
    ) -> None:
        self.rows = [row for row in rows if _is_usable(row)]
        if not self.rows:
            raise RunError(f"None of {len(rows)} images has a label and can be read.")
        self.medium = medium
        self.device = device
        self.frozen = frozen or nn.Identity()
        self.labels = torch.tensor([row.columns["label"] for row in self.rows])
        self.cache: dict[int, Tensor] = {}

    def __len__(self) -> int:
        return len(self.rows)

    @torch.no_grad()
    def batch(self, indices: Tensor) -> tuple[Tensor, Tensor]:
        """The inputs of the layers that learn, and their labels, on the device."""
        wanted = indices.tolist()
        fresh = self._prepare([index for index in wanted if index not in self.cache])
        x = torch.stack([fresh[index] if index in fresh else self.cache[index] for index in wanted])
        if len(self.cache) * x[0].nbytes < CACHE_BYTES:
            self.cache |= fresh
        return x.to(self.device), self.labels[indices].to(self.device)

    def _prepare(self, indices: list[int]) -> dict[int, Tensor]:
        if not indices:
            return {}
        stored_images = [self.rows[index].input for index in indices]
        pixels = np.stack(readable(stored_images, self.medium.shape, self.medium.fit))
        x = self.medium.normalized(torch.from_numpy(pixels).to(self.device))
        outputs = torch.cat([self.frozen(batch) for batch in x.split(FROZEN_BATCH_SIZE)])
        return dict(zip(indices, outputs.cpu(), strict=True))


def _is_usable(row: InputRow) -> bool:
    if row.columns["label"] is None:
        return False
    return not isinstance(decode(row.input, None, "resize"), Failure)


def fit(
    net: nn.Module, loss: Callable[[Tensor, Tensor], Tensor], examples: Examples, training: Training, rate: float
) -> None:
    """Train with Adam on a one-cycle schedule. It peaks at `rate`, unless the job names another."""
    batches_per_epoch = math.ceil(len(examples) / training.batch_size)
    total_steps = training.epochs * batches_per_epoch
    peak_rate = training.learning_rate or rate
    optimizer = torch.optim.Adam(net.parameters(), fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, peak_rate, total_steps=total_steps + 1)
    report_progress = progress.get()

    net.train()
    steps_done = 0
    for epoch in range(1, training.epochs + 1):
        for indices in torch.randperm(len(examples)).tensor_split(batches_per_epoch):
            batch_loss = loss(*examples.batch(indices))
            if not batch_loss.isfinite():
                raise RunError(f"The loss is {batch_loss.item()} in epoch {epoch}. Lower training.learning_rate.")
            optimizer.zero_grad()
            batch_loss.backward()
            optimizer.step()
            schedule.step()
            steps_done += 1
            report_progress(steps_done / total_steps)
    net.eval()


@torch.no_grad()
def accuracy(net: nn.Module, examples: Examples) -> float:
    """The share of the examples whose label the network predicts."""
    correct = 0
    for indices in torch.arange(len(examples)).split(TEST_BATCH_SIZE):
        x, labels = examples.batch(indices)
        correct += int((net(x).argmax(1) == labels).count_nonzero())
    return correct / len(examples)


def measured(net: nn.Module, train: Examples, test: Examples, n_rows: int) -> Card:
    """What a model's card says of its training. `n_rows` counts the rows that were skipped too."""
    return {
        "input_shape": train.medium.shape,
        "fit": train.medium.fit,
        "normalize": _as_lists(train.medium.normalize),
        "measured": {
            "accuracy": accuracy(net, test),
            "n_train": len(train),
            "n_test": len(test),
            "n_skipped": n_rows - len(train) - len(test),
        },
    }


def _as_lists(normalize: Normalize | None) -> dict[str, list[float]] | None:
    if normalize is None:
        return None
    return {name: np.ravel(values).tolist() for name, values in asdict(normalize).items()}
