"""Copies of a model that a test asks for: at another size, or under a head with its own weights."""

import dataclasses

from scone_tf.core import parts
from scone_tf.core.errors import InputError
from scone_tf.heads.base import Head
from scone_tf.layers import module
from scone_tf.learners import transfer
from scone_tf.learners.episodic import EpisodicLearner
from scone_tf.system import console


def resized(model: EpisodicLearner, image_size: int) -> EpisodicLearner:
    learner = parts.copy(model)
    preprocessing = dataclasses.replace(model.preprocessing, image_size=image_size)
    transfer.transfer(model, learner, preprocessing)
    old, new = module.named_weights(model), module.named_weights(learner)
    lost = [name for name in old if old[name].shape != new[name].shape]
    if lost:
        raise InputError(
            f"At {image_size} px, the features have another size, which {console.some(lost)} "
            f"was not trained for. Test at {model.preprocessing.image_size} px, or under a head "
            "without such weights, as with --head=CosineHead."
        )
    return learner


def under_trained_head(model: EpisodicLearner, head: Head) -> EpisodicLearner:
    learner = transfer.with_head(model, head)
    transfer.transfer(model, learner)
    weights = module.snapshot(module.named_weights(head))
    module.assign(module.named_weights(learner.head), weights, head.title)
    return learner


def renamed(copy: EpisodicLearner, method: str) -> EpisodicLearner:
    """Names a changed copy, and drops the validation figures that only its original has earned."""
    training = {
        key: value
        for key, value in copy.origin.training.items()
        if not key.startswith("valid_") and key != "tracking"
    }
    copy.origin = dataclasses.replace(copy.origin, training=training | {"method": method})
    return copy
