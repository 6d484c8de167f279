"""Turns a source's plan into a folder of records, continuing where an earlier try stopped."""

import contextlib
import dataclasses
import functools
import hashlib
import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from scone_tf.core.errors import InputError
from scone_tf.core.reading import Reading
from scone_tf.data.index import INDEX_FILE, write_index
from scone_tf.data.spec import SPEC_FILE, DatasetSpec, write_spec
from scone_tf.data.store import ClassStore
from scone_tf.system import console, files
from scone_tf.system.console import log

from . import copies, pool
from . import journal as journals
from . import report as reports
from .journal import Journal, Written
from .plan import Options, Plan
from .writing import Task, write

_LOCK_FILE = ".lock"


def convert(options: Options, make_plan: Callable[[Options], Plan]) -> DatasetSpec:
    """Writes `options.folder`. The spec comes last, so a folder that has one is complete."""
    folder = options.folder
    with _claimed(folder) as journal:
        earlier = journal.reading() or reports.reading(folder)
        plan = make_plan(dataclasses.replace(options, earlier_reading=earlier))
        if not any(len(images) for _, images in plan.classes):
            raise InputError(f"{options.data_root} holds no images of {options.source}. Check it.")
        outline = plan.spec("", [0] * len(plan.classes)).fingerprint()
        identity = _digest(options.source, outline, str(options.shorter_side), *_settings(options))
        with console.progress("Listing", len(plan.classes), "class", leave=False, delay=2) as bar:
            tasks = []
            for class_id, (_, images) in enumerate(plan.classes):
                tasks.append(Task(class_id, images, images.fingerprint(), plan.own_images))
                bar.update()
        fingerprint = _digest(identity, *(task.fingerprint for task in tasks))
        if (folder / SPEC_FILE).exists():
            return _finished(folder, fingerprint)
        if not journal.begin(identity, plan.reading):
            raise _taken(folder, "an unfinished conversion of other classes or with other flags")
        written = _write_missing(options, tasks, journal)
        spec = plan.spec(options.name, [entry.count for entry in written])
        resaved = copies.pairs(journal, written) if plan.own_images else ()
        report = reports.build(options.source, fingerprint, plan, spec, written, resaved)
        if not any(spec.images_per_class):
            first = report["rejected"][0]
            raise InputError(
                f"No image in {options.data_root} is readable ({first['file']}: "
                f"{first['reason']}). Check --data_root, or download the images again."
            )
        offsets = map(journal.offsets, range(len(tasks)))
        sizes = [entry.size for entry in written]
        write_index(folder / INDEX_FILE, spec.images_per_class, sizes, offsets)
        files.write_json(folder / reports.REPORT_FILE, report)
        write_spec(folder, spec)
    reports.warn(report, spec, folder)
    log.info("Wrote %s images to %s.", f"{sum(spec.images_per_class):,}", folder)
    return spec


def _digest(*parts: str) -> str:
    return hashlib.sha256(" ".join(parts).encode()).hexdigest()


def _settings(options: Options) -> list[str]:
    """Only those that the user changed, so that a new setting leaves old identities as they are."""
    usual = dataclasses.asdict(Reading())
    given = dataclasses.asdict(options.reading).items()
    return [f"{name}={value}" for name, value in given if value != usual[name]]


def _taken(folder: Path, content: str) -> InputError:
    return InputError(f"{folder} already holds {content}. Delete it, or choose another --name.")


@contextlib.contextmanager
def _claimed(folder: Path) -> Iterator[Journal]:
    """Locks a folder that is new or ours, and removes it again if nothing was begun in it."""
    journal = Journal(folder)
    ours = journal.begun or (folder / reports.REPORT_FILE).exists()
    if folder.is_dir() and not ours and set(os.listdir(folder)) - {journals.FOLDER, _LOCK_FILE}:
        raise _taken(folder, "files that this command did not write")
    files.ensure_writable(folder, "--records_root_dir")
    with files.locked(folder):
        files.remove_unfinished(folder)
        journal.folder.mkdir(exist_ok=True)
        try:
            yield journal
        finally:
            if (folder / SPEC_FILE).exists() or not journal.begun:
                journal.remove()
                with contextlib.suppress(OSError):  # Windows cannot delete a lock that is held.
                    (folder / _LOCK_FILE).unlink(missing_ok=True)
                    folder.rmdir()


def _finished(folder: Path, fingerprint: str) -> DatasetSpec:
    report = reports.read(folder)
    if report.get("fingerprint") != fingerprint:
        raise _taken(folder, "a conversion of other files or with other flags")
    try:
        spec = ClassStore(folder).spec
    except InputError as error:
        raise InputError(f"{error}\nTo convert it again, first delete {folder}.") from None
    with files.fields_of(folder / reports.REPORT_FILE):
        reports.warn(report, spec, folder)
    log.info("%s is already converted. To convert it again, first delete it.", folder)
    return spec


def _write_missing(options: Options, tasks: Sequence[Task], journal: Journal) -> list[Written]:
    missing = [task for task in tasks if not journal.load(task.class_id, task.fingerprint)]
    if len(missing) < len(tasks):
        log.info("Continuing: %d of %d classes are done.", len(tasks) - len(missing), len(tasks))
    total = sum(len(task.images) for task in tasks)
    sizes = [len(task.images) for task in missing]
    done = total - sum(sizes)
    with console.progress(f"Converting {options.name}", total, "image", initial=done) as bar:
        pool.run(functools.partial(write, journal), missing, sizes, options.workers, bar)
    written = [journal.load(task.class_id, task.fingerprint) for task in tasks]
    if None in written:
        raise InputError(f"{options.folder} changed while it was written. Run the command again.")
    return list(filter(None, written))
