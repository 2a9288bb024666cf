"""Open a job's classifier and its data together, as the model says what its inputs are, and so how to read them.

The modules for tables and for published models are imported only by a job that needs them, as they take a while.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

from fpray.core import usercode
from fpray.core.errors import JobError
from fpray.core.functions import locate_function
from fpray.core.workspace import Workspace
from fpray.inputs.held_texts import texts_in
from fpray.inputs.image.medium import ImageMedium
from fpray.inputs.image.source import holds_images, open_images
from fpray.inputs.memory import InMemory, as_array, as_images
from fpray.inputs.settings import BACKGROUND_SPLIT, DataWithBackground, reading_background
from fpray.inputs.source import Source
from fpray.inputs.text.source import held_texts, open_texts
from fpray.models.classifiers.architectures import ARCHITECTURES
from fpray.models.classifiers.classifier import Classifier
from fpray.models.classifiers.from_libraries import adopt_network
from fpray.models.classifiers.images import load_trained, written_out
from fpray.models.classifiers.kinds import ModelKind, ModelOrigin, kind_of, origin_of
from fpray.models.classifiers.settings import AnyClassifier
from fpray.models.copying import copied

if TYPE_CHECKING:
    from fpray.inputs.table.source import Expected, TableSource

IMAGE_KEYS = ("input_shape", "normalize", "fit")
TABLE_KEYS = ("columns", "categorical")


class Opened(NamedTuple):
    """A classifier, and the inputs to explain it on."""

    model: Classifier
    source: Source
    settings: AnyClassifier
    """With what the model knows of itself written out."""
    background: Source | None = None
    """The inputs to hold those against, if the user gave any."""


def open_files(
    settings: AnyClassifier, data: DataWithBackground, workspace: Workspace, set_aside: str | None = None
) -> Opened:
    """Open the model and the data that a job file names. A table's column `set_aside` is no input by default."""
    match origin_of(settings, workspace.folder):
        case ModelOrigin.FUNCTION:
            return _open_function(settings, data, workspace, set_aside)
        case ModelOrigin.TRAINED:
            return _open_trained(settings, data, workspace)
        case ModelOrigin.PUBLISHED:
            return _open_published(settings, data, workspace)


def open_objects(
    settings: AnyClassifier,
    user_model: Any,
    inputs: Any,
    labels: Any,
    background: Any = None,
    set_aside: str | None = None,
) -> Opened:
    """Open a model and inputs that the caller holds. The model is copied, and the caller's is left as it is."""

    def is_for_table() -> bool:
        """A plain torch module doesn't say what it takes, so the inputs decide: only a table has two axes."""
        return hasattr(user_model, "predict_proba") or as_array(inputs).ndim == 2

    match kind_of(user_model, is_for_table):
        case ModelKind.TABLE_MODEL:
            from fpray.inputs.table.source import held_table

            read = partial(held_table, inputs, labels, background=background, set_aside=set_aside)
            return _open_table(copied(user_model), read, settings)
        case ModelKind.IMAGE_NETWORK:
            images = as_images(inputs)
            model = adopt_network(copied(user_model), settings, held_shape=images.shape[1:])
            return _with_held(model, settings, _held_images, images, labels, background)
        case ModelKind.TORCHVISION_PAIR:
            net, weights = user_model
            model = _adopt_torchvision((copied(net), weights), settings)
            return _with_held(model, settings, _held_images, inputs, labels, background)
        case ModelKind.PROCESSOR_PAIR:
            net, processor = user_model
            model = _adopt_with_processor((copied(net), processor), settings)
            return _with_held(model, settings, _held_images, inputs, labels, background)
        case ModelKind.TEXT_PAIR:
            net, tokenizer = user_model
            model = _adopt_text((copied(net), tokenizer), settings)
            return _with_held(model, settings, _held_texts, inputs, labels, background)


def _held_images(images: Any, labels: Any) -> Source:
    return InMemory(as_images(images), labels)


def _held_texts(inputs: Any, labels: Any) -> Source:
    held = texts_in(inputs)
    return held_texts(held.texts, held.labels if labels is None else labels)


def _with_held(
    model: Classifier,
    settings: AnyClassifier,
    as_source: Callable[[Any, Any], Source],
    inputs: Any,
    labels: Any,
    background: Any,
) -> Opened:
    """A model of images or of text, with the caller's inputs as such."""
    opened = _opened(model, as_source(inputs, labels), settings)
    if background is None:
        return opened
    with reading_background():
        return opened._replace(background=as_source(background, None))


