"""A person who labels in rounds, and a plain record of what they have said and what they own.

A picture is known by its bytes. The record reads tables and folders without the product's reader.
"""

import csv
import itertools
import json
import os
import random
from pathlib import Path

import openpyxl

from scone_tf import predict
from tests.data.helpers import encoded
from tests.data_prep.helpers import attempt
from tests.labelling import samples
from tests.miniatures import call
from tests.review import running

CLASSES = list(samples.COLOURS)


def run(command, flags):
    done = call(command, *flags.split())
    assert done.status == 0, done.err
    return done


def read(path):
    path = Path(path)
    if path.suffix == ".xlsx":
        header, *rows = openpyxl.load_workbook(path).active.values
        return [dict(itertools.zip_longest(header, row)) for row in rows]
    with open(path, encoding="utf-8-sig", newline="") as file:
        lines = list(file)
    if path.suffix == ".jsonl":
        return list(map(json.loads, lines))
    return list(csv.DictReader(lines, delimiter=";" if "path;" in lines[0] else ","))


def write(path, rows):
    path = Path(path)
    if path.suffix == ".xlsx":
        book = openpyxl.Workbook()
        for cells in [rows[0], *(row.values() for row in rows)]:
            book.active.append(list(cells))
        book.save(path)
    elif path.suffix == ".jsonl":
        path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    else:
        with open(path, "w", encoding="utf-8-sig", newline="") as file:
            writer = csv.DictWriter(file, list(rows[0]), delimiter=";")
            writer.writeheader()
            writer.writerows(rows)


def persons(rows):
    return {row["digest"]: row["label"] for row in rows if row["labelled_by"] == "person"}


