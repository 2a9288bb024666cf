"""The HTML page and the figures for a paper, from a run's views alone."""
