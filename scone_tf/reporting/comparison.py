"""Results arranged by method and test, and the statistics that compare them."""

import collections
import itertools
import json
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from scone_tf.core.errors import InputError, suggestion
from scone_tf.evaluation.caveats import Caveats
from scone_tf.evaluation.statistics import mean_and_interval, seed_interval
from scone_tf.reporting.inputs import Result, Test
from scone_tf.system import console


class Difference(NamedTuple):
    """In points. Each interval is a 95% half-width; that over seeds needs two or more."""

    mean: float
    over_episodes: float
    over_seeds: float | None
    seeds: int


def per_episode(results: Sequence[Result]) -> np.ndarray:
    """Each episode's accuracy, averaged over the seeds; all episodes, if the seeds met others."""
    accuracies = [result.accuracies for result in results]
    return np.mean(accuracies, axis=0) if same_episodes(results) else np.concatenate(accuracies)


def same_episodes(results: Sequence[Result]) -> bool:
    kinds = {(str(each.row.get("episodes_id")), len(each.accuracies)) for each in results}
    # Older results do not identify their records' pixels, and fit any.
    records = {str(each.row["records_id"]) for each in results if each.row.get("records_id")}
    is_known = bool(results[0].row.get("episodes_id"))
    return len(results) == 1 or (is_known and len(kinds) == 1 and len(records) <= 1)


def on_shared_seeds(groups: Sequence[Sequence[Result]]) -> list[list[Result]]:
    """Keeps the seeds that all groups have, if there are any: those runs started alike."""
    shared = set.intersection(*({result.seed for result in group} for group in groups))
    return [[result for result in group if not shared or result.seed in shared] for group in groups]


def difference(first: Sequence[Result], second: Sequence[Result]) -> Difference:
    """`first` minus `second`, each the seeds of one method on the same episodes."""
    # A pre-trained model has one seed, and is the start of all the others.
    if all(group[0].row.get("stage") != "pretrain" for group in (first, second)):
        first, second = on_shared_seeds([first, second])
    mean, interval = mean_and_interval(per_episode(first) - per_episode(second))
    ours, theirs = (
        np.array([each.accuracies.mean() for each in sorted(group, key=lambda r: r.seed or 0)])
        for group in (first, second)
    )
    seeds = max(len(ours), len(theirs))
    matched = len(ours) == len(theirs) or 1 in (len(ours), len(theirs))
    over_seeds = seed_interval(list(ours - theirs))[1] if seeds > 1 and matched else None
    return Difference(mean, interval, over_seeds, seeds)


class Comparison:
    """Methods and tests keep the order in which they came.

    Args:
        reference: The method that differences are taken from; by default the first.
        paired: Whether differences are wanted, which needs the same episodes for all methods.
    """

    def __init__(self, results: Sequence[Result], reference: str | None, paired: bool) -> None:
        self.results, self.paired = results, paired
        self.methods = list(dict.fromkeys(result.method for result in results))
        self.tests = list(dict.fromkeys(result.test for result in results))
        self.caveats = Caveats((result.method, result.row) for result in results)
        self.reference = reference or self.methods[0]
        if self.reference not in self.methods:
            hint = suggestion(self.reference, self.methods) or f" Use one of {self.methods}."
            raise InputError(f"--reference is {reference!r}, which is no method here.{hint}")
        self._cells: dict[tuple[str, Test], list[Result]] = collections.defaultdict(list)
        for result in results:
            self._cells[result.method, result.test].append(result)
        for test in self.tests if paired else ():
            self._check_episodes(test)

    def __call__(self, method: str, test: Test) -> list[Result]:
        """One result per seed; none if the method did not take the test."""
        return self._cells.get((method, test), [])

    def accuracy(self, method: str, test: Test) -> tuple[float, float] | None:
        return mean_and_interval(per_episode(found)) if (found := self(method, test)) else None

    def shared_tests(self) -> list[Test]:
        return [test for test in self.tests if all(self(method, test) for method in self.methods)]

    def title(self, test: Test) -> str:
        """The source, and whatever else tells the test from the others."""
        words = [test.source + (f"/{test.split}" if test.split != "test" else "")]
        if len({(other.way, other.shots) for other in self.tests}) > 1:
            words.append(shape(test))
        if len({other.config for other in self.tests}) > 1:
            words += [f"{name} {value}" for name, value in json.loads(test.config).items()]
        return console.printable(", ".join(words))

    def marks(self) -> dict[str, str]:
        """The marks of the caveats, by the name of each method, source and test."""
        of_tests = {
            label: self.caveats.of_source(test.source)
            for test in self.tests
            for label in (test.source, self.title(test))
        }
        return of_tests | {method: self.caveats.of_method(method) for method in self.methods}

    def _check_episodes(self, test: Test) -> None:
        results = [result for result in self.results if result.test == test]
        for first, other in itertools.combinations(results, 2):
            if not same_episodes([first, other]):
                raise InputError(
                    f"{first.method} ({first.path}) and {other.method} ({other.path}) met "
                    f"different episodes of {self.title(test)}, so they cannot be paired. Test "
                    "both with the same records, number of episodes and seed (`evaluate --seed`, "
                    "or Recipe.test_seed), or pass --nopaired for tables without differences."
                )


def shots_text(shots: Sequence[int] | None) -> str:
    return "-".join(map(str, dict.fromkeys(shots))) if shots else "variable"


def shape(test: Test) -> str:
    if not (test.way or test.shots):
        return "variable way and shots"
    return f"{test.way or 'variable'}-way {shots_text(test.shots)}-shot"
