"""Streams files through a classifier into rows and a gallery."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from scone_tf.core.errors import InputError
from scone_tf.inference import rows
from scone_tf.inference.gallery import Gallery
from scone_tf.system import console
from scone_tf.system.console import log

if TYPE_CHECKING:
    from scone_tf.inference.classifier import FewShotClassifier


def label(
    classifier: "FewShotClassifier",
    paths: Sequence[str],
    output: Path | None,
    form: str,
    top_k: int,
    gallery: Gallery | None,
) -> None:
    """Writes a row for each readable image, and reports the others."""
    top_k, done = min(top_k, len(classifier.classes_)), 0
    unknown = classifier.unknown or classifier.max_distance is not None
    with rows.opened(output) as write, console.progress("Labelling", len(paths), "image") as bar:
        # The gallery shows the runner-up too.
        for path, prediction in zip(paths, classifier.stream(paths, max(top_k, 2)), strict=True):
            if prediction.error:
                log.warning("Skipped %s: %s.", console.printable(path), prediction.error)
            elif form == "jsonl":
                write(rows.json_row(path, prediction, top_k, classifier.report_.calibrated))
            else:
                if not done:
                    write(rows.csv_header(top_k, unknown))
                write(rows.csv_row(path, prediction, top_k, unknown))
            done += not prediction.error
            if gallery:
                gallery.add(path, prediction)
            bar.update()
        if not done:
            raise InputError("No query is a readable image. Check --query.")
    skipped = f" Skipped {len(paths) - done:,} as unreadable." if done < len(paths) else ""
    log.info("Labelled %s%s.%s", f"{done:,}", f" in {output}" if output else "", skipped)
