"""A fitted classifier's file. It holds the model too, so it needs neither the hub nor the run."""

import dataclasses
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from scone_tf.core import parts
from scone_tf.core.errors import check_number
from scone_tf.core.reading import Reading
from scone_tf.encoding import presets
from scone_tf.encoding.encoder import Encoder
from scone_tf.encoding.pixels import Encoded
from scone_tf.heads.base import Head
from scone_tf.images.notes import Note
from scone_tf.items.item import ACCEPTED, PERSON
from scone_tf.labelling import description, groups, report
from scone_tf.labelling.description import FORMAT
from scone_tf.labelling.examples import numbered, pixels_of
from scone_tf.labelling.fitting import Fitted
from scone_tf.labelling.options import Options
from scone_tf.labelling.report import Report
from scone_tf.labelling.scorer import Scorer, comparable
from scone_tf.layers import module
from scone_tf.layers.context import EncoderState, Modulation
from scone_tf.learners.episodic import AdaptsTo, EpisodicLearner
from scone_tf.storage import model_store
from scone_tf.system import files, tensor_file
from scone_tf.system.console import log

Arrays = dict[str, np.ndarray]


def write(path: Path, fitted: Fitted, is_for_sharing: bool = True) -> None:
    """Writes a classifier. One that is not for sharing keeps all of its examples' paths."""
    scorer, learner = fitted.scorer, fitted.encoder.learner
    arrays = model_store.arrays(learner) | _encoder_arrays(fitted.encoder.state)
    arrays |= {f"state:{i}": np.asarray(x) for i, x in enumerate(tf.nest.flatten(scorer.state))}
    arrays |= {"features": fitted.features, "means": np.asarray(scorer.means)}
    arrays["pixels"] = np.array(pixels_of(fitted.examples), np.uint8)
    has_own_head = scorer.head is not learner.head
    if has_own_head:
        arrays |= {f"head:{k}": w.numpy() for k, w in module.named_weights(scorer.head).items()}
    texts = fitted.options.sentences(fitted.report.classes) if scorer.head.reads_names else []
    if texts:
        arrays["names"] = fitted.encoder.embed_texts(texts)
    file = path if is_for_sharing else None
    content = {
        "texts": texts,
        "precision": fitted.encoder.precision,
        "settings": fitted.options.to_json(),
        "model": learner.get_config(),
        "reading": dataclasses.asdict(fitted.encoder.reading),
        "examples": description.items_to_json(fitted.items, file),
        "notes": [example.notes for example in fitted.examples],
        "of_no_class": description.items_to_json(fitted.of_no_class, file),
        "head": parts.describe(scorer.head) if has_own_head else None,
        "state": _layout(scorer.state),
        "factor": scorer.factor,
        "report": description.report_to_json(fitted.report, file),
    }
    tensor_file.write(path, "classifier", FORMAT, arrays, content)
    if is_for_sharing and len(arrays["pixels"]):
        log.warning(
            "The saved classifier holds a small copy of each example's picture, which this model "
            "needs in order to learn on. To share it without them, export it."
        )


def read(path: Path, precision: str | None = None, is_for_sharing: bool = True) -> Fitted:
    """Opens a classifier of any format. A `precision` replaces its own setting."""
    arrays, content = description.read(path)
    file = path if is_for_sharing else None
    with files.fields_of(path, tf.errors.InvalidArgumentError):
        weights = {name: x for name, x in arrays.items() if "/" in name and ":" not in name}
        learner = model_store.from_data(weights, content["model"], path)
        head = _read_head(content["head"], learner, arrays, path)
        upgrade(arrays, content, learner, head)
        options = Options.from_json(content["settings"], learner, head)
        encoder = Encoder(
            learner,
            _read_encoder(learner, arrays),
            Reading.upgrade(content["reading"]),
            # The queries are rounded only if the examples were, so that the scores stay.
            presets.precision_for(
                learner, precision or options.precision, content["precision"] == "int8"
            ),
        )
        if content["texts"]:
            encoder.texts.remember(dict(zip(content["texts"], arrays["names"], strict=True)))
        items, features = description.items_from_json(content["examples"], file), arrays["features"]
        pixels = list(arrays["pixels"]) or [None] * len(items)
        notes = [tuple(Note(*note) for note in each) for each in content["notes"]]
        examples = [Encoded(*each) for each in zip(items, pixels, features, notes, strict=True)]
        summary = Report(**content["report"])
        state, means = (
            _read_state(content["state"], head, features, arrays),
            tf.constant(arrays["means"]),
        )
        scorer = Scorer(head, state, means, summary.classes, float(content["factor"]))
        of_no_class = description.items_from_json(content["of_no_class"], file)
        fitted = Fitted(options, encoder, examples, scorer, summary, of_no_class)
        _check_consistency(fitted)
        return fitted.with_options(precision=precision or options.precision)


