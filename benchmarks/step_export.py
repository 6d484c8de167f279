"""Exports SCONE's compiled training step as StableHLO, for `step_through_jax.py` to time.

    python benchmarks/step_export.py exported/
    peers/bin/python benchmarks/step_through_jax.py exported/

The first needs no GPU, and the second no TensorFlow. The folder gets the program (the loss, the
gradients and Adam's update), its arguments, and the first losses that TensorFlow computes with it.
"""

import argparse
import json
import re
from pathlib import Path

import numpy as np

from scone_tf.system import runtime

runtime.start_tensorflow()

import tensorflow as tf  # noqa: E402

from scone_tf.backbones.conv4 import Conv4  # noqa: E402
from scone_tf.backbones.embedding import DTYPES, Execution  # noqa: E402
from scone_tf.backbones.resnet import ResNet  # noqa: E402
from scone_tf.core.preprocessing import Preprocessing  # noqa: E402
from scone_tf.devices.replicas import Replicas  # noqa: E402
from scone_tf.heads.centroid import CosineHead  # noqa: E402
from scone_tf.layers.conditioning import ShotConditioning  # noqa: E402
from scone_tf.learners.metric import MetricLearner  # noqa: E402
from scone_tf.training.memory import blank_episode  # noqa: E402
from scone_tf.training.step import Step  # noqa: E402

RATE = 1e-3


def export(options: argparse.Namespace) -> None:
    trained = None if options.train == "all" else options.train
    learner = MetricLearner(CosineHead(), ShotConditioning(200, 0.9), options.statistics, trained)
    backbone = ResNet() if options.network == "resnet18" else Conv4(options.width)
    learner.attach(backbone, Preprocessing(options.size))
    execution = Execution(options.precision, options.chunk_size, pad=True, xla=True)
    step, rng = Step(learner, Replicas(), execution=execution), np.random.default_rng(0)
    episode = blank_episode(options.way, options.support, options.query, options.size)
    support, query = (rng.integers(256, size=episode[i].shape, dtype=np.uint8) for i in (0, 2))
    episode = episode._replace(support_images=tf.constant(support), query_images=tf.constant(query))
    count = options.support + options.query
    arguments = (step.fixed.pad(episode), tf.constant(float(count)), tf.constant(RATE))

    ir = step.compiled_update.experimental_get_compiler_ir(*arguments)
    captured = step.compiled_update.get_concrete_function(*arguments).captured_inputs
    variables = {id(variable.handle): variable for variable in learner.weights}
    variables |= {id(variable.handle): variable for variable in step.variables.values()}
    values = [*tf.nest.flatten(arguments), *(variables.get(id(x), x) for x in captured)]
    # The program returns each variable's new value, and says which argument that replaces.
    replaced = re.findall(r"\{(\d+)\}: \((\d+), \{\}", ir("hlo").partition("\n")[0])

    options.folder.mkdir(parents=True, exist_ok=True)
    (options.folder / "step.mlir").write_text(ir("stablehlo"))
    np.savez(options.folder / "arguments.npz", *(value.numpy() for value in values))
    np.savez(options.folder / "episode.npz", *(part.numpy() for part in episode[:4]))
    losses = [float(step.compiled_update(*arguments).loss) for _ in range(options.checked_steps)]
    description = vars(options) | {"folder": None, "images": count, "rate": RATE, "losses": losses}
    description["replaced"] = [[int(result), int(argument)] for result, argument in replaced]
    (options.folder / "step.json").write_text(json.dumps(description))


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--network", choices=("resnet18", "conv4"), default="resnet18")
    parser.add_argument("--precision", choices=DTYPES, default="mixed_bfloat16")
    parser.add_argument("--train", choices=("film", "all"), default="film")
    parser.add_argument("--statistics", choices=("frozen", "support"), default="frozen")
    sizes = {"size": 128, "width": 64, "way": 20, "support": 370, "query": 200, "chunk_size": 128}
    for name, default in sizes.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    parser.add_argument("--checked_steps", type=int, default=2, help="Steps that TensorFlow takes.")
    export(parser.parse_args(arguments))


if __name__ == "__main__":
    main()
