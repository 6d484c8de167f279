"""Checks a GPU's results against the CPU's, and measures its speed and its wait for input.

    make gpu-check

It trains the paper's ResNet-18 on generated photos, or with --records_root_dir and --source on
yours. It ends with status 1 if a result differs by more than its precision explains.
"""

import argparse
import dataclasses
import io
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from scone_tf.system import console, runtime

runtime.start_tensorflow()

import tensorflow as tf  # noqa: E402

from scone_tf.backbones.conv4 import Conv4  # noqa: E402
from scone_tf.backbones.embedding import Execution  # noqa: E402
from scone_tf.backbones.resnet import ResNet  # noqa: E402
from scone_tf.core.preprocessing import Preprocessing  # noqa: E402
from scone_tf.data import pipeline, records  # noqa: E402
from scone_tf.data.augmentation import Augmentation  # noqa: E402
from scone_tf.data.episode_config import EpisodeConfig  # noqa: E402
from scone_tf.data.sampling import BatchSampler, EpisodeSampler  # noqa: E402
from scone_tf.data.spec import FILE_PATTERN, DatasetSpec, write_spec  # noqa: E402
from scone_tf.data.store import ClassStore  # noqa: E402
from scone_tf.devices import hardware  # noqa: E402
from scone_tf.devices.replicas import Replicas  # noqa: E402
from scone_tf.heads import CosineHead, WhitenedHead  # noqa: E402
from scone_tf.layers.conditioning import ShotConditioning  # noqa: E402
from scone_tf.learners.base import Learner  # noqa: E402
from scone_tf.learners.classifier import Classifier  # noqa: E402
from scone_tf.learners.metric import MetricLearner  # noqa: E402
from scone_tf.training.memory import fit_to_memory  # noqa: E402
from scone_tf.training.step import Step  # noqa: E402

CASES = {
    "pretraining": Classifier,
    "scone_film": lambda: MetricLearner(CosineHead(), ShotConditioning(200, 0.9), "frozen", "film"),
    "scone_support": lambda: MetricLearner(CosineHead(), ShotConditioning(200, 0.9), "support"),
    "whitened_head": lambda: MetricLearner(WhitenedHead(0.5)),
}
# For the loss, and for the gradient as one vector. Rounding flips some ReLUs, and in 16 bits that
# moves an untrained network's gradient a long way, so those limits find only gross faults.
TOLERANCES = {"float32": (1e-4, 2e-2), "mixed_bfloat16": (5e-2, 0.7), "mixed_float16": (2e-2, 0.5)}


