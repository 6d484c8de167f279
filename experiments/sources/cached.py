"""Runs this folder's two studies in minutes, by caching the frozen layers.

python experiments/sources/cached.py RECORDS WORK   # Writes to results/. Run it again to resume.

It departs from the study files in five ways. Only the two norms of the ResNet's last block train.
A run has 1,000 steps, and its last is tested. Omniglot keeps 10 characters of each alphabet, and
CIFAR-100 100 images of each class. One search, with a seed of its own, chooses the rates of
both studies. Runs are also tested on episodes of variable shots.
"""

import dataclasses
import sys
import time
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np

import scone_tf
from scone_tf.backbones.base import Backbone
from scone_tf.core import parts
from scone_tf.core.episode import Episode, Tensor
from scone_tf.core.preprocessing import Preprocessing
from scone_tf.data import resizing
from scone_tf.data.episode_config import EpisodeConfig
from scone_tf.data.sampling import EpisodePlan, EpisodeSampler, draw_source
from scone_tf.data.spec import DatasetSpec
from scone_tf.data.store import ClassStore, open_sources
from scone_tf.devices.replicas import Replicas
from scone_tf.evaluation.results import Row, read_results, write_results
from scone_tf.evaluation.statistics import mean_and_interval
from scone_tf.evaluation.task import Task
from scone_tf.layers import module
from scone_tf.layers.context import Context, EncoderState
from scone_tf.layers.normalization import BatchNorm
from scone_tf.studies import definition
from scone_tf.studies.folder import StudyFolder
from scone_tf.studies.plan import Run
from scone_tf.system import files
from scone_tf.training.step import Step

import tensorflow as tf  # isort: skip  (scone_tf must start it.)

RESULTS = Path(__file__).parent / "results"
STUDIES = ("same_shots", "own_shots")
SOURCES = ("omniglot", "cifar100_small")
SIZE, STEPS, SEARCH_SEED = 64, 1000, 3
RATES = (1e-2, 3e-2, 0.1)
CHARACTERS, IMAGES_PER_CLASS = 10, 100
VARIABLE = EpisodeConfig(way=5, queries=5, max_support=100)
VARIABLE_EPISODES = 200  # Each needs its own pass through the network.


def subset(spec: DatasetSpec) -> DatasetSpec:
    """Gives the classes that are left out no images, so that the others keep their ids."""
    counts = np.minimum(spec.images_per_class, IMAGES_PER_CLASS)
    for split in ("train", "valid", "test"):
        for _, members in spec.superclass_members(split):
            counts[members[CHARACTERS:]] = 0
    return dataclasses.replace(spec, images_per_class=tuple(counts.tolist()))


def cached(store: ClassStore, backbone: Any, path: Path) -> np.ndarray:
    """float16 [images, 2, 2, 2, 512]: the last block's input, and its first convolution."""
    if path.exists():
        return np.load(path)
    wanted, block = Preprocessing(SIZE, interpolation="bicubic"), backbone.blocks[-1]
    state = EncoderState(backbone.modulations(tf.ones([1])), backbone.running_moments(), {})

    @tf.function(autograph=False, input_signature=[tf.TensorSpec([None], tf.string)])
    def lower(encoded: Tensor) -> Tensor:
        x = tf.map_fn(lambda data: resizing.decode_and_resize(data, wanted), encoded, tf.float32)
        x = (x / 255 - wanted.mean) / wanted.std
        for segment in backbone.segments()[:-2]:
            x = segment(x, context=Context(state))
        return tf.stack([x, tf.nn.conv2d(x, block.units[0].kernel, 1, "SAME")], 1)

    counts = enumerate(store.spec.images_per_class)
    by_class = ([store.image(c, i) for i in range(count)] for c, count in counts if count)
    with files.atomic_write(path) as file:
        np.save(file, np.concatenate([np.float16(lower(tf.constant(each))) for each in by_class]))
    return np.load(path)


def as_matrix(unit: Any) -> Tensor:
    """[2048, 2048]. On a map of 2 x 2, a convolution costs less as one matrix."""
    basis = tf.reshape(tf.eye(2048), [2048, 2, 2, 512])
    return tf.reshape(tf.nn.conv2d(basis, unit.kernel, 1, "SAME"), [2048, 2048])


