"""The method written out plainly in float64, sharing no code with the package.

Nothing here is fused, folded, chunked, padded or cached. Weights come as a dict by name.
"""

import numpy as np
import tensorflow as tf


def algorithm_1(shots, max_shot, smoothing):
    """The SCONE paper's smoothing, one shift and one squaring at a time."""
    total = np.zeros(max_shot)
    for shot in shots:
        centre, weight = min(shot, max_shot) - 1, float(smoothing)
        total[centre] += 1
        for distance in range(1, max_shot):
            for row in (centre - distance, centre + distance):
                if 0 <= row < max_shot:
                    total[row] += weight
            weight *= weight
    return total / total.sum()


def convolve(x, kernel, stride=1):
    border = [kernel.shape[0] // 2] * 2
    return tf.nn.conv2d(tf.pad(x, [[0, 0], border, border, [0, 0]]), kernel, stride, "VALID")


class Network:
    """One pass. Without `moments` it measures the images' own, and keeps them in `measured`."""

    def __init__(self, weights, rows, moments=None):
        self.weights, self.rows, self.moments, self.measured = weights, rows, moments, {}

    def normalise(self, x, name):
        if self.moments is None:
            mean = tf.reduce_mean(x, (0, 1, 2))
            self.measured[name] = mean, tf.reduce_mean((x - mean) ** 2, (0, 1, 2))
        mean, variance = (self.moments or self.measured)[name]
        gamma = tf.einsum("r,rc->c", self.rows, self.weights[f"{name}/gamma"])
        beta = tf.einsum("r,rc->c", self.rows, self.weights[f"{name}/beta"])
        return (x - mean) / tf.sqrt(variance + 1e-5) * gamma + beta

    def unit(self, x, name, stride=1):
        return self.normalise(convolve(x, self.weights[f"{name}/kernel"], stride), f"{name}.norm")

    def conv4(self, x):
        for layer in range(1, 5):
            x = tf.nn.relu(self.unit(x, f"conv{layer}"))
            count, side, channels = x.shape[0], x.shape[1] // 2, x.shape[3]
            x = tf.reshape(x[:, : 2 * side, : 2 * side], [count, side, 2, side, 2, channels])
            x = tf.reduce_max(x, (2, 4))
        return tf.reshape(x, [len(x), -1])

    def resnet18(self, x):
        x = tf.nn.relu(self.unit(x, "stem", 2))
        x = tf.pad(x, [[0, 0], [1, 1], [1, 1], [0, 0]], constant_values=-np.inf)
        x = tf.nn.max_pool2d(x, 3, 2, "VALID")
        for stage in range(1, 5):
            for block in range(2 if "stage1.block1.conv1/kernel" in self.weights else 1):
                name, stride = f"stage{stage}.block{block}", 2 if stage > 1 and not block else 1
                y = self.unit(tf.nn.relu(self.unit(x, f"{name}.conv1", stride)), f"{name}.conv2")
                if f"{name}.shortcut/kernel" in self.weights:
                    x = self.unit(x, f"{name}.shortcut", stride)
                x = tf.nn.relu(x + y)
        return tf.reduce_mean(x, (1, 2))

    def resnet12(self, x):
        for name in ("stage1", "stage2", "stage3", "stage4"):
            y = tf.nn.relu(self.unit(tf.nn.relu(self.unit(x, f"{name}.conv1")), f"{name}.conv2"))
            y = self.unit(y, f"{name}.conv3") + self.unit(x, f"{name}.shortcut")
            x = tf.nn.max_pool2d(tf.nn.relu(y), 2, 2, "VALID")
        return tf.reduce_mean(x, (1, 2))

    def __call__(self, images):
        x = (np.asarray(images) / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
        if "stage1.block0.shortcut/kernel" in self.weights:  # Meta-Dataset's hidden resize.
            old = x.shape[1]
            places = np.linspace(0, old - 1, -(-old // 32) * 32 + 1)
            spread = np.maximum(0, 1 - np.abs(places[:, None] - np.arange(old)))
            x = np.einsum("ia,jb,nabc->nijc", spread, spread, x, optimize=True)
        if "stage1.conv3/kernel" in self.weights:
            return self.resnet12(tf.constant(x))
        return (self.resnet18 if "stem/kernel" in self.weights else self.conv4)(tf.constant(x))


def running_moments(weights):
    layers = [name.removesuffix("/mean") for name in weights if name.endswith("/mean")]
    return {name: (weights[f"{name}/mean"], weights[f"{name}/variance"]) for name in layers}


def head_logits(kind, scale, support, labels, query):
    columns = []
    for label in range(max(labels) + 1):
        mean = tf.reduce_mean(tf.gather(support, np.flatnonzero(labels == label)), 0)
        if kind == "EuclideanHead":
            columns.append(-tf.reduce_sum((query - mean) ** 2, 1))
        else:
            columns.append(tf.reduce_sum(query * mean, 1) / tf.norm(query, axis=1) / tf.norm(mean))
    return scale * tf.stack(columns, 1)


def episode_logits(weights, episode, head, statistics, smoothing):
    labels = np.asarray(episode.support_labels)
    max_shot = next(len(value) for name, value in weights.items() if name.endswith("/gamma"))
    rows = tf.constant(algorithm_1(np.bincount(labels), max_shot, smoothing))
    first = Network(weights, rows, running_moments(weights) if statistics == "frozen" else None)
    support = first(episode.support_images)
    moments = {"frozen": first.moments, "support": first.measured, "batch": None}[statistics]
    query = Network(weights, rows, moments)(episode.query_images)
    return head_logits(head, weights["head/scale"], support, labels, query)


def mean_cross_entropy(logits, labels):
    return tf.reduce_mean(tf.reduce_logsumexp(logits, 1) - tf.gather(logits, labels, batch_dims=1))


def weights_of(learner):
    return {weight.path: tf.constant(weight.numpy(), tf.float64) for weight in learner.weights}


def plain_computation(learner, episode):
    """The logits, the loss and the trained weights' gradients of a `MetricLearner`."""
    weights, head = weights_of(learner), type(learner.head).__name__
    trained = [weights[weight.path] for weight in learner.trainable_weights]
    with tf.GradientTape() as tape:
        tape.watch(trained)
        logits = episode_logits(
            weights, episode, head, learner.statistics, learner.conditioning.smoothing
        )
        loss = mean_cross_entropy(logits, episode.query_labels)
    return logits.numpy(), loss.numpy(), [g.numpy() for g in tape.gradient(loss, trained)]
