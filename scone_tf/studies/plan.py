"""A study's runs, and the choices among them. Nothing here reads a file or starts a process."""

import dataclasses
import itertools
import re
import statistics
from collections.abc import Callable, Sequence

from scone_tf.core.errors import InputError
from scone_tf.evaluation.results import Row
from scone_tf.studies.definition import Method, Study, slug


@dataclasses.dataclass(frozen=True)
class Run:
    """`point` holds the bindings of its place in the grid."""

    method: Method
    seed: int
    point: tuple[str, ...] = ()

    @property
    def name(self) -> str:
        settings = [slug(re.sub(r"^[\w/]+\.", "", binding)) for binding in self.point]
        return "-".join([slug(self.method.name), *settings, f"seed{self.seed}"])


class Plan:
    """`rows` gives a run's results, or None before it has any."""

    def __init__(
        self,
        study: Study,
        seeds: Sequence[int],
        grid: bool,
        rows: Callable[[Run], list[Row] | None],
    ) -> None:
        self.study, self._seeds, self._grid, self._rows = study, seeds, grid, rows

    def candidates(self, method: Method) -> list[list[Run]]:
        """For each point of the method's grid, one run per seed."""
        if method.best_of:
            return []
        axes = {**self.study.grid, **method.grid} if self._grid and method.tuned else {}
        choices = [[f"{name}={v!r}" for v in values] for name, values in axes.items() if values]
        seeds = self._seeds if method.repeated else self.study.seeds[:1]
        return [[Run(method, seed, at) for seed in seeds] for at in itertools.product(*choices)]

    def runs(self, method: Method) -> list[Run]:
        return [run for candidate in self.candidates(method) for run in candidate]

    def chosen(self, method: Method) -> list[Run] | None:
        """The runs with the best validation accuracy over the seeds; None while any is missing."""
        if not method.best_of:
            return self._best(self.candidates(method), "valid_accuracy")
        rivals = [self.chosen(each) for each in self.study.rivals(method)]
        if not all(rivals):
            return None
        return self._best([runs for runs in rivals if runs], "valid_accuracy_like_test")

    def parent(self, run: Run, name: str) -> Run | None:
        """The chosen run of another method: with the same seed, if it has that."""
        if not (runs := self.chosen(self.study.method(name))):
            return None
        return next((other for other in runs if other.seed == run.seed), runs[0])

    def _best(self, candidates: list[list[Run]], key: str) -> list[Run] | None:
        if len(candidates) == 1:
            return candidates[0]
        scores = []
        for runs in candidates:
            found = [rows[-1]["training"].get(key) for run in runs if (rows := self._rows(run))]
            if len(found) < len(runs):
                return None
            if None in found:
                raise InputError(
                    f"{runs[0].name} has no `{key}` to be chosen by. Give a method that does not "
                    "fine-tune `tuned = false`; for `best_of`, bind Recipe.validate_like_test."
                )
            scores.append(statistics.mean(found))
        return candidates[scores.index(max(scores))]
