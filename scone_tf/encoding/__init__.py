"""From items to features: the only part of labelling that runs a network."""
