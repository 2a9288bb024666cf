"""Training on labelled images."""
