"""PMF's tuning (Hu et al., 2022): the whole backbone learns to classify an augmented support."""

from typing import Any

import tensorflow as tf

from scone_tf.core.episode import Tensor
from scone_tf.core.errors import check_number
from scone_tf.core.preprocessing import Preprocessing
from scone_tf.layers import descent
from scone_tf.layers.context import EncoderState
from scone_tf.layers.module import register
from scone_tf.learners.tuning import Steps, Support, TuningLearner


def augmented(images: Tensor, preprocessing: Preprocessing, number: Tensor) -> Tensor:
    """Mirrors, recolours and shifts uint8 [count, size, size, 3], by the draws of one `number`."""
    count, size = tf.shape(images)[0], preprocessing.image_size
    mean, std = (255 * tf.constant(x, tf.float32) for x in (preprocessing.mean, preprocessing.std))

    def uniform(draw: int, shape: list[Any], low: Any, high: Any, dtype: Any = "float32") -> Tensor:
        return tf.random.stateless_uniform(shape, [number, draw], low, high, dtype)

    x, each = (tf.cast(images, tf.float32) - mean) / std, [count, 1, 1, 1]
    x = tf.where(uniform(1, [], 0, 1) < 0.5, x[:, :, ::-1], x)
    x += uniform(2, each, -0.5, 0.5)
    grey = tf.reduce_mean(x, 3, keepdims=True)
    x = grey + (x - grey) * uniform(3, each, 0, 2)
    level = tf.reduce_mean(x, (1, 2, 3), keepdims=True)
    x = level + (x - level) * uniform(4, each, 0.5, 1.5)
    reach = int(size / 8 + 0.5)
    x = tf.pad(x, [[0, 0], [reach, reach], [reach, reach], [0, 0]])
    for axis in (1, 2):
        first = uniform(4 + axis, [count, 1], 0, 2 * reach + 1, "int32")
        x = tf.gather(x, first + tf.range(size), axis=axis, batch_dims=1)
    return tf.ensure_shape(tf.saturate_cast(tf.round(x * std + mean), tf.uint8), images.shape)


class AugmentingLearner(TuningLearner):
    """Classifies an augmented copy of the support by the class means of the plain one, with Adam.

    Args:
        augmentation: The probability that a step's copy is augmented.
    """

    def __init__(
        self, steps: Steps, rate: float, augmentation: float = 0.9, **settings: Any
    ) -> None:
        super().__init__(steps, rate, **settings)
        check_number("augmentation", augmentation, 0, 1)
        self.augmentation = augmentation

    def _tuned(self, encoder: EncoderState, values: descent.Values) -> EncoderState:
        return encoder._replace(**values)

    def _loss(self, values: descent.Values, support: Support, taken: Tensor) -> Tensor:
        images = support.inputs
        if not self.augmentation:
            features = self._features(values, support, images)
            return self._class_mean_loss(features, features, support.labels)
        augments = tf.random.stateless_uniform([], [taken, 0]) < self.augmentation
        copies = tf.where(augments, augmented(images, self.preprocessing, taken), images)
        features = self._features(values, support, tf.concat([images, copies], 0))
        plain, copied = tf.split(features, 2)
        return self._class_mean_loss(plain, copied, support.labels)


@register
class Pmf(AugmentingLearner):
    """Tunes every weight of the backbone, frozen or not.

        learner = Pmf(steps=20, rate=1e-4)
        results = evaluate_model("runs/demo", "RECORDS", learner=learner)

    Args:
        rate: The authors choose one of 0, 1e-4, 1e-3 and 1e-2 for each source, on labelled
            queries. `AugmentingLearner` and `TuningLearner` describe the rest.
    """

    _own_title = "PMF"

    def __init__(self, steps: Steps = 100, rate: float = 1e-4, **settings: Any) -> None:
        super().__init__(steps, rate, **settings)

    def _start(self, support: Support) -> descent.Values:
        weights = {weight.path: weight.value for weight in self.backbone.replaceable_weights()}
        return {"films": support.encoder.films, "weights": weights}
