"""Images: their sources, and the medium that decodes, cuts, masks and measures them."""
