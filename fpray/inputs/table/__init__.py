"""Tables: their source, and the medium that decodes, cuts, masks and measures their rows."""