class LastBlock(Backbone):
    """Reads an image of one pixel as the number of a cached row."""

    takes_pixels = True

    def __init__(self, names: list[str], table: Any, matrix: Any) -> None:
        super().__init__()
        self.norms = [BatchNorm(name, 512) for name in names]
        self._table, self._matrix = table, matrix

    def create_weights(self, rows: int, rng: np.random.Generator) -> None:
        for norm in self.norms:
            norm.create_weights(rows)

    def feature_size(self, image_size: int) -> int:
        return 512

    def call(self, images: Tensor, *, context: Context) -> Tensor:
        rows = tf.reduce_sum(tf.cast(images[:, 0, 0], tf.int32) * [1, 256, 256**2], 1)
        skipped, x = tf.unstack(tf.cast(tf.gather(self._table, rows), tf.float32), axis=1)
        x = tf.nn.relu(self.norms[0](x, context=context))
        x = tf.reshape(tf.matmul(tf.reshape(x, [-1, 2048]), self._matrix), [-1, 2, 2, 512])
        return tf.reduce_mean(tf.nn.relu(self.norms[1](x, context=context) + skipped), (1, 2))


def as_images(rows: np.ndarray) -> np.ndarray:
    return (rows[:, None, None, None] >> np.array([0, 8, 16]) & 255).astype(np.uint8)


class Bench:
    """The cached sources, and the learners that train and are scored on them."""

    def __init__(self, records: Path, work: Path) -> None:
        self.stores = open_sources(records, SOURCES)
        self.public = scone_tf.load_model("hf://timm/resnet18.a1_in1k")
        tables, self._first_rows = [], {}
        for name, store in self.stores.items():
            store.spec = subset(store.spec)
            counts = [sum(map(len, tables)), *store.spec.images_per_class]
            self._first_rows[name] = np.cumsum(counts)
            tables.append(cached(store, self.public.backbone, work / f"{name}.npy"))
        units = self.public.backbone.blocks[-1].units
        self._names = [unit.norm.name for unit in units]
        # Variables, since a trace would copy constants.
        self._table = tf.Variable(np.concatenate(tables), trainable=False)
        self._matrix = tf.Variable(as_matrix(units[1]), trainable=False)

    def rows(self, source: str, plan: EpisodePlan) -> np.ndarray:
        return self._first_rows[source][plan.image_classes] + plan.image_records

    def sampler(self, source: str, split: str, config: EpisodeConfig, seed: int) -> EpisodeSampler:
        config = dataclasses.replace(config, min_images_per_class=1)
        return EpisodeSampler(source, self.stores[source].spec, split, config, seed)

    def trained(self, recipe: Any, steps: int) -> Any:
        learner = parts.copy(recipe.learner)
        learner.attach(LastBlock(self._names, self._table, self._matrix), Preprocessing(1))
        public = module.snapshot(module.named_weights(self.public.backbone))
        wanted = {weight.path: public[weight.path] for weight in learner.backbone.weights}
        learner.backbone.start_from(wanted, "timm")
        stage = dataclasses.replace(recipe.finetuning, steps=STEPS)
        step = Step(learner, Replicas(), stage=stage)
        pixels, integers = tf.TensorSpec([None, 1, 1, 3], tf.uint8), tf.TensorSpec([None], tf.int32)
        step.prepare(
            Episode(pixels, integers, pixels, *[integers] * 4, tf.TensorSpec([], tf.int32))
        )
        sources, config, seed = recipe.train_sources, recipe.train_config, recipe.seed
        samplers = [self.sampler(source, "train", config, seed) for source in sources]
        for number in range(steps):
            sampler = samplers[draw_source(seed, "train", number, [1] * len(samplers))]
            plan = sampler(number)
            images = as_images(self.rows(sampler.source, plan))
            support, query = np.split(images, [len(plan.support_labels)])
            rest = map(np.int32, (plan.class_ids, plan.support_records, plan.query_records, 0))
            episode = Episode(support, plan.support_labels, query, plan.query_labels, *rest)
            step([episode], stage.rate(number))
        return learner

    def results(self, learner: Any, recipe: Any, split: str, about: Row) -> list[Row]:
        fixed = [EpisodeConfig(way=5, shot=shot, queries=5) for shot in recipe.test_shots]
        tests = [(config, recipe.test_episodes) for config in fixed]
        if split == "test":
            tests.append((VARIABLE, VARIABLE_EPISODES))

        @tf.function(autograph=False, reduce_retracing=True)
        def embed(labels: Tensor, images: Tensor) -> Tensor:
            return learner.embed(learner.adapt_encoder(images[:0], labels)[0], images)

        found = []
        for source in recipe.train_sources:
            for config, episodes in tests:
                task = Task(self.stores[source], self.sampler(source, split, config, 0), episodes)
                accuracies = self._accuracies(embed, learner.conditioning.key, task)
                accuracy, interval = mean_and_interval(accuracies)
                row = {"source": source, "split": split, "way": 5, "shot": config.shot}
                row |= {"queries": 5, "episodes": episodes, "episodes_id": task.episodes_id()}
                row |= {"accuracy": accuracy, "ci95": interval, "episode_accuracies": accuracies}
                found.append(row | about)
        return found

    def _accuracies(self, embed: Any, key: Any, task: Task) -> list[int]:
        """In percent. Episodes that mix the rows alike share one pass over their images."""
        groups, accuracies = defaultdict(list), [0] * task.episodes
        for number, plan in enumerate(task.plans):
            groups[key(plan.shots)].append((number, plan, self.rows(task.store.name, plan)))
        for members in groups.values():
            distinct = np.unique(np.concatenate([rows for _, _, rows in members]))
            features = embed(members[0][1].support_labels, as_images(distinct)).numpy()
            for number, plan, rows in members:
                own = features[np.searchsorted(distinct, rows)]
                support, query = np.split(own, [len(plan.support_labels)])
                sums = np.eye(5, dtype=np.float32)[plan.support_labels].T @ support
                guesses = (query @ sums.T / np.linalg.norm(sums, axis=1)).argmax(1)
                accuracies[number] = round(100 * np.mean(guesses == plan.query_labels))
        return accuracies


