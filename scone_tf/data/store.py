"""Random access to a source's records by class and position."""

import contextlib
import functools
import hashlib
import os
import shlex
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np
import platformdirs

from scone_tf.core.errors import InputError, suggestion
from scone_tf.core.origin import builtin_reading
from scone_tf.core.reading import Reading
from scone_tf.data import records
from scone_tf.data.index import INDEX_FILE, Index, open_index, write_index
from scone_tf.data.spec import FILE_PATTERN, SPEC_FILE, read_spec
from scone_tf.system import console, files

CONVERSION_FILE = "conversion.json"
MAX_CONVERSION_BYTES = 2 << 30  # It names every one of a user's images.
_HASHED_BYTES = 1 << 16


class ClassStore:
    """One folder of records. It keeps no file open between reads, and is safe across threads.

    Opening checks every file's size and count against the index and the spec. A record's checksum
    is checked when it is read.

    Attributes:
        identity: Text that changes when the folder moves or one of its records is written.
        bytes_per_image: The mean size of a record.
    """

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.name = folder.name
        self.spec = read_spec(folder / SPEC_FILE)
        stats = [self._stat(class_id) for class_id in range(len(self.spec.images_per_class))]
        sizes = [stat.st_size for stat in stats]
        self.identity = repr((os.fsencode(folder.resolve()), [s.st_mtime_ns for s in stats]))
        self.bytes_per_image = sum(sizes) / max(sum(self.spec.images_per_class), 1)
        self._index = self._find_or_build_index(sizes)

    @functools.cached_property
    def reading(self) -> Reading:
        """How the conversion turned files into these pixels, under whatever name it stored them."""
        path = self.folder / CONVERSION_FILE
        report = files.read_json(path, MAX_CONVERSION_BYTES) if path.exists() else {}
        with files.fields_of(path):
            if "reading" in report:
                return Reading.upgrade(report["reading"])
            return builtin_reading(report.get("source", self.spec.name))

    @functools.cached_property
    def pixels_id(self) -> str:
        """A digest of the images that a copy shares, where `spec.fingerprint` has only the counts.

        It covers each class file's size and last 64 KiB, since reading all could take hours.
        """
        digest = hashlib.sha256()
        for class_id in range(len(self.spec.images_per_class)):
            size = self._stat(class_id).st_size
            with open(self.path(class_id), "rb") as file:
                file.seek(max(size - _HASHED_BYTES, 0))
                digest.update(size.to_bytes(8, "little") + file.read())
        return digest.hexdigest()[:16]

    def path(self, class_id: int) -> Path:
        return self.folder / FILE_PATTERN.format(class_id)

    def examples(self, class_ids: Iterable[int], positions: Iterable[int]) -> list[bytes]:
        """Reads serialised Examples. Neighbours of one class share an open file."""
        examples = []
        current = None
        with (
            files.opened_for_seeking(self._index.path) as index,
            contextlib.ExitStack() as class_file,
        ):
            for class_id, position in zip(class_ids, positions, strict=True):
                if not 0 <= position < self.spec.images_per_class[class_id]:
                    raise IndexError(f"Class {class_id} of {self.name} has no record {position}.")
                start, stop = self._index.bounds(index, class_id, position)
                try:
                    if class_id != current:
                        class_file.close()
                        name = f"{self.folder}/{FILE_PATTERN.format(class_id)}"
                        descriptor, current = (
                            class_file.enter_context(files.opened_for_seeking(name)),
                            class_id,
                        )
                    examples.append(records.read_example(descriptor, start, stop))
                except (ValueError, OSError) as error:
                    raise records.damaged(self.path(class_id), position, start, error) from None
        return examples

    def image(self, class_id: int, position: int) -> bytes:
        """Reads one encoded image."""
        (example,) = self.examples([class_id], [position])
        try:
            return records.example_image(example)
        except ValueError as error:
            raise self.damaged(class_id, position, error) from None

    def damaged(self, class_id: int, position: int, cause: object) -> InputError:
        with files.opened_for_seeking(self._index.path) as index:
            start, _ = self._index.bounds(index, class_id, position)
        return records.damaged(self.path(class_id), position, start, cause)

    def _find_or_build_index(self, sizes: Sequence[int]) -> Index:
        counts = self.spec.images_per_class
        cache = platformdirs.user_cache_path("scone_tf") / "indexes"
        cached = cache / f"{hashlib.sha256(self.identity.encode()).hexdigest()[:32]}.index"
        for path in (self.folder / INDEX_FILE, cached):
            if index := open_index(path, counts, sizes):
                return index
        # Root may write anywhere, but a folder without write bits is still meant to stay as it is.
        if os.access(self.folder, os.W_OK) and self.folder.stat().st_mode & 0o222:
            path = self.folder / INDEX_FILE
        else:
            path = cached
            files.ensure_writable(cache, "cache folder with $XDG_CACHE_HOME")
        write_index(path, counts, sizes, self._scan_classes())
        index = open_index(path, counts, sizes)
        assert index is not None
        return index

    def _stat(self, class_id: int) -> os.stat_result:
        try:
            return self.path(class_id).stat()
        except FileNotFoundError:
            raise InputError(
                f"{self.path(class_id)} (class {self.spec.class_names[class_id]!r}) is missing. "
                "Restore the file, or convert the source again."
            ) from None

    def _scan_classes(self) -> Iterator[np.ndarray]:
        counts = self.spec.images_per_class
        with console.progress(f"Indexing {self.name}", sum(counts), "image", leave=False) as bar:
            for class_id, count in enumerate(counts):
                offsets = records.scan(self.path(class_id))
                if len(offsets) - 1 != count:
                    raise InputError(
                        f"{self.path(class_id)} (class {self.spec.class_names[class_id]!r}) holds "
                        f"{len(offsets) - 1} records, but {SPEC_FILE} says {count}. Restore the "
                        "file, correct the count, or convert the source again."
                    )
                bar.update(count)
                yield offsets


