"""A causal language model of transformers, with its tokenizer."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar
from unittest.mock import patch

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from fpray.core.errors import JobError, describe, nearest, out_of_memory
from fpray.core.settings import Resources
from fpray.core.work import Failure
from fpray.inputs.text.readable import unreadable
from fpray.models.checkpoint import Checkpoint, HubFiles, LocalFiles
from fpray.models.device import packed, prepare, with_dense_layers
from fpray.models.language.settings import CausalModel

SMALL_FILES = ("*.json", "*.txt", "*.model", "*.jinja", "*.tiktoken")
FILES = (*SMALL_FILES, "model*.safetensors")
TOKENS_PER_BATCH = {"cpu": 512, "cuda": 32_768}
CACHED_PER_TOKEN = 16
"""How many tokens of a batch that is generating count as one. Most passes see only the last of each row."""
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

    @property
    def context(self) -> int | None:
        """The most tokens that it can read."""
        return context_of(self.net)

    @cached_property
    def stop_tokens(self) -> list[int]:
        """Those that end a reply. A chat model's files often name more than its tokenizer does."""
        named = self.net.generation_config.eos_token_id
        found = {self.tokenizer.eos_token_id, *(named if isinstance(named, list) else [named])}
        return sorted(token for token in found if token is not None)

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
        product = packed(weight, bias)
        return lambda hidden: product(hidden.float())

    def tokens_for(self, answer: str | None) -> list[int]:
        """The tokens that are this answer, once both are stripped and lower-cased."""
        return self.spellings.get(answer.strip().lower(), []) if answer and answer.strip() else []

    def encode(self, prompt: str | None, prepend_bos: bool | None = None) -> list[int] | Failure:
        """With None, the tokenizer adds the special tokens that it usually does."""
        if failure := unreadable(prompt):
            return failure
        tokens = self.tokenizer(prompt, add_special_tokens=prepend_bos is None, truncation=False, verbose=False)[
            "input_ids"
        ]
        tokens = [self.first_token, *tokens] if prepend_bos else tokens
        if self.context and len(tokens) > self.context:
            return Failure(f"the prompt has {len(tokens):,} tokens, and the model's context is {self.context:,}")
        return tokens or Failure("the prompt has no tokens")

    @property
    def first_token(self) -> int:
        return self.tokenizer.eos_token_id if self.tokenizer.bos_token_id is None else self.tokenizer.bos_token_id

    def generate(self, prompts: Sequence[list[int]], limit: int) -> list[list[int]]:
        """Each prompt's likeliest next token, again and again: up to and with a stop token, or `limit` of them."""
        return self.in_batches(
            prompts, lambda tokens: 1 + (len(tokens) + limit) // CACHED_PER_TOKEN, lambda b: self._generate(b, limit)
        )

    def _generate(self, prompts: list[list[int]], limit: int) -> list[list[int]]:
        from transformers import GenerationConfig

        def head(hidden: Tensor) -> Tensor:
            if (logits := self.head(hidden[:, -1:])).isnan().any():
                raise FloatingPointError("the model's logits are not finite")
            return logits

        rows = [torch.tensor(tokens, device=self.device) for tokens in prompts]
        stops = self.stop_tokens
        ids, mask = (pad_sequence(x, True, padding_side="left") for x in (rows, list(map(torch.ones_like, rows))))
        greedy = GenerationConfig(max_new_tokens=limit, eos_token_id=stops or None, pad_token_id=0)
        # A configuration that is only passed in would still be filled up from the model's, penalties and all.
        with patch.object(self.net, "generation_config", greedy), self.with_head(head):
            replies = self.net.generate(input_ids=ids, attention_mask=mask)[:, ids.shape[1] :].tolist()
        ends = (next((i + 1 for i, token in enumerate(reply) if token in stops), None) for reply in replies)
        return [reply[:end] for reply, end in zip(replies, ends, strict=True)]

    def with_head(self, head: Callable[[Tensor], Tensor]) -> AbstractContextManager[Any]:
        """Within the block, this stands in for the output layer."""
        return patch.object(self.net.get_output_embeddings(), "forward", head)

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


def context_of(net: Any) -> int | None:
    return getattr(net.config.get_text_config(), "max_position_embeddings", None)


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


def load_tokenizer(folder: Path, key: str = "model.source") -> Any:
    from transformers import AutoTokenizer

    try:
        tokenizer = AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
    except (ValueError, OSError) as error:
        raise JobError(f"{key}: it needs a tokenizer. {describe(error)}") from error
    if not tokenizer("a", add_special_tokens=False)["input_ids"]:
        raise JobError(f"{key}: it has no tokenizer. Save that beside the model.")
    return tokenizer


def load(checkpoint: Checkpoint, dtype: str, device: str) -> LanguageModel:
    from safetensors import SafetensorError
    from transformers import AutoModelForCausalLM, logging

    prepare(device)
    logging.disable_progress_bar()
    folder = checkpoint.folder(FILES)
    tokenizer = load_tokenizer(folder)
    try:
        loaded: Any = AutoModelForCausalLM.from_pretrained(
            folder, dtype=getattr(torch, dtype), use_safetensors=True, trust_remote_code=False, output_loading_info=True
        )
    except (ValueError, OSError, SafetensorError) as error:
        raise JobError(f"model.source: it needs safetensors weights. {describe(error)}") from error
    net, report = loaded
    if missing := sorted(report["missing_keys"]):
        raise JobError(f"model.source: its files lack weights such as `{missing[0]}`, which would be left random.")
    return LanguageModel(with_dense_layers(net).eval().requires_grad_(False).to(device), tokenizer)
