"""The job, images and model of `fpray demo`."""
