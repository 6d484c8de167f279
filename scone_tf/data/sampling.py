"""Chooses the records of episodes and batches. Each is a pure function of its number."""

import dataclasses
import hashlib
import os
from collections.abc import Sequence

import numpy as np

from scone_tf.core.errors import InputError, check_integer
from scone_tf.data.episode_config import EpisodeConfig
from scone_tf.data.spec import SPLITS, DatasetSpec
from scone_tf.system import console

MAX_LEAF_SPAN = 392  # The least cap under which all of ImageNet's training classes can appear.


def generator(*key: str | int) -> np.random.Generator:
    """A generator that depends on `key` alone, in any process."""
    digest = hashlib.sha256(os.fsencode("\0".join(map(str, key)))).digest()
    return np.random.Generator(np.random.PCG64(int.from_bytes(digest[:16], "little")))


@dataclasses.dataclass(frozen=True)
class EpisodePlan:
    """An episode without its pixels. The fields are those of `Episode`."""

    class_ids: np.ndarray
    support_labels: np.ndarray
    support_records: np.ndarray
    query_labels: np.ndarray
    query_records: np.ndarray

    @property
    def shots(self) -> np.ndarray:
        return np.bincount(self.support_labels)

    @property
    def image_classes(self) -> np.ndarray:
        """The class id of each image [support + query]."""
        return self.class_ids[np.concatenate([self.support_labels, self.query_labels])]

    @property
    def image_records(self) -> np.ndarray:
        return np.concatenate([self.support_records, self.query_records])


def _split_classes(source: str, spec: DatasetSpec, split: str) -> range:
    if not spec.classes(split):
        present = " and ".join(name for name in SPLITS if spec.classes(name)) or "no"
        raise InputError(
            f"{source} has no {split} split, only {present} classes. Leave it out of the {split} "
            "sources, or convert it with other split sizes."
        )
    return spec.classes(split)