def upgrade(arrays: Arrays, content: dict[str, Any], learner: EpisodicLearner, head: Head) -> None:
    """Brings what an earlier release has stored to the present format, in place."""
    if content["format"] == 1:
        # It holds the row weights, and then each batch norm's moments in the order of their names.
        row_weights = arrays["condition:0"]
        if row_weights.shape != (learner.conditioning.rows,):
            raise ValueError("its row weights do not fit its FiLM tables")
        names = sorted(norm.name for norm in learner.backbone.batch_norms())
        moments = {
            name: (arrays[f"condition:{2 * i + 1}"], arrays[f"condition:{2 * i + 2}"])
            for i, name in enumerate(names)
        }
        films = learner.backbone.modulations(tf.constant(row_weights))
        arrays |= _encoder_arrays(EncoderState(films, moments, {}))
        count = len(content["names"])
        content |= {"reading": {}, "state": None, "by_person": [True] * count}
        content |= {"paths": [None] * count, "digests": [None] * count}
        content["settings"] = {"reading": None, "precision": "float32"} | content["settings"]
    if content["format"] <= 2:
        if "gamma:alignment" in arrays:
            arrays["projection"] = arrays.pop("gamma:alignment")
            del arrays["beta:alignment"]
        columns = (content[name] for name in ("names", "by_person", "paths", "digests"))
        content["examples"] = [
            {"label": label, "labelled_by": PERSON if by_person else ACCEPTED, "path": path}
            | {"digest": digest, "box": None, "group": None, "taken_at": None}
            for label, by_person, path, digest in zip(*columns, strict=True)
        ]
        content |= {"notes": [[]] * len(content["names"]), "of_no_class": []}
        content |= {"texts": [], "precision": None}
        summary = content["report"]
        summary["has_temperature"] = summary.pop("calibrated")
        summary["copy_distance"] = groups.copy_distance(
            comparable(head, arrays["features"]),
            np.unique(content["names"], return_inverse=True)[1],
        )
        summary["accepted"] = content["by_person"].count(False)
        if summary["accepted"]:  # The model's own guesses were tested as if they were true.
            summary |= {"tested": 0, "accuracy": None, "class_accuracies": [], "confusions": []}
        elif summary["accuracy"] is not None:
            summary["interval"] = report.interval(summary["accuracy"] / 100, summary["tested"])


def _encoder_arrays(encoder: EncoderState) -> Arrays:
    arrays = {f"weights:{path}": value for path, value in encoder.weights.items()}
    for layer, film in encoder.films.items():
        arrays |= {f"gamma:{layer}": film.gamma, f"beta:{layer}": film.beta}
        if film.is_task_norm:
            arrays[f"share:{layer}"] = film.share
    for layer, (mean, variance) in encoder.moments.items():
        arrays |= {f"mean:{layer}": mean, f"variance:{layer}": variance}
    if tf.is_tensor(encoder.projection):
        arrays["projection"] = encoder.projection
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
    projection = tf.constant(arrays["projection"]) if "projection" in arrays else ()
    if "projection" in arrays:
        shapes.append((projection, (learner.feature_size,) * 2))
    if any(value.shape != shape or value.dtype != tf.float32 for value, shape in shapes):
        raise ValueError("its adapted values do not fit its backbone")
    films = {name: Modulation(gammas[name], betas[name], shares.get(name, ())) for name in gammas}
    moments = {name: (means[name], variances[name]) for name in means}
    return EncoderState(films, moments, weights, projection)


def _read_head(content: Any, learner: EpisodicLearner, arrays: Arrays, path: Path) -> Head:
    if content is None:
        return learner.head
    head = parts.build(content)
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
    learner, features = fitted.encoder.learner, fitted.features
    taught = [item.label for item in fitted.items]
    classes, labels = numbered(fitted.examples, fitted.options.all_classes(taught))
    counts = np.bincount(labels, minlength=len(classes))
    side, one = learner.preprocessing.image_size, (1, learner.feature_size)
    kept = len(labels) if learner.adapts_to > AdaptsTo.NOTHING else 0
    check_number("factor", fitted.scorer.factor, 1e-12)
    check_number("max_distance", fitted.report.max_distance, 0, 2)
    check_number("copy_distance", fitted.report.copy_distance, 0, 2)
    check_number("blank", fitted.report.blank)
    str(fitted.report)  # Uses each of its other fields.
    logits, distances = fitted.scorer.logits_and_distances(np.ones_like(features, shape=one))
    agree = (
        list(fitted.report.shots) == list(zip(classes, counts, strict=True))
        and features.shape == (len(labels), learner.feature_size)
        and [each.shape for each in pixels_of(fitted.examples)] == [(side, side, 3)] * kept
        and logits.shape == distances.shape == (1, len(classes))
    )
    if not agree:
        raise ValueError("its classes, examples and arrays do not agree")
