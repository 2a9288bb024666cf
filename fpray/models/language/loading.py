"""From a job's settings to a language model's files, and from those to its tokenizer and its network."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch

from fpray.core.errors import JobError, describe
from fpray.models.checkpoint import MODEL_FILES, Checkpoint, HubFiles, LocalFiles, refuse_missing_weights
from fpray.models.language.settings import CausalModel
from fpray.models.locate import HUB_PREFIX, local_path

if TYPE_CHECKING:
    from transformers import PreTrainedModel, PreTrainedTokenizerBase


def pin(settings: CausalModel, folder: Path) -> Checkpoint:
    """The model's files as they are at present. `folder` is where paths start."""
    if not settings.source.startswith(HUB_PREFIX):
        return LocalFiles.pin(local_path(settings.source, folder), MODEL_FILES)
    repository = settings.source.removeprefix(HUB_PREFIX)
    files = HubFiles.pin(repository, settings.revision, "config.json", "model.source")
    if files is None:
        raise JobError(f"model.source: {settings.source} has no config.json, so it is not a model of transformers.")
    return files


def skeleton(checkpoint: Checkpoint) -> "PreTrainedModel":
    """The network without its weights, which a small driver can afford."""
    from transformers import AutoConfig, AutoModelForCausalLM

    try:
        config = AutoConfig.from_pretrained(checkpoint.folder(["config.json"]), trust_remote_code=False)
        with torch.device("meta"):
            return AutoModelForCausalLM.from_config(config, trust_remote_code=False)
    except JobError:  # It is a ValueError too, and says what is wrong already.
        raise
    except (ValueError, OSError) as error:
        first_line = str(error).splitlines()[0]
        raise JobError(f"model.source: transformers has no causal model for it: {first_line}") from error


def load_tokenizer(folder: Path, key: str = "model.source") -> "PreTrainedTokenizerBase":
    """The tokenizer in a model's folder. `key` is the setting to blame if there is none."""
    from transformers import AutoTokenizer

    try:
        tokenizer = AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
    except (ValueError, OSError) as error:
        raise JobError(f"{key}: it needs a tokenizer. {describe(error)}") from error
    # From a folder without its files, transformers may make a tokenizer that knows no word.
    if not tokenizer("a", add_special_tokens=False)["input_ids"]:
        raise JobError(f"{key}: it has no tokenizer. Save that beside the model.")
    return tokenizer


def load_network(folder: Path, dtype: str) -> "PreTrainedModel":
    """The network in a model's folder, with all its weights, on the CPU."""
    from safetensors import SafetensorError
    from transformers import AutoModelForCausalLM, logging

    logging.disable_progress_bar()
    try:
        # transformers' own annotation leaves the report out.
        loaded: Any = AutoModelForCausalLM.from_pretrained(
            folder, dtype=getattr(torch, dtype), use_safetensors=True, trust_remote_code=False, output_loading_info=True
        )
    except (ValueError, OSError, SafetensorError) as error:
        raise JobError(f"model.source: it needs safetensors weights. {describe(error)}") from error
    net, report = loaded
    refuse_missing_weights(report["missing_keys"])
    return net
