"""A job's model says what its inputs are, and so how to read the data."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from torch import nn

from fpray.core import usercode
from fpray.core.errors import JobError
from fpray.core.functions import locate_function, split_function
from fpray.core.workspace import Workspace
from fpray.inputs.image.medium import ImageMedium
from fpray.inputs.image.source import holds_images, open_images
from fpray.inputs.memory import InMemory, as_array, as_images
from fpray.inputs.settings import Data
from fpray.inputs.source import Source
from fpray.inputs.text.source import held_texts, open_texts
from fpray.models.classifiers.architectures import ARCHITECTURES
from fpray.models.classifiers.classifier import Classifier
from fpray.models.classifiers.images import adopt_images, image_medium, load_trained, written_out
from fpray.models.classifiers.settings import AnyClassifier
from fpray.models.copying import copied
from fpray.models.locate import CARD

FOR_IMAGES, FOR_TABLES = ("input_shape", "normalize", "fit"), ("columns", "categorical")


class Opened(NamedTuple):
    model: Classifier
    source: Source
    settings: AnyClassifier
    """With what the model knows of itself written out."""


def open_files(settings: AnyClassifier, data: Data, workspace: Workspace) -> Opened:
    folder = workspace.folder
    if split_function(settings.source):
        location = locate_function(settings.source, folder, "model.source")
        given, code = workspace.once(settings, lambda: usercode.build(*location, "model.source"))
        if not (isinstance(given, tuple) or settings.input_shape or holds_images(data, folder)):
            from fpray.inputs.table.source import open_table

            read = partial(open_table, data, folder)
            return workspace.once((settings, repr(data)), lambda: _table(given, read, settings, code))
        model = workspace.once((settings, "adopted"), lambda: _adopt(given, settings, code))
    elif not settings.on_hub and (folder / Path(settings.source).expanduser() / CARD).is_file():
        model = workspace.once(settings, lambda: _adopt(*load_trained(settings, folder, ARCHITECTURES)))
    else:
        from fpray.models.classifiers import hub

        model, revision = workspace.once(settings, lambda: hub.load(settings, folder))
        settings = replace(settings, revision=revision)
    opener = open_images if isinstance(model.medium, ImageMedium) else open_texts
    return _opened(model, workspace.once((opener, repr(data)), lambda: opener(data, folder)), settings)


def open_objects(settings: AnyClassifier, given: Any, inputs: Any, labels: Any) -> Opened:
    if isinstance(given, tuple):
        model = _adopt((copied(given[0]), *given[1:]), settings)
        if isinstance(model.medium, ImageMedium):
            return _opened(model, InMemory(as_images(inputs), labels), settings)
        return _opened(model, held_texts([inputs] if isinstance(inputs, str) else list(inputs), labels), settings)
    if hasattr(given, "predict_proba") or as_array(inputs).ndim == 2:
        from fpray.inputs.table.source import held_table

        return _table(copied(given), partial(held_table, inputs, labels), settings)
    images = as_images(inputs)
    model = _adopt(copied(given), replace(settings, input_shape=settings.input_shape or images.shape[1:]))
    return _opened(model, InMemory(images, labels), settings)


def _adopt(given: Any, settings: AnyClassifier, code: str = "") -> Classifier:
    if not isinstance(given, tuple):
        return adopt_images(given, image_medium(settings), settings, code)
    from fpray.models.classifiers import hub, published, text

    if len(given) == 2 and isinstance(given[0], nn.Module):
        net: Any = given[0]
        if hasattr(given[1], "transforms"):
            return published.from_torchvision(net, given[1], settings, code)
        if hasattr(given[1], "mask_token_id"):
            return text.adopt_text(net, given[1], settings.classes or hub.class_names(net.config), settings.dtype, code)
    raise JobError(
        "model.source: a pair is a torchvision model and its weights, or a text classifier and its tokenizer."
    )


def _opened(model: Classifier, source: Source, settings: AnyClassifier) -> Opened:
    if isinstance(model.medium, ImageMedium):
        _refuse(settings, FOR_TABLES, "images")
        return Opened(model, source, written_out(settings, model.medium, model.classes))

    _refuse(settings, FOR_IMAGES + FOR_TABLES, "text")
    return Opened(model, source, replace(settings, classes=model.classes))


def _table(given: Any, read: Any, settings: AnyClassifier, code: str = "") -> Opened:
    from fpray.models.classifiers.tabular import adopt_table

    _refuse(settings, FOR_IMAGES, "tables")
    model, table = adopt_table(given, read, settings, code)
    return Opened(model, table, replace(settings, classes=model.classes, columns=table.layout.names))


def _refuse(settings: AnyClassifier, keys: tuple[str, ...], title: str) -> None:
    if given := [key for key in keys if getattr(settings, key) is not None]:
        raise JobError(f"model.{given[0]}: it has no effect on a model of {title}. Leave this key out.")
