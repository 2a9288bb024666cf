"""A language model whose weights vLLM holds. It generates through vLLM's public API."""

import gc
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from importlib.util import find_spec
from typing import TYPE_CHECKING

import torch

from fpray.core.errors import JobError, RunError, describe
from fpray.models.checkpoint import MODEL_FILES, Checkpoint
from fpray.models.device import prepare
from fpray.models.language import vllm_internals
from fpray.models.language.anatomy import context_of
from fpray.models.language.loading import load_tokenizer, skeleton
from fpray.models.language.model import LanguageModel

if TYPE_CHECKING:
    from vllm import LLM

CONTEXT = 8192
"""The most tokens in a sequence. vLLM won't start without room for a whole one, and Llama's own is 131,072."""
REQUIRED_ENVIRONMENT = {"VLLM_ENABLE_V1_MULTIPROCESSING": "0"}  # Hooks need the model in this process.
DEFAULT_ENVIRONMENT = {
    "VLLM_NO_USAGE_STATS": "1",
    "VLLM_HOST_IP": "127.0.0.1",  # Or it looks up a public route to find its address.
    "VLLM_LOGGING_LEVEL": "WARNING",
    "VLLM_LOGGING_STREAM": "ext://sys.stderr",
}


@dataclass(kw_only=True)
class Vllm(LanguageModel):
    """A language model on vLLM. Its `net` is that of transformers without weights, which knows names and sizes."""

    engine: "LLM"
    engine_device: str
    engine_dtype: str

    @property
    def device(self) -> torch.device:
        return torch.device(self.engine_device)

    @property
    def dtype(self) -> torch.dtype:
        dtype: torch.dtype = getattr(torch, self.engine_dtype)
        return dtype

    @cached_property
    def context(self) -> int:
        # The token that it writes needs a place too.
        return vllm_internals.most_tokens(self.engine) - 1

    def generate(self, prompts: Sequence[list[int]], limit: int) -> list[list[int]]:
        options = {"max_tokens": limit, "stop_token_ids": self.stop_tokens}
        return self.submit(prompts, [options] * len(prompts))

    def submit(self, prompts: Sequence[list[int]], options: Sequence[Mapping[str, object]]) -> list[list[int]]:
        """Decode greedily, with some more `SamplingParams` for each prompt."""
        from vllm import SamplingParams

        requests = [{"prompt_token_ids": tokens} for tokens in prompts]
        sampling = [SamplingParams(temperature=0, ignore_eos=True, detokenize=False, **extra) for extra in options]
        finished = self.engine.generate(requests, sampling, use_tqdm=False)
        return [list(request.outputs[0].token_ids) for request in finished]


_running: list[Vllm] = []
"""This process's engine, if it has one."""


def require() -> None:
    """Refuse the job if vLLM is not installed."""
    if find_spec("vllm") is None:
        raise JobError("model.backend: vLLM is not installed. Run `pip install 'fpray[vllm]'` on every worker.")


def shut_down() -> None:
    """End this process's engine. One that was collected later would take its successor's process groups along."""
    while _running:
        lm = _running.pop()
        vllm_internals.shut_down(lm.engine)
        lm.engine = None
        gc.collect()


def load(checkpoint: Checkpoint, dtype: str, device: str, share: float, **options: object) -> Vllm:
    """Start an engine in place of any that runs. `share` is of the GPU's memory, and `options` are for `vllm.LLM`."""
    from transformers import GenerationConfig

    require()
    _set_environment()
    _check_device(device)
    shut_down()
    prepare(device)

    folder = checkpoint.folder(MODEL_FILES)
    net = skeleton(checkpoint)
    tokenizer = load_tokenizer(folder)
    if (folder / "generation_config.json").is_file():
        net.generation_config = GenerationConfig.from_pretrained(folder)
    defaults = {
        "dtype": dtype,
        "hf_overrides": {"head_dtype": "float32"},
        "load_format": "safetensors",
        "generation_config": "vllm",  # And not the model's own sampling defaults.
        "max_model_len": min(context_of(net) or CONTEXT, CONTEXT),
        "gpu_memory_utilization": share,
        "distributed_executor_backend": "uni",
        "enforce_eager": True,  # Compiled graphs skip hooks.
        "enable_prefix_caching": False,  # A clean prompt would be served what a patched one left there.
        "use_tqdm_on_load": False,
    }
    engine = _start_engine(str(folder), defaults | options)
    lm = Vllm(net, tokenizer, engine=engine, engine_device=device, engine_dtype=dtype)
    _running.append(lm)
    return lm


def _set_environment() -> None:
    """It has to be done before vLLM is imported."""
    for name, value in DEFAULT_ENVIRONMENT.items():
        os.environ.setdefault(name, value)
    os.environ.update(REQUIRED_ENVIRONMENT)


def _check_device(device: str) -> None:
    from vllm.platforms import current_platform

    if current_platform.device_type != torch.device(device).type:
        raise JobError(
            f"model.backend: this vLLM can't run on the worker's `{device}`. "
            "Give the job a GPU with `resources.gpus: 1`, or use `transformers`."
        )


def _start_engine(folder: str, options: Mapping[str, object]) -> "LLM":
    from vllm import LLM

    try:
        return LLM(folder, **options)
    except (ValueError, RuntimeError, OSError) as error:
        raise RunError(f"vLLM could not start this model: {describe(error)}") from error
