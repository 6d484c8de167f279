"""Studies: many runs that share pre-training and test episodes, and the choices among them."""
