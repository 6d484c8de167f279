"""A person's decisions: the classes, the labels, and the changes that led to them.

Labels belong to a file's content, so they follow it through renames. Every change says what it
expects to find, and leaves alone whatever another tab has changed since.
"""

import contextlib
import dataclasses
import json
import sqlite3
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from scone_tf.core.errors import InputError
from scone_tf.labelling.prediction import UNKNOWN
from scone_tf.system import files

FORMAT = 1
NONE = 0  # The label of an image that is of no class. Classes count from 1.
MAX_NAME_LENGTH = 200

_APPLICATION_ID = int.from_bytes(b"scon")
_SCHEMA = f"""
BEGIN;
CREATE TABLE classes (id INTEGER PRIMARY KEY AUTOINCREMENT, name TEXT NOT NULL UNIQUE);
CREATE TABLE labels (image TEXT PRIMARY KEY, class INTEGER NOT NULL);
CREATE TABLE upheld (image TEXT PRIMARY KEY, class INTEGER NOT NULL);
CREATE TABLE paths (image TEXT PRIMARY KEY, path BLOB NOT NULL);
CREATE TABLE imports (image TEXT PRIMARY KEY, name TEXT NOT NULL);
CREATE TABLE changes (id INTEGER PRIMARY KEY AUTOINCREMENT, edits TEXT NOT NULL);
PRAGMA application_id = {_APPLICATION_ID};
PRAGMA user_version = {FORMAT};
COMMIT;
"""


class Outcome(NamedTuple):
    """The change's number, or None if nothing changed, and the images changed and left alone."""

    change: int | None
    changed: int
    skipped: int = 0


@dataclasses.dataclass
class _Edits:
    """For each table, keys with their values before and after. None stands for absence."""

    classes: list[tuple[int, str | None, str | None]] = dataclasses.field(default_factory=list)
    labels: list[tuple[str, int | None, int | None]] = dataclasses.field(default_factory=list)
    upheld: list[tuple[str, int | None, int | None]] = dataclasses.field(default_factory=list)


