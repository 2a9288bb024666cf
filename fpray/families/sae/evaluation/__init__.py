"""The figures that SAEs are usually judged by, at every step: L0, explained variance and cross-entropy recovered."""
