"""A fitted classifier's file. It holds the model too, so it needs neither the hub nor the run."""

import dataclasses
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from scone_tf.core import parts
from scone_tf.core.errors import InputError, check_number
from scone_tf.core.reading import Reading
from scone_tf.heads.base import Head
from scone_tf.labelling import examples, trust
from scone_tf.labelling.decision import Decision
from scone_tf.labelling.features import Featurizer
from scone_tf.labelling.fitted import Fitted
from scone_tf.labelling.pixels import PixelReader
from scone_tf.labelling.settings import CLASSIFIER_FORMAT as FORMAT
from scone_tf.labelling.support import Support, numbered
from scone_tf.layers import module
from scone_tf.layers.context import EncoderState, Modulation
from scone_tf.learners.episodic import Adapted, AdaptsTo, EpisodicLearner
from scone_tf.storage import model_store
from scone_tf.system import files, tensor_file

Arrays = dict[str, np.ndarray]


def write(path: Path, fitted: Fitted, settings: dict[str, Any]) -> None:
    support, decision, learner = fitted.support, fitted.decision, fitted.featurizer.learner
    arrays = model_store.arrays(learner) | _encoder_arrays(support.encoder)
    arrays |= {f"state:{i}": np.asarray(x) for i, x in enumerate(tf.nest.flatten(decision.state))}
    arrays |= {"features": support.features, "means": np.asarray(decision.means)}
    arrays["pixels"] = np.array(support.pixels, np.uint8)
    own_head = decision.head is not learner.head
    if own_head:
        arrays |= {f"head:{k}": w.numpy() for k, w in module.named_weights(decision.head).items()}
    description = {
        "settings": settings,
        "model": learner.get_config(),
        "precision": fitted.featurizer.precision,
        "reading": dataclasses.asdict(fitted.reader.reading),
        "names": support.names,
        "paths": support.paths,
        "digests": [example.digest for example in support.examples],
        "by_person": [example.by_person for example in support.examples],
        "head": parts.describe(decision.head) if own_head else None,
        "state": _layout(decision.state),
        "factor": decision.factor,
        "report": dataclasses.asdict(fitted.report),
    }
    tensor_file.write(path, "classifier", FORMAT, arrays, description)


def read(path: Path) -> tuple[Fitted, dict[str, Any]]:
    """Returns what `write` was given."""
    if not path.is_file():
        raise InputError(f"{path} is not a file. Give one that `save` or `predict --save` wrote.")
    arrays, description = tensor_file.read(path, "classifier", FORMAT)
    with files.fields_of(path, tf.errors.InvalidArgumentError):
        weights = {name: x for name, x in arrays.items() if "/" in name and ":" not in name}
        learner = model_store.from_data(weights, description["model"], path)
        if description["format"] == 1:
            arrays |= _encoder_arrays(_format_1_encoder(learner, arrays))
            description |= {"reading": {}, "state": None}
        head = _read_head(description["head"], learner, arrays, path)
        features = arrays["features"]
        state = _read_state(description["state"], head, features, arrays)
        tuned = state if head is learner.head and learner.adapts_to is AdaptsTo.LABELS else None
        adapted = Adapted(_read_encoder(learner, arrays), tuned)
        fitted = Fitted(
            Featurizer(learner, description.get("precision", "float32")),
            PixelReader(learner.preprocessing, Reading.from_json(description["reading"])),
            Support(examples.from_description(description), features, adapted, [*arrays["pixels"]]),
            Decision(head, state, tf.constant(arrays["means"]), float(description["factor"])),
            trust.from_description(description),
        )
        _check_consistency(fitted)
        return fitted, dict(description["settings"])


def _encoder_arrays(encoder: EncoderState) -> Arrays:
    arrays = {f"weights:{path}": value for path, value in encoder.weights.items()}
    for layer, film in encoder.films.items():
        arrays |= {f"gamma:{layer}": film.gamma, f"beta:{layer}": film.beta}
        if film.is_task_norm:
            arrays[f"share:{layer}"] = film.share
    for layer, (mean, variance) in encoder.moments.items():
        arrays |= {f"mean:{layer}": mean, f"variance:{layer}": variance}
    return {name: np.asarray(value) for name, value in arrays.items()}


