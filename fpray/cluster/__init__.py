"""Running units of work on Ray. No other part of fpray imports Ray.

`start` starts or joins a cluster. `scheduler` hands `shards`, which `reader` has read, to the workers of `pools`, and
reports `events`. When a shard fails, `diagnosis` names the fault, and `retry` decides what follows.
"""
