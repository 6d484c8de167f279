"""What every importer returns."""

import dataclasses
from collections.abc import Mapping

import numpy as np

from scone_tf.errors import InputError
from scone_tf.learners.metric import MetricLearner
from scone_tf.nn import module
from scone_tf.nn.backbone import Backbone
from scone_tf.preprocessing import Preprocessing


@dataclasses.dataclass(frozen=True)
class Imported:
    """A learner on foreign weights. `data` names what they were trained on, if that is known."""

    learner: MetricLearner
    name: str
    data: str | None = None
    step: int | None = None


def attach(
    learner: MetricLearner,
    backbone: Backbone,
    preprocessing: Preprocessing,
    arrays: Mapping[str, np.ndarray],
    name: str,
) -> MetricLearner:
    """Gives `learner` a backbone whose weights are `arrays`, under our names."""
    if not all(np.isfinite(array).all() for array in arrays.values()):
        raise InputError(f"The weights of {name} are not all finite. Restore them, or use others.")
    with module.expecting(arrays, name):
        backbone.create_weights(learner.film_rows, np.random.default_rng(0))
    learner.attach(backbone, preprocessing)
    module.assign(module.named_weights(backbone), arrays, name)
    return learner
