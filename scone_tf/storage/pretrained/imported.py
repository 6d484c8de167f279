"""What every importer does last."""

from collections.abc import Mapping

import numpy as np

from scone_tf.backbones.base import Backbone
from scone_tf.core.errors import InputError
from scone_tf.core.origin import Origin
from scone_tf.core.preprocessing import Preprocessing
from scone_tf.layers import module
from scone_tf.learners.metric import MetricLearner


def attach(
    learner: MetricLearner,
    backbone: Backbone,
    preprocessing: Preprocessing,
    arrays: Mapping[str, np.ndarray],
    name: str,
    data: str | None = None,
    step: int | None = None,
) -> MetricLearner:
    """Gives `learner` a backbone whose weights are `arrays`, under our names.

    Args:
        data: What the weights were trained on, if that is known.
    """
    if not all(np.isfinite(array).all() for array in arrays.values()):
        raise InputError(f"The weights of {name} are not all finite. Restore them, or use others.")
    with module.expecting(arrays, name):
        backbone.create_weights(learner.conditioning.rows, np.random.default_rng(0))
    learner.attach(backbone, preprocessing)
    module.assign(module.named_weights(backbone), arrays, name)
    learner.origin = Origin(
        name, step=step, unknown_data=True, public_data=data,
        running_statistics=learner.statistics.needs_running,
    )  # fmt: skip
    return learner
