"""FiLM alone against Control, on timm's frozen ResNet-18 with all but its last block cached.

python experiments/convergence/frozen.py RECORDS WORK METHOD SEED...   # Writes to frozen/.

It is Meta-Baseline at 64 px, on the episodes and the schedule of recipe.gin, without augmentation.
"""

import sys
from pathlib import Path
from typing import Any

import numpy as np
import run

import scone_tf
from scone_tf import config, heads, learners
from scone_tf.backbones.base import Backbone
from scone_tf.core.episode import Episode, Tensor
from scone_tf.core.preprocessing import Preprocessing
from scone_tf.data import resizing
from scone_tf.data.episode_config import EpisodeConfig
from scone_tf.data.sampling import EpisodePlan, EpisodeSampler
from scone_tf.data.store import ClassStore, open_sources
from scone_tf.devices import hardware
from scone_tf.devices.replicas import Replicas
from scone_tf.layers import module
from scone_tf.layers.context import Context, EncoderState
from scone_tf.layers.normalization import BatchNorm
from scone_tf.system import files
from scone_tf.training.step import Step

import tensorflow as tf  # isort: skip  (scone_tf must start it.)

SOURCE, SIZE, PER_CLASS = "cifar100_small", 64, 300
METHODS = {
    "Control": ["ShotConditioning.max_shot=1"],
    "SCONE": [],
}


def cached(store: ClassStore, model: Any, path: Path) -> np.ndarray:
    """float16 [images, 2, 2, 2, 512]: the last block's input, and its first convolution of that."""
    if path.exists():
        return np.load(path)
    backbone, wanted = model.backbone, Preprocessing(SIZE, interpolation="bicubic")
    state = EncoderState(backbone.modulations(tf.ones([1])), backbone.running_moments(), {})

    @tf.function(autograph=False)
    def lower(encoded: Tensor) -> Tensor:
        x = tf.map_fn(lambda data: resizing.decode_and_resize(data, wanted), encoded, tf.float32)
        x = (x / 255 - wanted.mean) / wanted.std
        for segment in backbone.segments()[:-2]:
            x = segment(x, context=Context(state))
        return tf.stack([x, tf.nn.conv2d(x, backbone.blocks[-1].units[0].kernel, 1, "SAME")], 1)

    classes = range(len(store.spec.class_names))
    by_class = (tf.constant([store.image(c, i) for i in range(PER_CLASS)]) for c in classes)
    with files.atomic_write(path) as file:
        np.save(file, np.concatenate([np.float16(lower(each)) for each in by_class]))
    return np.load(path)


class LastBlock(Backbone):
    """Reads an image of one pixel as the number of a cached row."""

    takes_pixels = True

    def __init__(self, block: Any, table: np.ndarray) -> None:
        super().__init__()
        self.norms = [BatchNorm(unit.norm.name, 512) for unit in block.units]
        self._table = tf.constant(table)
        # On a map of 2 x 2, the convolution costs less as one matrix.
        basis = tf.reshape(tf.eye(2048), [2048, 2, 2, 512])
        matrix = tf.reshape(tf.nn.conv2d(basis, block.units[1].kernel, 1, "SAME"), [2048, 2048])
        is_float32 = hardware.Hardware().resolved_precision(Replicas()) == "float32"
        self._matrix = matrix if is_float32 else tf.cast(matrix, tf.bfloat16)

    def create_weights(self, rows: int, rng: np.random.Generator) -> None:
        for norm in self.norms:
            norm.create_weights(rows)

    def feature_size(self, image_size: int) -> int:
        return 512

    def call(self, images: Tensor, *, context: Context) -> Tensor:
        rows = tf.reduce_sum(tf.cast(images[:, 0, 0], tf.int32) * [1, 256, 256**2], 1)
        skipped, x = tf.unstack(tf.cast(tf.gather(self._table, rows), tf.float32), axis=1)
        x = tf.reshape(tf.nn.relu(self.norms[0](x, context=context)), [-1, 2048])
        x = tf.reshape(tf.matmul(tf.cast(x, self._matrix.dtype), self._matrix), [-1, 2, 2, 512])
        x = self.norms[1](tf.cast(x, tf.float32), context=context)
        return tf.reduce_mean(tf.nn.relu(x + skipped), (1, 2))


