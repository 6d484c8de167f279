"""A person's decisions: the classes, the labels, why each was given, and what was exported.

An image is known by its `Item.id`, so its label follows the file through renames. Each change
comes with the id of its action, and an action that arrives twice is done once.
"""

import dataclasses
import json
import os
import unicodedata
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np

from scone_tf.core.errors import InputError
from scone_tf.review import database

NONE = 0  # The label of an image that is of no class. Classes count from 1.
MAX_NAME_LENGTH = 200
# Why a label was given, where that has consequences. Otherwise it is the name of the view.
AUDIT, UPHELD, ACCEPTED, IMPORTED = "audit", "upheld", "accepted", "imported"

_DIGITS = range(1, 10)
_RESERVED_NAMES = ("unknown", "no class")

# A class's number, a class's name (which may be new), `NONE`, or None for no label.
Label = int | str | None


class Decision(NamedTuple):
    """An image's label, which is None if a person took it away or could not tell."""

    label: int | None
    why: str
    change: int


class Choice(NamedTuple):
    """An image's label as the person saw it, and the one that they give it."""

    seen: Label
    target: Label
    why: str


class File(NamedTuple):
    """Where an image was last seen, and the hash of its decoded picture if that is known."""

    path: str
    picture: str | None = None


class Outcome(NamedTuple):
    """The change's number, or None if nothing changed, and the images changed and left alone."""

    change: int | None
    changed: int = 0
    skipped: int = 0


@dataclasses.dataclass(frozen=True)
class Drawing:
    """The model's labels at the start of an audit, and the sample of them.

    Attributes:
        images: The ids of the images that the model had labelled.
        labels: int32 [len(images)].
        scores: float64 [len(images)].
        known: How many further images of the pile the person had given each label.
    """

    images: list[str]
    labels: np.ndarray
    scores: np.ndarray
    known: dict[int, int]
    count: int
    seed: int
    rounds: int = 1
    change: int = 0


