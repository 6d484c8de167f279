"""Our extension: the view ridge, with the classes' names as a prior that the examples weigh."""

import numpy as np
import tensorflow as tf

from scone_tf.core.episode import Tensor
from scone_tf.heads.view_ridge import ViewRidgeHead, evidence_sample
from scone_tf.heads.zero_shot import NAME_SCALE
from scone_tf.layers.module import register

_TRUSTS = np.linspace(0, 1.5, 16, dtype=np.float32)
# Each table's value before training. The tables hold what is added to these.
_STARTS = {
    "weight": -0.5,  # The logarithm of the names' factor, at a trust of 1.
    "expected": 0.5,  # The trust before any example is seen.
    "width": -0.7,  # The logarithm of that prior's deviation.
    # The rest is for a class without examples beside classes with some.
    "alone": -1.5,  # The logarithm of its name's factor at a trust of 0.
    "alone_trust": -0.5,  # The same for the part that grows with the trust.
    "offset": 1.0,  # On its logit.
    "offset_slope": 0.0,  # How that grows with the logarithm of the other classes' number.
}


@register
class NamedRidgeHead(ViewRidgeHead):
    """Adds the cosines to the names, as far as the names explain the examples' labels.

    So a name like `class_3`, or a wrong one, does no harm. A class needs no example at all.

        classifier = FewShotClassifier("accurate", classes=["oak", "maple"]).fit()

    `ViewRidgeHead` describes the arguments.
    """

    title = "View ridge with names"
    reads_names = True

    def create_weights(self, feature_size: int, rng: np.random.Generator) -> None:
        super().create_weights(feature_size, rng)
        rows = self.conditioning.rows
        self.names_table = self.new_weight("names", np.zeros((rows, len(_STARTS))))
        self.zero_shots = self.new_weight("zero_shots", 0.0)  # The logarithm of the factor.

    def adapt_to_names(self, features: Tensor, labels: Tensor, names: Tensor) -> tuple[Tensor, ...]:
        names = NAME_SCALE * tf.transpose(names - tf.reduce_mean(names, 0))
        return tf.cond(
            tf.size(labels) > 0,
            lambda: self._with_examples(features, tf.cast(labels, tf.int32), names),
            lambda: (tf.exp(self.zero_shots.value) * names, tf.zeros_like(names[0])),
        )

    def _with_examples(self, features: Tensor, labels: Tensor, names: Tensor) -> tuple[Tensor, ...]:
        """The kernel [size, way] and the bias [way], for centred and scaled `names` [size, way]."""
        shots = tf.math.bincount(labels, minlength=tf.shape(names)[1])
        has_examples = tf.cast(shots > 0, tf.float32)
        taught, places = tf.reduce_sum(has_examples), tf.cumsum(tf.sign(shots)) - 1
        kernel, bias = (
            tf.gather(x, tf.maximum(places, 0), axis=-1) * has_examples
            for x in self.adapt(features, tf.gather(places, labels))
        )
        mixed = tf.tensordot(self.conditioning(shots), self.names_table.value, 1)
        given = {name: start + mixed[i] for i, (name, start) in enumerate(_STARTS.items())}

        # Some names suit all images of a domain, which the mean of the classes' means shows.
        shares = 1 / (tf.cast(tf.gather(shots, labels), tf.float32) * taught)
        centre = tf.linalg.matvec(features, shares, transpose_a=True)
        usual = tf.linalg.matvec(names, centre, transpose_a=True) * tf.reduce_mean(has_examples)
        sample = evidence_sample(labels, shots)
        logits = tf.matmul(tf.gather(features, sample), names) - usual
        trust = _trust(logits, tf.gather(labels, sample), given["expected"], given["width"])

        alone = tf.exp(given["alone"]) + tf.exp(given["alone_trust"]) * trust
        factors = has_examples * tf.exp(given["weight"]) * trust + (1 - has_examples) * alone
        offset = given["offset"] + given["offset_slope"] * tf.math.log(taught)
        return kernel + factors * names, bias - factors * usual + (1 - has_examples) * offset


def _trust(logits: Tensor, labels: Tensor, expected: Tensor, log_width: Tensor) -> Tensor:
    """The posterior mean of the factor on `logits` [count, way] that explains the `labels`."""
    logs = tf.nn.log_softmax(logits[:, None] * _TRUSTS[:, None])
    likelihood = tf.reduce_sum(tf.gather(logs, labels, axis=2, batch_dims=1), 0)
    prior = -tf.square((_TRUSTS - expected) * tf.exp(-log_width)) / 2
    return tf.reduce_sum(tf.nn.softmax(likelihood + prior) * _TRUSTS)
