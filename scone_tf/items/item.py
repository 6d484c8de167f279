"""The one record of an image, its label, and who gave that label."""

import dataclasses
import enum
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from scone_tf.core.box import Box
from scone_tf.system import console
from scone_tf.system.console import log

# Who gave a label: a person; the model; or the model, and a person chose to learn from it unseen.
PERSON, MODEL, ACCEPTED = "person", "model", "accepted"
UNKNOWN = "unknown"


class NoClass(enum.Enum):
    """The label of an image that belongs to no class. No name equals it, not even 'unknown'."""

    NO_CLASS = UNKNOWN

    def __str__(self) -> str:
        return UNKNOWN


NO_CLASS = NoClass.NO_CLASS


@dataclasses.dataclass(frozen=True, slots=True)
class Item:
    """An image, or a box in one, and all that is known about it.

    Attributes:
        path: Its file, as this process can open it; None for an `image` in memory.
        label: Its class, `NO_CLASS`, or None.
        labelled_by: `PERSON`, `MODEL` or `ACCEPTED`; None without a label.
        box: The part of the picture that is meant. None is all of it.
        group: Equal for images that are not independent, such as the frames of a burst.
        digest: The SHA-256 of the file or the image, once that has been read.
        split: 'train', 'valid' or 'test', if its folder or table says so.
        taken_at: When it was taken, in ISO 8601.
        columns: The other cells of its row in the user's table, by heading.
        image: A file's bytes, a PIL image or an array, in place of a `path`.
    """

    path: str | None = None
    label: Any = None
    labelled_by: str | None = None
    box: Box | None = None
    group: str | None = None
    digest: str | None = None
    split: str | None = None
    taken_at: str | None = None
    columns: Mapping[str, str] = dataclasses.field(default_factory=dict, compare=False)
    image: Any = dataclasses.field(default=None, repr=False, compare=False)

    @property
    def id(self) -> str | None:
        """Equal for the same part of the same content, wherever its file lies."""
        return f"{self.digest}:{self.box}" if self.digest and self.box else self.digest

    @property
    def name(self) -> str:
        """What a message calls it."""
        name = self.path or "an image in memory"
        return f"{name} [{self.box}]" if self.box else name

    @property
    def source(self) -> Any:
        """What `images.intake` reads."""
        return self.image if self.path is None else self.path

    @property
    def is_example(self) -> bool:
        """Whether a classifier may learn its class from it."""
        return self.labelled_by in (PERSON, ACCEPTED) and self.label is not NO_CLASS


class Rejection(NamedTuple):
    """A file, a box or a table's row that is left out."""

    origin: str
    reason: str


@dataclasses.dataclass
class Items:
    """The items of a folder or a table, and what their owner should be told about reading it."""

    items: list[Item] = dataclasses.field(default_factory=list)
    notes: list[str] = dataclasses.field(default_factory=list)
    warnings: list[str] = dataclasses.field(default_factory=list)
    rejected: list[Rejection] = dataclasses.field(default_factory=list)

    def __iter__(self) -> Iterator[Item]:
        return iter(self.items)

    def __len__(self) -> int:
        return len(self.items)

    def examples(self) -> list[Item]:
        return [item for item in self.items if item.is_example]

    def extend(self, other: "Items") -> None:
        self.items += other.items
        self.notes += other.notes
        self.warnings += other.warnings
        self.rejected += other.rejected

    def tell(self) -> None:
        for note in self.notes:
            log.info("%s", note)
        for warning in self.warnings:
            log.warning("%s", warning)
        if self.rejected:
            listed = console.some([f"{origin} ({reason})" for origin, reason in self.rejected])
            log.warning("Left out (%s): %s.", f"{len(self.rejected):,}", console.printable(listed))
