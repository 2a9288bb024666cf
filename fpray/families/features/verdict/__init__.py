"""Whether a features experiment's explanations can be trusted: measurements of its first and final masks."""