class EpisodeSampler:
    """Meta-Dataset's sampler for one split of one source, drawing uniformly within classes.

    Construction refuses any configuration under which some episode would be impossible.
    """

    def __init__(
        self, source: str, spec: DatasetSpec, split: str, config: EpisodeConfig, seed: int
    ) -> None:
        self.source, self.spec, self.split, self.config, self.seed = (
            source,
            spec,
            split,
            config,
            seed,
        )
        self._sizes = np.asarray(spec.images_per_class)
        classes = np.asarray(_split_classes(source, spec, split))
        self._classes = classes[self._sizes[classes] >= config.min_images_per_class]
        self._check_classes()
        self._groups: list[np.ndarray] = []
        if config.way is None and config.ignore_hierarchy_probability < 1:
            self._groups = self._class_groups()

    def __call__(self, number: int) -> EpisodePlan:
        rng = generator(self.seed, self.source, self.split, number)
        class_ids = self._draw_classes(rng)
        sizes = self._sizes[class_ids]
        shots, queries = self.config.draw_counts(sizes, rng)
        drawn = [
            rng.choice(size, queries + shot, replace=False).astype(np.int32)
            for size, shot in zip(sizes, shots, strict=True)
        ]
        labels = np.arange(len(class_ids), dtype=np.int32)
        return EpisodePlan(
            class_ids=class_ids.astype(np.int32),
            support_labels=np.repeat(labels, shots),
            support_records=np.concatenate([records[queries:] for records in drawn]),
            query_labels=np.repeat(labels, queries),
            query_records=np.concatenate([records[:queries] for records in drawn]),
        )

    def largest_episode(self) -> tuple[int, int, int]:
        """Upper bounds on the way, the support images and the query images."""
        config, sizes = self.config, self._sizes[self._classes]
        mixed = not self._groups or config.ignore_hierarchy_probability > 0
        pool = len(sizes) if mixed else max(map(len, self._groups))
        way = config.way or min(config.max_way, pool)
        if config.shot_range:
            support = way * config.shot_range[1]
        else:
            support = min(config.max_support, way * int(sizes.max()))
        return way, support, way * (config.queries or config.max_queries)

    def summary(self) -> str:
        """Says how classes are drawn, since a wrong mode changes results without any error."""
        if self._groups:
            unit = "nodes of the hierarchy" if self.spec.graphs else "superclasses"
            mode = f"each episode within one of {len(self._groups)} {unit}"
            if self.config.ignore_hierarchy_probability:
                mode += f", or freely with probability {self.config.ignore_hierarchy_probability}"
        elif self.spec.graphs or self.spec.superclasses:
            mode = "drawn freely, ignoring the class hierarchy"
        else:
            mode = "drawn freely"
        left_out = len(self.spec.classes(self.split)) - len(self._classes)
        classes = f"{len(self._classes)} classes" + (f" ({left_out} too small)" if left_out else "")
        return f"{self.source}/{self.split}: {classes}, {mode}"

    def _draw_classes(self, rng: np.random.Generator) -> np.ndarray:
        config, pool = self.config, self._classes
        if self._groups and rng.random() >= config.ignore_hierarchy_probability:
            pool = self._groups[rng.integers(len(self._groups))]
            if self.spec.graphs:  # A node gives all its leaves; no way is drawn.
                fits = len(pool) <= config.max_way
                return pool if fits else rng.choice(pool, config.max_way, replace=False)
        way = config.way or rng.integers(config.min_way, min(config.max_way, len(pool)) + 1)
        return rng.choice(pool, way, replace=False)

    def _check_classes(self) -> None:
        config, where = self.config, f"{self.source}/{self.split}"
        needed = config.images_needed
        small = [
            f"{self.spec.class_names[class_id]!r} has {self._sizes[class_id]}"
            for class_id in self._classes
            if self._sizes[class_id] < needed
        ]
        least = config.way or config.min_way
        if small:
            remedy = "Lower the shot or the queries, or add images"
            if len(self._classes) - len(small) >= least:
                remedy += f", or leave those classes out with min_images_per_class={needed}"
            raise InputError(
                f"These episodes need {needed} images of each class (shot + queries), but in "
                f"{where} {console.some(small)}. {remedy}."
            )
        if len(self._classes) < least:
            kind = f"{least}-way episodes" if config.way else "Episodes of variable way"
            minimum = config.min_images_per_class
            sized = f" with at least {minimum} images" if minimum else ""
            remedy = "Lower the way" if config.way else "Fix a lower way, lower `min_way`"
            raise InputError(
                f"{kind} need at least {least} classes, but {where} has {len(self._classes)}"
                f"{sized}. {remedy}, or add classes."
            )

    def _class_groups(self) -> list[np.ndarray]:
        """The sets of classes that an episode may not cross; none for a plain source."""
        min_way, remedy = self.config.min_way, "Lower `min_way`, or fix the way."
        if self.spec.graphs:
            ids = {self.spec.class_names[class_id]: class_id for class_id in self._classes}
            spans = self.spec.graphs[self.split].spans().values()
            groups = [np.array(sorted(ids[leaf] for leaf in span if leaf in ids)) for span in spans]
            groups = [group for group in groups if min_way <= len(group) <= MAX_LEAF_SPAN]
            if not groups:
                raise InputError(
                    f"No node of the hierarchy of {self.source}/{self.split} spans from {min_way} "
                    f"to {MAX_LEAF_SPAN} classes. {remedy}"
                )
            return groups
        groups = []
        for name, members in self.spec.superclass_members(self.split):
            groups.append(np.intersect1d(members, self._classes))
            if len(groups[-1]) < min_way:
                raise InputError(
                    f"Superclass {name!r} of {self.source}/{self.split} has {len(groups[-1])} "
                    f"usable classes, but episodes need {min_way}. {remedy}"
                )
        return groups


class BatchSampler:
    """Draws batches uniformly over the images of one split of one source."""

    def __init__(self, source: str, spec: DatasetSpec, split: str, size: int, seed: int) -> None:
        check_integer("batch_size", size)
        self.source, self.split, self.size, self.seed = source, split, size, seed
        self.classes = _split_classes(source, spec, split)
        self._starts = np.cumsum([0, *(spec.images_per_class[i] for i in self.classes)])
        if not self._starts[-1]:
            raise InputError(f"{source}/{split} has no images. Convert the source again.")

    def __call__(self, number: int) -> tuple[np.ndarray, np.ndarray]:
        """Returns the class ids and the records, both int32 [size]."""
        rng = generator(self.seed, self.source, self.split, "batch", number)
        total = self._starts[-1]
        images = rng.choice(total, self.size, replace=self.size > total)
        labels = np.searchsorted(self._starts, images, side="right") - 1
        records = images - self._starts[labels]
        return (labels + self.classes.start).astype(np.int32), records.astype(np.int32)


def draw_source(seed: int, split: str, number: int, weights: Sequence[float]) -> int:
    """Chooses which source supplies the episode or batch of this number."""
    probabilities = np.asarray(weights) / np.sum(weights)
    return int(generator(seed, split, "source", number).choice(len(weights), p=probabilities))
