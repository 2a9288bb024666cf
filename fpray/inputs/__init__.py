"""Sources of numbered rows, and the three media: image, text and table."""
