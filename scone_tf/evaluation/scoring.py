"""Accuracy and difficulty per episode, embedding an image once wherever the learner allows."""

import collections
import dataclasses
import functools
import itertools
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import tensorflow as tf
from scipy import special

from scone_tf.backbones.embedding import PLAIN, Execution
from scone_tf.core.episode import Tensor
from scone_tf.core.errors import InputError
from scone_tf.data import pipeline
from scone_tf.data.examples import iterate
from scone_tf.data.sampling import EpisodePlan
from scone_tf.devices.replicas import Replicas
from scone_tf.evaluation.task import Task
from scone_tf.heads.base import fitting_signature
from scone_tf.learners.episodic import AdaptsTo, EpisodicLearner, overrides
from scone_tf.system import console

if TYPE_CHECKING:
    from scone_tf.evaluation.stored import StoredFeatures

_FEATURE_BYTES = 256 << 20
_Logits = Iterator[tuple[int, np.ndarray]]  # An episode's number, and its logits [query, way].
_Advance = Callable[[int], Any]  # Takes the progress since its last call, in episodes.
_Run = Callable[[_Advance], _Logits]
Names = Callable[[Task], dict[int, np.ndarray]]  # Gives the vector of each class's name, by its id.


class Scores(NamedTuple):
    """Of each episode, float64 [episodes]; NaN where the logits are not finite.

    Attributes:
        accuracies: In percent.
        difficulties: The queries' mean cross-entropy, in nats.
    """

    accuracies: np.ndarray
    difficulties: np.ndarray


def score_episode(logits: np.ndarray, labels: np.ndarray) -> tuple[float, float]:
    """The accuracy and the difficulty, for logits [query, way] and labels [query]."""
    if not np.isfinite(logits).all():
        return np.nan, np.nan
    losses = -special.log_softmax(logits.astype(np.float64), 1)[np.arange(len(labels)), labels]
    return 100 * np.mean(logits.argmax(1) == labels), losses.mean()


def _image_ids(plan: EpisodePlan) -> np.ndarray:
    return plan.image_classes.astype(np.int64) << 32 | plan.image_records


def _encoder_key(learner: EpisodicLearner, shots: np.ndarray) -> tuple[int, ...]:
    """Equal for episodes in which an image has the same features."""
    if learner.adapts_to is AdaptsTo.NOTHING:
        return ()
    if overrides(learner, "adapt_encoder"):  # It may read more of the shots than the rows do.
        return tuple(shots.tolist())
    return learner.conditioning.key(shots)


@dataclasses.dataclass(frozen=True)
class _Group:
    """Episodes that share features, and the sorted ids of their distinct images."""

    numbers: Sequence[int]
    images: np.ndarray


