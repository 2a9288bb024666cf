"""From an `explainer` block to its explainer. Nothing here imports torch, as the settings lie in this folder."""
