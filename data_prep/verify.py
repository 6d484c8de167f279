"""Reads every record of a records folder, and tabulates its sources."""

import functools
from collections.abc import Sequence
from pathlib import Path

from scone_tf.core.errors import InputError
from scone_tf.data import official, records
from scone_tf.data.spec import SPEC_FILE, SPLITS, DatasetSpec
from scone_tf.data.store import ClassStore, list_sources, open_sources
from scone_tf.images import intake
from scone_tf.system import console
from scone_tf.system.console import log

from . import journal, pool, preview, report

_RECORDS_AT_ONCE = 32
_PROBLEMS_SHOWN = 20


def table(specs: Sequence[DatasetSpec], names: Sequence[str] | None = None) -> str:
    rows = []
    for name, spec in zip(names or [spec.name for spec in specs], specs, strict=True):
        for split in SPLITS:
            if sizes := [spec.images_per_class[i] for i in spec.classes(split)]:
                counts = (len(sizes), sum(sizes), min(sizes), max(sizes))
                rows.append([name, split, *(f"{count:,}" for count in counts)])
    header = ["source", "split", "classes", "images", "smallest class", "largest class"]
    return console.table(header, rows, text_columns=2)


def verify(root: Path, only: str | None, workers: int, picture: Path | None = None) -> None:
    """Prints the table of the sound sources, then raises an `InputError` about any others."""
    names = [only] if only else list_sources(root)
    if not only:
        names = sorted({*names, *(path.parent.name for path in root.glob(f"*/{journal.FOLDER}"))})
    if not names and (root / SPEC_FILE).exists():
        root, names = root.resolve().parent, [root.resolve().name]
    if not names:
        raise InputError(f"{root} holds no source. Check --records_root_dir, or convert one.")
    sound, problems = [], []
    for name in names:
        try:
            store = open_sources(root, [name])[name]
            report.read(store.folder)  # Refuses one that is damaged, or of a later format.
        except InputError as error:
            problems.append(str(error))
            continue
        if faults := _check_source(store, workers):
            problems += faults
            continue
        sound.append(store)
        if difference := official.difference_of(store):
            log.info("Note: %s", difference)
    if sound:
        print(table([store.spec for store in sound], [store.name for store in sound]))
    if sound and picture:
        preview.draw(sound, picture)
    if problems:
        rest = len(problems) - _PROBLEMS_SHOWN
        shown = problems[:_PROBLEMS_SHOWN]
        if rest > 0:
            shown.append(f"{rest:,} more files are damaged.")
        raise InputError("\n".join(shown))
    log.info("Every record is sound.")


def _check_source(store: ClassStore, workers: int) -> list[str]:
    """The first fault of each class."""
    counts = store.spec.images_per_class
    with console.progress(f"Verifying {store.name}", sum(counts), "image", leave=False) as bar:
        check = functools.partial(_check_class, store)
        return list(filter(None, pool.run(check, range(len(counts)), counts, workers, bar)))


def _check_class(store: ClassStore, class_id: int, tick: pool.Tick) -> str | None:
    count = store.spec.images_per_class[class_id]
    try:
        for start in range(0, count, _RECORDS_AT_ONCE):
            positions = range(start, min(start + _RECORDS_AT_ONCE, count))
            examples = store.examples([class_id] * len(positions), positions)
            for position, example in zip(positions, examples, strict=True):
                try:
                    intake.check_stored(records.example_image(example))
                except ValueError as error:
                    raise store.damaged(class_id, position, error) from None
                tick()
    except InputError as error:
        return str(error)
    return None
