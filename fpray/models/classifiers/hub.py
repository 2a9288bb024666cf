"""Classifiers from `timm:`, `hf:`, or a folder as transformers saves one."""

from pathlib import Path
from typing import Any

from fpray.core.errors import JobError, describe
from fpray.models.checkpoint import HubFiles
from fpray.models.classifiers import published
from fpray.models.classifiers.classifier import Classifier
from fpray.models.classifiers.settings import AnyClassifier
from fpray.models.classifiers.text import adopt_text
from fpray.models.language.model import FILES


def load(settings: AnyClassifier, folder: Path) -> tuple[Classifier, str | None]:
    """The model, and its commit on the hub."""
    library, _, name = settings.source.partition(":")
    if not settings.on_hub:
        return _from_transformers(folder / Path(settings.source).expanduser(), settings), None
    repository = f"timm/{name}" if library == "timm" and "/" not in name else name
    if library == "timm" and "." not in name and "/" not in name:
        from timm.models import get_pretrained_cfg

        repository = getattr(get_pretrained_cfg(name), "hf_hub_id", None) or repository
    if not (files := HubFiles.pin(repository, settings.revision, "config.json", "model.source")):
        raise JobError(f"model.source: {settings.source} has no config.json.")
    read = published.from_timm if library == "timm" or repository.startswith("timm/") else _from_transformers
    return read(files.folder(FILES), settings), files.revision


def class_names(config: Any) -> tuple[str, ...] | None:
    if config.problem_type in ("regression", "multi_label_classification"):
        raise JobError(f"model.source: it is for {config.problem_type}, and a recursion needs one predicted class.")
    names = tuple(str(config.id2label[number]) for number in range(config.num_labels))
    return None if names[0] == "LABEL_0" else names


def _from_transformers(folder: Path, settings: AnyClassifier) -> Classifier:
    import transformers

    transformers.logging.disable_progress_bar()
    safely: Any = {"trust_remote_code": False}
    try:
        config = transformers.AutoConfig.from_pretrained(folder, **safely)
        made_as = (config.architectures or ["model of no stated kind"])[0]
        if not (images := "ForImageClassification" in made_as) and "ForSequenceClassification" not in made_as:
            raise JobError(f"model.source: it is a {made_as}, not a classifier of images or of text.")
        auto: Any = (
            transformers.AutoModelForImageClassification if images else transformers.AutoModelForSequenceClassification
        )
        net, report = auto.from_pretrained(folder, use_safetensors=True, output_loading_info=True, **safely)
        reader = (transformers.AutoImageProcessor if images else transformers.AutoTokenizer).from_pretrained(
            folder, **safely
        )
    except JobError:
        raise
    except (ValueError, OSError) as error:
        raise JobError(
            f"model.source: it needs safetensors weights and its preprocessing. {describe(error)}"
        ) from error
    if missing := sorted(report["missing_keys"]):
        raise JobError(f"model.source: its files lack weights such as `{missing[0]}`, which would be left random.")
    classes = settings.classes or class_names(config)
    if images:
        return published.from_transformers(net, reader, classes, settings)
    return adopt_text(net, reader, classes, settings.dtype)
