"""A run's sources and samplers. Constructing them checks every split before any training."""

import functools
import math
import shlex
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path

import numpy as np
import tensorflow as tf

from scone_tf.core.episode import Batch
from scone_tf.core.errors import InputError
from scone_tf.data import pipeline
from scone_tf.data.augmentation import Augmentation
from scone_tf.data.sampling import BatchSampler, EpisodeSampler
from scone_tf.data.spec import SPEC_FILE, read_spec
from scone_tf.data.store import ClassStore, MissingSources, list_sources, open_sources
from scone_tf.evaluation.task import Task, make_tasks
from scone_tf.evaluation.testing import log_sampling
from scone_tf.training import first_steps
from scone_tf.training.recipe import Recipe, Stage

Data = Callable[[tf.data.Dataset], tf.data.Dataset]
_EPISODES_FOR_SHOTS = 1000


def _open(
    root: Path | None, by_split: Mapping[str, Sequence[str]], skipped: Collection[str]
) -> dict[str, ClassStore]:
    wanted = [name for names in by_split.values() for name in names if name not in skipped]
    if not wanted:
        return {}
    folder = shlex.quote(str(root or "records"))
    if root is None or not root.is_dir():
        cause = f"The records folder {root} does not exist" if root else "No records were given"
        raise InputError(
            f"{cause}. This recipe trains and tests on images that are converted into records.\n"
            f"{first_steps.how_to_convert(wanted, folder)}\n"
            f"Then run this again with --records_root_dir={folder}, or set $RECORDS.\n"
            "If sources are still missing, it prints a command that runs without them.\n"
            f"{first_steps.QUICK_STARTS}"
        )
    missing = set(wanted).difference(list_sources(root))
    try:
        return open_sources(root, wanted)
    except InputError as error:
        if not missing:
            raise
        flags = {
            f"{split}_sources": ",".join(_remaining(root, split, names, missing))
            for split, names in by_split.items()
            if missing.intersection(names)
        }
        needs = first_steps.how_to_convert([name for name in wanted if name in missing], folder)
        if all(flags.values()):
            raise MissingSources(f"{error}\n{needs}", flags) from None
        listed = ", ".join(f"--{name}" for name in flags)
        raise InputError(
            f"{error}\n{needs}\nTo replace the recipe's sources, pass {listed}."
        ) from None


def _remaining(root: Path, split: str, names: Sequence[str], missing: set[str]) -> list[str]:
    """Those of `names` that are there, or else all sources that have the split."""

    def has_split(name: str) -> bool:
        path = root / name / SPEC_FILE
        return not path.exists() or bool(read_spec(path).classes(split))

    remaining = [name for name in names if name not in missing and has_split(name)]
    return remaining or list(filter(has_split, list_sources(root)))


