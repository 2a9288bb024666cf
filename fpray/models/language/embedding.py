"""Sentence embeddings from a model in sentence-transformers' layout, run by transformers alone."""

import json
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from fpray.core.errors import JobError, describe
from fpray.models.checkpoint import Checkpoint, HubFiles, LocalFiles
from fpray.models.language import model as language

POOLING = "1_Pooling/config.json"
FILES = (*language.FILES, POOLING)
MODES = {"pooling_mode_mean_tokens": "mean", "pooling_mode_cls_token": "cls"}


def pin(source: str, revision: str | None, folder: Path, key: str) -> Checkpoint:
    if source.startswith("hf:"):
        if found := HubFiles.pin(source[3:], revision, POOLING, key):
            return found
    elif ((root := folder / Path(source).expanduser()) / POOLING).is_file():
        return LocalFiles.pin(root, FILES)
    raise JobError(f"{key}: {source} has no {POOLING}. Give a model of sentence-transformers.")


class Embedder:
    def __init__(self, checkpoint: Checkpoint, key: str) -> None:
        from transformers import AutoModel, logging

        logging.disable_progress_bar()
        folder = checkpoint.folder(FILES)
        self.pooling, self.tokenizer = _pooling(folder, key), language.load_tokenizer(folder, key)
        try:
            self.net = AutoModel.from_pretrained(
                folder, dtype=torch.float32, use_safetensors=True, trust_remote_code=False
            ).eval()
        except (ValueError, OSError) as error:
            raise JobError(f"{key}: it needs safetensors weights. {describe(error)}") from error
        trained_on = _read(folder / "sentence_bert_config.json", {}).get("max_seq_length")
        self.longest = trained_on or min(self.tokenizer.model_max_length, language.context_of(self.net) or 512)

    @torch.no_grad()
    def __call__(self, text: str) -> Tensor | None:
        """A unit vector. A text that is too long has none, as its end would go unread."""
        # Alone and on the CPU, so that no batch or device moves a pair across the threshold.
        inputs = self.tokenizer(text, truncation=False, verbose=False, return_tensors="pt")
        if not text or not 0 < inputs["input_ids"].shape[1] <= self.longest:
            return None
        hidden = self.net(**inputs).last_hidden_state[0]
        return torch.nn.functional.normalize(hidden.mean(0) if self.pooling == "mean" else hidden[0], dim=0)


def _pooling(folder: Path, key: str) -> str:
    config = _read(folder / POOLING, {})
    modes = [MODES.get(name, name) for name, on in config.items() if name.startswith("pooling_mode_") and on]
    modes = modes or [config.get("pooling_mode")]
    layers = {module["type"].rpartition(".")[2] for module in _read(folder / "modules.json", [])}
    if modes not in (["mean"], ["cls"]) or not layers <= {"Transformer", "Pooling", "Normalize"}:
        raise JobError(f"{key}: give a model that pools by the mean or the first token, with no layer after that.")
    return modes[0]


def _read(path: Path, absent: Any) -> Any:
    return json.loads(path.read_text(encoding="utf-8")) if path.is_file() else absent
