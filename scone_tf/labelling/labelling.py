"""Streams files through a classifier into rows and a gallery. A person's labels stay."""

import collections
import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from scone_tf.core.errors import InputError
from scone_tf.core.reading import Reading
from scone_tf.labelling import outputs, rows
from scone_tf.labelling.examples import Example
from scone_tf.labelling.gallery import Gallery
from scone_tf.labelling.prediction import UNKNOWN, Prediction
from scone_tf.labelling.sorting import Labelled
from scone_tf.labelling.trust import Report
from scone_tf.system import console
from scone_tf.system.console import log

# Maps files and a number of classes to each file's result and its digest.
Predict = Callable[[Sequence[str], int], Iterator[tuple[Prediction, str | None]]]


class Job:
    """A classifier, and the files that a person has labelled or has put in no class.

    Args:
        rejects: Whether the classifier may answer 'unknown'.
    """

    def __init__(
        self,
        report: Report,
        examples: Sequence[Example],
        reading: Reading,
        rejects: bool,
        predict: Predict,
        of_no_class: Sequence[Example] = (),
    ) -> None:
        self._classes, self._calibrated = [name for name, _ in report.shots], report.calibrated
        self._examples, self._reading = examples, reading
        self._rejects, self._predict = rejects, predict
        self._given: dict[str | None, list[Example]] = collections.defaultdict(list)
        for example in (*examples, *(each._replace(name=UNKNOWN) for each in of_no_class)):
            if example.by_person and example.digest:
                self._given[example.digest].append(example)

    def persons_label(self, path: str, digest: str | None) -> Any:
        """The label of this file, or else the last one of an equal file, or else None."""
        equal = self._given.get(digest)
        if not equal:
            return None
        same = [x for x in equal if x.path and os.path.abspath(x.path) == os.path.abspath(path)]
        return (same or equal)[-1].name

    def gallery(self, root: Path) -> Gallery:
        return Gallery(self._classes, root, self._reading)

    def example_files(self) -> dict[Any, list[str]]:
        files = collections.defaultdict(list)
        for example in self._examples:
            if example.path:
                files[example.name].append(example.path)
        return files

    def label(
        self,
        paths: Sequence[str],
        output: Path | None,
        form: str,
        top_k: int,
        gallery: Gallery | None,
    ) -> list[Labelled]:
        """Writes a row for each readable image, and reports the others."""
        top_k, unknown = min(top_k, len(self._classes)), self._rejects
        results = self._predict(paths, max(top_k, 2))  # The gallery shows a runner-up.
        done: list[Labelled] = []
        with (
            outputs.table(output) as write,
            console.progress("Labelling", len(paths), "image") as bar,
        ):
            for path, (prediction, digest) in zip(paths, results, strict=True):
                bar.update()
                given = self.persons_label(path, digest)
                if gallery:
                    gallery.add(path, prediction, given)
                if prediction.error:
                    log.warning("Skipped %s: %s.", console.printable(path), prediction.error)
                    continue
                if form == "jsonl":
                    write(rows.json_row(path, prediction, top_k, self._calibrated, given))
                else:
                    if not done:
                        write(rows.csv_header(top_k, unknown))
                    write(rows.csv_row(path, prediction, top_k, unknown, given))
                label, labelled_by = rows.verdict(prediction, given)
                done.append(Labelled(path, str(label), labelled_by))
            if not done:
                raise InputError("No query is a readable image. Check --query.")
        _report(done, len(paths), output)
        return done


def _report(done: Sequence[Labelled], total: int, output: Path | None) -> None:
    sentences = [f"Labelled {len(done):,} in {output}." if output else f"Labelled {len(done):,}."]
    if kept := sum(each.labelled_by == rows.PERSON for each in done):
        sentences.append(f"Kept your own label for {kept:,}.")
    if len(done) < total:
        sentences.append(f"Skipped {total - len(done):,} as unreadable.")
    log.info("%s", " ".join(sentences))