def rows_of(plan: EpisodePlan) -> np.ndarray:
    return plan.image_classes * PER_CLASS + plan.image_records


def as_images(rows: np.ndarray) -> np.ndarray:
    return (rows[:, None, None, None] >> np.array([0, 8, 16]) & 255).astype(np.uint8)


def as_episode(plan: EpisodePlan) -> Episode:
    support, query = np.split(as_images(rows_of(plan)), [len(plan.support_labels)])
    rest = plan.class_ids, plan.support_records, plan.query_records, 0
    return Episode(support, plan.support_labels, query, plan.query_labels, *map(np.int32, rest))


def accuracies(learner: Any, plans: list[EpisodePlan]) -> np.ndarray:
    """In percent, for episodes of one shot."""
    labels, rows = plans[0].support_labels, np.array([rows_of(plan) for plan in plans])
    distinct, positions = np.unique(rows, return_inverse=True)
    encoder, _ = learner.adapt_encoder(as_images(distinct[:0]), labels)
    features, found = learner.embed(encoder, as_images(distinct)).numpy(), []
    for plan, own in zip(plans, positions.reshape(rows.shape), strict=True):
        support, query = np.split(features[own], [len(labels)])
        means = np.eye(5, dtype=np.float32)[plan.support_labels].T @ support
        guesses = (query @ means.T / np.linalg.norm(means, axis=1)).argmax(1)
        found.append(round(100 * np.mean(guesses == plan.query_labels)))
    return np.array(found)


def main(records: Path, work: Path, method: str, seeds: list[int]) -> None:
    store = open_sources(records, [SOURCE])[SOURCE]
    model = scone_tf.load_model("hf://timm/resnet18.a1_in1k")
    bindings = [*METHODS[method], "ShotConditioning.eval_smoothing=None"]
    recipe = config.load([str(run.HERE / "recipe.gin")], bindings).recipe
    stage, settings = recipe.finetuning, recipe.learner
    learner = learners.MetricLearner(
        heads.CosineHead(),
        settings.conditioning,
        "frozen",
        "film",
        0,
        settings.film_penalty,
        "mixed",
    )
    table = cached(store, model, work / "lower_blocks.npy")
    learner.attach(LastBlock(model.backbone.blocks[-1], table), Preprocessing(1))
    public = module.snapshot(module.named_weights(model.backbone))
    learner.backbone.start_from({w.path: public[w.path] for w in learner.backbone.weights}, "timm")
    step = Step(learner, Replicas(), stage.film_rate_multiplier, stage=stage)
    pixels, integers = tf.TensorSpec([None, 1, 1, 3], tf.uint8), tf.TensorSpec([None], tf.int32)
    step.prepare(Episode(pixels, integers, pixels, *[integers] * 4, tf.TensorSpec([], tf.int32)))

    def plans(split: str, count: int) -> list[list[EpisodePlan]]:
        configs = (EpisodeConfig(way=5, shot=shot) for shot in run.SHOTS)
        samplers = (EpisodeSampler(SOURCE, store.spec, split, each, 99) for each in configs)
        return [[*map(sampler, range(count))] for sampler in samplers]

    valid, test = plans("valid", run.VALID_EPISODES), plans("test", run.TEST_EPISODES)
    start = module.snapshot(step.variables)
    for seed in seeds:
        module.assign(step.variables, start, "the start")
        sampler = EpisodeSampler(SOURCE, store.spec, "train", recipe.train_config, seed)
        curve, weights = {}, {}
        for done in range(stage.steps + 1):
            if done % recipe.validate_every == 0:
                curve[done] = [round(accuracies(learner, each).mean(), 3) for each in valid]
                weights[done] = module.snapshot(step.variables)
            step([as_episode(sampler(done))], stage.rate(done))
        chosen = max(curve, key=lambda done: sum(curve[done]))
        module.assign(step.variables, weights[chosen], "the best step")
        result = {"method": method, "seed": seed, "shots": run.SHOTS, "curve": curve}
        result |= {"step": chosen, "test": [accuracies(learner, each).tolist() for each in test]}
        path = run.HERE / "frozen" / f"{run.file_name(method, seed)}.json"
        path.parent.mkdir(exist_ok=True)
        files.write_json(path, result, indent=None)


if __name__ == "__main__":
    records, work, method, *seeds = sys.argv[1:]
    main(Path(records), Path(work), method, [*map(int, seeds)])
