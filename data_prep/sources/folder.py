"""People's own images: class folders, train/val/test folders of them, or a CSV of labels."""

import collections
import functools
import os
from collections.abc import Mapping, Sequence

from scone_tf.core.errors import InputError
from scone_tf.data import intake
from scone_tf.data.listing import is_litter, is_system_folder, list_files
from scone_tf.data.spec import SPLITS
from scone_tf.system import console
from scone_tf.system.console import log

from .. import label_table, layout, splits
from ..inputs import Files
from ..plan import Images, Options, Picture, Plan, Rejection, assign

# The files of each class, by split and class name. The split is None if the user gave none.
Listing = Mapping[tuple[str | None, str], Sequence[str]]


def plan(options: Options) -> Plan:
    root = options.data_root
    listing, rejected = _from_table(options) if options.csv else _from_folders(options)
    encode = functools.partial(intake.prepare, shorter_side=options.shorter_side)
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
    return Plan(classes, rejected=rejected, own_images=True)


def _from_table(options: Options) -> tuple[Listing, list[Rejection]]:
    assert options.csv
    rows, rejected = label_table.read(options.csv, options.data_root, options.label_column)
    listing = collections.defaultdict(set)
    for row in rows:
        listing[None if _resplits(options) else row.split, row.label].add(row.path)
    return {key: sorted(paths) for key, paths in listing.items()}, rejected


def _from_folders(options: Options) -> tuple[Listing, list[Rejection]]:
    root = options.data_root
    parents: dict[str, str | None] = {"": None}
    names = layout.subfolders(root)
    named = {name: split for name in names if (split := splits.ALIASES.get(name.lower()))}
    # A class may be called `train`, but then it holds images and has other classes beside it.
    nested = [name for name in named if os.access(root / name, os.R_OK)]
    nested = [name for name in nested if layout.subfolders(root / name)]
    if nested and (len(named) == len(names) or len(nested) > 1):
        parents = {name: None if _resplits(options) else split for name, split in named.items()}
    listing: dict[tuple[str | None, str], list[str]] = collections.defaultdict(list)
    rejected = []
    for parent in dict.fromkeys(["", *parents]):
        for name in sorted(os.listdir(root / parent)):
            path = root / parent / name
            if not parent and name in parents:
                continue
            if is_litter(name):
                if os.path.isdir(path) and not is_system_folder(name):  # Say, `.22 rifle`.
                    reason = "it is named like a hidden folder or a backup; rename it to use it"
                    rejected.append(Rejection(str(path.relative_to(root)), reason))
            elif parent in parents and os.path.isdir(path):
                below = list_files(path, frozenset([root.resolve(), path.parent.resolve()]))
                listing[parents[parent], name] += [str(file.relative_to(root)) for file in below]
            else:
                where = "a class folder" if parent in parents else "a train, val or test folder"
                rejected.append(Rejection(str(path.relative_to(root)), f"it is not in {where}"))
    return listing, rejected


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
