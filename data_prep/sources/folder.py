"""People's own images: class folders, train/val/test folders of them, or a CSV of labels."""

import collections
import functools
import os
from collections.abc import Mapping, Sequence

from scone_tf.core.errors import InputError
from scone_tf.data.spec import SPLITS
from scone_tf.items import class_folders, label_table
from scone_tf.items.label_table import Labelled, LabelTable
from scone_tf.system import console
from scone_tf.system.console import log

from .. import own_images, splits
from ..inputs import Files
from ..plan import Images, Options, Picture, Plan, Rejection, assign

# The files of each class, by split and class name. The split is None if the user gave none.
Listing = Mapping[tuple[str | None, str], Sequence[str]]


def plan(options: Options) -> Plan:
    root = options.data_root
    listing, rejected = _list(options)
    everything = (os.path.join(root, path) for key in sorted(listing) for path in listing[key])
    reading = own_images.settled(options, everything)
    encode = functools.partial(own_images.encode, reading, options.shorter_side)
    found: dict[str | None, dict[str, Images]] = collections.defaultdict(dict)
    dropped = []
    for (split, name), paths in sorted(listing.items()):
        images, failures = Files(root, paths, encode), []
        for item in images.read():
            if isinstance(item, Picture):
                found[split][name] = images
                break
            failures.append(item)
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
            "delete %s and set --data_root to their parent.",
            options.folder,
        )
    if None in found:
        classes = assign(found[None], splits.of_own_classes(options, list(found[None])))
    else:
        classes = [list(found[split].items()) for split in SPLITS]
        _check_given_splits(options, [name for split in classes for name, _ in split])
    return Plan(classes, rejected=rejected, own_images=True, reading=reading)


def _list(options: Options) -> tuple[Listing, list[Rejection]]:
    found, empty = Labelled(options.data_root), list[str]()
    for path in options.csv:
        table = LabelTable(path, options.encoding, options.label_column)
        listed = label_table.read(table, options.csv_root)
        if listed.is_predicted:  # Elsewhere `unknown` may well be a class.
            listed.drop_unknown()
        found.extend(listed)
    if not options.csv:
        found, empty = class_folders.read(options.data_root, options.encoding)
    found.tell()
    splits_given = {row.split is not None for row in found.rows}
    if len(splits_given) > 1 and not _resplits(options):
        raise InputError(
            "Only some of the tables have a column `split`. Add it to the others, or divide the "
            "classes anew with --test_classes=N."
        )
    listing: dict[tuple[str | None, str], list[str]] = collections.defaultdict(list)
    keeps_splits = not _resplits(options)
    for row in found.rows:
        listing[row.split if keeps_splits else None, row.label].append(row.path)
    if options.csv:
        listing = {key: sorted(set(paths)) for key, paths in listing.items()}
    if empty:
        log.warning("Empty class folders are left out: %s.", console.some(list(map(repr, empty))))
    return listing, found.rejected


def _resplits(options: Options) -> bool:
    """Split sizes ask for a new division of the classes, whatever the layout says."""
    return any(size is not None for size in options.split_sizes)


def _check_given_splits(options: Options, names: Sequence[str]) -> None:
    if repeated := [repr(name) for name, n in collections.Counter(names).items() if n > 1]:
        log.warning(
            "Some classes are in more than one split: %s. They are kept as laid out, but testing "
            "on classes seen in training overstates few-shot accuracy. To pool their images and "
            "split by class instead, delete %s and convert with --test_classes=N.",
            console.some(repeated), options.folder,
        )  # fmt: skip