class Store:
    """Each change is on the disk when its method returns. The caller keeps threads apart.

    Attributes:
        classes: The name of each class, by its number. Numbers are never used twice.
        labels: Each labelled image's class or `NONE`, by the image's digest.
        upheld: The labels that the person has confirmed a second time.
        paths: Where each image that ever had a label was last seen.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            self._database = sqlite3.connect(path, check_same_thread=False)
            self._prepare()
            self._load()
        except (sqlite3.Error, UnicodeDecodeError) as error:
            raise InputError(
                f"Cannot read the labels in {path}: {error}. Restore the file from a copy, or move "
                "it away to start afresh."
            ) from None

    def close(self) -> None:
        self._database.close()

    def find(self, name: str) -> int | None:
        """The class of this name, in any case."""
        wanted = _clean(name).casefold()
        return next((n for n, known in [*self.classes.items()] if known.casefold() == wanted), None)

    def label(
        self, seen: Mapping[str, int | None], target: int | str | None, paths: Mapping[str, bytes]
    ) -> Outcome:
        """Gives images a class by number or by name, which may be new; or `NONE`; or no label.

        Args:
            seen: Each image's label as the person saw it.
            paths: Each image's path.
        """
        with self._transaction():
            edits = _Edits()
            if isinstance(target, str):
                target = self._find_or_add(target, edits)
            return self._relabel(seen, dict.fromkeys(seen, target), paths, edits)

    def confirm(self, shown: Mapping[str, int], paths: Mapping[str, bytes]) -> Outcome:
        """Makes the labels that were `shown` the person's, and upholds those that already are."""
        upheld: list[tuple[str, int | None, int | None]] = [
            (image, self.upheld.get(image), label)
            for image, label in shown.items()
            if self.labels.get(image) == label != self.upheld.get(image)
        ]
        with self._transaction():
            return self._relabel(dict.fromkeys(shown), shown, paths, _Edits(upheld=upheld))

    def add_class(self, name: str) -> Outcome:
        self._check_free(_clean(name))
        with self._transaction():
            edits = _Edits()
            self._find_or_add(name, edits)
            return self._record(edits)

    def rename_class(self, number: int, name: str) -> Outcome:
        old, new = self._name(number), _clean(name)
        if new == old:
            return Outcome(None, 0)
        self._check_free(new, but=number)
        with self._transaction():
            return self._record(_Edits([(number, old, new)]))

    def remove_class(self, number: int, into: int | None = None) -> Outcome:
        """Moves the class's images `into` another, or takes their labels away."""
        name = self._name(number)
        if into is not None and self._name(into) == name:
            raise InputError("A class cannot be merged into itself. Choose another.")
        members = [image for image, label in self.labels.items() if label == number]
        with self._transaction():
            return self._record(
                _Edits([(number, name, None)], [(image, number, into) for image in members])
            )

    def undo(self, change: int) -> Outcome:
        """Takes back what is left of one change. The result is a change too, which can redo it."""
        row = self._database.execute("SELECT edits FROM changes WHERE id = ?", (change,)).fetchone()
        if row is None:
            raise InputError("That change is not in this project. Reload the page.")
        done = _Edits(**json.loads(row[0]))
        classes = [(n, new, old) for n, old, new in done.classes if self.classes.get(n) == new]
        for number, _, name in classes:
            if name is not None:
                self._check_free(name, but=number)
        present = {None, NONE, *self.classes, *(number for number, _, _ in classes)}
        labels = [
            (image, new, old)
            for image, old, new in done.labels
            if self.labels.get(image) == new and old in present
        ]
        in_use = set((self.labels | {image: label for image, _, label in labels}).values())
        classes = [edit for edit in classes if edit[2] is not None or edit[0] not in in_use]
        upheld = [(i, new, old) for i, old, new in done.upheld if self.upheld.get(i) == new]
        with self._transaction():
            outcome = self._record(_Edits(classes, labels, upheld))
        return outcome._replace(skipped=len(done.labels) - len(labels))

    def take_examples(self, names: Mapping[str, str], paths: Mapping[str, bytes]) -> Outcome:
        """Takes the labels of `--support` that are new or have changed there since the last time.

        So giving the same examples again does not overrule what was decided in the app.
        """
        earlier = dict(self._database.execute("SELECT image, name FROM imports"))
        with self._transaction():
            edits, targets = _Edits(), {}
            numbers = {name: NONE for name in names.values() if name.casefold() == UNKNOWN}
            for image, name in names.items():
                if earlier.get(image) != name and (image in earlier or image not in self.labels):
                    if name not in numbers:
                        numbers[name] = self._find_or_add(name, edits)
                    targets[image] = numbers[name]
            self._database.executemany("REPLACE INTO imports VALUES (?, ?)", names.items())
            seen = {image: self.labels.get(image) for image in targets}
            return self._relabel(seen, targets, paths, edits)

    def note_paths(self, paths: Mapping[str, bytes]) -> None:
        with self._transaction():
            self._write_paths(paths)

    def carry_over(self, successors: Mapping[str, str]) -> Outcome:
        """Passes labels on from files' earlier contents to their present ones."""
        moved = {
            old: new
            for old, new in successors.items()
            if new not in self.labels and old in self.labels
        }
        labels: list[tuple[str, int | None, int | None]] = []
        for old, new in moved.items():
            labels += [(new, None, self.labels[old]), (old, self.labels[old], None)]
        with self._transaction():
            self._write_paths({new: self.paths[old] for old, new in moved.items()})
            return self._record(_Edits(labels=labels))

    def _prepare(self) -> None:
        database = self._database
        database.execute("PRAGMA synchronous = EXTRA")
        if not database.execute("SELECT count(*) FROM sqlite_schema").fetchone()[0]:
            database.executescript(_SCHEMA)
        if database.execute("PRAGMA application_id").fetchone()[0] != _APPLICATION_ID:
            raise InputError(f"scone_tf did not write {self.path}. Choose another --project.")
        files.check_format(self.path, database.execute("PRAGMA user_version").fetchone()[0], FORMAT)
        if (verdict := database.execute("PRAGMA integrity_check(1)").fetchone()[0]) != "ok":
            raise sqlite3.DatabaseError(verdict)

    def _load(self) -> None:
        read = self._database.execute
        self.classes: dict[int, str] = dict(read("SELECT id, name FROM classes"))
        self.labels: dict[str, int] = dict(read("SELECT image, class FROM labels ORDER BY rowid"))
        self.upheld: dict[str, int] = dict(read("SELECT image, class FROM upheld"))
        self.paths: dict[str, bytes] = dict(read("SELECT image, path FROM paths"))
        if set(self.labels.values()) - {NONE, *self.classes} or self.labels.keys() - self.paths:
            raise sqlite3.DatabaseError("a label lacks its class or its path")

    @contextlib.contextmanager
    def _transaction(self) -> Iterator[None]:
        """Keeps what is in memory equal to what is on the disk, also when writing fails."""
        before = dict(self.classes), dict(self.labels), dict(self.upheld), dict(self.paths)
        try:
            with self._database:
                yield
        except BaseException as error:
            self.classes, self.labels, self.upheld, self.paths = before
            if isinstance(error, sqlite3.Error):
                raise InputError(
                    f"Nothing was changed, because {self.path} cannot be written: {error}. Check "
                    "the disk's free space, and that the folder is still in its place."
                ) from None
            raise

    def _name(self, number: int) -> str:
        if number not in self.classes:
            raise InputError("That class no longer exists. Choose another.")
        return self.classes[number]

    def _check_free(self, name: str, but: int | None = None) -> None:
        if (number := self.find(name)) not in (None, but):
            raise InputError(
                f"There is already a class {self.classes[number]!r}. Choose another name, or "
                "merge the two."
            )

    def _find_or_add(self, name: str, edits: _Edits) -> int:
        name = _clean(name)
        if (number := self.find(name)) is None:
            number = self._database.execute(
                "INSERT INTO classes (name) VALUES (?) RETURNING id", (name,)
            ).fetchone()[0]
            self.classes[number] = name
            edits.classes.append((number, None, name))
        return number

    def _relabel(
        self,
        seen: Mapping[str, int | None],
        targets: Mapping[str, int | None],
        paths: Mapping[str, bytes],
        edits: _Edits,
    ) -> Outcome:
        for number in set(targets.values()):
            if number is not None and number != NONE:
                self._name(number)
        wanted = [image for image, label in targets.items() if self.labels.get(image) != label]
        allowed = [image for image in wanted if self.labels.get(image) == seen[image]]
        edits.labels.extend((image, seen[image], targets[image]) for image in allowed)
        self._write_paths(paths)
        return self._record(edits)._replace(skipped=len(wanted) - len(allowed))

    def _write_paths(self, paths: Mapping[str, bytes]) -> None:
        new = {image: path for image, path in paths.items() if self.paths.get(image) != path}
        self._database.executemany("REPLACE INTO paths VALUES (?, ?)", new.items())
        self.paths |= new

    def _record(self, edits: _Edits) -> Outcome:
        if edits == _Edits():
            return Outcome(None, 0)
        self._apply("classes", "id", self.classes, edits.classes)
        self._apply("labels", "image", self.labels, edits.labels)
        self._apply("upheld", "image", self.upheld, edits.upheld)
        added = self._database.execute(
            "INSERT INTO changes (edits) VALUES (?)", (json.dumps(vars(edits)),)
        )
        return Outcome(added.lastrowid, len(edits.labels) + len(edits.upheld))

    def _apply(self, table: str, column: str, in_memory: dict, edits: Sequence[tuple]) -> None:
        for key, _, value in edits:
            self._database.execute(f"DELETE FROM {table} WHERE {column} = ?", (key,))
            in_memory.pop(key, None)
            if value is not None:
                self._database.execute(f"INSERT INTO {table} VALUES (?, ?)", (key, value))
                in_memory[key] = value


def _clean(name: str) -> str:
    name = unicodedata.normalize("NFC", " ".join(name.split()))
    name = name.encode(errors="backslashreplace").decode()  # A folder's name may be any bytes.
    if not name:
        raise InputError("A class needs a name. Type one.")
    if len(name) > MAX_NAME_LENGTH:
        raise InputError(f"A class's name has at most {MAX_NAME_LENGTH} characters. Shorten it.")
    if name.casefold() == UNKNOWN:
        raise InputError(
            f"{UNKNOWN!r} is the label for images of no class. Mark them as none, or choose "
            "another name."
        )
    return name
