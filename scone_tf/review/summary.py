"""What surrounds the images on the page: every count, the audit's result and the next step."""

import collections
from typing import Any

import numpy as np

from scone_tf.labelling import audit, audit_report
from scone_tf.review import exports
from scone_tf.review.auditing import Auditor, Progress
from scone_tf.review.findings import UNLABELLED, Findings
from scone_tf.review.session import Session
from scone_tf.review.views import SUGGESTED, Views

_LABELS_BEFORE_AN_AUDIT = 2 * SUGGESTED


def state(session: Session, views: Views, auditor: Auditor, found: Findings) -> dict[str, Any]:
    labels, decided = found.labels, found.labels.decided
    progress, counts = auditor.progress(found), _counts(views, found)
    stored = collections.Counter(decided.labels.values())
    # Until all are read, the store knows better than the pile.
    labelled = _by_class(labels.own) if labels.is_ready else stored
    guessed = _by_class(found.answers[labels.unchecked])
    return {
        "version": found.version,
        "revision": decided.revision,
        "last_change": decided.last_change,
        "is_ready": labels.is_ready,
        "read": session.read,
        "files": session.files,
        "error": session.error,
        "has_guesses": found.scorer is not None,
        "reads_words": session.refitter.head.reads_names,
        "has_series": bool(views.series(found)),
        "is_followed": found.is_followed,
        "is_rescored": found.is_rescored,
        "is_assessed": found.is_assessed,
        "classes": [
            {"id": number, "name": name, "digit": decided.digits.get(number)}
            | {"labelled": labelled[number], "guessed": guessed[number], "stored": stored[number]}
            for number, name in decided.classes.items()
        ],
        "counts": counts,
        "step": dict(zip(("view", "text"), _step(views, found, progress, counts), strict=True)),
        "import": _import(session, found),
        "audit": _audit(found, progress) if progress else None,
        "audit_offer": _offer(found, progress, auditor.count, counts["guessed"]),
        "leave_out": _leave_out(found),
        "box_format": exports.box_format(session.inputs.source),
    }


def _by_class(labels: np.ndarray) -> collections.Counter:
    return collections.Counter(dict(enumerate(np.bincount(labels[labels != UNLABELLED]).tolist())))


def _counts(views: Views, found: Findings) -> dict[str, int]:
    """A view's count is the length of its own list. The others are of the pile alone."""
    labels = found.labels
    is_labelled = labels.in_pile & (labels.own != UNLABELLED)
    masks = {
        "images": labels.in_pile,
        "labelled": is_labelled & ~labels.is_accepted,
        "accepted": is_labelled & labels.is_accepted,
        "guessed": found.answers[labels.unchecked] != UNLABELLED,
    }
    return {name: int(mask.sum()) for name, mask in masks.items()} | views.counts(found)


def _step(
    views: Views, found: Findings, progress: Progress | None, counts: dict[str, int]
) -> tuple[str, str]:
    labels, decided = found.labels, found.labels.decided
    if counts["conflicts"]:
        return "conflicts", "Settle the conflicts"
    if labels.is_ready and not counts["images"]:
        return "problems", "See why no image is readable"
    if progress and len(progress.waiting):
        return "audit", f"Check {len(progress.waiting):,} more"
    if labels.is_ready and not counts["unchecked"]:
        return "export", "Export"
    if progress and progress.is_vouched.any():
        left = np.count_nonzero(~progress.is_vouched[labels.unchecked])
        return ("unchecked", f"Label {left:,} doubtful") if left else ("export", "Export")
    since = decided.drawing.change if decided.drawing else 0
    suggested = sum(
        x.change > since and x.why == "next" and x.label is not None
        for x in decided.decisions.values()
    )
    if len(decided.classes) < 2 or not (progress or suggested or views.are_clusters_named(found)):
        return "groups", "Name the groups"
    if suggested < _LABELS_BEFORE_AN_AUDIT:
        return "next", "Label these next"
    return "audit", "Check at random"


def _import(session: Session, found: Findings) -> dict[str, Any] | None:
    done = session.last_import
    if done is None or done.change is None:
        return None
    is_undone = done.change in found.labels.decided.undone
    return {"action": done.action, "is_undone": is_undone, "text": str(done)}


def _audit(found: Findings, progress: Progress) -> dict[str, Any]:
    size, result = len(progress.sample), progress.result
    described = {
        "size": size,
        "answered": size - len(progress.waiting),
        "changed": progress.changed,
        "vouched": int(progress.is_vouched.sum()),
        "is_held": bool(found.labels.decided.held),
    }
    if result is None:
        return described
    remarks = [audit_report.vouching(result), *audit_report.remarks_on(result)]
    return described | {
        "accuracy": audit_report.percentages(result.accuracy),
        "sentence": audit_report.sentence(result),
        "remarks": [*remarks, audit_report.narrowing(result)],
        "classes": audit_report.class_rows(result),
        "confusions": audit_report.confusion_rows(result),
    }


def _offer(found: Findings, progress: Progress | None, count: int, guessed: int) -> dict[str, str]:
    """A new sample needs new labels, or one could draw until the result pleases."""
    if not found.labels.is_ready:
        return {"text": "A sample can be drawn when all images are read."}
    if progress and not progress.changed:
        more = len(progress.sample.extended()) - len(progress.sample)
        can_extend = more and not len(progress.waiting)
        return {"type": "extend_audit", "button": f"Check {more:,} more"} if can_extend else {}
    if not guessed:
        return {"text": "The model has labelled no image. It needs examples of two classes."}
    size = min(count, guessed)
    return {
        "type": "begin_audit",
        "button": f"Check {size:,} {'new ' if progress else ''}images",
        "text": f"Label {size:,} of the model's {guessed:,} images, drawn at random. You get its "
        f"accuracy and each class's count, with {audit.CONFIDENCE:.0%} intervals. Your answers "
        "then become examples.",
    }


def _leave_out(found: Findings) -> str | None:
    report = found.assessment.fitted.report if found.assessment else None
    if report is None or report.accuracy is None:
        return None
    return (
        f"Left out in turn, {report.accuracy:.0f}% of {report.tested:,} examples get their own "
        "label. That is not the pile's accuracy."
    )