class Person:
    """Works in the current folder, which holds a classifier `saved` of the `model`.

    Attributes:
        photos: The bytes of each file in the pile's `folder`, by its name.
        own: Each picture's last label in a table.
        moved: The label of each picture that they moved within the sorted folder.
        said: Every picture and label that they have ever paired.
        rows: The picture of each row in the current `table`.
        reused: Those of the files' `names` that more than one picture has had.
        copies: The pictures that have a copy in the sorted folder.
    """

    def __init__(self, seed, model):
        self.model = model
        self.chance, self.numbers = random.Random(seed), itertools.count()
        self.folder, self.photos = Path("photos"), {}
        self.own, self.moved, self.said, self.copies = {}, {}, set(), set()
        self.table, self.rows, self.classifier = None, [], "saved"
        self.names, self.reused = set(), set()
        self.folder.mkdir()
        for number in range(6):
            self._take_photo(f"{number}.png")
        self.predict()

    def _take_photo(self, name):
        if name in self.names:
            self.reused.add(name)
        self.names.add(name)
        colour = samples.COLOURS[self.chance.choice(CLASSES)]
        self.photos[name] = encoded(samples.picture(colour, [9, next(self.numbers)]))
        (self.folder / name).write_bytes(self.photos[name])

    def _any_photo(self):
        return self.chance.choice(sorted(self.photos))

    def _new_table(self):
        path = Path(self.chance.choice([".", "tables"]), f"round{next(self.numbers)}")
        path.parent.mkdir(exist_ok=True)
        return path.with_suffix(self.chance.choice([".csv", ".jsonl", ".xlsx"]))

    def _adopt(self, table):
        """Checks a new table: each photo has a row, and just the person's labels are theirs."""
        rows = read(table)
        self.table, self.rows = table, [Path(row["path"]).read_bytes() for row in rows]
        assert sorted(self.rows) == sorted(self.photos.values())
        for picture, row in zip(self.rows, rows, strict=True):
            is_own = row["labelled_by"] == "person"
            assert (row["label"] if is_own else None) == self.own.get(picture), row

    def predict(self, flags=""):
        table, saved = self._new_table(), f"saved{next(self.numbers)}"
        flags += f" --classifier={self.chance.choice(['saved', self.classifier])} --save={saved}"
        if self.table:
            flags += f" --support={self.table}" + " --accept_guesses" * (self.chance.random() < 0.2)
        run(predict, f"{flags} --query={self.folder} --output={table}")
        self.classifier = saved
        self._adopt(table)

    def sort(self):
        self.predict(f"--sort_into=sorted --sort_mode={self.chance.choice(['link', 'copy'])}")
        found = [x.read_bytes() for x in Path("sorted").glob("*/*") if not x.is_symlink()]
        assert len(found) == len(set(found)), "A picture has two copies."
        self.copies |= set(found)
        assert set(self.photos.values()) & set(self.moved) <= self._moved_pictures()

    def overwrite(self):
        """Writes over the table without giving it, and then goes on with the one that was kept."""
        before, labels = self.table.read_bytes(), persons(read(self.table))
        run(predict, f"--classifier=saved --query={self.folder} --output={self.table}")
        kept = [x for x in self.table.parent.glob("*.earlier*") if x.read_bytes() == before]
        assert kept or not labels
        if kept:
            self.table = kept[0]
        elif not self.own:
            self._adopt(self.table)
        else:
            self.table.write_bytes(before)

    def correct(self):
        rows, number = read(self.table), self.chance.randrange(len(self.rows))
        label = self.chance.choice([*CLASSES, "007", "unknown"])
        if label == rows[number]["predicted"]:
            rows[number]["labelled_by"] = "person"
        rows[number]["label"] = self.own[self.rows[number]] = label
        self.said.add((self.rows[number], label))
        write(self.table, rows)

    def rename(self):
        old, new = self._any_photo(), f"{next(self.numbers)}n.png"
        self.photos[new] = self.photos.pop(old)
        self.names.add(new)
        (self.folder / old).rename(self.folder / new)
        if self.chance.random() < 0.5:
            self._take_photo(old)

    def replace(self):
        """Deletes a photo, and the next memory card has another of its name."""
        name = self._any_photo()
        (self.folder / name).unlink()
        self._take_photo(name)

    def move(self):
        self.folder = self.folder.rename(f"photos{next(self.numbers)}")

    def drag(self):
        """Corrects a label by moving its file within the sorted folder."""
        entries = [x for x in sorted(Path("sorted").glob("*/*")) if self._shows_its_picture(x)]
        if not entries:
            return
        entry = self.chance.choice(entries)
        picture = entry.read_bytes()
        if picture not in self.moved:
            label = self.chance.choice([x for x in CLASSES if x != entry.parent.name])
            Path("sorted", label).mkdir(exist_ok=True)
            entry.rename(f"sorted/{label}/moved{next(self.numbers)}.png")
            self.moved[picture] = label
            self.said.add((picture, label))

    def _shows_its_picture(self, entry):
        is_misled = entry.is_symlink() and entry.resolve().name in self.reused
        return entry.exists() and not is_misled

    def _moved_pictures(self):
        return {x.read_bytes() for x in Path("sorted").glob("*/moved*") if x.exists()}

    def learn_from_folder(self):
        if not any(x.exists() for x in Path("sorted").glob("*/*")):
            return
        table = self._new_table()
        run(predict, f"--classifier=saved --support=sorted --query={self.folder} --output={table}")
        at_hand = self._moved_pictures()
        for row in read(table):
            picture, is_own = Path(row["path"]).read_bytes(), row["labelled_by"] == "person"
            assert not is_own or (picture, row["label"]) in self.said, row
            if picture in self.moved and picture in at_hand:
                assert is_own and row["label"] == self.moved[picture], row

    def convert(self):
        """Exports the table as records, which hold all of a person's examples and no guess."""
        self.predict()
        own = {x: self.own.get(x) for x in self.photos.values()}
        expected = {(x, label) for x, label in own.items() if label not in (None, "unknown")}
        records = Path(f"records{next(self.numbers)}")
        done = attempt("folder", ".", records, f"--csv={self.table}", "--name=made")
        if done.status:
            assert not expected, done.err
            return
        report = json.loads((records / "made/conversion.json").read_text())
        names = json.loads((records / "made/dataset_spec.json").read_text())["class_names"]
        found = {
            (Path(file).read_bytes(), names[str(number)])
            for number, files in enumerate(report["files"])
            for file in files
            if file not in report.get("accepted", ())
        }
        assert found == expected

    def review(self):
        """Gives the table to the app, labels a photo there, and exports the next table."""
        name, label = self._any_photo(), self.chance.choice(CLASSES)
        table = self._new_table().with_suffix(".csv")
        flags = [
            f"--support={self.table}",
            f"--project=project{next(self.numbers)}",
            "--head=means",
        ]
        with running.started(self.folder, self.model, *flags) as app:
            app.label(label, name.removesuffix(".png"))
            table.write_bytes(app.download("labels.csv"))
        self.own[self.photos[name]] = label
        self.said.add((self.photos[name], label))
        # The app also lists an example that it found only as a sorted copy.
        write(table, [row for row in read(table) if Path(row["path"]).parent.samefile(self.folder)])
        self._adopt(table)

    def step(self):
        steps = [self.correct] * 3 + [self.sort, self.drag, self.rename] * 2
        steps += [self.predict, self.overwrite, self.replace, self.move]
        steps += [self.learn_from_folder, self.convert, self.review]
        step = self.chance.choice(steps)
        print(step.__name__)  # A failure then shows the way to it.
        step()
        assert {x: (self.folder / x).read_bytes() for x in os.listdir(self.folder)} == self.photos
        entries = list(Path("sorted").glob("*/*"))
        assert self.copies <= {x.read_bytes() for x in entries if not x.is_symlink()}
        assert sum(x.name.startswith("moved") for x in entries) == len(self.moved)
