"""For tests only: lets vLLM's CUDA wheel, which has no CPU kernels, run on a CPU.

Paged attention is restated in torch. The scheduler, the runner, the models and the sampler are vLLM's own,
with their Triton kernels in Triton's interpreter. The Makefile has the environment that this needs.
"""

import torch
from torch.nn.functional import scaled_dot_product_attention


def store(key, value, key_cache, value_cache, slots, *_, **__):
    size = key_cache.shape[2]  # A cache is (block, head, offset, width).
    rows = (slots >= 0).nonzero()[:, 0]
    key_cache[slots[rows] // size, :, slots[rows] % size] = key[rows]
    value_cache[slots[rows] // size, :, slots[rows] % size] = value[rows]


def attend(*, query, key_cache, value_cache, output, query_start_loc, seq_lens, scale, block_table, **rest):
    assert rest["causal"] and rest["sliding_window"] == -1 and not rest["softcap"] and rest["alibi_slopes"] is None
    size, starts = key_cache.shape[2], query_start_loc.tolist()
    for blocks, length, start, stop in zip(block_table, seq_lens.tolist(), starts, starts[1:], strict=False):
        if start == stop:
            continue
        used = blocks[: -(-length // size)].long()
        keys, values = (cache[used].transpose(0, 1).flatten(1, 2)[:, :length] for cache in (key_cache, value_cache))
        sees = torch.arange(length) <= torch.arange(length - (stop - start), length)[:, None]
        queries = query[start:stop].transpose(0, 1)
        found = scaled_dot_product_attention(queries, keys, values, sees, scale=scale, enable_gqa=True)
        output[start:stop] = found.transpose(0, 1)


def register():
    from vllm.platforms import current_platform

    if not current_platform.is_cpu():
        return
    from vllm import _cpu_ops

    _cpu_ops.cpu_attn_reshape_and_cache = store
    _cpu_ops.cpu_attention_with_kv_cache = attend
    _cpu_ops.cpu_attn_get_scheduler_metadata = lambda **_: None
    torch.ops._C.init_cpu_memory_env = lambda nodes: None
    configure = current_platform.check_and_update_config

    def without_custom_kernels(config):
        config.compilation_config.custom_ops = ["none"]
        configure(config)

    current_platform.check_and_update_config = without_custom_kernels
