"""A causal language model of transformers, with its tokenizer."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from fpray.errors import JobError, describe, nearest, out_of_memory
from fpray.models.checkpoint import Checkpoint, HubFiles, LocalFiles
from fpray.models.device import dense, prepare, with_dense_layers
from fpray.models.settings import CausalModel
from fpray.settings import Resources
from fpray.work import Failure

SMALL_FILES = ("*.json", "*.txt", "*.model", "*.jinja", "*.tiktoken")
FILES = (*SMALL_FILES, "model*.safetensors")
TOKENS_PER_BATCH = {"cpu": 512, "cuda": 32_768}
T = TypeVar("T")
R = TypeVar("R")


@dataclass
class LanguageModel:
    net: Any
    tokenizer: Any
    batch_tokens: int = 0
    """The most tokens in a batch, padding included. It halves whenever memory runs out."""

    def __post_init__(self) -> None:
        self.batch_tokens = self.batch_tokens or TOKENS_PER_BATCH.get(self.device.type, 512)

    @property
    def device(self) -> torch.device:
        return self.net.device

    @cached_property
    def vocabulary(self) -> list[str]:
        """Each token's text. Outputs that only pad the matrix have none."""
        known = self.tokenizer.batch_decode([[token] for token in range(len(self.tokenizer))])
        return known + [""] * (self.net.get_output_embeddings().weight.shape[0] - len(known))

    @cached_property
    def spellings(self) -> dict[str, list[int]]:
        found = defaultdict(list)
        for token, text in enumerate(self.vocabulary[: self.net.get_output_embeddings().weight.shape[0]]):
            found[text.strip().lower()].append(token)
        return dict(found)

    @cached_property
    def head(self) -> Callable[[Tensor], Tensor]:
        """The output layer in float32. In bfloat16 the top two logits often tie, and a rank would be luck."""
        layer = self.net.get_output_embeddings()
        weight, bias = (None if t is None else t.detach().float() for t in (layer.weight, getattr(layer, "bias", None)))
        assert weight is not None
        return lambda hidden: dense(hidden.float(), weight, bias)

    def tokens_for(self, answer: str | None) -> list[int]:
        """The tokens that are this answer, once both are stripped and lower-cased."""
        return self.spellings.get(answer.strip().lower(), []) if answer and answer.strip() else []

    def encode(self, prompt: str | None, prepend_bos: bool | None = None) -> list[int] | Failure:
        """With None, the tokenizer adds the special tokens that it usually does."""
        if not prompt or prompt.isspace():
            return Failure("the prompt is empty")
        if re.search("[\ud800-\udfff]", prompt):
            return Failure("the prompt has half of a surrogate pair, which is no character")
        tokens = self.tokenizer(prompt, add_special_tokens=prepend_bos is None, truncation=False, verbose=False)[
            "input_ids"
        ]
        tokens = [self.first_token, *tokens] if prepend_bos else tokens
        context = getattr(self.net.config.get_text_config(), "max_position_embeddings", None)
        if context and len(tokens) > context:
            return Failure(f"the prompt has {len(tokens):,} tokens, and the model's context is {context:,}")
        return tokens or Failure("the prompt has no tokens")

    @property
    def first_token(self) -> int:
        return self.tokenizer.eos_token_id if self.tokenizer.bos_token_id is None else self.tokenizer.bos_token_id

    def in_batches(
        self, items: Sequence[T], tokens: Callable[[T], int], work: Callable[[list[T]], Sequence[R]]
    ) -> list[R]:
        """`work`'s result for each item, from batches of items of like length."""
        order = sorted(range(len(items)), key=lambda i: -tokens(items[i]))
        results: dict[int, R] = {}
        while len(results) < len(items):
            longest = tokens(items[order[len(results)]])
            batch = order[len(results) :][: max(1, self.batch_tokens // longest)]
            try:
                results.update(zip(batch, work([items[i] for i in batch]), strict=True))
            except (RuntimeError, MemoryError) as error:
                if not out_of_memory(error) or len(batch) == 1:
                    raise
                self.batch_tokens = len(batch) * longest // 2
        return [results[i] for i in range(len(items))]


def blocks_of(net: Any) -> tuple[str, nn.ModuleList] | None:
    """The list of transformer blocks, and its name in the base model."""
    depth = getattr(net.config.get_text_config(), "num_hidden_layers", None)
    lists = (
        (name, m) for name, m in net.base_model.named_modules() if isinstance(m, nn.ModuleList) and len(m) == depth
    )
    return next(lists, None)


def find_module(net: Any, name: str, key: str) -> nn.Module:
    """By its name in the base model, as sparsify has it (`layers.23`), or in the whole (`model.layers.23`)."""
    modules = dict(net.named_modules()) | dict(net.base_model.named_modules())
    if not name or name not in modules:
        raise JobError(f"{key}: the model has no module `{name}`. {nearest(name, _outer(modules))}")
    return modules[name]


def _outer(modules: dict[str, nn.Module]) -> Iterator[str]:
    return (name for name in modules if name and name.count(".") <= 2)


def wants_gpu(resources: Resources) -> bool:
    """It decides the default dtype, and so must be known before Ray is."""
    return torch.cuda.is_available() if resources.gpus is None else resources.gpus > 0


def pin(settings: CausalModel, folder: Path) -> Checkpoint:
    if not settings.source.startswith("hf:"):
        return LocalFiles.pin(folder / Path(settings.source).expanduser(), FILES)
    if found := HubFiles.pin(settings.source[3:], settings.revision, "config.json", "model.source"):
        return found
    raise JobError(f"model.source: {settings.source} has no config.json, so it is not a model of transformers.")


def skeleton(checkpoint: Checkpoint) -> Any:
    """The model without its weights, which a small driver can afford."""
    from transformers import AutoConfig, AutoModelForCausalLM

    try:
        config = AutoConfig.from_pretrained(checkpoint.folder(["config.json"]), trust_remote_code=False)
        with torch.device("meta"):
            return AutoModelForCausalLM.from_config(config, trust_remote_code=False)
    except JobError:
        raise
    except (ValueError, OSError) as error:
        raise JobError(
            f"model.source: transformers has no causal model for it: {str(error).splitlines()[0]}"
        ) from error


def load(checkpoint: Checkpoint, dtype: str, device: str) -> LanguageModel:
    from safetensors import SafetensorError
    from transformers import AutoModelForCausalLM, AutoTokenizer, logging

    prepare(device)
    logging.disable_progress_bar()
    folder = checkpoint.folder(FILES)
    try:
        tokenizer = AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
        loaded: Any = AutoModelForCausalLM.from_pretrained(
            folder, dtype=getattr(torch, dtype), use_safetensors=True, trust_remote_code=False, output_loading_info=True
        )
    except (ValueError, OSError, SafetensorError) as error:
        raise JobError(f"model.source: it needs safetensors weights and a tokenizer. {describe(error)}") from error
    net, report = loaded
    if not tokenizer("a", add_special_tokens=False)["input_ids"]:
        raise JobError("model.source: it has no tokenizer. Save that beside the model.")
    if missing := sorted(report["missing_keys"]):
        raise JobError(f"model.source: its files lack weights such as `{missing[0]}`, which would be left random.")
    return LanguageModel(with_dense_layers(net).eval().requires_grad_(False).to(device), tokenizer)
