"""The one reader of a user's images and labels: folders, tables, and other tools' exports."""

import dataclasses
import functools
import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from absl import flags

from scone_tf.core.errors import InputError, check_integer, check_number
from scone_tf.images import file_kinds
from scone_tf.items import class_folders, detections, label_table, listing, names
from scone_tf.items.item import ACCEPTED, MODEL, NO_CLASS, PERSON, Item, Items
from scone_tf.items.label_table import MIN_CONFIDENCE, LabelTable
from scone_tf.items.table_text import IMAGE_NAME
from scone_tf.system import console, files

_LAYOUT = (
    "Put each class's images in a folder of its own, as in examples/cat/1.jpg, or give a table of "
    "paths and labels."
)
_TABLE_ENDINGS = (".csv", ".tsv", ".txt", ".json", ".jsonl", ".xlsx", ".yaml", ".yml")
_RANKS = {PERSON: 3, ACCEPTED: 2, MODEL: 1, None: 0}


def define_flags(values: flags.FlagValues) -> None:
    own: dict[str, Any] = {"flag_values": values}
    flags.DEFINE_string(
        "encoding", None, "The encoding of a table of labels, such as cp1251 or gbk.", **own
    )
    flags.DEFINE_string(
        "label_column", None, "The heading or number of a table's column of labels.", **own
    )
    flags.DEFINE_integer(
        "class_level",
        None,
        "How deep the class folders lie: 2 for examples/birds/wren/1.jpg.",
        **own,
    )
    flags.DEFINE_bool(
        "accept_guesses",
        False,
        "Also learn from a model's labels. They are marked `accepted`.",
        **own,
    )
    flags.DEFINE_float(
        "min_confidence", MIN_CONFIDENCE, "A detector's boxes below this are left out.", **own
    )


def support_of(values: flags.FlagValues) -> LabelTable | None:
    """What --support names, with the flags that say how to read it."""
    return (
        table_of(values, files.user_path(values.support, "--support")) if values.support else None
    )


def query_of(values: flags.FlagValues) -> LabelTable | None:
    """What --query names, with the flags that say how to read it."""
    if not values.query:
        return None
    path = files.user_path(values.query, "--query")
    return LabelTable(path, values.encoding, min_confidence=values.min_confidence)


def table_of(values: flags.FlagValues, path: Path) -> LabelTable:
    return LabelTable(
        path, values.encoding, values.label_column, values.class_level, values.min_confidence
    )


def is_table(path: str | os.PathLike) -> bool:
    return os.path.isfile(os.path.expanduser(path))


def read(
    source: str | os.PathLike,
    *,
    classes: Sequence[Any] = (),
    accept_guesses: bool = False,
    root: Path | None = None,
    pile: Iterable[Item] = (),
) -> Items:
    """The images of class folders, a table or a file of boxes, each once, with who labelled it.

    Args:
        classes: Those of an existing classifier. A label that another program has rewritten is
            matched to them, and each new class is named.
        accept_guesses: Mark the model's labels as `ACCEPTED`, which makes them examples.
        root: The folder of a table's images. By default it is the table's, or the current one.
        pile: The images to label. A row of ours finds its file among them after a renaming.
    """
    table, classes = _checked(source, _LAYOUT), list(classes)
    if IMAGE_NAME.search(table.path.name) and not table.path.is_dir():
        raise InputError(f"{table} is a file of one image. {_LAYOUT}")
    if table.label_column and table.path.is_dir():
        raise InputError(f"--label_column is for a table, but {table} is a folder.")
    if table.class_level and not table.path.is_dir():
        raise InputError(f"--class_level is for a folder, but {table} is a file.")
    if detections.holds_boxes(table.path):
        found = detections.read(table, root, classes)
    elif table.path.is_dir():
        found = class_folders.read(table, classes)
    else:
        paths = [item.path for item in pile if item.path]
        found = label_table.read(table, root, classes, uses_guesses=accept_guesses, pile=paths)
    settle(found)
    if accept_guesses:
        found.items = [_accepted(item) for item in found]
    _describe(found, table, classes)
    return found


def rows(table: str | os.PathLike, *, classes: Sequence[Any] = ()) -> Items:
    """A table's rows as they stand, with all further cells. No image's file is looked for.

    An item's `digest` is only the start that the table holds, as `digests.short` gives it.
    """
    return label_table.read_unresolved(_checked(table, "Check the path."), list(classes))


