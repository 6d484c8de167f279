"""Compares what training keeps of an image with `Hardware`'s plan, on ResNet-18 at 128 px.

python benchmarks/memory_plan.py
"""

from scone_tf.system import runtime

runtime.start_tensorflow()

import tensorflow as tf  # noqa: E402

from scone_tf.backbones.embedding import Execution  # noqa: E402
from scone_tf.backbones.resnet import ResNet  # noqa: E402
from scone_tf.core.preprocessing import Preprocessing  # noqa: E402
from scone_tf.devices import hardware  # noqa: E402
from scone_tf.layers.conditioning import ShotConditioning  # noqa: E402
from scone_tf.learners.metric import MetricLearner  # noqa: E402

SIZE = 128
MODES = [("frozen", "film"), ("frozen", None), ("support", None), ("batch", None)]


def make_learner(statistics: str, train_only: str | None) -> MetricLearner:
    learner = MetricLearner(None, ShotConditioning(200), statistics, train_only)
    learner.attach(ResNet(), Preprocessing(SIZE))
    return learner


def kept_bytes(learner: MetricLearner, execution: Execution) -> float:
    """For each image, the maps that the compiled backbone hands to its backward pass."""
    images = tf.TensorSpec([None, SIZE, SIZE, 3], tf.uint8)

    def forward(images: tf.Tensor) -> list[tf.Tensor]:
        with tf.GradientTape() as tape:
            encoder, features = learner.adapt_encoder(images, tf.constant([0, 1]), True)
            features = learner.embed(encoder, images, True) if features is None else features
        return tape.gradient(features, learner.trainable_weights)

    operations = execution.trace(forward, [images]).get_concrete_function().graph.get_operations()
    call = next(op for op in operations if "_XlaMustCompile" in op.node_def.attr)
    maps = [x for x in call.outputs if x.shape.rank == 4 and x.shape[0] is None and x.consumers()]
    return sum(x.shape[1:].num_elements() * x.dtype.size for x in maps)


def per_image(precision: str) -> None:
    for statistics, train_only in MODES:
        learner = make_learner(statistics, train_only)
        kept = kept_bytes(learner, Execution(precision, pad=True, xla=True))
        planned = hardware.planned_bytes(learner.embedder, precision, statistics != "frozen")
        print(
            f"{precision}, {statistics}, training {train_only or 'all'}: the compiled backbone "
            f"keeps {kept / 1e6:.1f} MB an image; the plan has {planned / 1e6:.1f}."
        )


if __name__ == "__main__":
    for precision in ("float32", "mixed_bfloat16"):
        per_image(precision)
