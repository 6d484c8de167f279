"""What a source is asked for, and the plan of classes that it answers with."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, Protocol

from scone_tf.core.reading import Reading
from scone_tf.data.hierarchy import Graph
from scone_tf.data.spec import DatasetSpec
from scone_tf.images import intake
from scone_tf.images.notes import Note
from scone_tf.items.item import Rejection
from scone_tf.items.label_table import LabelTable


@dataclasses.dataclass(frozen=True)
class Options:
    """One conversion. The command's flags of the same names describe the fields."""

    source: str
    data_root: Path
    records_root: Path
    name: str
    splits_root: Path | None = None
    workers: int = 1
    download: bool = False
    split_sizes: tuple[int | None, ...] = (None, None, None)
    shorter_side: int = intake.SHORTER_SIDE
    labelled: tuple[LabelTable, ...] = ()  # The tables of --csv, or else the folder.
    accept_guesses: bool = False
    csv_root: Path | None = None  # --data_root, if the user gave it with --csv.
    label_column: str | None = None
    tfds_name: str | None = None
    reading: Reading = dataclasses.field(default_factory=Reading)
    earlier_reading: Reading | None = None  # What an earlier run of this conversion settled on.

    @property
    def folder(self) -> Path:
        return self.records_root / self.name


class Picture(NamedTuple):
    """An encoded image, ready for a record, and where it came from."""

    origin: str
    data: bytes
    notes: Sequence[Note] = ()


class Images(Protocol):
    """One class's images, not yet read. It is pickled to the worker that reads them."""

    def __len__(self) -> int: ...

    def read(self) -> Iterator[Picture | Rejection]: ...

    def fingerprint(self) -> str:
        """Changes when the input does."""


@dataclasses.dataclass(frozen=True)
class Plan:
    """A source's classes in id order.

    Attributes:
        splits: The (name, images) of each class of train, valid and test.
        superclasses: As in `DatasetSpec`.
        graphs: As in `DatasetSpec`.
        rejected: Input that belongs to no class.
        own_images: Record each image's origin and look for duplicates. The benchmark's sources
            are too large for that, and have to stay as they are anyway.
        reading: How the images become pictures, unless that is the benchmark's way.
        accepted: The images whose labels are a model's guesses that the user accepted.
    """

    splits: Sequence[Sequence[tuple[str, Images]]]
    superclasses: tuple[tuple[str, int], ...] | None = None
    graphs: Mapping[str, Graph] | None = None
    rejected: Sequence[Rejection] = ()
    own_images: bool = False
    reading: Reading | None = None
    accepted: Sequence[str] = ()

    @property
    def classes(self) -> list[tuple[str, Images]]:
        return [pair for split in self.splits for pair in split]

    def spec(self, name: str, counts: Sequence[int]) -> DatasetSpec:
        names = tuple(class_name for class_name, _ in self.classes)
        sizes = tuple(map(len, self.splits))
        return DatasetSpec(name, names, tuple(counts), sizes, self.superclasses, self.graphs)


def assign(
    images: Mapping[str, Images], splits: Sequence[Sequence[str]]
) -> list[list[tuple[str, Images]]]:
    """Puts each class's images beside its name in the splits."""
    return [[(name, images[name]) for name in split] for split in splits]
