"""The table, the sorted folders and the classifier, as `predict` would write them."""

import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from scone_tf.core.errors import InputError, check_choice
from scone_tf.labelling import rows, sorting
from scone_tf.labelling.prediction import UNKNOWN, Prediction, decided
from scone_tf.review.findings import UNLABELLED, Findings
from scone_tf.review.session import Session

_ROWS_AT_ONCE = 1024


def _predictions(session: Session, found: Findings) -> Iterator[Prediction]:
    count, assessment, distances = len(found.labels.own), found.assessment, found.distances
    if session.model is None or assessment is None or distances is None:
        yield from [Prediction()] * count
        return
    decision, classes = assessment.state.decision, assessment.state.classes
    limit = distances.limit if found.rejects else None
    for start in range(0, count, _ROWS_AT_ONCE):
        features = session.pile.features.read(np.arange(start, min(start + _ROWS_AT_ONCE, count)))
        scores = session.model.probabilities(decision, decision.factor, features)
        for row, each in enumerate(scores, start):
            yield decided(classes, each, distances.nearest[row], limit, top_k=1)


def _files(session: Session, found: Findings) -> list[tuple[str, Prediction, str | None]]:
    """Each file that has a label, in order: its path, the model's result, the person's label."""
    files = []
    for row, prediction in enumerate(_predictions(session, found)):
        own = found.labels.own[row]
        given = None if own == UNLABELLED else found.labels.classes.get(own, UNKNOWN)
        if given is not None or (found.labels.is_photo[row] and prediction.label is not None):
            files += [(path, prediction, given) for path in session.pile.paths[row]]
    if not files:
        raise InputError("No image has a label yet. Label some first.")
    return sorted(files, key=lambda file: file[0])


def table(session: Session) -> bytes:
    found = session.settled()
    lines = [rows.csv_header(1, found.rejects)]
    for path, prediction, given in _files(session, found):
        lines.append(rows.csv_row(path, prediction, 1, found.rejects, given))
    return "".join(lines).encode(errors="backslashreplace")


def sort(session: Session, folder: Path, mode: str, inputs: list[Path]) -> dict[str, int | str]:
    """Sorts the photos, but not the examples that lie elsewhere."""
    check_choice("mode", mode, sorting.MODES)
    images = [
        sorting.Labelled(path, *rows.verdict(prediction, given))
        for path, prediction, given in _files(session, session.settled())
        if session.pile.short(path) != path
    ]
    sorting.check_destination(folder, inputs, "destination")
    vanished = len(sorting.sort_into(folder, images, mode))
    shown = os.path.abspath(folder)
    return {"sorted": len(images) - vanished, "vanished": vanished, "folder": shown}


def classifier(session: Session) -> bytes:
    assessment = session.settled().assessment
    if session.model is None or assessment is None:
        raise InputError("A classifier needs examples of two classes. Label more images first.")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "classifier")
        session.model.as_classifier(assessment.state).save(path)
        return path.read_bytes()
