"""For tests only: lets vLLM's CUDA wheel, which has no CPU kernels, run on a CPU.

Paged attention is restated in torch. The scheduler, the runner, the models and the sampler are vLLM's own,
with their Triton kernels in Triton's interpreter. The Makefile has the environment that this needs.
"""

import math

import torch
from torch.nn.functional import scaled_dot_product_attention


def store(key, value, key_cache, value_cache, slots, *_, **__):
    """Write each token's key and value to its slot. A cache is (block, head, offset, width)."""
    block_size = key_cache.shape[2]
    rows = (slots >= 0).nonzero()[:, 0]
    blocks = slots[rows] // block_size
    offsets = slots[rows] % block_size
    key_cache[blocks, :, offsets] = key[rows]
    value_cache[blocks, :, offsets] = value[rows]


def gather(cache, blocks, length):
    """One request's part of a cache, as (head, token, width)."""
    used_blocks = blocks[: math.ceil(length / cache.shape[2])].long()
    return cache[used_blocks].transpose(0, 1).flatten(1, 2)[:, :length]


def attend(*, query, key_cache, value_cache, output, query_start_loc, seq_lens, scale, block_table, **rest):
    """Plain causal attention, for one request at a time."""
    assert rest["causal"] and rest["sliding_window"] == -1 and not rest["softcap"] and rest["alibi_slopes"] is None
    starts = query_start_loc.tolist()
    for blocks, length, start, stop in zip(block_table, seq_lens.tolist(), starts, starts[1:], strict=False):
        if start == stop:
            continue
        keys = gather(key_cache, blocks, length)
        values = gather(value_cache, blocks, length)
        query_positions = torch.arange(length - (stop - start), length)
        sees = torch.arange(length) <= query_positions[:, None]
        queries = query[start:stop].transpose(0, 1)
        attended = scaled_dot_product_attention(queries, keys, values, sees, scale=scale, enable_gqa=True)
        output[start:stop] = attended.transpose(0, 1)


def register():
    """vLLM calls this in each of its processes."""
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
