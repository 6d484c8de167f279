"""scone_tf's side of `speed.py`. As a script, it prints the peak memory of one large update."""

import json
import resource
import sys
import time
from pathlib import Path

import numpy as np

from scone_tf.system import runtime

runtime.start_tensorflow()

import tensorflow as tf  # noqa: E402

from scone_tf.backbones.conv4 import Conv4  # noqa: E402
from scone_tf.backbones.resnet import ResNet  # noqa: E402
from scone_tf.core.preprocessing import Preprocessing  # noqa: E402
from scone_tf.data import pipeline  # noqa: E402
from scone_tf.data.augmentation import Augmentation  # noqa: E402
from scone_tf.data.episode_config import EpisodeConfig  # noqa: E402
from scone_tf.data.sampling import EpisodeSampler  # noqa: E402
from scone_tf.data.store import ClassStore  # noqa: E402
from scone_tf.devices import hardware  # noqa: E402
from scone_tf.devices.replicas import Replicas  # noqa: E402
from scone_tf.evaluation.scoring import Evaluator  # noqa: E402
from scone_tf.evaluation.task import Task  # noqa: E402
from scone_tf.heads.centroid import EuclideanHead  # noqa: E402
from scone_tf.layers.conditioning import ShotConditioning  # noqa: E402
from scone_tf.learners.metric import MetricLearner  # noqa: E402
from scone_tf.training.memory import blank_episode, fit_to_memory  # noqa: E402
from scone_tf.training.step import Step  # noqa: E402

# One device, as the peers have.
tf.config.set_visible_devices(tf.config.list_physical_devices("GPU")[:1], "GPU")
REPLICAS = Replicas()
TRAINING_EPISODES = EpisodeConfig(way=5, shot=(1, 10), queries=10)


def make_learner(network: str, mode: str, trained: str | None, rows: int) -> MetricLearner:
    conditioning = ShotConditioning(rows, 1 - 1e-10)
    learner = MetricLearner(EuclideanHead(), conditioning, mode, trained, 1e-8, 1e-6)
    backbone, size = (ResNet(), 128) if network == "resnet18" else (Conv4(), 32)
    learner.attach(backbone, Preprocessing(size, crop_fraction=0.8767))
    return learner


def describe_machine() -> str:
    multiply, matrix, seconds = tf.function(lambda x: x @ x), tf.ones([2048, 2048]), []
    for _ in range(5):
        start = time.perf_counter()
        multiply(matrix)[0, 0].numpy()
        seconds.append(time.perf_counter() - start)
    return (
        f"{hardware.describe(REPLICAS)}, {hardware.Hardware().resolved_precision(REPLICAS)}. "
        f"Float32 matrix products: {2 * 2048**3 / min(seconds) / 1e9:.0f} GFLOP/s.\n"
    )


def _sampler(store: ClassStore, config: EpisodeConfig = TRAINING_EPISODES) -> EpisodeSampler:
    return EpisodeSampler(store.name, store.spec, "test", config, seed=0)


def write_episodes(store: ClassStore, folder: Path, count: int) -> None:
    """Gives the peers the training episodes, as image files and a list of them."""
    episodes = []
    for plan in map(_sampler(store), range(count)):
        names = []
        for class_id, record in zip(plan.image_classes, plan.image_records, strict=True):
            names.append(f"{class_id}_{record}")
            (folder / names[-1]).write_bytes(store.image(class_id, record))
        episodes.append([names, plan.support_labels.tolist(), plan.query_labels.tolist()])
    (folder / "episodes.json").write_text(json.dumps(episodes))


class Training:
    """The trainer's own reader and step, with default settings.

    Args:
        warm: How many episodes are read beforehand, into the cache. With 0 there is no cache.
    """

    def __init__(
        self, store: ClassStore, network: str, mode: str, trained: str | None, rows: int, warm: int
    ) -> None:
        learner, sampler = make_learner(network, mode, trained, rows), _sampler(store)
        execution = fit_to_memory(learner, hardware.Hardware(), REPLICAS, sampler.largest_episode())
        reader = pipeline.Reader(learner.preprocessing, hardware.GIB if warm else 0)
        list(reader.episodes([store], [sampler], pipeline.counter(0, warm)))
        dataset = REPLICAS.feed(lambda n: reader.episodes([store], [sampler], n, Augmentation()), 0)
        self._step, self._episodes = Step(learner, REPLICAS, execution=execution), iter(dataset)
        self._step.prepare(dataset.element_spec)

    def __call__(self, count: int) -> dict[str, float]:
        start, waited, outcomes = time.perf_counter(), 0.0, []
        for _ in range(count):
            asked = time.perf_counter()
            episode = next(self._episodes)
            waited += time.perf_counter() - asked
            outcomes.append(self._step([episode], 1e-5))
        images = sum(int(outcome.images) for outcome in outcomes)
        assert np.isfinite(outcomes[-1].loss.numpy())
        return {"images": images, "seconds": time.perf_counter() - start, "waited": waited}


def time_testing(store: ClassStore, network: str, afresh: int) -> str:
    learner = make_learner(network, "frozen", None, 200)
    sampler = _sampler(store, EpisodeConfig(way=5, shot=20, queries=15))
    execution = hardware.Hardware().execution(learner.embedder, REPLICAS)
    seconds, accuracies = [], []
    for reuse, episodes in ((True, 600), (False, afresh)):
        reader = pipeline.Reader(learner.preprocessing, hardware.GIB)
        evaluator = Evaluator(learner, reader, REPLICAS, reuse, execution)
        evaluator.scores(Task(store, sampler, 1))
        start = time.perf_counter()
        accuracies.append(evaluator.scores(Task(store, sampler, episodes)).accuracies[:afresh])
        seconds.append((time.perf_counter() - start) * 600 / episodes)
    return (
        f"Testing {network}, 600 episodes: {seconds[0]:.1f} s; afresh {seconds[1]:.1f} s (from "
        f"{afresh}); ratio {seconds[1] / seconds[0]:.1f}. The accuracies are equal in "
        f"{np.sum(accuracies[0] == accuracies[1])} of {afresh} episodes.\n"
    )


def peak_memory(network: str, mode: str, precision: str, budget: float) -> str:
    learner, largest = make_learner(network, mode, None, 200), (50, 500, 500)
    execution = fit_to_memory(learner, hardware.Hardware(precision, budget), REPLICAS, largest)
    episode, step = (
        blank_episode(*largest, learner.preprocessing.image_size),
        Step(learner, REPLICAS, execution=execution),
    )
    noise = np.random.default_rng(0).integers(256, size=episode.query_images.shape, dtype=np.uint8)
    episode = episode._replace(support_images=tf.constant(noise), query_images=tf.constant(~noise))
    step.prepare(tf.nest.map_structure(tf.TensorSpec.from_tensor, episode))
    for _ in range(2):
        step([episode], 1e-5).loss.numpy()
    unit = 1 if sys.platform == "darwin" else 1024
    peak = f"{resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 2**30:.2f} GiB resident"
    if REPLICAS.on_gpu:
        peak += (
            f", {tf.config.experimental.get_memory_info('GPU:0')['peak'] / 2**30:.2f} on the GPU"
        )
    return peak


if __name__ == "__main__":
    print(peak_memory(*sys.argv[1:4], float(sys.argv[4])))
