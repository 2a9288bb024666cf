"""Whether a rules experiment's explanations can be trusted: the lift of its first and final rules."""
