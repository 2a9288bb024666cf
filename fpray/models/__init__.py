"""The models that get explained: `classifiers/`, `language/` and `training/`, and beside them what they share."""