def _named(kind: str, arrays: Arrays) -> dict[str, Any]:
    prefix = f"{kind}:"
    return {
        n.removeprefix(prefix): tf.constant(x) for n, x in arrays.items() if n.startswith(prefix)
    }


def _read_encoder(learner: EpisodicLearner, arrays: Arrays) -> EncoderState:
    kinds = ("gamma", "beta", "share", "mean", "variance", "weights")
    gammas, betas, shares, means, variances, weights = (_named(kind, arrays) for kind in kinds)
    backbone = learner.backbone
    shapes: list[tuple[Any, tuple[int, ...]]] = [
        (x[f.name], (f.channels,)) for f in backbone.films() for x in (gammas, betas)
    ]
    shapes += [
        (x[n.name], (n.channels,)) for n in backbone.batch_norms() for x in (means, variances)
    ]
    own = {weight.path: tuple(weight.shape) for weight in backbone.replaceable_weights()}
    shapes += [(value, own[path]) for path, value in weights.items()]
    shapes += [(share, ()) for share in shares.values()]
    if any(value.shape != shape or value.dtype != tf.float32 for value, shape in shapes):
        raise ValueError("its adapted values do not fit its backbone")
    films = {name: Modulation(gammas[name], betas[name], shares.get(name, ())) for name in gammas}
    return EncoderState(films, {name: (means[name], variances[name]) for name in means}, weights)


def _format_1_encoder(learner: EpisodicLearner, arrays: Arrays) -> EncoderState:
    """Format 1 holds the row weights, and then each batch norm's moments in the order of names."""
    row_weights = arrays["condition:0"]
    if row_weights.shape != (learner.conditioning.rows,):
        raise ValueError("its row weights do not fit its FiLM tables")
    names = sorted(norm.name for norm in learner.backbone.batch_norms())
    moments = {
        name: (arrays[f"condition:{2 * i + 1}"], arrays[f"condition:{2 * i + 2}"])
        for i, name in enumerate(names)
    }
    return EncoderState(learner.backbone.modulations(tf.constant(row_weights)), moments, {})


def _read_head(description: Any, learner: EpisodicLearner, arrays: Arrays, path: Path) -> Head:
    if description is None:
        return learner.head
    head = parts.build(description)
    stored = {name: value.numpy() for name, value in _named("head", arrays).items()}
    with module.expecting(stored, path):
        head.create_weights(learner.feature_size, np.random.default_rng(0))
    module.assign(module.named_weights(head), stored, path)
    return head


def _layout(state: Any) -> Any:
    """A head's state as JSON, with 0 for each tensor. It is None if the head has its own types."""
    if tf.is_tensor(state):
        return 0
    if type(state) in (tuple, list):
        items = [_layout(item) for item in state]
        return None if None in items else items
    return None


def _read_state(layout: Any, head: Head, features: np.ndarray, arrays: Arrays) -> Any:
    def as_tuples(items: Any) -> Any:
        return tuple(map(as_tuples, items)) if isinstance(items, list) else items

    # Only the head itself can show a nesting of its own types.
    like = (
        head.adapt(tf.constant(features[:2]), tf.range(2)) if layout is None else as_tuples(layout)
    )
    count = len(tf.nest.flatten(like))
    return tf.nest.pack_sequence_as(like, [tf.constant(arrays[f"state:{i}"]) for i in range(count)])


def _check_consistency(fitted: Fitted) -> None:
    """Parts that disagree would fail at the first query, or give it another class's name."""
    support, learner = fitted.support, fitted.featurizer.learner
    classes, labels = numbered(support.names)
    side = learner.preprocessing.image_size
    kept = len(labels) if learner.adapts_to > AdaptsTo.NOTHING else 0
    check_number("factor", fitted.decision.factor, 1e-12)
    check_number("max_distance", fitted.report.max_distance, 0, 2)
    str(fitted.report)  # Uses each of its fields.
    logits, distances = fitted.decision.logits_and_distances(support.features[:1])
    agree = (
        list(fitted.report.shots) == list(zip(classes, np.bincount(labels), strict=True))
        and support.features.shape == (len(labels), learner.feature_size)
        and [each.shape for each in support.pixels] == [(side, side, 3)] * kept
        and logits.shape == distances.shape == (1, len(classes))
    )
    if not agree:
        raise ValueError("its classes, examples and arrays do not agree")
