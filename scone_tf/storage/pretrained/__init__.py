"""Imports other people's weights: timm's ResNets, DINOv2, SigLIP and Meta-Dataset's own."""

from scone_tf.core.errors import InputError
from scone_tf.learners.metric import MetricLearner
from scone_tf.storage.pretrained import dinov2, hub, siglip, timm_resnet
from scone_tf.system import files


def load(repository: hub.Repository) -> MetricLearner:
    config = repository.json(hub.CONFIG)
    for family in (timm_resnet, dinov2, siglip):
        with files.fields_of(repository.file(hub.CONFIG)):
            if family.describes(config):
                return family.load(repository, config)
    kind = config.get("architecture") or config.get("model_type")
    raise InputError(
        f"{repository.location} is of the kind {kind!r}, which scone_tf cannot import. Use timm's "
        "plain ResNets, such as hf://timm/resnet50.a1_in1k, DINOv2, such as "
        "hf://facebook/dinov2-small, SigLIP of a fixed resolution, such as "
        "hf://google/siglip2-base-patch16-224, or a model that `scone share` wrote."
    )
