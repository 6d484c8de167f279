"""The tables, the sorted folders and the classifier, as `predict` would write them."""

import dataclasses
import functools
import hashlib
import json
import os
import tempfile
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from scone_tf.core.errors import InputError, check_choice
from scone_tf.items import detections
from scone_tf.items.item import MODEL, Item
from scone_tf.labelling import audit_report, learning, output, saving, sorting
from scone_tf.labelling.pile import GroupTable
from scone_tf.labelling.prediction import Prediction
from scone_tf.learners.episodic import AdaptsTo
from scone_tf.review import merging
from scone_tf.review.auditing import Auditor
from scone_tf.review.findings import UNLABELLED, Findings
from scone_tf.review.learning import ROWS_AT_ONCE, labelled_item
from scone_tf.review.pile import Place
from scone_tf.review.session import Session

Result = tuple[Item, Prediction]


@functools.cache
def box_format(source: Path) -> str | None:
    """The ending of the file that gives the labels back in the format of the `source`'s boxes."""
    if not detections.holds_boxes(source):
        return None
    return "zip" if detections.is_yolo(source) else "json"


class Exports:
    """Each waits until the model has followed the last label."""

    def __init__(self, session: Session, auditor: Auditor) -> None:
        self._session, self._pile, self._auditor = session, session.pile, auditor

    def file(self, name: str) -> bytes:
        writers: dict[str, Callable[[Findings, Path], None]] = {
            "labels.csv": self._table,
            "labels.xlsx": self._table,
            "groups.csv": self._groups,
            "audit.json": self._audit,
            "classifier.safetensors": self._classifier,
        }
        if ending := box_format(self._session.inputs.source):
            writers[f"boxes.{ending}"] = self._boxes
        check_choice("export", name, tuple(writers))
        with tempfile.TemporaryDirectory() as folder:
            writers[name](self._session.settled(), path := Path(folder, name))
            return path.read_bytes()

    def sort(self, folder: Path, mode: str) -> dict[str, int | str]:
        """Sorts the pile, but not the examples that lie elsewhere."""
        check_choice("mode", mode, sorting.MODES)
        results = self._results(self._session.settled(), Place.PILE)
        items = [item for item, _ in results if item.label is not None]
        inputs = self._session.inputs
        sorting.check_destination(folder, [inputs.source, *inputs.others], "folder")
        vanished = len(sorting.sort_into(folder, items, mode))
        return {
            "sorted": len(items) - vanished,
            "vanished": vanished,
            "folder": os.path.abspath(folder),
        }

    def _predictions(self, found: Findings) -> Iterator[Prediction]:
        pile, count = self._pile, found.labels.count
        scorer = found.assessment.fitted.scorer if found.assessment else None
        for start in range(0, count, ROWS_AT_ONCE):
            rows = np.arange(start, min(start + ROWS_AT_ONCE, count))
            scores = scorer.scores(pile.features.read(rows)) if scorer else None
            for position, row in enumerate(rows):
                if scorer and scores and found.labels.can_guess[row]:
                    each = scores.prediction(
                        position, scorer.classes, scorer.limit, 1, pile.notes[row]
                    )
                    yield dataclasses.replace(each, probabilities=None)
                else:
                    yield Prediction(notes=pile.notes[row])

    def _results(self, found: Findings, farthest: Place) -> list[Result]:
        """Each file with its final label, in order. The model labels nothing outside the pile."""
        pile, labels, results = self._pile, found.labels, []
        for row, prediction in enumerate(self._predictions(found)):
            is_own = labels.own[row] != UNLABELLED
            if is_own:
                given = labelled_item(pile, labels, row)
                verdict = {"label": given.label, "labelled_by": given.labelled_by}
            else:
                author = None if prediction.label is None else MODEL
                verdict = {"label": prediction.label, "labelled_by": author}
            for item, place in pile.files[row]:
                if place >= (farthest if is_own else Place.PILE):
                    group = item.group or pile.group_name(row)
                    results.append((dataclasses.replace(item, group=group, **verdict), prediction))
        if all(item.label is None for item, _ in results):
            raise InputError("No image has a label yet. Label some first.")
        return sorted(results, key=lambda result: (result[0].path, result[0].box or ()))

    def _remember(self, found: Findings) -> str:
        """Records the person's labels as they leave, so that a later import can be merged."""
        labels = found.labels
        rows = np.flatnonzero((labels.own != UNLABELLED) & ~labels.is_accepted)
        items = (labelled_item(self._pile, labels, row) for row in rows)
        names = {str(item.id): merging.name_of(item.label) for item in items}
        # The letter keeps a spreadsheet from seeing a number.
        export = "x" + hashlib.sha256(json.dumps(names, sort_keys=True).encode()).hexdigest()[:12]
        self._session.ask_store(lambda store: store.record_export(export, names))
        return export

    def _write(self, found: Findings, results: list[Result], path: Path, **more: Any) -> None:
        output.write_labels(
            results,
            path,
            path.suffix[1:],
            top_k=1,
            rejects=self._session.refitter.options.rejects,
            classes=list(found.labels.decided.classes.values()),
            **more,
        )

    def _table(self, found: Findings, path: Path) -> None:
        results = [
            (dataclasses.replace(item, path=os.path.abspath(item.source)), prediction)
            for item, prediction in self._results(found, Place.ELSEWHERE)
        ]
        export, progress = self._remember(found), self._auditor.progress(found)
        further: dict[str, Callable[[Item], Any]] = {merging.EXPORT_COLUMN: lambda _: export}
        if progress and progress.result:
            rows, is_vouched = self._pile.rows, progress.is_vouched
            further["vouched"] = lambda item: "yes" if is_vouched[rows[str(item.id)]] else None
        columns = list({heading: None for item, _ in results for heading in item.columns})
        self._write(found, results, path, further=further, columns=columns, omit=["root"])

    def _boxes(self, found: Findings, path: Path) -> None:
        results, source = self._results(found, Place.PILE), self._session.inputs.source
        self._remember(found)
        if path.suffix == ".json":
            self._write(found, results, path, query=source)
            return
        (folder := path.with_name("yolo")).mkdir()
        self._write(found, results, folder / "data.yaml", query=source)
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
            for file in [folder / "data.yaml", *sorted(folder.rglob("*.txt"))]:
                archive.write(file, file.relative_to(folder))

    def _groups(self, found: Findings, path: Path) -> None:
        if not found.labels.is_ready:
            raise InputError("The groups are known when all images are read. Try again then.")
        table = GroupTable(sorted(found.labels.decided.classes.values()))
        for result in self._results(found, Place.PILE):
            table.add(*result)
        table.write(path)

    def _audit(self, found: Findings, path: Path) -> None:
        progress = self._auditor.progress(found)
        if not (progress and progress.result):
            raise InputError("There is no audit yet. Finish “Check at random” first.")
        content = audit_report.as_json(progress.result) | {"changed_since": progress.changed}
        path.write_text(json.dumps(content, indent=2, allow_nan=False) + "\n")

    def _classifier(self, found: Findings, path: Path) -> None:
        """It also learns an audit's answers, and a model that adapts to examples adapts again."""
        if found.assessment is None:
            raise InputError("A classifier needs examples of two classes. Label more images first.")
        fitted, labels = found.assessment.fitted, found.labels
        rows = np.flatnonzero(labels.own != labels.learnt)
        if fitted.encoder.learner.adapts_to > AdaptsTo.NOTHING:
            fitted = dataclasses.replace(fitted, examples=[], of_no_class=[])
            rows = self._pile.in_order(np.flatnonzero(labels.own != UNLABELLED))
        if len(rows):
            fitted = learning.extended(fitted, [labelled_item(self._pile, labels, x) for x in rows])
        saving.write(path, fitted)