class MissingSources(InputError):
    """The records lack some of a recipe's sources.

    Attributes:
        flags: Name -> value of the flags with which the run can do without them.
    """

    def __init__(self, message: str, flags: Mapping[str, str]) -> None:
        self.message, self.flags = message, flags
        listed = shlex.join(f"--{name}={value}" for name, value in flags.items())
        super().__init__(f"{message}\nTo run without them, pass {listed}")


def list_sources(root: Path) -> list[str]:
    """The folders under `root` that hold a finished conversion."""
    if not root.is_dir():
        raise InputError(
            f"The records folder {root} does not exist. Check --records_root_dir, or convert a "
            "source into it with `python -m scone_tf.data_prep`."
        )
    specs = (*root.glob(f"*/{SPEC_FILE}"), *root.glob("*/dataset_spec.pkl"))
    return sorted({spec.parent.name for spec in specs})


def open_sources(root: Path, names: Sequence[str]) -> dict[str, ClassStore]:
    """Opens each named source once, after checking that all of them are there."""
    present = list_sources(root)
    missing = [name for name in dict.fromkeys(names) if name not in present]
    if missing:
        raise InputError(_describe_missing(root, missing, present))
    return {name: ClassStore(root / name) for name in dict.fromkeys(names)}


def _describe_missing(root: Path, missing: list[str], present: list[str]) -> str:
    lines = [
        f"{root / name} has no {SPEC_FILE}, so it is not a finished conversion. "
        "Run `python -m scone_tf.data_prep` for it; that continues where it stopped."
        for name in missing
        if (root / name).is_dir()
    ]
    if absent := [name for name in missing if not (root / name).is_dir()]:
        holds = f"It holds {console.some(present, 12)}." if present else "It holds no source."
        if (root / SPEC_FILE).exists():
            holds = "It is itself a source: pass its parent as --records_root_dir."
        lines += [
            f"{root} has no source {', '.join(map(repr, absent))}. {holds}"
            f"{suggestion(absent[0], present)}",
            "Name other sources, or convert the missing ones with `python -m scone_tf.data_prep`.",
        ]
    return "\n".join(lines)
