"""Merges the labels of `--support` into the store, against what that table or folder said before.

An edit is taken, an untouched row changes nothing, and a row that both sides changed is a conflict.
"""

import collections
import dataclasses
import secrets
from collections.abc import Mapping, Sequence

from scone_tf.items import item as items
from scone_tf.items.item import NO_CLASS, Item
from scone_tf.review.store import ACCEPTED, IMPORTED, NONE, Choice, Label, Store
from scone_tf.system import console
from scone_tf.system.console import log

EXPORT_COLUMN = "export"  # Names the export that a row comes from, which is its ancestor.

_FORMAT_1 = ""  # That format kept the last import only, and not its source.


@dataclasses.dataclass(frozen=True)
class Import:
    """What one import did.

    Attributes:
        action: Its id, by which it is undone.
        before: For each image that it changed, the earlier label.
        conflicts: How many images it left for the person to decide.
    """

    source: str
    action: str
    change: int | None
    before: dict[str, int | None]
    conflicts: int
    new_classes: list[str]

    def __str__(self) -> str:
        source = console.printable(self.source)
        if self.change is None:
            return f"{source} has no label that is new."
        new = sum(label is None for label in self.before.values())
        text = f"From {source}: {new:,} new labels, and {len(self.before) - new:,} changed."
        if self.new_classes:
            text += f" New classes: {console.some(self.new_classes)}."
        if self.conflicts:
            text += f" Labels that differ from yours in the app, and wait: {self.conflicts:,}."
        return text


def name_of(label: object) -> str | None:
    """A label as `Store.copies` has it."""
    if label is None:
        return None
    if label is NO_CLASS:
        return ""
    return str(label).encode(errors="backslashreplace").decode()  # A folder's name is any bytes.


def one_for_each_image(store: Store, rows: Sequence[Item]) -> dict[str, Item]:
    """Of equal files whose labels differ, the edited row counts. Without one, none does."""
    copies, by_image = store.copies(), collections.defaultdict(list)
    for row in rows:
        if row.id:
            by_image[row.id].append(row)
    found, disputed = {}, []
    for image, same in by_image.items():
        exported = copies.get(same[0].columns.get(EXPORT_COLUMN) or "?", {}).get(image)
        same = [row for row in same if name_of(row.label) != exported] or same
        if len({row.label for row in same}) == 1:
            found[image] = same[0]
        else:
            disputed.append(" = ".join(f"{row.name} ({str(row.label)!r})" for row in same[:3]))
    if disputed:
        log.warning(
            "Pictures with two labels are not imported until you keep only one: %s.",
            console.printable(console.some(disputed, 3)),
        )
    return found


def merge(store: Store, source: str, rows: Mapping[str, Item]) -> Import:
    """Takes the rows, by their images' ids. One without a label was cleared, or never had one."""
    copies, numbers = store.copies(), store.names()

    def meaning(name: str | None) -> int | None:
        return NONE if name == "" else numbers.get(name or "")

    choices, conflicts = {}, {}
    seen: dict[str, dict[str, str | None]] = {}
    for image, row in rows.items():
        theirs, decision = name_of(row.label), store.decisions.get(image)
        ours = store.labels.get(image)
        export = row.columns.get(EXPORT_COLUMN, "")
        own_copy = f"{source}#{export}"
        if copies.get(own_copy, {}).get(image) != theirs:
            seen.setdefault(own_copy, {})[image] = theirs

        if image in copies.get(own_copy, {}) or (export and export in copies):
            known = copies[own_copy] if image in copies.get(own_copy, {}) else copies[export]
            is_edited = theirs != known.get(image)
            is_ours_untouched = ours == meaning(known.get(image))
        else:  # Its ancestor is unknown, so it may be any label that has been outside the app.
            earlier = [copy[image] for copy in copies.values() if image in copy]
            is_edited = theirs is not None and theirs not in earlier
            is_ours_untouched = decision is None
            if image in copies.get(_FORMAT_1, {}):
                is_ours_untouched = ours == meaning(copies[_FORMAT_1][image])

        target: Label = theirs if meaning(theirs) is None else meaning(theirs)
        why = ACCEPTED if row.labelled_by == items.ACCEPTED else IMPORTED
        if not is_edited or (why == ACCEPTED and decision):
            continue
        replaces_guess = decision is not None and decision.why == ACCEPTED
        if replaces_guess or (target != ours and is_ours_untouched):
            choices[image] = Choice(ours, target, why)
        elif target != ours:
            conflicts[image] = theirs

    changed_first = sorted(choices, key=lambda image: image not in store.labels)
    before = {image: store.labels.get(image) for image in changed_first}
    new_classes = sorted({x.target for x in choices.values() if isinstance(x.target, str)})
    in_order = dict(sorted(choices.items(), key=lambda pair: str(pair[1].target)))  # For digits.
    action = secrets.token_hex(16)
    change = store.take(action, in_order, conflicts, seen).change
    return Import(source, action, change, before, len(conflicts), new_classes)
