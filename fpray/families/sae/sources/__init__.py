"""From `explainer.source` to an SAE: a release of SAELens, files in one of three layouts, or an object."""
