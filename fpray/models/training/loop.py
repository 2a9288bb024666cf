"""The training loop, and the recipe for classifiers."""

from collections.abc import Callable, Sequence
from dataclasses import asdict
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from fpray.core.errors import RunError
from fpray.core.work import Failure, InputRow, progress
from fpray.inputs.image.decoding import decode, readable
from fpray.inputs.image.medium import ImageMedium
from fpray.models.training.settings import Training

CACHE_BYTES = 2 << 30


class Examples:
    """Labelled images, put through whatever doesn't learn. That is done once, as far as memory allows."""

    def __init__(
        self, rows: Sequence[InputRow], medium: ImageMedium, device: str, frozen: nn.Module | None = None
    ) -> None:
        self.rows = [
            row
            for row in rows
            if row.columns["label"] is not None and not isinstance(decode(row.input, None, "resize"), Failure)
        ]
        if not self.rows:
            raise RunError(f"None of {len(rows)} images has a label and can be read.")
        self.medium, self.device, self.frozen = medium, device, frozen or nn.Identity()
        self.labels = torch.tensor([row.columns["label"] for row in self.rows])
        self.cache: dict[int, Tensor] = {}

    def __len__(self) -> int:
        return len(self.rows)

    @torch.no_grad()
    def batch(self, indices: Tensor) -> tuple[Tensor, Tensor]:
        wanted = indices.tolist()
        fresh = {}
        if missing := [i for i in wanted if i not in self.cache]:
            images = readable((self.rows[i].input for i in missing), self.medium.shape, self.medium.fit)
            x = self.medium.normalized(torch.from_numpy(np.stack(images)).to(self.device))
            x = torch.cat([self.frozen(few) for few in x.split(32)]).cpu()
            fresh = dict(zip(missing, x, strict=True))
            if len(self.cache) * x[0].nbytes < CACHE_BYTES:
                self.cache |= fresh
        x = torch.stack([fresh[i] if i in fresh else self.cache[i] for i in wanted])
        return x.to(self.device), self.labels[indices].to(self.device)


def fit(
    net: nn.Module, loss: Callable[[Tensor, Tensor], Tensor], examples: Examples, training: Training, rate: float
) -> None:
    """Adam on a one-cycle schedule."""
    batches = -(-len(examples) // training.batch_size)
    total = training.epochs * batches
    optimizer = torch.optim.Adam(net.parameters(), fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, training.learning_rate or rate, total_steps=total + 1)
    net.train()
    for epoch in range(training.epochs):
        for done, indices in enumerate(torch.randperm(len(examples)).tensor_split(batches), epoch * batches + 1):
            if not (value := loss(*examples.batch(indices))).isfinite():
                raise RunError(f"The loss is {value.item()} in epoch {epoch + 1}. Lower training.learning_rate.")
            optimizer.zero_grad()
            value.backward()
            optimizer.step()
            schedule.step()
            progress.get()(done / total)
    net.eval()


@torch.no_grad()
def accuracy(net: nn.Module, examples: Examples) -> float:
    batches = map(examples.batch, torch.arange(len(examples)).split(256))
    return sum(int((net(x).argmax(1) == y).sum()) for x, y in batches) / len(examples)


def measured(net: nn.Module, train: Examples, test: Examples, n_rows: int) -> dict[str, Any]:
    """What a model's card says of its training."""
    return {
        "input_shape": train.medium.shape,
        "fit": train.medium.fit,
        "normalize": train.medium.normalize
        and {k: np.ravel(v).tolist() for k, v in asdict(train.medium.normalize).items()},
        "measured": {
            "accuracy": accuracy(net, test),
            "n_train": len(train),
            "n_test": len(test),
            "n_skipped": n_rows - len(train) - len(test),
        },
    }
