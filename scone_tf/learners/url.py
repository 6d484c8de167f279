"""URL's adaptation (Li, Liu and Bilen, 2021): a square matrix on the features."""

from typing import Any

import tensorflow as tf

from scone_tf.core.episode import Tensor
from scone_tf.layers import descent
from scone_tf.layers.context import EncoderState, Modulation
from scone_tf.layers.module import register
from scone_tf.learners.tuning import Steps, Support, TuningLearner

# The name of the `Modulation` that applies to the features. Its gamma is a matrix [size, size].
ALIGNMENT = "alignment"


class AligningLearner(TuningLearner):
    """Multiplies the features by a matrix, which starts as the identity."""

    _rule = staticmethod(descent.adadelta)

    def embed(self, encoder: EncoderState, images: Tensor, training: bool = False) -> Tensor:
        films = dict(encoder.films)
        alignment = films.pop(ALIGNMENT, None)
        features = super().embed(encoder._replace(films=films), images, training)
        return features if alignment is None else tf.matmul(features, alignment.gamma)

    def _start(self, support: Support) -> descent.Values:
        return {ALIGNMENT: tf.eye(self.feature_size)}

    def _tuned(self, encoder: EncoderState, values: descent.Values) -> EncoderState:
        alignment = Modulation(values[ALIGNMENT], tf.zeros([self.feature_size]))
        return encoder._replace(films=encoder.films | {ALIGNMENT: alignment})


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
