"""Meta-Dataset's `dataset_spec.json`, in its plain, bi-level and hierarchical kinds."""

import dataclasses
import hashlib
import itertools
import json
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from scone_tf.core.errors import InputError, check_choice
from scone_tf.data.hierarchy import Graph
from scone_tf.system import files

SPLITS = ("train", "valid", "test")
SPEC_FILE = "dataset_spec.json"
FILE_PATTERN = "{}.tfrecords"
_PLAIN = "DatasetSpecification"
_BILEVEL = "BiLevelDatasetSpecification"
_HIERARCHICAL = "HierarchicalDatasetSpecification"


@dataclasses.dataclass(frozen=True)
class DatasetSpec:
    """A source's classes. Ids run from 0 through the train, valid and test splits in turn.

    Attributes:
        name: The source's name.
        class_names: By class id.
        images_per_class: By class id.
        classes_per_split: In the order of `SPLITS`.
        superclasses: (name, class count) in class order, as for Omniglot's alphabets.
        graphs: A hierarchy for each split whose leaves are its class names, as for ImageNet.
    """

    name: str
    class_names: tuple[str, ...]
    images_per_class: tuple[int, ...]
    classes_per_split: tuple[int, ...]
    superclasses: tuple[tuple[str, int], ...] | None = None
    graphs: Mapping[str, Graph] | None = None

    def __post_init__(self) -> None:
        counts = (*self.images_per_class, *self.classes_per_split)
        if not all(type(count) is int and 0 <= count < 2**31 for count in counts):
            raise ValueError("a count is not a whole number of at least 0")
        names = (self.name, *self.class_names, *(name for name, _ in self.superclasses or ()))
        if not all(isinstance(name, str) for name in names):
            raise ValueError("a name is not text")
        if not len(self.class_names) == len(self.images_per_class) == sum(self.classes_per_split):
            raise ValueError(
                f"its splits hold {sum(self.classes_per_split)} classes, but it names "
                f"{len(self.class_names)} and counts the images of {len(self.images_per_class)}"
            )

    def classes(self, split: str) -> range:
        check_choice("split", split, SPLITS)
        position = SPLITS.index(split)
        start = sum(self.classes_per_split[:position])
        return range(start, start + self.classes_per_split[position])

    def superclass_members(self, split: str) -> list[tuple[str, range]]:
        """The name and the class ids of each superclass in a split."""
        pairs, classes = self.superclasses or (), self.classes(split)
        ends = itertools.accumulate(size for _, size in pairs)
        return [
            (name, range(end - size, end))
            for (name, size), end in zip(pairs, ends, strict=True)
            if end - size in classes
        ]

    def fingerprint(self) -> str:
        """Changes with anything that changes the source's episodes or their names."""
        content = self.to_json("") | {"name": ""}
        return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()[:16]

    def to_json(self, path: str) -> dict[str, Any]:
        """Upstream's form exactly, since its loader refuses other keys."""
        content: dict[str, Any] = {
            "__class__": _PLAIN,
            "name": self.name,
            "path": path,
            "file_pattern": FILE_PATTERN,
            "class_names": _by_id(self.class_names),
            "images_per_class": _by_id(self.images_per_class),
        }
        if self.graphs is not None:
            images = dict(zip(self.class_names, self.images_per_class, strict=True))
            return content | {
                "__class__": _HIERARCHICAL,
                "split_subgraphs": _by_split(self.graphs[split].to_json() for split in SPLITS),
                "images_per_class": _by_split(
                    {
                        node: sum(images[leaf] for leaf in span)
                        for node, span in self.graphs[split].spans().items()
                    }
                    for split in SPLITS
                ),
            }
        if self.superclasses is not None:
            return content | {
                "__class__": _BILEVEL,
                "superclasses_per_split": _by_split(
                    len(self.superclass_members(split)) for split in SPLITS
                ),
                "classes_per_superclass": _by_id(size for _, size in self.superclasses),
                "superclass_names": _by_id(name for name, _ in self.superclasses),
            }
        return content | {"classes_per_split": _by_split(self.classes_per_split)}

    @classmethod
    def from_json(cls, content: dict[str, Any]) -> "DatasetSpec":
        kind, name = content["__class__"], content["name"]
        if content["file_pattern"] != FILE_PATTERN:
            raise ValueError(f"its file_pattern is not {FILE_PATTERN!r}")
        names = _from_ids(content["class_names"])
        if kind == _HIERARCHICAL:
            subgraphs = _from_splits(content["split_subgraphs"])
            graphs = dict(zip(SPLITS, map(Graph.from_json, subgraphs), strict=True))
            nodes = [node for graph in graphs.values() for node in graph.children]
            if len(set(nodes)) < len(nodes):
                raise ValueError("a node of the hierarchy is in two splits")
            leaves = [graph.leaves() for graph in graphs.values()]
            if tuple(itertools.chain(*leaves)) != names:
                raise ValueError("its class names are not the sorted leaves of its hierarchies")
            counts = _from_splits(content["images_per_class"])
            images = [n[leaf] for n, split in zip(counts, leaves, strict=True) for leaf in split]
            return cls(name, names, tuple(images), tuple(map(len, leaves)), graphs=graphs)
        per_class = _from_ids(content["images_per_class"])
        if kind == _PLAIN:
            return cls(name, names, per_class, _from_splits(content["classes_per_split"]))
        if kind != _BILEVEL:
            raise ValueError(f"its __class__ is {kind!r}, which is no kind of spec")
        sizes = _from_ids(content["classes_per_superclass"])
        bounds = [0, *itertools.accumulate(_from_splits(content["superclasses_per_split"]))]
        if bounds[-1] != len(sizes) or bounds != sorted(bounds) or min(sizes, default=1) < 1:
            raise ValueError("its counts of superclasses do not add up")
        per_split = tuple(sum(sizes[start:stop]) for start, stop in itertools.pairwise(bounds))
        superclasses = tuple(zip(_from_ids(content["superclass_names"]), sizes, strict=True))
        return cls(name, names, per_class, per_split, superclasses)


def _by_id(values: Iterable[Any]) -> dict[str, Any]:
    return {str(number): value for number, value in enumerate(values)}


def _from_ids(values: dict[str, Any]) -> tuple[Any, ...]:
    return tuple(values[str(number)] for number in range(len(values)))


def _by_split(values: Iterable[Any]) -> dict[str, Any]:
    return dict(zip(map(str.upper, SPLITS), values, strict=True))


def _from_splits(values: dict[str, Any]) -> tuple[Any, ...]:
    return tuple(values[split.upper()] for split in SPLITS)


def read_spec(path: Path) -> DatasetSpec:
    if not path.exists() and path.with_suffix(".pkl").exists():
        raise InputError(
            f"{path.parent} has only a pickled spec, and unpickling could run code. Let "
            f"Meta-Dataset's loader write {SPEC_FILE} (`convert_from_pkl`), or convert again."
        )
    content = files.read_json(path)
    with files.fields_of(path):
        return DatasetSpec.from_json(content)


def write_spec(folder: Path, spec: DatasetSpec) -> None:
    files.write_json(folder / SPEC_FILE, spec.to_json(str(folder)))
