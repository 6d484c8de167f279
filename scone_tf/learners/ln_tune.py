"""LN-Tune (Basu et al., 2024): PMF's steps, on the normalisation layers alone."""

from typing import Any

from scone_tf.backbones.base import Backbone
from scone_tf.core.errors import InputError
from scone_tf.layers import descent
from scone_tf.layers.module import register
from scone_tf.learners.pmf import AugmentingLearner
from scone_tf.learners.tuning import Steps, Support


@register
class LnTune(AugmentingLearner):
    """Tunes the scale and offset of every layer norm, or of whichever norms the backbone has.

    A shot-conditioned model starts from the values that it mixes for the episode's shots.
    `AugmentingLearner` and `TuningLearner` describe the arguments.

        learner = LnTune(steps=20)
        results = evaluate_model("hf://facebook/dinov2-small", "RECORDS", learner=learner)
    """

    _own_title = "LN-Tune"

    def __init__(self, steps: Steps = 40, rate: float = 1e-3, **settings: Any) -> None:
        super().__init__(steps, rate, **settings)

    def check_backbone(self, backbone: Backbone) -> None:
        if not backbone.films():
            raise InputError(
                f"LN-Tune tunes normalisation layers, but {backbone.title} has none. Use another "
                "learner, such as Pmf or Url."
            )

    def _start(self, support: Support) -> descent.Values:
        return {"films": support.encoder.films}