class Store:
    """The log of changes, and its present result. The caller keeps threads apart.

    Each change is on the disk when its method returns.

    Attributes:
        classes: The name of each class, by its number. Numbers are never used twice.
        digits: The key of each class that has one.
        labels: Each labelled image's class or `NONE`.
        decisions: Each image's last decision that stands.
        files: Where each image that ever had a decision was last seen.
        last_change: The number of the newest change.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self._database = database.connect(path)
        self._query = self._database.execute
        self.labels: dict[str, int] = {}
        self.decisions: dict[str, Decision] = {}
        self._drawing: Drawing | None = None  # It lists the whole pile, so it is parsed once.
        rows = self._query("SELECT image, path, picture FROM paths")
        self.files = {image: File(os.fsdecode(path), picture) for image, path, picture in rows}
        self._load(None)

    def close(self) -> None:
        self._database.close()

    # Labels and classes

    def decide(self, action: str, choices: Mapping[str, Choice]) -> Outcome:
        """Gives labels, but replaces none that the person has not seen. Call `note` first."""

        def edit(change: int) -> Outcome:
            allowed = {
                image: choice
                for image, choice in choices.items()
                if self._has(image, choice.seen) or self._has(image, choice.target)
            }
            for name in {x.target for x in allowed.values() if isinstance(x.target, str)}:
                if self._find(name) is None:
                    check_name(name)
            self._write_decisions(change, allowed)
            skipped = len(choices) - len(allowed)
            return Outcome(change if allowed else None, len(allowed), skipped)

        is_answer = all(choice.why == AUDIT for choice in choices.values())
        return self._act(action, "answer" if is_answer else "label", edit)

    def add_class(self, action: str, name: str) -> Outcome:
        def edit(change: int) -> Outcome:
            check_name(name)
            self._add_class(change, name)
            return Outcome(change)

        return self._act(action, "class", edit)

    def rename_class(self, action: str, number: int, name: str) -> Outcome:
        def edit(change: int) -> Outcome:
            if name == self._name(number):
                return Outcome(None)
            check_name(name)
            self._write_naming(change, number, name, self.digits.get(number))
            return Outcome(change)

        return self._act(action, "class", edit)

    def remove_class(self, action: str, number: int, into: int | None, seen: int) -> Outcome:
        """Moves the class's images `into` another, or takes their labels away.

        Args:
            seen: The `last_change` when the person was told how many labels this affects.
        """

        def edit(change: int) -> Outcome:
            name = self._name(number)
            if into is not None and self._name(into) == name:
                raise InputError("A class cannot be merged into itself. Choose another.")
            members = self._members(number, seen)
            self._write_decisions(
                change, {x: Choice(number, into, self.decisions[x].why) for x in members}
            )
            self._write_naming(change, number, name, self.digits.get(number), into or NONE)
            return Outcome(change, len(members))

        return self._act(action, "class", edit)

    def set_undone(self, action: str, earlier_action: str, undone: bool) -> Outcome:
        """Undoes or redoes an action. An image that has a later decision keeps that."""

        def edit(_: int) -> Outcome:
            found = self._query(
                "SELECT change FROM actions JOIN changes ON changes.id = change "
                "WHERE actions.id = ? AND undone != ?",
                (earlier_action, undone),
            ).fetchone()
            if found is None:
                return Outcome(None)
            removed = "SELECT class FROM namings WHERE change = ? AND successor IS NOT NULL"
            for (number,) in [] if undone else self._query(removed, found).fetchall():
                self._members(number, found[0])
            self._query("UPDATE changes SET undone = ? WHERE id = ?", (undone, *found))
            images = self.images_of(found[0])
            later = sum(self.decisions[x].change > found[0] for x in images if x in self.decisions)
            return Outcome(found[0], len(images) - later, later)

        return self._act(action, None, edit)

    def images_of(self, change: int) -> list[str]:
        rows = self._query("SELECT image FROM decisions WHERE change = ?", (change,))
        return [image for (image,) in rows]

    def names(self) -> dict[str, int | None]:
        """Every name that a class has or had, and the class that it means today, if any."""
        rows = self._query(
            "SELECT name, class FROM namings JOIN changes ON id = change WHERE NOT undone "
            "ORDER BY change"
        )
        heirs = self.heirs()
        former = {name: heirs[n] if heirs[n] in self.classes else None for name, n in rows}
        return former | {name: number for number, name in self.classes.items()}

    def heirs(self) -> dict[int, int]:
        """For every class that there ever was, the one that it was merged into, or itself."""
        successors = dict(self._query("SELECT class, successor FROM names"))
        heirs = {}
        for number in successors:
            line = [number]
            while line[-1] not in self.classes and successors[line[-1]] not in (None, NONE, *line):
                line.append(successors[line[-1]])
            heirs[number] = line[-1]
        return heirs

    def last_names(self) -> dict[int, str]:
        """As `classes`, but with those that are gone."""
        return dict(self._query("SELECT class, name FROM names"))

    # Files

    def note(self, files: Mapping[str, File]) -> None:
        """Records where images are, and what they show."""
        new = {image: file for image, file in files.items() if self.files.get(image) != file}
        if new:
            rows = [(image, os.fsencode(path), picture) for image, (path, picture) in new.items()]
            with database.transaction(self._database, self.path):
                self._database.executemany("REPLACE INTO paths VALUES (?, ?, ?)", rows)
            self.files |= new

    def carry_over(self, successors: Mapping[str, str]) -> None:
        """Passes on all that is known of images whose files have new bytes for the same picture."""
        pairs = [(new, old) for old, new in successors.items()]
        if not pairs:
            return
        with database.transaction(self._database, self.path):
            for table in ("decisions", "paths", "copies", "conflicts"):
                update = f"UPDATE OR REPLACE {table} SET image = ? WHERE image = ?"
                self._database.executemany(update, pairs)
            for change, text in self._query("SELECT change, images FROM audits").fetchall():
                images = json.dumps([successors.get(image, image) for image in json.loads(text)])
                self._query("UPDATE audits SET images = ? WHERE change = ?", (images, change))
        self.files |= {new: self.files[old] for new, old in pairs}
        self._drawing = None
        self._load(None)

    # Tables. A name is a class's, "" for no class, or None for no label.

    def copies(self) -> dict[str, dict[str, str | None]]:
        """For each export and each import, the names that it gave the images when last seen."""
        found: dict[str, dict[str, str | None]] = {}
        for source, image, name in self._query(
            "SELECT source, image, name FROM copies JOIN changes ON id = change "
            "WHERE NOT undone ORDER BY change"
        ):
            found.setdefault(os.fsdecode(source), {})[image] = name
        return found

    def record_export(self, source: str, names: Mapping[str, str | None]) -> None:
        with database.transaction(self._database, self.path):
            self._write_copies(0, {source: names})

    def take(
        self,
        action: str,
        choices: Mapping[str, Choice],
        conflicts: Mapping[str, str | None],
        copies: Mapping[str, Mapping[str, str | None]],
    ) -> Outcome:
        """Records an import. Names are taken as they are spelt."""

        def edit(change: int) -> Outcome:
            if not choices and not conflicts:
                self._write_copies(self.last_change_that_stands(), copies)
                return Outcome(None)
            self._write_decisions(change, choices)
            self._write_copies(change, copies)
            rows = [(image, change, name) for image, name in conflicts.items()]
            self._database.executemany("INSERT INTO conflicts VALUES (?, ?, ?)", rows)
            return Outcome(change, len(choices), len(conflicts))

        return self._act(action, "import", edit)

    def last_change_that_stands(self) -> int:
        return self._query("SELECT max(id) FROM changes WHERE NOT undone").fetchone()[0]

    def undone(self) -> set[int]:
        return {change for (change,) in self._query("SELECT id FROM changes WHERE undone")}

    def conflicts(self) -> dict[str, str | None]:
        """The names that a table gave against the app's labels, with no decision since."""
        rows = self._query(
            "SELECT image, name, max(change) FROM conflicts JOIN changes ON id = change "
            "WHERE NOT undone GROUP BY image"
        )
        return {
            image: name
            for image, name, change in rows
            if image not in self.decisions or self.decisions[image].change < change
        }

    # The audit

    def begin_audit(self, action: str, drawing: Drawing) -> Outcome:
        def edit(change: int) -> Outcome:
            arrays = drawing.labels.astype("<i4").tobytes(), drawing.scores.astype("<f8").tobytes()
            images, known = json.dumps(drawing.images), json.dumps(list(drawing.known.items()))
            row = change, drawing.count, drawing.seed, images, *arrays, known
            self._query("INSERT INTO audits VALUES (?, ?, ?, ?, ?, ?, ?)", row)
            return Outcome(change)

        return self._act(action, "audit", edit)

    def extend_audit(self, action: str) -> Outcome:
        return self._act(action, "round", Outcome)

    def release_answers(self, action: str) -> Outcome:
        """Lets the model learn from an audit's answers, as any other change does too."""
        return self._act(action, "release", Outcome)

    def held_answers(self) -> set[str]:
        """The images whose label the model must not learn yet, so that it stays as audited."""
        rows = self._query(
            "SELECT image FROM decisions JOIN changes ON id = change WHERE NOT undone AND change > "
            "(SELECT max(id) FROM changes WHERE NOT undone AND kind NOT IN ('answer', 'round'))"
        )
        return {image for (image,) in rows}

    def drawing(self) -> Drawing | None:
        """That of the latest audit."""
        (change,) = self._query("SELECT max(change) FROM audits").fetchone()
        if change is None:
            return None
        if self._drawing is None or self._drawing.change != change:
            row = self._query("SELECT * FROM audits WHERE change = ?", (change,)).fetchone()
            _, count, seed, images, labels, scores, known = row
            self._drawing = Drawing(
                images=json.loads(images),
                labels=np.frombuffer(labels, "<i4"),
                scores=np.frombuffer(scores, "<f8"),
                known=dict(json.loads(known)),
                count=count,
                seed=seed,
                change=change,
            )
        further = "SELECT count(*) FROM changes WHERE kind = 'round' AND id > ?"
        (rounds,) = self._query(further, (change,)).fetchone()
        return dataclasses.replace(self._drawing, rounds=1 + rounds)

    def answers(self, drawing: Drawing) -> dict[str, int | None]:
        """The labels given blind since then. None is a person who could not tell."""
        condition = f"AND change > ? AND kind = 'answer' AND why = '{AUDIT}'"
        rows = self._query(database.STANDING.format(condition), (drawing.change,))
        return {image: label for image, label, _, _ in rows}

    # The log

    def _act(self, action: str, kind: str | None, edit: Callable[[int], Outcome]) -> Outcome:
        """Makes one change, unless the action was done before. `edit` gets the change's number."""
        with database.transaction(self._database, self.path):
            receipt = "SELECT change, changed, skipped FROM actions WHERE id = ?"
            if done := self._query(receipt, (action,)).fetchone():
                return Outcome(*done)
            outcome = edit(self.last_change + 1)
            if kind and outcome.change is not None:
                self._query("INSERT INTO changes (id, kind) VALUES (?, ?)", (outcome.change, kind))
            self._query("INSERT INTO actions VALUES (?, ?, ?, ?)", (action, *outcome))
            twice = "SELECT name FROM classes GROUP BY name HAVING count(*) > 1"
            if clash := self._query(twice).fetchone():
                raise InputError(
                    f"There is already a class {clash[0]!r}. Choose another name, or merge the two."
                )
        if outcome.change is not None:
            self._load(outcome.change)
        return outcome

    def _load(self, change: int | None) -> None:
        """Reads the classes, and the labels that one change bears on, or all."""
        if change is None:
            stale, rows = list(self.decisions), self._query(database.STANDING.format(""))
        else:
            condition = "AND image IN (SELECT image FROM decisions WHERE change = ?)"
            stale = self.images_of(change)
            rows = self._query(database.STANDING.format(condition), (change,))
        for image in stale:
            self.decisions.pop(image, None)
            self.labels.pop(image, None)
        for image, label, why, made_by in rows:
            self.decisions[image] = Decision(label, why, made_by)
            if label is not None:
                self.labels[image] = label
        self.classes: dict[int, str] = dict(self._query("SELECT id, name FROM classes ORDER BY id"))
        # A class that an undo brings back may find its digit taken. The newer one keeps it.
        digits = self._query("SELECT digit, class FROM names WHERE digit ORDER BY class")
        owners = {digit: number for digit, number in digits if number in self.classes}
        self.digits = {number: digit for digit, number in owners.items()}
        self.last_change: int = self._query("SELECT max(id) FROM changes").fetchone()[0]

    def _find(self, name: str) -> int | None:
        return next((number for number, known in self.classes.items() if known == name), None)

    def _name(self, number: int) -> str:
        if number not in self.classes:
            raise InputError("That class no longer exists. Choose another.")
        return self.classes[number]

    def _has(self, image: str, label: Label) -> bool:
        own = self.labels.get(image)
        if isinstance(label, str):
            return own is not None and self.classes.get(own) == label
        return own == label

    def _members(self, number: int, seen: int) -> list[str]:
        members = [image for image, label in self.labels.items() if label == number]
        if any(self.decisions[image].change > seen for image in members):
            raise InputError(
                f"More images have been labelled as {self.classes[number]!r} meanwhile. Nothing "
                "was changed. Look at them, and try again."
            )
        return members

    def _add_class(self, change: int, name: str) -> int:
        (number,) = self._query("SELECT coalesce(max(class), 0) + 1 FROM namings").fetchone()
        new = self._query("SELECT digit FROM namings WHERE change = ?", (change,))
        taken = {*self.digits.values(), *(digit for (digit,) in new)}
        self._write_naming(change, number, name, next((x for x in _DIGITS if x not in taken), None))
        return number

    def _write_naming(
        self, change: int, number: int, name: str, digit: int | None, successor: int | None = None
    ) -> None:
        row = number, change, name, digit, successor
        self._query("INSERT INTO namings VALUES (?, ?, ?, ?, ?)", row)

    def _write_decisions(self, change: int, choices: Mapping[str, Choice]) -> None:
        numbers: dict[Label, int | None] = {None: None, NONE: NONE}
        for target in dict.fromkeys(choice.target for choice in choices.values()):
            if isinstance(target, str):
                numbers[target] = self._find(target) or self._add_class(change, target)
            elif target:
                # A class whose making was undone a moment ago comes back with this label.
                is_undone = "SELECT 1 FROM names WHERE class = ? AND undone"
                if not self._query(is_undone, (target,)).fetchone():
                    self._name(target)
                numbers[target] = target
        if not self.files.keys() >= choices.keys():
            raise ValueError("Note an image's file before its label.")
        rows = [(image, change, numbers[x.target], x.why) for image, x in choices.items()]
        self._database.executemany("INSERT INTO decisions VALUES (?, ?, ?, ?)", rows)

    def _write_copies(self, change: int, copies: Mapping[str, Mapping[str, str | None]]) -> None:
        for source, names in copies.items():
            rows = [(os.fsencode(source), image, change, name) for image, name in names.items()]
            self._database.executemany("REPLACE INTO copies VALUES (?, ?, ?, ?)", rows)


def check_name(name: str) -> None:
    """Refuses a typed name that could not be read, or told from the label for no class."""
    categories = {unicodedata.category(letter) for letter in name}
    if all(category[0] in "CZ" for category in categories):
        raise InputError("A class needs a name. Type one.")
    if categories & {"Cc", "Cs"}:
        raise InputError("That name has a control character in it. Type it again.")
    if len(name) > MAX_NAME_LENGTH:
        raise InputError(f"A class's name has at most {MAX_NAME_LENGTH} characters. Shorten it.")
    if name.casefold() in _RESERVED_NAMES:
        raise InputError(
            f"{name!r} is the label for images of no class. Press N for those, or choose another "
            "name."
        )
