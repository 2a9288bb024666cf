"""Classifiers from `timm:`, `hf:`, or a folder as transformers saves one."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, cast

from fpray.core.errors import JobError, describe
from fpray.models.checkpoint import MODEL_FILES, HubFiles, refuse_missing_weights
from fpray.models.classifiers import published
from fpray.models.classifiers.classifier import Classifier
from fpray.models.classifiers.settings import TIMM_PREFIX, AnyClassifier
from fpray.models.classifiers.text import adopt_text
from fpray.models.locate import HUB_PREFIX, local_path

if TYPE_CHECKING:
    from transformers import PreTrainedConfig, PreTrainedModel

TIMMS_OWNER = "timm/"
UNNAMED_FIRST_CLASS = "LABEL_0"


class PublishedClassifier(NamedTuple):
    """A classifier that was read from its publisher's files."""

    model: Classifier
    revision: str | None
    """Its commit on the hub, or None if it came from a folder."""


def load(settings: AnyClassifier, folder: Path) -> PublishedClassifier:
    """Fetch and adopt the model that the settings name."""
    if not settings.on_hub:
        model = _from_transformers(local_path(settings.source, folder), settings)
        return PublishedClassifier(model, None)

    repository = _repository(settings.source)
    files = HubFiles.pin(repository, settings.revision, "config.json", "model.source")
    if files is None:
        raise JobError(f"model.source: {settings.source} has no config.json.")
    downloaded = files.folder(MODEL_FILES)
    if settings.source.startswith(TIMM_PREFIX) or repository.startswith(TIMMS_OWNER):
        model = published.from_timm(downloaded, settings)
    else:
        model = _from_transformers(downloaded, settings)
    return PublishedClassifier(model, files.revision)


def class_names(config: "PreTrainedConfig") -> tuple[str, ...] | None:
    """The names of a model's classes, if its configuration has real ones. A model for another task is refused."""
    if config.problem_type in ("regression", "multi_label_classification"):
        raise JobError(f"model.source: it is for {config.problem_type}, and a recursion needs one predicted class.")
    labels = cast("dict[int, str]", config.id2label)
    names = tuple(str(labels[number]) for number in range(len(labels)))
    return None if names[0] == UNNAMED_FIRST_CLASS else names


def _repository(source: str) -> str:
    if source.startswith(HUB_PREFIX):
        return source.removeprefix(HUB_PREFIX)
    name = source.removeprefix(TIMM_PREFIX)
    if "/" in name:
        return name
    if "." not in name:
        # An architecture alone, such as `resnet18`, stands for the weights that timm prefers for it.
        from timm.models import get_pretrained_cfg

        if preferred := getattr(get_pretrained_cfg(name), "hf_hub_id", None):
            return preferred
    return TIMMS_OWNER + name


def _from_transformers(folder: Path, settings: AnyClassifier) -> Classifier:
    import transformers

    transformers.logging.disable_progress_bar()
    with _explaining_failures():
        config = transformers.AutoConfig.from_pretrained(folder, trust_remote_code=False)
    architecture = config.architectures[0] if config.architectures else "model of no stated kind"

    if "ForImageClassification" in architecture:
        net, processor = _read(folder, transformers.AutoModelForImageClassification, transformers.AutoImageProcessor)
        return published.from_transformers(net, processor, settings.classes or class_names(config), settings)
    if "ForSequenceClassification" in architecture:
        net, tokenizer = _read(folder, transformers.AutoModelForSequenceClassification, transformers.AutoTokenizer)
        return adopt_text(net, tokenizer, settings.classes or class_names(config), settings.dtype)
    raise JobError(f"model.source: it is a {architecture}, not a classifier of images or of text.")


def _read(folder: Path, auto_model: Any, auto_preprocessing: Any) -> tuple["PreTrainedModel", Any]:
    """The network and its preprocessing, through two of transformers' `Auto` classes, which share no type."""
    with _explaining_failures():
        net, report = auto_model.from_pretrained(
            folder, use_safetensors=True, output_loading_info=True, trust_remote_code=False
        )
        preprocessing = auto_preprocessing.from_pretrained(folder, trust_remote_code=False)
    refuse_missing_weights(report["missing_keys"])
    return net, preprocessing


@contextmanager
def _explaining_failures() -> Iterator[None]:
    try:
        yield
    except (ValueError, OSError) as error:
        raise JobError(
            f"model.source: it needs safetensors weights and its preprocessing. {describe(error)}"
        ) from error
