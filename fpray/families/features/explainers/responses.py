"""What explainers that switch features off share: the model's responses, and the rounding in scores fitted to them."""

from collections.abc import Callable
from typing import cast

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fpray.families.features.explainers.base import Query
from fpray.models.classifiers.classifier import Classifier

FLOAT64_ROUNDING = 1e-9
"""Up to this share of an input's largest score, a score may be nothing but rounding."""
FLOAT32_ROUNDING = 1e-5
MOST_CLASSES_REMEMBERED = 100
"""Of a model with more, only the target's output is remembered."""


def responses(
    model: Classifier, query: Query, masks: NDArray[np.bool_], to_outputs: Callable[[Tensor], Tensor]
) -> Tensor:
    """The target's output for a query of one input, under each of `masks`. `to_outputs` makes outputs from logits.

    Masks that differ only in features that are already gone give the same input. The model sees that input once,
    within a step, across steps, and across targets.
    """
    masks = masks & query.masks.cpu().numpy()
    keys = _as_bytes(masks)
    target = int(query.target)
    classes = range(model.n_classes) if model.n_classes <= MOST_CLASSES_REMEMBERED else range(target, target + 1)
    remembered: dict[bytes, NDArray[np.floating]] = query.memory.setdefault((query.seeds[0], to_outputs, classes), {})

    new_rows = {key: row for row, key in enumerate(keys) if key not in remembered}
    if new_rows:
        new_masks = torch.from_numpy(masks[list(new_rows.values())])
        logits = [model.logits(query.cut.support(batch)) for batch in new_masks.split(model.batch_size)]
        outputs = to_outputs(torch.cat(logits))[:, list(classes)]
        remembered.update(zip(new_rows, outputs.double().numpy(), strict=True))
    known_outputs = np.array([remembered[key] for key in keys])
    return torch.from_numpy(known_outputs[:, classes.index(target)])


def _as_bytes(masks: NDArray[np.bool_]) -> list[bytes]:
    """NumPy converts all rows at once if each is one item of raw bytes."""
    bits = np.ascontiguousarray(np.packbits(masks, axis=1))
    whole_row = np.dtype((np.void, bits.shape[1]))
    return cast(list[bytes], bits.view(whole_row).ravel().tolist())


def probabilities(logits: Tensor) -> Tensor:
    """In float64. In float32 a confident model gives exactly 1 for every sample, and every score would be zero."""
    return logits.cpu().double().softmax(1)


def denoised(scores: Tensor, dtype: torch.dtype) -> Tensor:
    """The scores, with zero for those that are no more than the rounding of `dtype`.

    A regression gives a feature that the model never reads a score of that size, and of either sign.
    """
    share = FLOAT64_ROUNDING if dtype == torch.float64 else FLOAT32_ROUNDING
    rounding = share * scores.abs().amax(-1, keepdim=True)
    return scores.masked_fill(scores.abs() <= rounding, 0)
