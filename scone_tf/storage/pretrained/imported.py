"""What the importers share."""

from collections.abc import Mapping

import numpy as np

from scone_tf.backbones.base import Backbone
from scone_tf.core.errors import InputError
from scone_tf.core.origin import Origin
from scone_tf.core.preprocessing import Preprocessing
from scone_tf.layers import module
from scone_tf.learners.metric import MetricLearner

PREPROCESSOR = "preprocessor_config.json"
INTERPOLATIONS = {2: "bilinear", 3: "bicubic"}  # Pillow's numbers.


def layers(
    theirs: Mapping[str, np.ndarray], dense: Mapping[str, str], norms: Mapping[str, str]
) -> dict[str, np.ndarray]:
    """The weights of PyTorch's linear layers and layer norms, each given as our name: theirs."""
    ours = {}
    for own, name in dense.items():
        ours[f"{own}/kernel"] = theirs[f"{name}.weight"].T
        ours[f"{own}/bias"] = theirs[f"{name}.bias"]
    for own, name in norms.items():
        ours[f"{own}/gamma"] = theirs[f"{name}.weight"][None]
        ours[f"{own}/beta"] = theirs[f"{name}.bias"][None]
    return ours


def attach(
    learner: MetricLearner,
    backbone: Backbone,
    preprocessing: Preprocessing,
    arrays: Mapping[str, np.ndarray],
    name: str,
    data: str | None = None,
    step: int | None = None,
    text_tower: str | None = None,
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
        name, step=step, unknown_data=True, public_data=data, text_tower=text_tower,
        running_statistics=learner.statistics.needs_running,
    )  # fmt: skip
    return learner
