"""Compares the memory that training takes with what `Hardware` plans for, on ResNet-18 at 128 px.

python benchmarks/memory_plan.py            # Bytes for each image, against the plan.
python benchmarks/memory_plan.py --largest  # The peak of the process on 1,000 images.
"""

import argparse
import resource
import time

import numpy as np

from scone_tf.system import runtime

runtime.start_tensorflow()

import tensorflow as tf  # noqa: E402

from scone_tf.backbones.embedding import Execution  # noqa: E402
from scone_tf.backbones.resnet import ResNet  # noqa: E402
from scone_tf.core.episode import Episode  # noqa: E402
from scone_tf.core.preprocessing import Preprocessing  # noqa: E402
from scone_tf.devices import hardware  # noqa: E402
from scone_tf.devices.replicas import Replicas  # noqa: E402
from scone_tf.layers.conditioning import ShotConditioning  # noqa: E402
from scone_tf.learners.metric import MetricLearner  # noqa: E402
from scone_tf.training.memory import blank_episode, fit_to_memory  # noqa: E402
from scone_tf.training.step import Step  # noqa: E402

SIZE = 128
MODES = [("frozen", "film"), ("frozen", None), ("support", None), ("batch", None)]


def make_learner(statistics: str, train_only: str | None) -> MetricLearner:
    learner = MetricLearner(None, ShotConditioning(200), statistics, train_only)
    learner.attach(ResNet(), Preprocessing(SIZE))
    return learner


def any_size(episode: Episode) -> Episode:
    return tf.nest.map_structure(
        lambda x: tf.TensorSpec([None, *x.shape[1:]][: x.shape.rank], x.dtype), episode
    )


def kept_bytes(learner: MetricLearner) -> float:
    """For each image, the maps that the compiled backbone hands to its backward pass."""
    images = tf.TensorSpec([None, SIZE, SIZE, 3], tf.uint8)

    @tf.function(input_signature=[images], autograph=False)
    def forward(images: tf.Tensor) -> list[tf.Tensor]:
        with tf.GradientTape() as tape:
            encoder, features = learner.adapt_encoder(images, tf.constant([0, 1]), True)
            features = learner.embed(encoder, images, True) if features is None else features
        return tape.gradient(features, learner.trainable_weights)

    operations = forward.get_concrete_function().graph.get_operations()
    call = next(op for op in operations if "_XlaMustCompile" in op.node_def.attr)
    maps = [x for x in call.outputs if x.shape.rank == 4 and x.shape[0] is None and x.consumers()]
    return sum(x.shape[1:].num_elements() * x.dtype.size for x in maps)


def per_image(precision: str) -> None:
    for statistics, train_only in MODES:
        learner = make_learner(statistics, train_only)
        execution = Execution(precision, pad=True, xla=True)
        learner.set_execution(execution)
        planned = hardware.planned_bytes(learner.embedder, precision, statistics != "frozen")
        print(
            f"{precision}, {statistics}, training {train_only or 'all'}: the compiled backbone "
            f"keeps {kept_bytes(learner) / 1e6:.1f} MB an image; the plan has {planned / 1e6:.1f}."
        )


def largest(precision: str, statistics: str, budget: float) -> None:
    learner, sizes = make_learner(statistics, None), (50, 500, 500)
    fit_to_memory(learner, hardware.Hardware(precision, budget), Replicas(), sizes)
    episode, step = blank_episode(*sizes, SIZE), Step(learner, Replicas())
    noise = np.random.default_rng(0).integers(256, size=episode.query_images.shape, dtype=np.uint8)
    episode = episode._replace(support_images=tf.constant(noise), query_images=tf.constant(~noise))
    step.prepare(any_size(episode))
    start = time.process_time()
    assert np.isfinite(step([episode], 1e-5).loss.numpy())
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    print(f"{precision}, {statistics}: {peak:.2f} GiB, {time.process_time() - start:.0f} CPU s.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--largest", action="store_true")
    parser.add_argument("--precision", default="float32")
    parser.add_argument("--statistics", default="support")
    parser.add_argument("--memory_gib", type=float, default=0.75)
    options = parser.parse_args()
    if options.largest:
        largest(options.precision, options.statistics, options.memory_gib)
    else:
        per_image(options.precision)