def queries(source: str | os.PathLike, ignored: Iterable[Path] = ()) -> Items:
    """Items without labels: an image, a table's rows, a detector's boxes, or a folder's files.

    Args:
        ignored: Files to leave out of a folder, such as the job's own outputs.
    """
    table = _checked(source, "Give an image, a folder of images, or a table of them.")
    path = table.path
    if detections.holds_boxes(path):
        found = detections.read(table, labelled=False)
    elif path.is_dir():
        found = _files_below(path, ignored)
    elif path.suffix.lower() in _TABLE_ENDINGS:
        found = label_table.read(table, labelled=False)
    else:
        found = Items([Item(str(path))])
    if not path.is_dir():
        settle(found)
    if not found.items:
        causes = [f"{origin}: {reason}." for origin, reason in found.rejected[:1]] + found.notes
        raise InputError(
            " ".join([f"{path} holds no images to label.", *causes, "Check its path."])
        )
    return found


def _checked(source: str | os.PathLike, remedy: str) -> LabelTable:
    """The folder or file that a user named, with the settings for reading it."""
    path = files.user_path(source, "the path")
    if not path.exists():
        raise InputError(f"{path} does not exist. {remedy}")
    if file_kinds.is_archive(path):
        raise InputError(f"{path} is an archive. Unpack it, and name the folder.")
    if not isinstance(source, LabelTable):
        return LabelTable(path)
    check_number("min_confidence", source.min_confidence, 0, 1)
    if source.class_level is not None:
        check_integer("class_level", source.class_level, 1, 20)
    return dataclasses.replace(source, path=path)


def _files_below(folder: Path, ignored: Iterable[Path]) -> Items:
    ignored, programs = list(ignored), list[Path]()
    ignored_names, ignored_files = {x.name for x in ignored}, {x.resolve() for x in ignored}
    paths = sorted(
        str(file)
        for file in listing.list_files(folder, skipped=programs)
        if file.name not in ignored_names or file.resolve() not in ignored_files
    )
    return Items([Item(path) for path in paths], listing.notes_on(programs))


def settle(found: Items) -> None:
    """Keeps one item for each file or box. If people gave it two labels, it has none."""
    kept: dict[tuple, Item] = {}
    disputed: dict[tuple, list[Any]] = {}
    repeats, place = 0, functools.lru_cache(16)(os.path.normpath)  # Boxes share their file's.
    for item in found:
        key = (place(item.path or ""), item.box)
        earlier = kept.setdefault(key, item)
        if earlier is item:
            continue
        if _RANKS[item.labelled_by] > _RANKS[earlier.labelled_by]:
            kept[key] = item
            disputed.pop(key, None)
        elif item.labelled_by == earlier.labelled_by and item.label != earlier.label:
            disputed.setdefault(key, [earlier.label]).append(item.label)
        elif item.split != earlier.split and item.label is not None:
            disputed.setdefault(key, [f"{earlier.label} in {earlier.split}"])
            disputed[key].append(f"{item.label} in {item.split}")
        else:
            repeats += 1
    for key in disputed:
        kept[key] = dataclasses.replace(kept[key], label=None, labelled_by=None)
    found.items = list(kept.values())
    if repeats:
        found.notes.append(f"Rows that repeat an earlier one count once ({repeats:,}).")
    if disputed:
        cases = [
            f"{kept[key].name} ({' and '.join(dict.fromkeys(repr(str(x)) for x in given))})"
            for key, given in disputed.items()
        ]
        found.warnings.append(
            "An image with two labels is no example until you settle on one: "
            f"{console.some(cases, 20)}."
        )


def _accepted(item: Item) -> Item:
    if item.labelled_by != MODEL or item.label is NO_CLASS:
        return item
    return dataclasses.replace(item, labelled_by=ACCEPTED)


def _describe(found: Items, table: LabelTable, classes: Sequence[Any]) -> None:
    """Names the classes, and counts what is no example."""
    named = sorted({str(item.label) for item in found if item.is_example})
    if named:
        found.notes.append(
            f"The classes in {table} are {console.some(list(map(repr, named)), 30)}."
        )
    known = set(map(str, classes))
    if classes and (new := [repr(name) for name in named if name not in known]):
        found.warnings.append(
            f"New classes, which the classifier did not have: {console.some(new, 30)}."
        )
    found.warnings += names.doubts(sorted(known.union(named)), among=set(named))
    if unlabelled := sum(item.label is None for item in found):
        found.notes.append(f"Images without a label are no examples ({unlabelled:,}).")
    if guesses := sum(item.labelled_by == MODEL for item in found):
        found.notes.append(
            f"A model's labels are no examples ({guesses:,}). To confirm a row, set its "
            "labelled_by to person. To learn from all of them unseen, add --accept_guesses."
        )