def finish(bench: Bench, study: Any, run: Run, folder: str, steps: int = STEPS) -> list[Row]:
    """A run's results, which it computes unless it finds them. The search meets no test class."""
    path = RESULTS / folder / f"{run.name if steps else 'pre_trained'}.json"
    if not path.exists():
        start = time.process_time()
        arguments = StudyFolder(RESULTS, study, [run.seed], False, []).arguments(run, {})
        recipe = arguments.load().recipe
        learner = bench.trained(recipe, steps)
        about = {"training": {"method": run.method.name if steps else "Pre-trained"}}
        about |= {"train_seed": run.seed, "step": steps, "precision": "float32", "replicas": 1}
        about |= {"public_data": bench.public.origin.public_data}
        splits = ["valid"] if run.seed == SEARCH_SEED else ["valid", "test"]
        rows = [row for split in splits for row in bench.results(learner, recipe, split, about)]
        path.parent.mkdir(parents=True, exist_ok=True)
        write_results(path, rows)
        figures = " ".join(f"{row['accuracy']:.2f}" for row in rows if row["split"] == "valid")
        print(f"{folder}/{path.stem}: {figures} ({time.process_time() - start:.0f} s)", flush=True)
    return read_results(path)


def best_rate(bench: Bench, study: Any, method: str) -> tuple[str, ...]:
    """The binding with the best mean accuracy on the validation classes."""
    points = [(f"Finetuning.learning_rate={rate}",) for rate in RATES]
    runs = [Run(study.method(method), SEARCH_SEED, point) for point in points]
    scores = [sum(row["accuracy"] for row in finish(bench, study, run, "search")) for run in runs]
    return runs[np.argmax(scores)].point


def main(records: Path, work: Path) -> None:
    bench = Bench(records, work)
    studies = {name: definition.read(RESULTS.parent / f"{name}.toml") for name in STUDIES}
    rates = {name: best_rate(bench, studies["same_shots"], name) for name in ("Control", "SCONE")}
    rates["Shared row"] = rates["Control"]  # Every episode trains it, as it does Control's row.
    for name, study in studies.items():
        finish(bench, study, Run(study.method("Control"), 0), name, steps=0)
        for seed in study.seeds:
            for method in study.methods:
                finish(bench, study, Run(method, seed, rates[method.name]), name)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
