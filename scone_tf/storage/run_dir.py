"""The only owner of a run folder's file names and formats."""

import contextlib
import dataclasses
import itertools
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from scone_tf.core.errors import InputError
from scone_tf.system import files, tensor_file
from scone_tf.system.console import log

FORMAT = 2
MODEL_FORMAT = 2
CHECKPOINT_FORMAT = 1
VALIDATION_FORMAT = 1
STAGES = ("pretrain", "finetune")
STUDY_RUNS, STUDY_RESULTS = "runs", "results"  # In a study's folder.
CODE_OF = "the code of "  # With a class name, the setting that holds its fingerprint.
_MODEL = "model.safetensors"
_MANIFEST = "run.json"
# The settings that a manifest of format 1 may lack, with the values that such a run worked by.
_STAGE_SETTINGS_OF_FORMAT_1 = {
    "optimizer": "None",
    "optimizer_options": "None",
    "clip_norm": "None",
    "schedule": "'steps'",
    "warmup_steps": "0",
    "cosine_steps": "None",
    "curve_episodes": "None",
}
_SETTINGS_OF_FORMAT_1 = {
    **{f"Pretraining.{name}": value for name, value in _STAGE_SETTINGS_OF_FORMAT_1.items()},
    **{f"Finetuning.{name}": value for name, value in _STAGE_SETTINGS_OF_FORMAT_1.items()},
    "Pretraining.shards": "1",
    "Classifier.cosine_scale": "None",
    "Finetuning.patience": "None",
}


@dataclasses.dataclass(frozen=True)
class StageDir:
    """One stage's TensorBoard events, checkpoints and final model."""

    path: Path

    @property
    def model(self) -> Path:
        return self.path / _MODEL

    def checkpoint(self, step: int) -> Path:
        return self.path / "checkpoints" / f"{step:08}.safetensors"

    def checkpoint_steps(self) -> list[int]:
        names = (path.stem for path in self.checkpoint(0).parent.glob("*.safetensors"))
        return sorted(int(name) for name in names if re.fullmatch(r"[0-9]{8,}", name))

    def write_checkpoint(
        self, step: int, arrays: Mapping[str, np.ndarray], progress: dict[str, Any]
    ) -> None:
        self.checkpoint(step).parent.mkdir(parents=True, exist_ok=True)
        tensor_file.write(self.checkpoint(step), "checkpoint", CHECKPOINT_FORMAT, arrays, progress)

    def read_checkpoint(self, step: int) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
        return tensor_file.read(self.checkpoint(step), "checkpoint", CHECKPOINT_FORMAT)

    def write_difficulties(self, step: int, difficulties: np.ndarray) -> None:
        """Keeps those of the validation episodes, float [episodes], at a step."""
        self._difficulties(step).parent.mkdir(parents=True, exist_ok=True)
        arrays = {"difficulties": difficulties.astype(np.float32)}
        tensor_file.write(self._difficulties(step), "validation", VALIDATION_FORMAT, arrays, {})

    def read_difficulties(self, step: int) -> np.ndarray | None:
        """None for a file that is lost: a figure is no reason to fail a run."""
        if not self._difficulties(step).exists():
            return None
        try:
            arrays, _ = tensor_file.read(self._difficulties(step), "validation", VALIDATION_FORMAT)
        except tensor_file.DamagedFile:
            return None
        return arrays["difficulties"]

    def _difficulties(self, step: int) -> Path:
        return self.path / "validation" / f"{step:08}.safetensors"


@dataclasses.dataclass(frozen=True)
class Computation:
    """How a run's updates are computed. Only `replicas` may change when it resumes.

    Attributes:
        precision: Never 'auto'.
        replicas: How many devices share the work, which changes only its rounding.
    """

    precision: str
    replicas: int
    episodes_per_update: int
    pretraining_shards: int


