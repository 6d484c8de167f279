"""Everything that a classifier has learned, and its file."""

import dataclasses
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from scone_tf.backbones.vit import ViT
from scone_tf.core import parts
from scone_tf.core.errors import InputError, check_number
from scone_tf.heads.base import Head
from scone_tf.heads.logistic import LogisticHead
from scone_tf.heads.whitened import WhitenedHead
from scone_tf.inference import trust
from scone_tf.inference.decision import CrossValidator, Decision
from scone_tf.inference.features import Featurizer
from scone_tf.inference.support import Support, numbered
from scone_tf.storage import model_store
from scone_tf.storage.model_store import Model
from scone_tf.system import files, tensor_file

FORMAT = 1
PATCH_WEIGHT = 1.0  # Chosen by experiments/predict/choose.py.


def _is_public(model: Model) -> bool:
    """Whether no episodes of ours have suited the weights to a head and a pooling."""
    return model.origin.unknown_data and model.origin.stage == "pretrain"


def open_model(reference: str, pooling: str) -> Featurizer:
    model = model_store.load(reference)
    if pooling == "auto" and _is_public(model) and isinstance(model.learner.backbone, ViT):
        model.learner.backbone.patch_weight = PATCH_WEIGHT
    return Featurizer(model)


def choose_head(featurizer: Featurizer, name: str) -> Head:
    if name == "model" or (name == "auto" and not _is_public(featurizer.model)):
        return featurizer.learner.head
    return LogisticHead() if name == "logistic" else WhitenedHead()


@dataclasses.dataclass(frozen=True)
class Fitted:
    featurizer: Featurizer
    support: Support
    decision: Decision
    report: trust.Report

    @property
    def classes(self) -> list[Any]:
        return [name for name, _ in self.report.shots]


def fit(featurizer: Featurizer, support: Support, head: Head) -> Fitted:
    (classes, labels), features = numbered(support.names), support.features
    if head.fixed_way:
        featurizer.learner.check_way(len(classes), "Choose another head, such as 'means'.")
    decision = Decision.fit(head, tf.constant(features), tf.constant(labels))
    held = CrossValidator(head, features.shape[1])(features, labels)
    limit = trust.unknown_limit(held, decision.logits_and_distances(features)[1].numpy(), labels)
    decision = dataclasses.replace(decision, factor=trust.calibration_factor(held))
    return Fitted(featurizer, support, decision, trust.report(classes, labels, held, limit))


def _flat(prefix: str, nest: Any) -> dict[str, np.ndarray]:
    return {f"{prefix}:{i}": np.asarray(leaf) for i, leaf in enumerate(tf.nest.flatten(nest))}


def _nested(prefix: str, like: Any, arrays: dict[str, np.ndarray]) -> Any:
    return tf.nest.pack_sequence_as(like, [tf.constant(arrays.pop(k)) for k in _flat(prefix, like)])


def write(path: Path, fitted: Fitted, settings: dict[str, Any]) -> None:
    """The model goes in too, so the file needs neither the hub nor the run folder."""
    support, decision, learner = fitted.support, fitted.decision, fitted.featurizer.learner
    arrays, model = model_store.as_data(fitted.featurizer.model)
    arrays |= _flat("condition", support.condition) | _flat("state", decision.state)
    arrays |= {"features": support.features, "means": np.asarray(decision.means)}
    arrays["pixels"] = np.array(support.pixels, np.uint8)
    description = {
        "settings": settings,
        "model": model,
        "names": support.names,
        "head": None if decision.head is learner.head else parts.describe(decision.head),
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
        weights = {name: array for name, array in arrays.items() if "/" in name}
        featurizer = Featurizer(model_store.from_data(weights, description["model"], path))
        head = parts.build(description["head"]) or featurizer.learner.head
        condition = _nested("condition", featurizer.blank_condition(), arrays)
        support = Support(description["names"], arrays["features"], condition, [*arrays["pixels"]])
        like = head.adapt(tf.constant(support.features[:2]), tf.range(2))  # Shows the nesting.
        state, means = _nested("state", like, arrays), tf.constant(arrays["means"])
        decision = Decision(head, state, means, float(description["factor"]))
        report: dict[str, Any] = {
            name: [*map(tuple, value)] if isinstance(value, list) else value
            for name, value in description["report"].items()
        }
        fitted = Fitted(featurizer, support, decision, trust.Report(**report))
        _check_consistency(fitted)
        return fitted, dict(description["settings"])


def _check_consistency(fitted: Fitted) -> None:
    """Parts that disagree would fail at the first query, or give it another class's name."""
    support, learner = fitted.support, fitted.featurizer.learner
    classes, labels = numbered(support.names)
    side, kept = learner.preprocessing.image_size, fitted.featurizer.depends_on_support
    check_number("factor", fitted.decision.factor, 1e-12)
    check_number("max_distance", fitted.report.max_distance, 0, 2)
    str(fitted.report)  # Uses each of its fields.
    logits, distances = fitted.decision.logits_and_distances(support.features[:1])
    agree = (
        list(fitted.report.shots) == list(zip(classes, np.bincount(labels), strict=True))
        and support.features.shape == (len(labels), learner.feature_size)
        and [each.shape for each in support.pixels] == [(side, side, 3)] * (len(labels) * kept)
        and _specs(support.condition) == _specs(fitted.featurizer.blank_condition())
        and logits.shape == distances.shape == (1, len(classes))
    )
    if not agree:
        raise ValueError("its classes, examples and arrays do not agree")


def _specs(nest: Any) -> list[tf.TensorSpec]:
    return [tf.TensorSpec(leaf.shape, leaf.dtype) for leaf in tf.nest.flatten(nest)]