class RunData:
    """Opens only what the run will use.

    Args:
        trains: Whether any stage needs the training split.
        generated: Stores that do not come from `root`.
    """

    def __init__(
        self, recipe: Recipe, root: Path | None, trains: bool, generated: Sequence[ClassStore] = ()
    ) -> None:
        self._recipe = recipe
        validates = recipe.steps["pretrain"] or recipe.adapts
        by_split = {
            "train": recipe.train_sources if trains else (),
            "valid": (recipe.valid_sources or recipe.train_sources) if validates else (),
            "test": recipe.test_sources or recipe.train_sources,
        }
        self.stores = {store.name: store for store in generated}
        self.stores |= _open(root, by_split, self.stores.keys())

        self.train_stores = [self.stores[name] for name in recipe.train_sources] if trains else []
        self._batch_samplers(1)
        self.train_samplers = [
            EpisodeSampler(store.name, store.spec, "train", recipe.train_config, recipe.seed)
            for store in (self.train_stores if recipe.adapts else ())
        ]
        valid = self._with_split("valid", recipe.valid_sources) if validates else []
        self.valid_tasks = make_tasks(
            valid, "valid", recipe.valid_config, recipe.valid_episodes, recipe.seed
        )
        self.valid_tasks_like_test = make_tasks(
            valid if recipe.validate_like_test else [],
            "valid",
            recipe.test_config,
            recipe.valid_episodes,
            recipe.seed,
        )
        self.test_tasks = make_tasks(
            self._with_split(recipe.test_split, recipe.test_sources),
            recipe.test_split,
            recipe.test_config,
            recipe.test_episodes,
            recipe.seed if recipe.test_seed is None else recipe.test_seed,
            recipe.test_shots,
        )

    def curve_tasks(self, stage: Stage) -> list[Task]:
        """The validation tasks during a stage: the first episodes of `valid_tasks`."""
        if stage.curve_episodes is None or not self.valid_tasks:
            return self.valid_tasks
        each = math.ceil(stage.curve_episodes / len(self.valid_tasks))
        if each >= self._recipe.valid_episodes:
            return self.valid_tasks
        return [Task(task.store, task.sampler, each) for task in self.valid_tasks]

    def log_summary(self) -> None:
        log_sampling(
            [*self.train_samplers, *(t.sampler for t in self.valid_tasks + self.test_tasks)]
        )

    def training_classes(self) -> dict[str, list[str]]:
        return {
            store.name: [store.spec.class_names[i] for i in store.spec.classes("train")]
            for store in self.train_stores
        }

    @functools.cached_property
    def training_shots(self) -> tuple[int, int]:
        """The least and the greatest shot. Variable ones are those of a sample of the episodes."""
        if fixed := self._recipe.train_config.shot_range:
            return fixed
        numbers = range(math.ceil(_EPISODES_FOR_SHOTS / len(self.train_samplers)))
        shots = np.concatenate([each(n).shots for each in self.train_samplers for n in numbers])
        return int(shots.min()), int(shots.max())

    def largest_episode(self) -> tuple[int, int, int]:
        """The way, support images and query images of the largest training episode."""
        sizes = [sampler.largest_episode() for sampler in self.train_samplers]
        return max(sizes, key=lambda size: size[1] + size[2])

    def class_counts(self) -> dict[str, int]:
        return {store.name: len(store.spec.classes("train")) for store in self.train_stores}

    def episodes(self, reader: pipeline.Reader, augmentation: Augmentation | None = None) -> Data:
        return functools.partial(
            reader.episodes, self.train_stores, self.train_samplers, augmentation=augmentation
        )

    def finetuning_data(self, reader: pipeline.Reader) -> Data:
        """Episodes, or batches of one uniformly drawn source if the learner trains on those."""
        augmentation, size = self._recipe.finetuning.augmentation, self._recipe.learner.batch_size
        if size is None:
            return self.episodes(reader, augmentation)
        samplers = self._batch_samplers(size)
        return functools.partial(
            reader.batches, self.train_stores, samplers, augmentation=augmentation
        )

    def training_batches(self, reader: pipeline.Reader) -> Data:
        """Each number gives one shard of a batch."""
        stage = self._recipe.pretraining
        return self._batches(reader, stage.draws_per_batch, stage.shards, augment=True)

    def statistics_batches(self, reader: pipeline.Reader) -> Data:
        """Batches as frozen statistics will meet them: sources mixed, and no augmentation."""
        return self._batches(reader, math.gcd(self._recipe.pretraining.batch_size, 32), 1, False)

    def _batches(self, reader: pipeline.Reader, draws: int, shards: int, augment: bool) -> Data:
        stage = self._recipe.pretraining
        samplers = self._batch_samplers(stage.batch_size // draws)
        weights = [(stage.source_weights or {}).get(store.name, 1) for store in self.train_stores]
        augmentation = stage.augmentation if augment else None

        def parts(number: tf.Tensor) -> tf.data.Dataset:
            first = number // shards * draws * shards + number % shards
            return tf.data.Dataset.range(first, first + draws * shards, shards)

        def joined(batch: Batch) -> Batch:
            source = tf.broadcast_to(batch.source[:, None], tf.shape(batch.labels))
            merged = (tf.reshape(x, [-1, *x.shape[2:]]) for x in batch._replace(source=source))
            return Batch(*merged)

        def make(numbers: tf.data.Dataset) -> tf.data.Dataset:
            drawn = reader.batches(
                self.train_stores,
                samplers,
                numbers.flat_map(parts),
                augmentation,
                weights,
                shards,
            )
            return drawn.batch(draws).map(joined).prefetch(1)

        return make

    def _batch_samplers(self, size: int) -> list[BatchSampler]:
        seed = self._recipe.seed
        return [BatchSampler(s.name, s.spec, "train", size, seed) for s in self.train_stores]

    def _with_split(self, split: str, names: Sequence[str] | None) -> list[ClassStore]:
        if names:
            return [self.stores[name] for name in names]
        stores = [self.stores[name] for name in self._recipe.train_sources]
        if not (stores := [store for store in stores if store.spec.classes(split)]):
            raise InputError(
                f"No training source has a {split} split. Name sources that do with "
                f"--{split}_sources, or convert with other split sizes."
            )
        return stores
