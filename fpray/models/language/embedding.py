"""Sentence embeddings from a model in sentence-transformers' layout, run by transformers alone."""

import json
from pathlib import Path
from typing import Any, Literal

import torch
from torch import Tensor
from torch.nn import functional

from fpray.core.errors import JobError, describe
from fpray.models.checkpoint import MODEL_FILES, Checkpoint, HubFiles, LocalFiles
from fpray.models.language.anatomy import context_of
from fpray.models.language.loading import load_tokenizer
from fpray.models.locate import HUB_PREFIX, local_path

POOLING_FILE = "1_Pooling/config.json"
FILES = (*MODEL_FILES, POOLING_FILE)
POOLING_SWITCHES = {"pooling_mode_mean_tokens": "mean", "pooling_mode_cls_token": "cls"}
SUPPORTED_LAYERS = {"Transformer", "Pooling", "Normalize"}
DEFAULT_CONTEXT = 512


def pin(source: str, revision: str | None, folder: Path, key: str) -> Checkpoint:
    """The model's files as they are at present. `key` is the setting that named it."""
    if source.startswith(HUB_PREFIX):
        if files := HubFiles.pin(source.removeprefix(HUB_PREFIX), revision, POOLING_FILE, key):
            return files
    else:
        root = local_path(source, folder)
        if (root / POOLING_FILE).is_file():
            return LocalFiles.pin(root, FILES)
    raise JobError(f"{key}: {source} has no {POOLING_FILE}. Give a model of sentence-transformers.")


class Embedder:
    """A loaded model. Call it with a text to get its embedding."""

    def __init__(self, checkpoint: Checkpoint, key: str) -> None:
        from transformers import AutoModel, logging

        logging.disable_progress_bar()
        folder = checkpoint.folder(FILES)
        self.pooling = _pooling(folder, key)
        self.tokenizer = load_tokenizer(folder, key)
        try:
            net = AutoModel.from_pretrained(folder, dtype=torch.float32, use_safetensors=True, trust_remote_code=False)
        except (ValueError, OSError) as error:
            raise JobError(f"{key}: it needs safetensors weights. {describe(error)}") from error
        self.net = net.eval()

        trained_length = _read_json(folder / "sentence_bert_config.json", absent={}).get("max_seq_length")
        context = context_of(net) or DEFAULT_CONTEXT
        self.most_tokens = trained_length or min(self.tokenizer.model_max_length, context)

    @torch.no_grad()
    def __call__(self, text: str) -> Tensor | None:
        """A unit vector. An empty text has none, nor has one that is too long, as its end would go unread."""
        # Alone and on the CPU, so that no batch or device moves a pair across the threshold.
        encoded = self.tokenizer(text, truncation=False, verbose=False, return_tensors="pt")
        n_tokens = encoded["input_ids"].shape[1]
        if not text or not 0 < n_tokens <= self.most_tokens:
            return None
        hidden = self.net(**encoded).last_hidden_state[0]
        pooled = hidden.mean(0) if self.pooling == "mean" else hidden[0]
        return functional.normalize(pooled, dim=0)


def _pooling(folder: Path, key: str) -> Literal["mean", "cls"]:
    """How the model makes one vector of its tokens'. Its file has a switch for each mode, or else names one."""
    config = _read_json(folder / POOLING_FILE, absent={})
    switched_on = [name for name, is_on in config.items() if name.startswith("pooling_mode_") and is_on]
    modes = [POOLING_SWITCHES.get(name, name) for name in switched_on]
    if not modes:
        modes = [config.get("pooling_mode")]
    layers = {module["type"].rpartition(".")[2] for module in _read_json(folder / "modules.json", absent=[])}
    if modes not in (["mean"], ["cls"]) or not layers <= SUPPORTED_LAYERS:
        raise JobError(f"{key}: give a model that pools by the mean or the first token, with no layer after that.")
    return "mean" if modes == ["mean"] else "cls"


def _read_json(path: Path, absent: Any) -> Any:
    return json.loads(path.read_text(encoding="utf-8")) if path.is_file() else absent
