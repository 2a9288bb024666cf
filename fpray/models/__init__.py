"""Loading, fingerprinting and training the models that get explained."""
