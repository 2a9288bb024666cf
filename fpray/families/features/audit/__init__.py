"""The properties of "A Formal Approach to Explainability", measured on a features experiment's explanations."""
