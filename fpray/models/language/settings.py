"""The `model` block of a job for a causal language model."""

from dataclasses import dataclass
from typing import Literal

from fpray.core.settings import Settings, setting
from fpray.models.locate import idle_revision

Dtype = Literal["float32", "bfloat16", "float16"]


@dataclass(frozen=True, kw_only=True)
class CausalModel(Settings):
    """A causal language model of transformers, and what it runs on."""

    source: str = setting(identity=False, min_length=1)
    """`hf:NAME`, or a folder as `save_pretrained` writes it."""
    revision: str | None = setting(None, identity=False)
    """A branch, tag or commit on the hub. The commit that it stands for is recorded and hashed."""
    dtype: Dtype | None = None
    """By default the checkpoint's own in a job for GPUs, and otherwise float32."""
    backend: Literal["transformers", "vllm"] = setting("transformers", identity="if changed")

    def idle_keys(self) -> dict[str, str]:
        return idle_revision(self.source)