@dataclasses.dataclass
class Manifest:
    """What a run was started with, and how far it is.

    Attributes:
        settings: Gin name -> value, as text.
        steps: Stage -> planned steps.
        sources: Source -> the fingerprint of its spec.
        finished: Whether `results.json` belongs to these settings.
        pixels: Source -> its `pixels_id`. Format 1 had none.
        computation: None for a run that began in format 1 and has not been resumed since.
    """

    settings: dict[str, str]
    steps: dict[str, int]
    sources: dict[str, str] = dataclasses.field(default_factory=dict)
    finished: bool = False
    pixels: dict[str, str] = dataclasses.field(default_factory=dict)
    computation: Computation | None = None


def upgrade(content: dict[str, Any]) -> dict[str, Any]:
    """Brings the content of an earlier `run.json` to the present format."""
    if content["format"] == FORMAT:
        return content
    # Format 1 took fingerprints of code in another way, so they cannot be compared.
    settings = {name: x for name, x in content["settings"].items() if not name.startswith(CODE_OF)}
    return content | {
        "settings": _SETTINGS_OF_FORMAT_1 | settings,
        "pixels": {},
        "computation": None,
    }


class RunDir:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.config = path / "config.gin"
        self.results = path / "results.json"
        self.unfinished_results = path / "results.unfinished.json"
        self.generated_records = path / "records"
        self.pretrain, self.finetune = (StageDir(path / stage) for stage in STAGES)

    @property
    def name(self) -> str:
        return self.path.resolve().name

    @contextlib.contextmanager
    def claimed(self) -> Iterator[None]:
        """Makes this process the folder's only writer."""
        files.ensure_writable(self.path, "--run_dir")
        with files.locked(self.path):
            files.remove_unfinished(self.path)
            yield

    def marker(self, token: int) -> Path:
        """A short-lived file, by which workers find out whether they share this folder."""
        return self.path / f".shared-{token:x}"

    def read_manifest(self) -> Manifest | None:
        path = self.path / _MANIFEST
        if not path.exists():
            for ours in (self.config, self.results, self.pretrain.path, self.finetune.path):
                if ours.exists():
                    raise InputError(
                        f"{self.path} is not a run folder, yet has {ours.name}, which a run would "
                        "overwrite. Choose another --run_dir."
                    )
            return None
        content = files.read_versioned(path, FORMAT)
        with files.fields_of(path):
            content = upgrade(content)
            return Manifest(
                settings=dict(content["settings"]),
                steps={stage: int(content["steps"][stage]) for stage in STAGES},
                sources=dict(content["sources"]),
                finished=content["finished"],
                pixels=dict(content["pixels"]),
                computation=content["computation"] and Computation(**content["computation"]),
            )

    def has_finished(self, stored: Manifest, wanted: Manifest) -> bool:
        """Whether the results here are those of all the wanted steps."""
        return stored.finished and stored.steps == wanted.steps and self.results.exists()

    def write_manifest(self, manifest: Manifest) -> None:
        files.write_json(self.path / _MANIFEST, {"format": FORMAT, **dataclasses.asdict(manifest)})

    def supersede_finetuning(self) -> None:
        """Sets aside what was built on a pre-trained model that is about to change."""
        outdated = [self.finetune.path, self.results, self.pretrain.model]
        if outdated := [path for path in outdated if path.exists()]:
            folders = (self.path / "superseded" / str(n) for n in itertools.count(1))
            folder = next(folder for folder in folders if not folder.exists())
            folder.mkdir(parents=True)
            for path in outdated:
                path.rename(folder / path.name)
            log.info("Pre-training continues, so what depended on it moves to %s.", folder)


def find_model(path: Path, stage: str) -> Path:
    """The model file that `path` stands for. In a run folder, that of `stage` if it has one."""
    if not path.exists():
        raise InputError(f"{path} does not exist. Give a run folder or a model file.")
    if path.is_file():
        return path
    for candidate in (path / _MODEL, path / stage / _MODEL):
        if candidate.exists():
            return candidate
    run = RunDir(path)
    if not run.pretrain.model.exists():
        raise InputError(f"{path} holds no finished model. Check the path, or let its run finish.")
    if run.finetune.path.exists():
        log.warning("Fine-tuning in %s has not finished, so this is its pre-trained model.", path)
    return run.pretrain.model
