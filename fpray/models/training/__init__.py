"""Training on labelled images, and the model folder that it leaves."""
