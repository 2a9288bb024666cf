"""Running units of work on Ray. No other part of fpray imports Ray.

`start` joins a cluster, or starts one, which `embedded` looks after. `scheduler` hands `shards`, which `reader` has
read, to the workers of `pools`, and reports `events`. When a shard fails, `diagnosis` names the fault, and `retry`
decides what follows.
"""
