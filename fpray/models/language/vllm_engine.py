"""A language model whose weights vLLM holds. It generates through vLLM's public API."""

import gc
import os
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from typing import Any

import torch

from fpray.core.errors import JobError, RunError, describe
from fpray.models.checkpoint import Checkpoint
from fpray.models.device import prepare
from fpray.models.language import model as language
from fpray.models.language.model import LanguageModel, context_of

CONTEXT = 8192
"""The most tokens in a sequence. vLLM won't start without room for a whole one, and Llama's own is 131,072."""
REQUIRED = {"VLLM_ENABLE_V1_MULTIPROCESSING": "0"}  # Hooks need the model in this process.
PREFERRED = {
    "VLLM_NO_USAGE_STATS": "1",
    "VLLM_HOST_IP": "127.0.0.1",  # Or it looks up a public route to find its address.
    "VLLM_LOGGING_LEVEL": "WARNING",
    "VLLM_LOGGING_STREAM": "ext://sys.stderr",
}


@dataclass
class Vllm(LanguageModel):
    """`net` is the model of transformers without its weights, which knows the names and the sizes."""

    engine: Any = None
    place: str = "cuda"

    @property
    def device(self) -> torch.device:
        return torch.device(self.place)

    @property
    def context(self) -> int:
        # The token that it writes needs a place too.
        return self.engine.model_config.max_model_len - 1

    def generate(self, prompts: Sequence[list[int]], limit: int) -> list[list[int]]:
        return self.submit(prompts, [{"max_tokens": limit, "stop_token_ids": self.stop_tokens}] * len(prompts))

    def submit(self, prompts: Sequence[list[int]], options: Sequence[dict[str, Any]]) -> list[list[int]]:
        """Decode greedily, with some more `SamplingParams` for each prompt."""
        from vllm import SamplingParams

        sampling = [SamplingParams(temperature=0, ignore_eos=True, detokenize=False, **own) for own in options]
        done = self.engine.generate([{"prompt_token_ids": tokens} for tokens in prompts], sampling, use_tqdm=False)
        return [list(request.outputs[0].token_ids) for request in done]


_running: list[Vllm] = []


def require() -> None:
    if find_spec("vllm") is None:
        raise JobError("model.backend: vLLM is not installed. Run `pip install 'fpray[vllm]'` on every worker.")


def shut_down() -> None:
    """End this process's engine. One that was collected later would take its successor's process groups along."""
    while _running:
        lm = _running.pop()
        lm.engine.llm_engine.engine_core.shutdown()
        lm.engine = None
        gc.collect()


def load(checkpoint: Checkpoint, dtype: str, device: str, share: float, **options: Any) -> Vllm:
    """`share` is of the GPU's memory, and `options` are for `vllm.LLM`."""
    from transformers import GenerationConfig

    require()
    os.environ.update(PREFERRED | dict(os.environ) | REQUIRED)
    from vllm import LLM
    from vllm.platforms import current_platform

    if current_platform.device_type != torch.device(device).type:
        raise JobError(
            f"model.backend: this vLLM can't run on the worker's `{device}`. "
            "Give the job a GPU with `resources.gpus: 1`, or use `transformers`."
        )
    shut_down()
    prepare(device)
    folder, net = checkpoint.folder(language.FILES), language.skeleton(checkpoint)
    tokenizer = language.load_tokenizer(folder)
    if (folder / "generation_config.json").is_file():
        net.generation_config = GenerationConfig.from_pretrained(folder)
    settings = {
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
    try:
        engine = LLM(str(folder), **settings | options)
    except (ValueError, RuntimeError, OSError) as error:
        raise RunError(f"vLLM could not start this model: {describe(error)}") from error
    _running.append(lm := Vllm(net, tokenizer, engine=engine, place=device))
    return lm