def write_photos(folder: Path, classes: int, each: int, size: tuple[int, int]) -> ClassStore:
    """Smooth pictures with grain, which at 500 x 375 decode about as slowly as ImageNet's."""
    rng = np.random.default_rng(0)

    def photo(pattern: np.ndarray) -> bytes:
        coarse = (pattern + rng.integers(0, 60, pattern.shape)).astype(np.uint8)
        pixels, encoded = np.asarray(Image.fromarray(coarse).resize(size)), io.BytesIO()
        grain = rng.integers(0, 36, (*pixels.shape[:2], 1), np.uint8)
        Image.fromarray(pixels // 8 * 7 + grain).save(encoded, "JPEG", quality=92)
        return encoded.getvalue()

    folder.mkdir()
    for class_id in range(classes):
        photos = map(photo, [rng.integers(0, 160, (6, 8, 3))] * each)
        records.write_class(folder / FILE_PATTERN.format(class_id), photos, class_id)
    names = tuple(map(str, range(classes)))
    write_spec(folder, DatasetSpec(folder.name, names, (each,) * classes, (classes, 0, 0)))
    return ClassStore(folder)


@dataclasses.dataclass
class Check:
    store: ClassStore
    replicas: Replicas
    tiny: bool

    def __post_init__(self) -> None:
        size = 16 if self.tiny else 128
        self.preprocessing = Preprocessing(size, "meta_baseline", crop_fraction=0.8767)
        self.reader = hardware.Hardware().reader(self.preprocessing)

    def learner(self, case: str) -> Learner:
        learner = CASES[case]()
        learner.attach(Conv4(4) if self.tiny else ResNet(), self.preprocessing)
        if isinstance(learner, Classifier):
            learner.create_heads([len(self.store.spec.classes("train"))])
        return learner

    def sampler(self, case: str, small: bool) -> Any:
        source = (self.store.name, self.store.spec, "train")
        if case == "pretraining":
            return BatchSampler(*source, 32 if small else 256, 0)
        return EpisodeSampler(*source, EpisodeConfig(5, 3, 4) if small else EpisodeConfig(), 0)

    def data(self, sampler: Any, numbers: tf.data.Dataset) -> tf.data.Dataset:
        if isinstance(sampler, BatchSampler):
            crops = Augmentation(min_area=0.08)
            return self.reader.batches([self.store], [sampler], numbers, crops)
        return self.reader.episodes([self.store], [sampler], numbers, Augmentation())

    def planned(self, learner: Learner, sampler: Any, precision: str) -> Execution:
        """The execution of a run on a GPU."""
        machine = hardware.Hardware(precision, chunk_size=16 if self.tiny else None, xla=True)
        if isinstance(learner, Classifier):
            execution = machine.execution(learner.embedder, self.replicas)
            return dataclasses.replace(execution, pad=False)
        return fit_to_memory(learner, machine, self.replicas, sampler.largest_episode())

    def first_update(self, case: str, precision: str | None) -> tuple[float, np.ndarray]:
        """Its loss and gradient. Without a precision, by plain float32 ops on the CPU."""
        sampler, device = self.sampler(case, True), self.replicas.devices[0] if precision else "CPU"
        dataset = self.data(sampler, pipeline.counter(0, 1))
        with tf.device(device):
            learner = self.learner(case)
            execution = self.planned(learner, sampler, precision) if precision else Execution()
            step = Step(learner, Replicas([device]), execution=execution)
            step.prepare(dataset.element_spec)
            step.variables["loss_scale/scale"].assign(256.0)  # Low enough not to overflow.
            loss = float(step([next(iter(dataset))], 1e-3).loss)
        # After one update, Adam's first moment is a tenth of the gradient.
        moments = [step.variables[f"adam/m/{w.path}"] for w in learner.trainable_weights]
        return loss, np.concatenate([moment.numpy().ravel() for moment in moments])

    def speed(self, case: str, steps: int) -> tuple[float, float]:
        """Images a second, and the share of the time that is lost waiting for input."""
        learner, sampler = self.learner(case), self.sampler(case, self.tiny)
        step = Step(learner, self.replicas, execution=self.planned(learner, sampler, "auto"))
        dataset = self.replicas.feed(lambda n: self.data(sampler, n.take(steps)), 0)
        step.prepare(dataset.element_spec)

        def timed(elements: Any) -> tuple[float, float]:
            start = time.perf_counter()
            outcomes = [step([element], 1e-5) for element in elements]
            return sum(float(x.images) for x in outcomes), time.perf_counter() - start

        loaded = list(dataset)
        timed(loaded)  # Compiles each shape.
        (images, alone), (_, fed) = timed(loaded), timed(dataset)
        return images / fed, max(1 - alone / fed, 0)


def report(check: Check, cases: list[str], steps: int) -> bool:
    rows, passed = [], True
    automatic = hardware.Hardware().resolved_precision(check.replicas)
    for case in cases:
        expected_loss, expected = check.first_update(case, None)
        for precision in dict.fromkeys(["float32", automatic]):
            loss, gradient = check.first_update(case, precision)
            errors = (
                abs(loss / expected_loss - 1),
                np.linalg.norm(gradient - expected) / np.linalg.norm(expected),
            )
            agrees = all(np.less(errors, TOLERANCES[precision]))
            rows.append([case, precision, *(f"{x:.1e}" for x in errors), "yes" if agrees else "NO"])
            passed &= agrees
    print(console.table(["Step", "Precision", "Loss error", "Gradient error", "Agrees"], rows, 2))
    speeds = {case: check.speed(case, steps) for case in cases}
    rows = [[case, f"{speed:,.0f}", f"{wait:.0%}"] for case, (speed, wait) in speeds.items()]
    print(f"\n{console.table([f'Step, in {automatic}', 'Images/s', 'Input wait'], rows)}")
    return passed


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--records_root_dir", type=Path)
    parser.add_argument("--source", default="ilsvrc_2012")
    parser.add_argument("--steps", type=int, default=40, help="How many updates to time.")
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--rehearse", action="store_true", help="Use a tiny network on any device.")
    options = parser.parse_args(arguments)
    replicas = Replicas(Replicas().devices[:1])
    if not (replicas.on_gpu or options.rehearse):
        print("TensorFlow finds no GPU. --rehearse tries this script without one.", file=sys.stderr)
        return 2
    print(f"Device: {hardware.describe(replicas)}.\n")
    with tempfile.TemporaryDirectory() as folder:
        if options.records_root_dir:
            store = ClassStore(options.records_root_dir / options.source)
        else:
            sizes = (5, 8, (24, 24)) if options.rehearse else (50, 40, (500, 375))
            store = write_photos(Path(folder) / "photos", *sizes)
        return int(
            not report(Check(store, replicas, options.rehearse), options.cases, options.steps)
        )


if __name__ == "__main__":
    sys.exit(main())
