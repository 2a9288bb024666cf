"""The feature explainers. `settings.py` has a job's `explainer` block, and `registry.py` builds its explainer.

This file must import no torch, because reading the settings imports it.
"""
