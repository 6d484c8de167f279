"""Imports other people's weights: timm's ResNets, DINOv2, and Meta-Dataset's checkpoints."""

from pathlib import Path

from scone_tf.core.errors import InputError
from scone_tf.learners.metric import MetricLearner
from scone_tf.storage.pretrained import dinov2, hub, meta_dataset, timm_resnet
from scone_tf.system import files


def load(reference: str) -> MetricLearner | None:
    """Returns None for a path that holds no such weights, and so may be a model of our own."""
    if repository := hub.find(reference):
        config = repository.json(hub.CONFIG)
        for family in (timm_resnet, dinov2):
            with files.fields_of(repository.file(hub.CONFIG)):
                if family.describes(config):
                    return family.load(repository, config)
        kind = config.get("architecture") or config.get("model_type")
        raise InputError(
            f"{reference} is of the kind {kind!r}, which scone_tf cannot import. Use timm's plain "
            "ResNets, such as hf://timm/resnet50.a1_in1k, or DINOv2, such as "
            "hf://facebook/dinov2-small."
        )
    if checkpoint := meta_dataset.find(Path(reference).expanduser()):
        return meta_dataset.load(checkpoint)
    return None
