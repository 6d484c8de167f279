"""People's own images: class folders, train/val/test folders of them, tables, or boxes."""

import collections
import contextlib
import functools
import hashlib
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from scone_tf.core.errors import InputError
from scone_tf.core.reading import Reading
from scone_tf.data.spec import SPLITS
from scone_tf.images import intake
from scone_tf.items import digests, names, reader
from scone_tf.items.item import ACCEPTED, MODEL, Item, Items, Rejection
from scone_tf.system import console
from scone_tf.system.console import log

from .. import own_images, splits
from ..inputs import Files
from ..plan import Images, Options, Picture, Plan, assign


class _OwnFiles(Files):
    """A class's files, or the boxes in them."""

    def __init__(self, root: Path, items: Sequence[Item], reading: Reading, side: int) -> None:
        super().__init__(root, (_relative(item.source, root) for item in items))
        self._boxes = [item.box for item in items] if any(item.box for item in items) else []
        self._reading, self._side = reading, side

    def read(self) -> Iterator[Picture | Rejection]:
        for position, result in enumerate(super().read()):
            box = self._boxes[position] if self._boxes else None
            yield result._replace(origin=f"{result.origin} [{box}]") if box else result

    def fingerprint(self) -> str:
        of_files = super().fingerprint()
        if not self._boxes:
            return of_files
        return hashlib.sha256(" ".join(map(str, [of_files, *self._boxes])).encode()).hexdigest()

    def _convert(self, position: int, data: bytes) -> intake.Prepared:
        box = self._boxes[position] if self._boxes else None
        return own_images.encode(self._reading, self._side, data, box)


def _relative(path: str, root: Path) -> str:
    place, start = os.path.abspath(path), os.path.join(os.path.abspath(root), "")
    return place.removeprefix(start).replace(os.sep, "/")


def plan(options: Options) -> Plan:
    root, listed = options.data_root, _read(options)
    keeps_splits = _keeps_splits(options, listed.examples())
    examples, disputed = _without_disputed(listed.examples(), root)
    rejected = listed.rejected + disputed
    listing: dict[tuple[str, str], list[Item]] = collections.defaultdict(list)
    for item in examples:
        listing[str(item.split) if keeps_splits else "", item.label].append(item)
    everything = (item.source for key in sorted(listing) for item in listing[key])
    reading = own_images.settled(options, dict.fromkeys(everything))
    found: dict[str, dict[str, Images]] = collections.defaultdict(dict)
    dropped = []
    for (split, name), items in sorted(listing.items()):
        if not options.labelled[0].path.is_dir():  # A table's order is no part of its content.
            items.sort(key=lambda item: (item.path, item.box or ()))
        images, failures = _OwnFiles(root, items, reading, options.shorter_side), []
        for result in images.read():
            if isinstance(result, Picture):
                found[split][name] = images
                break
            failures.append(result)
        else:
            dropped.append(repr(name))
            rejected += failures
    if not found:
        example = f" ({rejected[0].origin}: {rejected[0].reason})" if rejected else ""
        raise InputError(
            f"{root} has no class with a readable image{example}. Put each class's images in a "
            "folder of its own below --data_root, or list their paths and labels with --csv."
        )
    if dropped:
        log.warning("Classes without a readable image are left out: %s.", console.some(dropped, 50))
    if sum(map(len, found.values())) == 1:
        log.warning(
            "There is only one class, and episodes need two. If its subfolders are the classes, "
            "delete %s and add --class_level=2.",
            options.folder,
        )
    if keeps_splits:
        classes = [list(found[split].items()) for split in SPLITS]
    else:
        classes = assign(found[""], splits.of_own_classes(options, list(found[""])))
    accepted = [_relative(item.name, root) for item in examples if item.labelled_by == ACCEPTED]
    return Plan(classes, rejected=rejected, own_images=True, reading=reading, accepted=accepted)


def _read(options: Options) -> Items:
    found = Items()
    for table in options.labelled:
        found.extend(
            reader.read(table, accept_guesses=options.accept_guesses, root=options.csv_root)
        )
    if len(options.labelled) > 1:
        reader.settle(found)
        classes = {item.label for item in found.examples()}
        found.warnings += [
            x for x in names.doubts(sorted(classes), classes) if x not in found.warnings
        ]
    Items(notes=found.notes, warnings=found.warnings).tell()  # The report lists the rejected.
    if not found.examples() and any(item.labelled_by == MODEL for item in found):
        raise InputError(
            "All labels are a model's guesses, and records would pass them off as facts. Correct "
            "and confirm some, or add --accept_guesses."
        )
    return found


def _keeps_splits(options: Options, examples: Sequence[Item]) -> bool:
    """Whether the given splits stand. They do if they divide the classes, and no size is set."""
    given = {(item.label, item.split) for item in examples}
    if any(size is not None for size in options.split_sizes) or not any(x for _, x in given):
        return False
    if not all(split for _, split in given):
        raise InputError(
            "Only some of the images have a split. Add a column `split` to the other tables, or "
            "divide the classes anew with --test_classes=N."
        )
    counts = collections.Counter(label for label, _ in given)
    if shared := sorted(repr(label) for label, count in counts.items() if count > 1):
        log.warning(
            "Some classes are in more than one split: %s. A few-shot test needs classes that "
            "training has not seen, so the images are pooled and the classes are split anew.",
            console.some(shared),
        )
    return not shared


def _without_disputed(examples: Sequence[Item], root: Path) -> tuple[list[Item], list[Rejection]]:
    """Leaves out each image that has two labels. Only files of equal size are read for that."""
    by_size = collections.defaultdict(list)
    for item in examples:
        with contextlib.suppress(OSError):  # Converting reports it.
            by_size[os.path.getsize(item.source), item.box].append(item)
    digest_of = functools.cache(digests.of_file)
    equal = collections.defaultdict(list)
    for (size, box), items in by_size.items():
        if size and len({item.label for item in items}) > 1:
            for item in items:
                equal[digest_of(item.source) or item.path, box].append(item)
    reasons = {}
    for items in equal.values():
        by_label = {item.label: item for item in items}
        for item in items if len(by_label) > 1 else ():
            other = next(each for label, each in by_label.items() if label != item.label)
            reasons[item] = (
                f"it is labelled {item.label!r}, and its copy {_relative(other.name, root)} "
                f"{other.label!r}; keep one of them"
            )
    rejected = [Rejection(_relative(item.name, root), reason) for item, reason in reasons.items()]
    return [item for item in examples if item not in reasons], rejected
