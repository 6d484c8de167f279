"""A study's folder: its runs' commands, which of them have finished, and their results."""

import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path

from scone_tf import config
from scone_tf.core.errors import InputError
from scone_tf.evaluation.results import FORMAT, Row, read_results, write_results
from scone_tf.storage.run_dir import STUDY_RESULTS, STUDY_RUNS, Manifest, RunDir
from scone_tf.studies.definition import Method, Study
from scone_tf.studies.plan import Plan, Run
from scone_tf.system import files
from scone_tf.training.resuming import CODE_OF, check_continues, check_records
from scone_tf.training.run import Configured


@dataclasses.dataclass(frozen=True)
class Arguments:
    """What `train` gets for one run, but for the folders of the run and the records."""

    configs: Sequence[str]
    bindings: Sequence[str]
    seed: int
    init_from: str | None

    def load(self) -> Configured:
        overrides = {"seed": self.seed} | ({"init_from": self.init_from} if self.init_from else {})
        return config.load(self.configs, self.bindings, overrides)

    def flags(self) -> list[str]:
        return [
            *(f"--gin_config={name}" for name in self.configs),
            *(f"--gin_bindings={binding}" for binding in self.bindings),
            f"--seed={self.seed}",
            *([f"--init_from={self.init_from}"] if self.init_from else []),
        ]


def _after_move(old: Manifest, new: Manifest, method: Method) -> Manifest:
    """`old`, with its paths to the study's other runs as they are where the study now lies."""
    names = []
    if method.pretrained or method.finetuned:
        names.append("Recipe.init_from")
    if method.judge:
        names.append("DifficultySampling.frozen_model")
    settings = dict(old.settings)
    for name in names:
        before, now = old.settings.get(name, ""), new.settings.get(name, "")
        if before and _within_study(before) == _within_study(now):
            settings[name] = now
    return dataclasses.replace(old, settings=settings)


def _within_study(setting: str) -> str:
    """The end of a quoted path, from the study's `runs` folder on."""
    return setting.rpartition(f"/{STUDY_RUNS}/")[2].rstrip("'\"")


class StudyFolder:
    """Keeps each run's results apart from its folder, so that they alone let a study go on.

    Args:
        bindings: The user's, for every run.
    """

    def __init__(
        self, path: Path, study: Study, seeds: Sequence[int], grid: bool, bindings: Sequence[str]
    ) -> None:
        self.path, self._study, self._bindings = path.absolute(), study, bindings
        self.plan = Plan(study, seeds, grid, self.rows)
        self._rows: dict[str, list[Row]] = {}

    def run_dir(self, run: Run) -> RunDir:
        return RunDir(self.path / STUDY_RUNS / run.name)

    def parents(self, run: Run) -> dict[str, Run] | None:
        """The runs that it builds on, by method; None while one of them is yet to be chosen."""
        found = {name: self.plan.parent(run, name) for name in run.method.parents}
        return {name: each for name, each in found.items() if each} if all(found.values()) else None

    def arguments(
        self, run: Run, parents: Mapping[str, Run], root: Path | None = None
    ) -> Arguments:
        """`root` stands for the study's folder in paths. Parents not given are left out."""
        method, study = run.method, self._study
        folders = {
            name: RunDir((root or self.path) / STUDY_RUNS / parent.name)
            for name, parent in parents.items()
        }
        bindings = [*study.bindings, *method.bindings, *self._bindings, *run.point]
        bindings += [f"Recipe.method={method.name!r}", "Recipe.test_pretrained=False"]
        init_from = None
        if method.pretrained in folders:
            init_from = str(folders[method.pretrained].path)
        if method.finetuned in folders:
            init_from = str(folders[method.finetuned].finetune.path)
        if method.judge in folders:
            bindings.append(f"DifficultySampling.frozen_model={str(folders[method.judge].path)!r}")
        configs = [
            str((study.folder / name).absolute()) if (study.folder / name).is_file() else name
            for name in (*study.configs, *method.configs)
        ]
        return Arguments(configs, ["Recipe.test_seed=0", *bindings], run.seed, init_from)

    def has_model(self, run: Run) -> bool:
        """Whether its run folder is there and finished. Refuses one with other settings."""
        run_dir, parents = self.run_dir(run), self.parents(run)
        if parents is None or not (old := run_dir.read_manifest()):
            return False
        configured = self.arguments(run, parents).load()
        new = Manifest(dict(configured.settings), configured.recipe.steps)
        moved = _after_move(old, new, run.method)
        check_continues(run_dir.path, moved, new, "--output")
        finished = run_dir.has_finished(moved, new)
        if moved != old and not finished:
            with run_dir.claimed():  # Or `train` would refuse to resume with the new paths.
                run_dir.write_manifest(moved)
        return finished

    def rows(self, run: Run) -> list[Row] | None:
        """A finished run's results."""
        if run.name in self._rows:
            return self._rows[run.name]
        kept, parents = self.path / STUDY_RESULTS / f"{run.name}.json", self.parents(run)
        if parents is None:
            return None
        arguments = self.arguments(run, parents, Path())
        portable = dataclasses.replace(arguments, configs=[Path(c).name for c in arguments.configs])
        if self.has_model(run):
            kept.parent.mkdir(exist_ok=True)
            rows, code = read_results(self.run_dir(run).results), self._code(run, parents)
            write_results(kept, rows, flags=portable.flags(), **({"code": code} if code else {}))
        elif not kept.exists() or self.run_dir(run).read_manifest():
            return None
        else:
            stored = files.read_versioned(kept, FORMAT)
            if stored.get("flags") != portable.flags():
                raise InputError(
                    f"{kept} comes from other bindings. Give the same ones, or choose a new "
                    "--output."
                )
            if "code" in stored and stored["code"] != self._code(run, parents):
                raise InputError(
                    f"{kept} comes from code that has since been edited. Undo the edit, delete "
                    "that file, or choose a new --output."
                )
        self._rows[run.name] = read_results(kept)
        return self._rows[run.name]

    def check_records(self, root: Path | None) -> None:
        """Refuses records that differ from those of any run so far."""
        checked = []
        for run in (run for method in self._study.methods for run in self.plan.runs(method)):
            run_dir = self.run_dir(run)
            used = run_dir.read_manifest()
            if used is None:  # Kept results tell at least which images were tested.
                rows = [row for row in self.rows(run) or [] if "records_id" in row]
                used = Manifest({}, {}, pixels={row["source"]: row["records_id"] for row in rows})
            if (used.sources, used.pixels) not in checked:
                check_records(run_dir.path, used, root, "--output")
                checked.append((used.sources, used.pixels))

    def _code(self, run: Run, parents: Mapping[str, Run]) -> dict[str, str]:
        """The fingerprints of the run's parts that are not ours."""
        settings = self.arguments(run, parents).load().settings
        return {name: value for name, value in settings.items() if name.startswith(CODE_OF)}

    def chosen_rows(self) -> list[Row]:
        """The results of the shown methods, as far as they are chosen and finished."""
        rows = []
        for method in self._study.methods:
            for run in (self.plan.chosen(method) or []) if method.shown else []:
                name = f"{method.name} ({run.method.name})" if method.best_of else method.name
                for row in self.rows(run) or []:
                    rows.append(row | {"training": row["training"] | {"method": name}})
        return rows
