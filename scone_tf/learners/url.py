"""URL's adaptation (Li, Liu and Bilen, 2021): a square matrix on the features."""

from typing import Any

import tensorflow as tf

from scone_tf.core.episode import Tensor
from scone_tf.layers import descent
from scone_tf.layers.context import EncoderState
from scone_tf.layers.module import register
from scone_tf.learners.tuning import Steps, Support, TuningLearner

ALIGNMENT = "alignment"  # The matrix, among the tuned values.


class AligningLearner(TuningLearner):
    """Multiplies the features by a matrix, which starts as the identity."""

    _rule = staticmethod(descent.adadelta)

    def _start(self, support: Support) -> descent.Values:
        return {ALIGNMENT: tf.eye(self.feature_size)}

    def _tuned(self, encoder: EncoderState, values: descent.Values) -> EncoderState:
        return encoder._replace(projection=values[ALIGNMENT])


@register
class Url(AligningLearner):
    """Tunes only the matrix, with Adadelta, so no step runs the backbone. It suits any backbone.

        learner = Url(steps=40)
        results = evaluate_model("runs/demo", "RECORDS", learner=learner)

    Args:
        rate: The authors' for sources that the backbone was not trained on; for the others, 0.1.
            `TuningLearner` describes the rest.
    """

    _own_title = "URL"

    def __init__(self, steps: Steps = 40, rate: float = 1.0, **settings: Any) -> None:
        super().__init__(steps, rate, **settings)

    def _inputs(self, encoder: EncoderState, images: Tensor) -> Tensor:
        return self.embed(encoder, images)

    def _loss(self, values: descent.Values, support: Support, taken: Tensor) -> Tensor:
        features = tf.matmul(support.inputs, values[ALIGNMENT])
        return self._class_mean_loss(features, features, support.labels)
