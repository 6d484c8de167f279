"""Reads runs, studies and result files into one checked form."""

import collections
import dataclasses
import itertools
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from scone_tf.core.errors import InputError, check_choice, check_integer, check_number
from scone_tf.data.episode_config import EpisodeConfig
from scone_tf.data.spec import SPLITS
from scone_tf.evaluation.results import FORMAT, Row
from scone_tf.storage.run_dir import STUDY_RUNS, RunDir
from scone_tf.system import console, files


@dataclasses.dataclass(frozen=True)
class Test:
    """A kind of episode. `shots` is (low, high), or None for Meta-Dataset's imbalanced ones."""

    source: str
    split: str
    way: int | None
    shots: tuple[int, int] | None
    config: str  # The settings of `EpisodeConfig` that are not its defaults, as JSON.

    @property
    def shot(self) -> int | None:
        return self.shots[0] if self.shots and self.shots[0] == self.shots[1] else None

    def episode_config(self) -> EpisodeConfig:
        return EpisodeConfig(self.way, self.shots, **json.loads(self.config))


@dataclasses.dataclass(frozen=True, eq=False)
class Result:
    """One model on one test. The arrays are float64 [episodes]; `row` has the other keys."""

    method: str
    seed: int | None
    test: Test
    accuracies: np.ndarray
    difficulties: np.ndarray | None
    mean_shots: np.ndarray | None
    row: Row
    path: Path

    @property
    def training(self) -> dict[str, Any]:
        return self.row.get("training") or {}

    @property
    def model_file(self) -> Path | None:
        """The fine-tuned model, if its run's folder lies where the results do."""
        folder, name = self.path.parent, Path(str(self.row.get("model"))).name
        runs = (folder, folder / STUDY_RUNS / name, folder.parent / STUDY_RUNS / name)
        found = (RunDir(run).finetune.model for run in runs)
        tuned = self.row.get("stage") == "finetune"
        return next((path for path in found if tuned and path.is_file()), None)


@dataclasses.dataclass(frozen=True)
class Inputs:
    """`about` holds what a study says of itself: its `title`, `reference` and `published`."""

    results: list[Result]
    about: dict[str, str]


def _files(path: Path) -> list[Path]:
    if not path.exists():
        raise InputError(f"{path} does not exist. Give a run, a study or a results file.")
    if path.is_file():
        return [path]
    run = RunDir(path)
    if run.results.exists():
        return [run.results]
    found = [] if run.config.exists() else sorted(path.glob("*.json"))
    if not found:
        raise InputError(f"{path} holds no results. Check the path, or let its run finish.")
    return found


def _series(row: Row, key: str, highest: float = np.inf) -> np.ndarray | None:
    if row.get(key) is None:
        return None
    values = np.array(row[key], np.float64)
    sound = np.isfinite(values) & (values >= 0) & (values <= highest)
    if values.shape != (row["episodes"],) or not values.size or not sound.all():
        raise ValueError(f"`{key}` must hold one number in range for each episode")
    return values


def _check_details(row: Row) -> None:
    """Meets here the faults that a figure would otherwise meet without knowing the file."""
    training = row.get("training") or {}
    EpisodeConfig(**row.get("episode_config") or {})
    check_choice("split", row["split"], SPLITS)
    for number in [*(training.get("shots") or ()), *itertools.chain(*row.get("shot_counts", ()))]:
        check_number("shots", number, 1, 10**9)
    if any(len(pair) != 2 for pair in row.get("shot_counts", ())):
        raise ValueError("`shot_counts` must hold pairs")
    if not isinstance(row.get("trained_on", []), list):
        raise ValueError("`trained_on` must be a list")
    for step, accuracy in training.get("valid_curve") or ():
        check_integer("valid_curve", step, 0)
        check_number("valid_curve", accuracy, 0, 100)
    if track := training.get("tracking"):
        for number in (track["episodes"], track["tracked"], *track["steps"]):
            check_integer("tracking", number, 0)
        means = np.array([track[group] for group in ("easiest", "all", "hardest")], np.float64)
        if means.shape != (3, len(track["steps"])) or track["chosen_at"] not in track["steps"]:
            raise ValueError("`tracking` does not match its steps")


def _result(row: Row, path: Path) -> Result:
    shots = [row["shot"]] * 2 if row["shot"] else row.get("shot_range")
    config = row.get("episode_config") or {"queries": row.get("queries")}
    _check_details(row)
    # `shot_power` changes no episode unless the shot is drawn from a range.
    ignored = ("way", "shot") if shots and shots[0] != shots[1] else ("way", "shot", "shot_power")
    test = Test(
        str(row["source"]),
        str(row["split"]),
        int(row["way"]) if row["way"] else None,
        (int(shots[0]), int(shots[1])) if shots else None,
        json.dumps({k: v for k, v in config.items() if v is not None and k not in ignored}),
    )
    method = (row.get("training") or {}).get("method")
    if not method:
        method = str(row.get("model") or path.stem)
        method += " (pre-trained)" if row.get("stage") == "pretrain" else ""
    if (accuracies := _series(row, "episode_accuracies", 100)) is None:
        raise KeyError("episode_accuracies")
    seed = None if row.get("train_seed") is None else int(row["train_seed"])
    difficulties, mean_shots = _series(row, "episode_difficulties"), _series(row, "episode_shots")
    name = console.printable(str(method))
    return Result(name, seed, test, accuracies, difficulties, mean_shots, row, path)


def _told_apart(results: list[Result]) -> list[Result]:
    """Drops repeats, and adds the file to the names of different models that would be pooled."""
    groups: dict[tuple, dict[tuple, Result]] = collections.defaultdict(dict)
    for result in results:
        figures = (str(result.row.get("episodes_id")), result.accuracies.tobytes())
        groups[result.method, result.seed, result.test].setdefault(figures, result)
    clashing = {method for (method, _, _), found in groups.items() if len(found) > 1}
    return [
        dataclasses.replace(each, method=console.printable(f"{each.method} [{each.path}]"))
        if each.method in clashing
        else each
        for found in groups.values()
        for each in found.values()
    ]


def read(paths: Sequence[Path]) -> Inputs:
    results: list[Result] = []
    about: dict[str, str] = {}
    for path in itertools.chain.from_iterable(map(_files, paths)):
        content = files.read_versioned(path, FORMAT)
        with files.fields_of(path):
            results += [_result(row, path) for row in content["results"]]
        told = ("title", "reference", "published")
        about |= {key: str(content[key]) for key in told if content.get(key)}
    if not results:
        raise InputError(
            "These files hold no results. Give a finished run, or `evaluate`'s output."
        )
    return Inputs(_told_apart(results), about)