def _open_function(
    settings: AnyClassifier, data: DataWithBackground, workspace: Workspace, set_aside: str | None
) -> Opened:
    path, function = locate_function(settings.source, workspace.folder, "model.source")
    user_model, code = workspace.once(settings, lambda: usercode.build(path, function, "model.source"))

    def is_for_table() -> bool:
        return not settings.input_shape and not holds_images(data, workspace.folder)

    adopt: Callable[[Any, AnyClassifier, str], Classifier]
    match kind_of(user_model, is_for_table):
        case ModelKind.TABLE_MODEL:
            from fpray.inputs.table.source import open_table

            read = partial(open_table, data, workspace.folder, background=data.of_background, set_aside=set_aside)
            key = (settings, repr(data), set_aside)
            return workspace.once(key, lambda: _open_table(user_model, read, settings, code))
        case ModelKind.IMAGE_NETWORK:
            adopt = adopt_network
        case ModelKind.TORCHVISION_PAIR:
            adopt = _adopt_torchvision
        case ModelKind.PROCESSOR_PAIR:
            adopt = _adopt_with_processor
        case ModelKind.TEXT_PAIR:
            adopt = _adopt_text
    model = workspace.once((settings, "adopted"), lambda: adopt(user_model, settings, code))
    return _with_data(model, settings, data, workspace)


def _open_trained(settings: AnyClassifier, data: DataWithBackground, workspace: Workspace) -> Opened:
    def load() -> Classifier:
        net, as_trained = load_trained(settings, workspace.folder, ARCHITECTURES)
        return adopt_network(net, as_trained)

    return _with_data(workspace.once(settings, load), settings, data, workspace)


def _open_published(settings: AnyClassifier, data: DataWithBackground, workspace: Workspace) -> Opened:
    from fpray.models.classifiers import hub

    model, revision = workspace.once(settings, lambda: hub.load(settings, workspace.folder))
    return _with_data(model, replace(settings, revision=revision), data, workspace)


def _adopt_torchvision(pair: tuple[Any, Any], settings: AnyClassifier, code: str = "") -> Classifier:
    from fpray.models.classifiers.published import from_torchvision

    net, weights = pair
    return from_torchvision(net, weights, settings, code)


def _adopt_with_processor(pair: tuple[Any, Any], settings: AnyClassifier, code: str = "") -> Classifier:
    from fpray.models.classifiers.hub import class_names
    from fpray.models.classifiers.published import from_transformers

    net, processor = pair
    return from_transformers(net, processor, settings.classes or class_names(net.config), settings, code)


def _adopt_text(pair: tuple[Any, Any], settings: AnyClassifier, code: str = "") -> Classifier:
    from fpray.models.classifiers.hub import class_names
    from fpray.models.classifiers.text import adopt_text

    net, tokenizer = pair
    return adopt_text(net, tokenizer, settings.classes or class_names(net.config), settings.dtype, code)


def _open_table(
    user_model: Any, read: "Callable[[Expected], TableSource]", settings: AnyClassifier, code: str = ""
) -> Opened:
    from fpray.models.classifiers.tabular import adopt_table

    _refuse_keys(settings, IMAGE_KEYS, "tables")
    model, table = adopt_table(user_model, read, settings, code)
    return Opened(model, table, replace(settings, classes=model.classes, columns=table.layout.names), table.background)


def _with_data(model: Classifier, settings: AnyClassifier, data: DataWithBackground, workspace: Workspace) -> Opened:
    """A model of images or of text, with the job's data read as such."""
    open_source = open_images if isinstance(model.medium, ImageMedium) else open_texts
    source = workspace.once((open_source, repr(data)), lambda: open_source(data, workspace.folder))
    opened = _opened(model, source, settings)
    others = data.of_background
    if others is None:
        return opened
    with reading_background():
        open_background = partial(open_source, others, workspace.folder, BACKGROUND_SPLIT)
        return opened._replace(background=workspace.once((open_source, "background", repr(others)), open_background))


def _opened(model: Classifier, source: Source, settings: AnyClassifier) -> Opened:
    """A model of images or of text, with its settings checked and written out."""
    if isinstance(model.medium, ImageMedium):
        _refuse_keys(settings, TABLE_KEYS, "images")
        return Opened(model, source, written_out(settings, model.medium, model.classes))
    _refuse_keys(settings, IMAGE_KEYS + TABLE_KEYS, "text")
    return Opened(model, source, replace(settings, classes=model.classes))


def _refuse_keys(settings: AnyClassifier, keys: tuple[str, ...], inputs: str) -> None:
    for key in keys:
        if getattr(settings, key) is not None:
            raise JobError(f"model.{key}: it has no effect on a model of {inputs}. Leave this key out.")
