"""The two decisions about a job's classifier: where it comes from, and what kind of object a user gave."""

from collections.abc import Callable
from enum import Enum, auto
from pathlib import Path
from typing import Any

from torch import nn

from fpray.core.errors import JobError
from fpray.core.functions import split_function
from fpray.models.classifiers.settings import AnyClassifier
from fpray.models.locate import CARD, local_path


class ModelOrigin(Enum):
    """What `model.source` names."""

    FUNCTION = auto()
    """`file.py:function`, which returns one of `ModelKind`."""
    TRAINED = auto()
    """A folder from `fpray train`."""
    PUBLISHED = auto()
    """A name on the hub, or a folder as transformers saves one."""


class ModelKind(Enum):
    """What a user's function returned, or a caller passed as the model."""

    IMAGE_NETWORK = auto()
    """A torch module of images."""
    TABLE_MODEL = auto()
    """A torch module of rows, or an object with `predict_proba`."""
    TORCHVISION_PAIR = auto()
    """A model of torchvision, and its weights."""
    PROCESSOR_PAIR = auto()
    """An image classifier of transformers, and its image processor."""
    TEXT_PAIR = auto()
    """A sequence classifier of transformers, and its tokenizer."""


def origin_of(settings: AnyClassifier, folder: Path) -> ModelOrigin:
    """Where the model comes from. `folder` is where paths start."""
    if split_function(settings.source):
        return ModelOrigin.FUNCTION
    if not settings.on_hub and (local_path(settings.source, folder) / CARD).is_file():
        return ModelOrigin.TRAINED
    return ModelOrigin.PUBLISHED


def kind_of(user_model: Any, is_for_table: Callable[[], bool]) -> ModelKind:
    """What the user gave. A pair says what its inputs are. A model alone doesn't, so then `is_for_table` is asked."""
    if type(user_model).__module__.startswith("transformers."):
        raise JobError(
            "model.source: a classifier of transformers needs its preprocessing. "
            "Give the pair `(model, tokenizer)`, or `(model, image_processor)`."
        )
    if not isinstance(user_model, tuple):
        return ModelKind.TABLE_MODEL if is_for_table() else ModelKind.IMAGE_NETWORK
    match user_model:
        case (nn.Module(), weights) if hasattr(weights, "transforms"):
            return ModelKind.TORCHVISION_PAIR
        case (nn.Module(), tokenizer) if hasattr(tokenizer, "mask_token_id"):
            return ModelKind.TEXT_PAIR
        case (nn.Module(), processor) if "pixel_values" in getattr(processor, "model_input_names", ()):
            return ModelKind.PROCESSOR_PAIR
    raise JobError(
        "model.source: a pair is a torchvision model and its weights, "
        "or a classifier of transformers and its tokenizer or image processor."
    )
