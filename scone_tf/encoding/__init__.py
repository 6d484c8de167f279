"""From items to features: the only part of labelling that runs a network."""

DEFAULT_MODEL = "hf://facebook/dinov2-small"
MODEL_WITH_NAMES = "accurate"
