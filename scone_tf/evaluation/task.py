"""A fixed list of episodes to score models on."""

import dataclasses
import functools
import hashlib
from collections.abc import Iterable, Sequence

from scone_tf.data.episode_config import EpisodeConfig
from scone_tf.data.sampling import EpisodePlan, EpisodeSampler
from scone_tf.data.store import ClassStore


class Task:
    """The first `episodes` episodes of a sampler."""

    def __init__(self, store: ClassStore, sampler: EpisodeSampler, episodes: int) -> None:
        self.store, self.sampler, self.episodes = store, sampler, episodes
        self.title = f"{store.name}/{sampler.split}"

    @functools.cached_property
    def plans(self) -> list[EpisodePlan]:
        return [self.sampler(number) for number in range(self.episodes)]

    @functools.cached_property
    def class_names(self) -> dict[int, str]:
        """By class id. In a hierarchy, whose names are codes, it is a class's first word."""
        spec, split = self.store.spec, self.sampler.split
        words = spec.graphs[split].words if spec.graphs else {}
        names = {number: spec.class_names[number] for number in spec.classes(split)}
        return {number: words.get(x, "").partition(",")[0] or x for number, x in names.items()}

    def episodes_id(self) -> str:
        """Equal for two tasks only if they hold the same records in the same roles."""
        hashed = hashlib.sha256(self.store.spec.fingerprint().encode())
        for plan in self.plans:
            for array in (plan.shots, plan.image_classes, plan.image_records):
                hashed.update(array.astype("<i4").tobytes())
        return hashed.hexdigest()[:16]


def make_tasks(
    stores: Iterable[ClassStore],
    split: str,
    config: EpisodeConfig,
    episodes: int,
    seed: int,
    shots: Sequence[int | None] = (),
) -> list[Task]:
    """One task per source and, if any are given, per shot. Refuses impossible episodes."""
    configs = [dataclasses.replace(config, shot=shot) for shot in dict.fromkeys(shots)] or [config]
    return [
        Task(store, EpisodeSampler(store.name, store.spec, split, each, seed), episodes)
        for store in stores
        for each in configs
    ]