def _groups(task: Task, numbers: Sequence[int], limit: int) -> Iterator[_Group]:
    """Halves a set of episodes until each part has at most `limit` distinct images."""
    images = np.unique(np.concatenate([_image_ids(task.plans[number]) for number in numbers]))
    if len(images) <= limit or len(numbers) == 1:
        yield _Group(numbers, images)
    else:
        yield from _groups(task, numbers[: len(numbers) // 2], limit)
        yield from _groups(task, numbers[len(numbers) // 2 :], limit)


def _sharing_groups(learner: EpisodicLearner, task: Task, numbers: range) -> list[_Group]:
    by_key = collections.defaultdict(list)
    for number in numbers:
        by_key[_encoder_key(learner, task.plans[number].shots)].append(number)
    limit = _FEATURE_BYTES // (4 * learner.feature_size)
    return [group for same in by_key.values() for group in _groups(task, same, limit)]


def embedded_images(learner: EpisodicLearner, task: Task) -> int:
    """How many images one device embeds to score a task."""
    if learner.adapts_to > AdaptsTo.SHOTS:
        return sum(len(plan.image_records) for plan in task.plans)
    return sum(len(group.images) for group in _sharing_groups(learner, task, range(task.episodes)))


class _DeviceScorer:
    """The traced functions of one learner on one device."""

    def __init__(
        self,
        learner: EpisodicLearner,
        execution: Execution,
        reader: pipeline.Reader,
        device: str,
        names: Names | None,
    ) -> None:
        self._names = names
        self._learner, self._execution, self._reader = learner, execution, reader
        size = learner.preprocessing.image_size
        images, integers = (
            tf.TensorSpec([None, size, size, 3], tf.uint8),
            tf.TensorSpec([None], tf.int32),
        )
        features = tf.TensorSpec([None, learner.feature_size])

        def traced(function: Callable[..., Any], *signature: tf.TypeSpec) -> Any:
            def placed(*arguments: Any) -> Any:
                with tf.device(device):
                    return function(*arguments)

            return execution.trace(placed, signature)

        def embed(pixels: Tensor, support_labels: Tensor) -> Tensor:
            # Up to `AdaptsTo.SHOTS`, the support's images are not read.
            return learner.embed(learner.adapt_encoder(pixels[:0], support_labels)[0], pixels)

        def apply_head(
            support: Tensor, labels: Tensor, names: Tensor | None, query: Tensor
        ) -> Tensor:
            return learner.head.classify(learner.head.fitted(support, labels, names), query)

        self._embed = traced(embed, images, integers)
        self._apply_head = traced(
            apply_head, *fitting_signature(learner.feature_size, bool(names)), features
        )
        self._classify = traced(
            lambda support, labels, query: learner.classify(learner.adapt(support, labels), query),
            images, integers, images,
        )  # fmt: skip

    def afresh(self, task: Task, share: range) -> _Run:
        numbers = tf.data.Dataset.range(share.start, max(share.start, share.stop), share.step)
        dataset = self._reader.episodes([task.store], [task.sampler], numbers)

        def run(advance: _Advance) -> _Logits:
            for number, episode in zip(share, iterate(dataset), strict=True):
                support = (episode.support_images, episode.support_labels)
                yield number, self._classify(*support, episode.query_images).numpy()
                advance(1)

        return run

    def sharing_features(self, task: Task, share: range) -> _Run:
        groups = _sharing_groups(self._learner, task, share)
        embed = self._embedding(task, groups)

        def run(advance: _Advance) -> _Logits:
            for group, features in zip(groups, embed(advance), strict=True):
                yield from self._logits(task, group, features)

        return run

    def with_stored_features(self, stored: "StoredFeatures", task: Task, share: range) -> _Run:
        def run(advance: _Advance) -> _Logits:
            for group in _sharing_groups(self._learner, task, share):
                labels = task.plans[group.numbers[0]].support_labels
                keys = stored.keys(task.store, labels, group.images, self._execution.precision)
                features, missing = stored.get(keys)
                if len(missing):
                    embed = self._embedding(task, [_Group(group.numbers, group.images[missing])])
                    (features[missing],) = embed(advance)
                    stored.put([keys[position] for position in missing], features[missing])
                else:
                    advance(len(group.numbers))
                yield from self._logits(task, group, features)

        return run

    def _embedding(
        self, task: Task, groups: Sequence[_Group]
    ) -> Callable[[_Advance], Iterator[np.ndarray]]:
        """A function that yields each group's features, float32 [images, feature_size]."""
        size = self._execution.chunk_size * 4
        loads = [np.split(g.images, range(size, len(g.images), size)) for g in groups]
        queue = list(itertools.chain.from_iterable(loads))

        def request(number: int) -> pipeline.Request:
            class_ids, records = np.divmod(queue[number], 1 << 32)
            return pipeline.Request(0, class_ids.astype(np.int32), records.astype(np.int32))

        dataset = self._reader.dataset(
            [task.store], task.sampler.split, pipeline.counter(0, len(queue)), request,
            lambda images, _: images,
        )  # fmt: skip

        def embed(advance: _Advance) -> Iterator[np.ndarray]:
            loaded = iterate(dataset)
            for group, pieces in zip(groups, loads, strict=True):
                labels = task.plans[group.numbers[0]].support_labels
                embedded = []
                # Embedding is nearly all of the work, so it is what moves the progress bar.
                for worth in np.array_split(group.numbers, len(pieces)):
                    embedded.append(self._embed(next(loaded), labels).numpy())
                    advance(len(worth))
                yield np.concatenate(embedded)

        return embed

    def _logits(self, task: Task, group: _Group, features: np.ndarray) -> _Logits:
        names = self._names(task) if self._names else None
        for number in group.numbers:
            plan = task.plans[number]
            named = np.stack([names[each] for each in plan.class_ids.tolist()]) if names else None
            own = features[np.searchsorted(group.images, _image_ids(plan))]
            support, query = np.split(own, [len(plan.support_labels)])
            yield number, self._apply_head(support, plan.support_labels, named, query).numpy()


class Evaluator:
    """Scores a learner with its weights of the moment, sharing episodes among the replicas.

    Args:
        reuse_features: False embeds every episode afresh: slower, and the same but for rounding.
        stored: Keeps features between tasks and between runs, for weights that no longer change.
        names: For a head that reads them.
    """

    def __init__(
        self,
        learner: EpisodicLearner,
        reader: pipeline.Reader,
        replicas: Replicas,
        reuse_features: bool = True,
        execution: Execution = PLAIN,
        stored: "StoredFeatures | None" = None,
        names: Names | None = None,
    ) -> None:
        self._learner, self._replicas, self._stored = learner, replicas, stored
        self._reuses = reuse_features and learner.adapts_to <= AdaptsTo.SHOTS
        self._scorers = {
            device: _DeviceScorer(learner, execution, reader, device, names)
            for device in replicas.devices
        }
        # Kept, since validation repeats its tasks.
        self._prepared: dict[Task, list[_Run]] = {}

    def scores(self, task: Task) -> Scores:
        if task not in self._prepared:
            self._prepared[task] = [
                self._prepare(self._scorers[device], task, share)
                for device, share in self._replicas.shares(task.episodes)
            ]
        scores = np.zeros((task.episodes, 2))
        with console.progress(task.title, task.episodes, "episode", leave=False) as bar:

            def score(run: _Run, stopped: threading.Event) -> None:
                for number, logits in run(lambda done: bar.update(done * self._replicas.workers)):
                    if stopped.is_set():
                        return
                    scores[number] = score_episode(logits, task.plans[number].query_labels)

            self._replicas.run_locally(
                [functools.partial(score, run) for run in self._prepared[task]]
            )
        return Scores(*self._replicas.sum_over_workers(scores).T)

    def finite_scores(self, task: Task) -> Scores:
        scores = self.scores(task)
        if np.isnan(scores.accuracies).any():
            raise InputError(
                f"The model's logits on {task.store.name} are not finite. Use float32 precision, "
                "or train with a lower learning rate."
            )
        return scores

    def _prepare(self, scorer: _DeviceScorer, task: Task, share: range) -> _Run:
        if not self._reuses:
            return scorer.afresh(task, share)
        # Where features change from one episode to the next, storing them would gain nothing.
        if self._stored and len({_encoder_key(self._learner, p.shots) for p in task.plans}) == 1:
            return scorer.with_stored_features(self._stored, task, share)
        return scorer.sharing_features(task, share)
