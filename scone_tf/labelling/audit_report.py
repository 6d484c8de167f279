"""An audit in words and as JSON."""

import dataclasses
import math
from collections.abc import Hashable, Sequence
from typing import Any

from scone_tf.items import labels
from scone_tf.items.item import NO_CLASS
from scone_tf.labelling.audit import CALIBRATION_TOLERANCE, CONFIDENCE, Audit, Interval
from scone_tf.system import console

FORMAT = 1
DEFAULT_WIDTH = 0.05
_SHOWN_CONFUSIONS = 10
_CLASSES_IN_SENTENCE = 10


def percentages(interval: Interval) -> str:
    """Such as '95.0% (90.6% to 97.8%)'."""
    if interval.estimate is None:
        return "-"
    return f"{interval.estimate:.1%} ({_bounds(interval)})"


def _bounds(interval: Interval) -> str:
    return f"{interval.low:.1%} to {interval.high:.1%}"


def _names(audit: Audit) -> dict[Hashable, str]:
    """Each label's text. A real class called 'unknown' stays apart from the images of no class."""
    no_class = labels.no_class_word(audit.classes)
    return {label: no_class if label is NO_CLASS else str(label) for label in audit.classes}


def lacking_classes(audit: Audit) -> list[Hashable]:
    """The classes that the person found, and that the model gave to no image."""
    lacking = (label for label, row in audit.classes.items() if row.found and not row.predicted)
    return [label for label in lacking if label is not NO_CLASS]


def sentence(audit: Audit) -> str:
    """The result for a methods section, with the counts of the most frequent classes."""
    sample = audit.sample
    text = (
        f"Of {len(sample):,} images drawn at random from the {sample.pile:,} that the model "
        f"labelled, and checked without seeing its labels, {audit.right / len(sample):.1%} were "
        f"right ({CONFIDENCE:.0%} confidence interval {_bounds(audit.accuracy)}"
    )
    if audit.skipped:
        text += f"; {audit.skipped:,} could not be judged and count as wrong"
    names = _names(audit)
    counts = [
        f'between {row.count.low:,} and {row.count.high:,} of "{names[label]}"'
        for label, row in list(audit.classes.items())[:_CLASSES_IN_SENTENCE]
    ]
    total = sample.pile + sum(row.known for row in audit.classes.values())
    return (
        f"{text}). Corrected for its errors, the {total:,} images hold {', '.join(counts)} "
        f"(each at {CONFIDENCE:.0%} confidence)."
    )


def vouching(audit: Audit) -> str:
    """Which labels can be used as they are, in a sentence or two."""
    right = f"at least {audit.target * 100:g}% right"
    if audit.threshold is None:
        return f"The sample does not show that any part of the model's labels is {right}."
    if audit.threshold == -math.inf:
        return f"The model's labels as a whole are {right}."
    return (
        f"The {audit.vouched.sum():,} labels with a score of {audit.threshold:g} or more are "
        f"{right}. That leaves {audit.left_to_check:,} images to check."
    )


def calibration(audit: Audit) -> str:
    """Whether the scores can be read as probabilities, in a sentence."""
    if audit.calibrated:
        return f"The scores are calibrated to within {CALIBRATION_TOLERANCE * 100:g} points."
    mean = "" if audit.mean_score is None else f" Their mean is {audit.mean_score:.1%}."
    return f"The sample does not show that the scores are calibrated.{mean}"


def narrowing(audit: Audit, width: float = DEFAULT_WIDTH) -> str:
    """What it takes to make the accuracy's interval at most `width` wide, in a sentence."""
    more, wanted = audit.more_checks(width), f"at most {width * 100:g} points wide"
    if more is None:
        return f"Too many rows were skipped for an interval {wanted}. Answer them."
    if more == 0:
        return f"The accuracy's interval is {wanted}."
    return f"An interval {wanted} needs about {more:,} more checks."


def class_rows(audit: Audit) -> list[list[str]]:
    """Each class's name, count of labels, corrected count, precision and recall."""
    names = _names(audit)
    return [
        [
            names[label],
            f"{row.predicted + row.known:,}",
            f"{row.count.estimate:,} ({row.count.low:,} to {row.count.high:,})",
            percentages(row.precision),
            percentages(row.recall),
        ]
        for label, row in audit.classes.items()
    ]


def confusion_rows(audit: Audit) -> list[list[str]]:
    """The commonest mistakes: the model's label, the answer, and how often."""
    names, shown = _names(audit), audit.confusions[:_SHOWN_CONFUSIONS]
    return [[names[label], names[answer], f"{times:,}"] for label, answer, times in shown]


def remarks_on(audit: Audit) -> Sequence[str]:
    """What there is to say of classes that the model lacks, and of its scores."""
    remarks = []
    if lacking := [console.printable(str(label)) for label in lacking_classes(audit)]:
        remarks.append(
            f"The model gave no image the class {console.some(lacking)}. Give it examples, or "
            "correct the spelling in the answers."
        )
    if audit.unseen_limit:
        remarks.append(f"A class that is not listed has at most {audit.unseen_limit:,} images.")
    if audit.mean_score is not None:
        remarks.append(calibration(audit))
    return remarks


def text(audit: Audit, width: float = DEFAULT_WIDTH) -> str:
    """The whole result, for a terminal."""
    header = ["Class", "Labelled", "Corrected count", "Precision", "Recall"]
    parts = [f"Accuracy: {percentages(audit.accuracy)}", console.table(header, class_rows(audit))]
    if audit.confusions:
        header = ["The model said", "The answer was", "Checks"]
        parts.append(console.table(header, confusion_rows(audit), text_columns=2))
    parts.append("\n".join([*remarks_on(audit), vouching(audit), narrowing(audit, width)]))
    parts.append(console.printable(sentence(audit)))
    return "\n\n".join(parts)


def as_json(audit: Audit, width: float = DEFAULT_WIDTH) -> dict[str, Any]:
    """The content of `audit.json`."""
    names = _names(audit)
    has_score = audit.threshold is not None and math.isfinite(audit.threshold)
    return {
        "format": FORMAT,
        "confidence": CONFIDENCE,
        "sentence": sentence(audit),
        "pile": audit.sample.pile,
        "rounds": audit.sample.rounds,
        "checked": len(audit.sample),
        "right": audit.right,
        "skipped": audit.skipped,
        "accuracy": dataclasses.asdict(audit.accuracy),
        "mean_score": audit.mean_score,
        "calibrated": audit.calibrated,
        "classes": {names[label]: dataclasses.asdict(row) for label, row in audit.classes.items()},
        "lacking_classes": [names[label] for label in lacking_classes(audit)],
        "unseen_limit": audit.unseen_limit,
        "confusions": [
            {"predicted": names[label], "answer": names[answer], "checks": times}
            for label, answer, times in audit.confusions
        ],
        "vouched": {
            "target": audit.target,
            "threshold": audit.threshold if has_score else None,
            "count": int(audit.vouched.sum()),
            "left_to_check": audit.left_to_check,
        },
        "more_checks": {"width": width, "count": audit.more_checks(width)},
    }
