"""`conversion.json`: what a conversion read and left out, and the warnings that go with it."""

import collections
import dataclasses
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from scone_tf.core.reading import Reading
from scone_tf.data import official
from scone_tf.data.spec import SPEC_FILE, SPLITS, DatasetSpec
from scone_tf.images.notes import BLANK
from scone_tf.system import console, files
from scone_tf.system.console import log

from .copies import Place
from .journal import Written
from .plan import Plan

REPORT_FILE = "conversion.json"
_FORMAT = 1
_MAX_BYTES = 2 << 30  # It names every one of a user's images.
_SHOWN = 100
_SHOWN_OF_A_KIND = 10


def build(
    source: str,
    fingerprint: str,
    plan: Plan,
    spec: DatasetSpec,
    written: Sequence[Written],
    resaved: Iterable[tuple[Place, Place]],
) -> dict[str, Any]:
    rejected = [*plan.rejected, *(pair for entry in written for pair in entry.rejected)]
    report = {
        "format": _FORMAT,
        "source": source,
        "fingerprint": fingerprint,
        "rejected": [{"file": origin, "reason": reason} for origin, reason in rejected],
        "duplicates": _duplicates(spec, written, resaved),
    }
    if plan.accepted:
        report["accepted"] = list(plan.accepted)
    if plan.reading:
        notes = (note for entry in written for note in entry.notes)
        report["warnings"] = [
            dict(zip(("file", "kind", "text"), note, strict=True)) for note in notes
        ]
        report["reading"] = dataclasses.asdict(plan.reading)
    return report | ({"files": [entry.origins for entry in written]} if plan.own_images else {})


def read(folder: Path) -> dict[str, Any]:
    """A folder's report; empty if another converter wrote the records."""
    path = folder / REPORT_FILE
    return files.read_versioned(path, _FORMAT, _MAX_BYTES) if path.exists() else {}


def reading(folder: Path) -> Reading | None:
    """How a finished conversion read its images."""
    if not (folder / SPEC_FILE).exists():
        return None
    with files.fields_of(folder / REPORT_FILE):
        return Reading.upgrade(read(folder).get("reading", {}))


def _duplicates(
    spec: DatasetSpec, written: Sequence[Written], resaved: Iterable[tuple[Place, Place]]
) -> list[list[dict[str, str]]]:
    """The groups of equal images that span more than one class, and the pairs of `resaved` ones."""
    equal: dict[str, list[Place]] = collections.defaultdict(list)
    for class_id, entry in enumerate(written):
        for position, digest in enumerate(entry.digests):
            equal[digest].append((class_id, position))
    groups: list[Sequence[Place]] = [x for x in equal.values() if x[0][0] != x[-1][0]]
    groups += [pair for pair in resaved if len({written[i].digests[n] for i, n in pair}) > 1]
    splits = {class_id: split for split in SPLITS for class_id in spec.classes(split)}
    return [
        [
            {"file": written[i].origins[n], "class": spec.class_names[i], "split": splits[i]}
            for i, n in group
        ]
        for group in groups
    ]


def _warn_of_each(heading: str, items: Sequence[str], path: Path, most: int = _SHOWN) -> None:
    if items:
        shown = list(map(console.printable, items[:most]))
        if len(items) > most:
            shown.append(console.printable(f"and {len(items) - most:,} more, listed in {path}"))
        log.warning("%s (%s):\n  %s", heading, f"{len(items):,}", "\n  ".join(shown))


def warn(report: dict[str, Any], spec: DatasetSpec, folder: Path) -> None:
    path = folder / REPORT_FILE
    rejected = [f"{entry['file']}: {entry['reason']}" for entry in report["rejected"]]
    _warn_of_each("Left out", rejected, path)
    by_kind = collections.defaultdict(list)
    for entry in report.get("warnings", ()):
        by_kind[entry["kind"]].append(f"{entry['file']}: {entry['text']}")
    _warn_of_each("Stored, but blank", by_kind.pop(BLANK, []), path)
    for kind, items in by_kind.items():
        _warn_of_each(f"Stored, but check the {kind}", items, path, _SHOWN_OF_A_KIND)
    duplicates = [
        " = ".join(f"{copy['file']} ({copy['split']} class {copy['class']!r})" for copy in group)
        for group in report["duplicates"]
    ]
    heading = "Duplicates, under two labels or in two splits, which distort accuracy"
    _warn_of_each(heading, duplicates, path)
    sizes = zip(spec.class_names, spec.images_per_class, strict=True)
    if small := [f"{name!r} has {count}" for name, count in sizes if count < 2]:
        log.warning(
            "Episodes need 2 images of a class, but %s. Add images, or leave such classes out of "
            "episodes with min_images_per_class=2.",
            console.some(small),
        )
    if difference := official.difference(report["source"], spec):
        log.warning("%s", difference)
