"""Text: its sources, and the medium that decodes, cuts, masks and measures it."""
