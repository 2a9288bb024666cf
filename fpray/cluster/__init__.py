"""Ray, and nothing else knows of it: starting or joining it, reading shards, and working on them."""
