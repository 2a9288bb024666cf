"""Causal language models, on transformers or on vLLM: generating with them, and patching their activations."""
