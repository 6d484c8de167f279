"""Reads the boxes of MegaDetector, COCO and YOLO, and writes labels back in the same format.

Each format is a document that yields its boxes as `Detection`s, and can take a new label for each.
"""

import functools
import json
import os
import re
import shutil
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from scone_tf.core.box import Box
from scone_tf.core.errors import InputError
from scone_tf.items import boxes, label_table, labels, listing, names, table_paths, table_text
from scone_tf.items.item import MODEL, NO_CLASS, PERSON, Item, Items, Rejection
from scone_tf.items.label_table import LabelTable
from scone_tf.system import files

OUR_KEY = "scone_tf"
_MAX_BYTES = 2 << 30
_PEEK_BYTES = 1 << 20
_YAML_ENDINGS = (".yaml", ".yml")
_NAME_LISTS = ("classes.txt", "obj.names", "labels/classes.txt")
_KEYS = re.compile(rb'"(images|categories|annotations|detection_categories)"\s*:\s*[\[{]')


class Detection(NamedTuple):
    """A box as its file gives it.

    Attributes:
        numbers: Its coordinates, or None for the whole picture.
        label: Its class as the file spells it, or empty.
        is_guess: Whether a model gave the label.
        confidence: The detector's, that there is anything.
        picture: The file's object for the picture.
        record: The file's object for the box, into which a new label goes.
        category: What the detector took it for, if that is not its `label`.
    """

    file: str
    where: str
    numbers: Any
    label: str
    is_guess: bool
    confidence: Any
    picture: Mapping[str, Any]
    record: dict[str, Any]
    split: str | None = None
    category: str | None = None


def _name(given: object) -> str:
    return "" if given is None else labels.cleaned(str(given)).strip()


class Document:
    """A file of boxes.

    Attributes:
        layout: What a box's four numbers are.
        in_pixels: Whether they are pixels, and not fractions of the picture.
        rejected: What was too damaged to give a `Detection`.
        ours: If we wrote it: the images' `root`, and the word for `no_class`.
    """

    layout, in_pixels = boxes.CORNER_AND_SIZE, False

    def __init__(self, path: Path) -> None:
        self.path, self.rejected = path, list[Rejection]()
        self.ours: dict[str, Any] = {}

    def __iter__(self) -> Iterator[Detection]:
        raise NotImplementedError

    def relabel(self, record: dict[str, Any], name: str, score: float | None) -> None:
        """Gives a box the class `name`. `score` is None for a person's label."""
        raise NotImplementedError

    def write(self, path: Path) -> None:
        raise NotImplementedError


class JsonDocument(Document):
    def __init__(self, path: Path, content: dict[str, Any]) -> None:
        super().__init__(path)
        self.content, self.ours = content, dict(content.get(OUR_KEY, {}))

    def write(self, path: Path) -> None:
        path.write_text(json.dumps(self.content | {OUR_KEY: self.ours}) + "\n", "utf-8")


class MegaDetector(JsonDocument):
    def __init__(self, path: Path, content: dict[str, Any]) -> None:
        super().__init__(path, content)
        given = content.get("classification_categories") or {}
        self._classes = {key: _name(name) for key, name in given.items()}
        self._ids = {name: key for key, name in self._classes.items()}

    def __iter__(self) -> Iterator[Detection]:
        pictures, kinds = self.content["images"], self.content.get("detection_categories") or {}
        # The format has no mark for a person's label, but a model is never sure of every box.
        is_reviewed = "classifier" not in (self.content.get("info") or {}) and all(
            score in (1, "1", "1.0")
            for picture in pictures
            for record in picture.get("detections") or ()
            for _, score in record.get("classifications") or ()
        )
        for picture in pictures:
            if picture.get("failure"):
                self.rejected.append(Rejection(picture["file"], "the detector failed on it"))
            for number, record in enumerate(picture.get("detections") or (), 1):
                where, ranked = f"{picture['file']}, box {number}", record.get("classifications")
                key = str(max(ranked, key=lambda pair: float(pair[1]))[0]) if ranked else ""
                if key and self._classes and key not in self._classes:
                    self.rejected.append(Rejection(where, f"the class {key} has no name"))
                    continue
                yield Detection(
                    picture["file"], where, record.get("bbox", ()), self._classes.get(key, key),
                    not is_reviewed, record.get("conf"), picture, record,
                    category=kinds.get(str(record.get("category"))),
                )  # fmt: skip

    def relabel(self, record: dict[str, Any], name: str, score: float | None) -> None:
        if name not in self._ids:
            self._ids[name] = str(max(map(int, self._classes), default=-1) + 1)
            self._classes[self._ids[name]] = name
            self.content["classification_categories"] = self._classes
        record["classifications"] = [[self._ids[name], 1.0 if score is None else score]]


class Coco(JsonDocument):
    in_pixels = True

    def __init__(self, path: Path, content: dict[str, Any]) -> None:
        super().__init__(path, content)
        self._classes = {str(each["id"]): _name(each["name"]) for each in content["categories"]}
        self._ids = {_name(each["name"]): each["id"] for each in content["categories"]}

    def __iter__(self) -> Iterator[Detection]:
        pictures = {str(each["id"]): each for each in self.content["images"]}
        records = self.content.get("annotations") or ()
        for number, record in enumerate(records, 1):
            where = f"{self.path.name}, annotation {record.get('id', number)}"
            picture = pictures.get(str(record.get("image_id")))
            category = record.get("category_id")
            if picture is None or (category is not None and str(category) not in self._classes):
                self.rejected.append(Rejection(where, "its image or category is not listed"))
            elif record.get("iscrowd") in (1, "1"):
                self.rejected.append(Rejection(where, "it is a crowd, and not one thing"))
            else:
                label = self._classes.get(str(category), "")
                # What we wrote as `score` is no detector's confidence.
                confidence = None if "labelled_by" in record else record.get("score")
                yield Detection(
                    picture["file_name"], where, record.get("bbox") or None, label,
                    "score" in record, confidence, picture, record,
                )  # fmt: skip

    def relabel(self, record: dict[str, Any], name: str, score: float | None) -> None:
        if name not in self._ids:
            self._ids[name] = max(map(int, filter(str.isdecimal, self._classes)), default=0) + 1
            self._classes[str(self._ids[name])] = name
            self.content["categories"].append({"id": self._ids[name], "name": name})
        record["category_id"] = self._ids[name]
        if "score" in record and "labelled_by" not in record:
            record["detection_score"] = record["score"]
        record.pop("score", None)
        if score is not None:
            record["score"] = score


class Yolo(Document):
    """A folder of images, each with a text file of lines `class x y width height [confidence]`.

    Attributes:
        lines: The records of each image that has a text file, by its path within `root`.
    """

    layout = boxes.CENTRE_AND_SIZE

    def __init__(self, path: Path) -> None:
        super().__init__(path / "data.yaml" if path.is_dir() else path)
        self.root, self.classes = self.path.parent, dict[int, str]()
        self._settings: dict[str, Any] = {"train": ".", "val": "."}
        if settings := _yolo_settings(path) if path.is_dir() else path:
            self._read_settings(settings)
        self._ids = {name: key for key, name in self.classes.items()}
        self.lines: dict[str, list[dict[str, Any]]] = {}
        for file in listing.list_files(self.root):
            image = file.relative_to(self.root)
            text = self.root / self.text_of(image)
            if table_text.IMAGE_NAME.search(file.name) and text.is_file():
                content = files.read_bytes(text).decode("utf-8-sig", "replace")
                self.lines[image.as_posix()] = [{"cells": x.split()} for x in content.splitlines()]

    @staticmethod
    def text_of(image: Path) -> Path:
        """YOLO's rule: the last folder `images` becomes `labels`."""
        parts = list(image.parent.parts)
        if "images" in parts:
            parts[len(parts) - 1 - parts[::-1].index("images")] = "labels"
        return Path(*parts, image.stem + ".txt")

    def _read_settings(self, path: Path) -> None:
        text = files.read_bytes(path).decode("utf-8-sig", "replace")
        if path.suffix.lower() not in _YAML_ENDINGS:
            self.classes = dict(enumerate(map(_name, text.splitlines())))
            return
        with files.fields_of(path, yaml.YAMLError):
            self._settings = yaml.load(text, yaml.BaseLoader)  # It keeps `007` and `no` as text.
            given = self._settings["names"]
            pairs = given.items() if isinstance(given, dict) else enumerate(given)
            self.classes = {int(key): _name(name) for key, name in pairs}
            self.ours = dict(self._settings.get(OUR_KEY, {}))
            elsewhere = self.root / self._settings.get("path", "")
            if elsewhere.is_dir() and not (self.root / "images").is_dir():
                self.root = elsewhere

    def __iter__(self) -> Iterator[Detection]:
        for image, records in self.lines.items():
            split = next(filter(None, map(names.split_of, image.split("/")[:-1])), None)
            text = self.text_of(Path(image))
            for number, record in enumerate(records, 1):
                cells, where = record["cells"], f"{text}, line {number}"
                if not cells:
                    continue
                try:
                    key, numbers = int(float(cells[0])), list(map(boxes.number, cells[1:]))
                except (ValueError, OverflowError):
                    self.rejected.append(Rejection(where, "it is not a class and four numbers"))
                    continue
                if self.classes and key not in self.classes:
                    self.rejected.append(Rejection(where, f"the class {key} has no name"))
                    continue
                score = numbers.pop() if len(numbers) % 2 and len(numbers) > 4 else None
                if len(numbers) > 4:  # An outline, or a turned box.
                    xs, ys = numbers[::2], numbers[1::2]
                    width, height = max(xs) - min(xs), max(ys) - min(ys)
                    numbers = [min(xs) + width / 2, min(ys) + height / 2, width, height]
                confidence = None if self.ours else score
                label = self.classes.get(key, str(key))
                yield Detection(
                    image, where, numbers, label, score is not None, confidence, {}, record, split
                )

    def relabel(self, record: dict[str, Any], name: str, score: float | None) -> None:
        if name not in self._ids:
            self._ids[name] = max(self.classes, default=-1) + 1
            self.classes[self._ids[name]] = name
        coordinates = record["cells"][1:]
        coordinates = coordinates[: len(coordinates) // 2 * 2]
        ending = [] if score is None else [str(score)]
        record["cells"] = [str(self._ids[name]), *coordinates, *ending]

    def write(self, path: Path) -> None:
        """Also writes the text files beside `path`, and links to the images, as YOLO needs both."""
        for image, records in self.lines.items():
            link, text = path.parent / image, path.parent / self.text_of(Path(image))
            for file in (link, text):
                file.parent.mkdir(parents=True, exist_ok=True)
            files.write_text(text, "".join(" ".join(each["cells"]) + "\n" for each in records))
            try:
                link.symlink_to((self.root / image).absolute())
            except OSError:  # Windows and many network drives have no links.
                shutil.copy2(self.root / image, link)
        settings = {
            key: value for key, value in self._settings.items() if key not in ("path", "nc")
        }
        settings |= {"names": self.classes, OUR_KEY: {"no_class": self.ours["no_class"]}}
        path.write_text(yaml.safe_dump(settings, allow_unicode=True, sort_keys=False), "utf-8")


def _yolo_settings(folder: Path) -> Path | None:
    """The file that names a YOLO folder's classes."""
    for path in sorted(folder.glob("*.y*ml"), key=lambda path: (path.stem != "data", path)):
        if path.is_file() and re.search(
            rb"(^|[\r\n]|\xef\xbb\xbf)names\s*:", files.read_bytes(path)
        ):
            return path
    return next((folder / name for name in _NAME_LISTS if (folder / name).is_file()), None)


def is_yolo(path: Path) -> bool:
    if not path.is_dir():
        return path.suffix.lower() in _YAML_ENDINGS
    for images in [
        path / "images",
        *(x for x in path.glob("*/images") if names.split_of(x.parent.name)),
    ]:
        if images.is_dir() and any(images.with_name("labels").rglob("*.txt")):
            return True
    # labelImg and Darknet keep each text file beside its image.
    if not any((path / name).is_file() for name in _NAME_LISTS):
        return False
    beside = (x for x in path.iterdir() if table_text.IMAGE_NAME.search(x.name))
    return any(image.with_suffix(".txt").is_file() for image in beside)


def holds_boxes(path: Path) -> bool:
    """Whether this is a file of MegaDetector or COCO, or YOLO's folder or its YAML file."""
    if is_yolo(path):
        return True
    if not path.is_file():
        return False
    with open(path, "rb") as file:
        head = file.read(_PEEK_BYTES).removeprefix(b"\xef\xbb\xbf").lstrip()
    first_line, _, rest = head.partition(b"\n")
    is_json_lines = first_line.rstrip().endswith(b"}") and rest.lstrip().startswith(b"{")
    return head.startswith(b"{") and not is_json_lines and bool(_KEYS.search(head))


def load(path: Path) -> Document:
    if is_yolo(path):
        return Yolo(path)
    data = files.read_bytes(path, _MAX_BYTES)
    with files.fields_of(path):
        content = json.loads(data)
        if "images" in content and "categories" in content:
            return Coco(path, content)
        if "images" in content and all("file" in each for each in content["images"]):
            return MegaDetector(path, content)
    raise InputError(
        f"{path} is neither COCO's format, with `images` and `categories`, nor MegaDetector's, "
        "with a `file` for each of its `images`. Export it as one of those, or as CSV."
    )


class Locator:
    """Finds the file and the box of each of a document's detections."""

    def __init__(self, document: Document, root: Path | None = None) -> None:
        self._document, self._pixels = document, boxes.PixelBoxes()
        with files.fields_of(document.path):
            self.detections = list(document)
        named = list(dict.fromkeys(each.file for each in self.detections))
        folder = document.path.parent
        roots = [root] if root else [folder, Path()]
        if isinstance(document, Yolo):
            roots = [document.root]
        elif os.path.isdir(str(document.ours.get("root", ""))) and not root:
            roots = [Path(document.ours["root"])]
        elif folder.resolve().name.lower() == "annotations" and not root:  # COCO's own layout.
            roots = [Path(os.path.normpath(folder / os.pardir)), Path()]
        finder, match = table_paths.best_finder(named, roots, document.path.name)
        self.root, self.files = finder.root, table_paths.ByPath(finder, match)

    def locate(self, detection: Detection) -> tuple[str, Box | None]:
        """Raises a `ValueError` for a missing file or a bad box."""
        path = self.files.find(detection.file)
        if detection.numbers is None:
            return path, None
        edges = boxes.edges(self._document.layout, detection.numbers)
        if not self._document.in_pixels:
            return path, Box.checked(*edges)
        size = boxes.declared_size(detection.picture.get("width"), detection.picture.get("height"))
        return path, self._pixels.box(path, edges, size)


def read(
    table: LabelTable, root: Path | None = None, classes: Sequence[Any] = (), labelled: bool = True
) -> Items:
    """An item for each box, and the reasons of those that are left out."""
    document = load(table.path)
    locator = Locator(document, root)
    found, unsure = Items(rejected=document.rejected), 0
    word = document.ours.get("no_class")
    spellings = labels.Spellings(classes, word, quoted={x.label for x in locator.detections})
    is_scored = any(each.confidence is not None for each in locator.detections)
    with files.fields_of(document.path):
        for detection in locator.detections:
            try:
                if _is_below(detection.confidence, table.min_confidence):
                    unsure += 1
                    continue
                path, box = locator.locate(detection)
            except ValueError as error:
                found.rejected.append(Rejection(detection.where, str(error)))
                continue
            label = spellings.label(detection.label) if labelled else None
            author = None if label is None else _labelled_by(detection)
            sequence = detection.picture.get("seq_id")  # As in COCO Camera Traps.
            group = None if sequence is None else str(sequence)
            confidence = str(detection.confidence or "") if is_scored else None
            columns = _columns(confidence, detection.category)
            found.items.append(
                Item(path, label, author, box, group, split=detection.split, columns=columns)
            )
    locator.files.finish(found, document.path.name)
    if count := sum(item.box is not None for item in found):
        found.notes.append(f"Cutting out the boxes in {table} ({count:,}).")
    if not labelled:
        own = (x for x in locator.detections if x.label and _labelled_by(x) == PERSON)
        found.notes += label_table.notes_on_unused(sum(1 for _ in own), table)
    if unsure:
        found.notes.append(label_table.unsure_note(unsure, table))
    spellings.explain(found, document.path.name, set())
    return found


@functools.lru_cache(4096)  # A million boxes then share a thousand of them.
def _columns(confidence: str | None, category: str | None) -> dict[str, str]:
    cells = {"detector_confidence": confidence, "detector_category": category}
    return {heading: cell for heading, cell in cells.items() if cell is not None}


def _is_below(confidence: object, least: float) -> bool:
    try:
        return confidence is not None and boxes.number(confidence) < least
    except ValueError:
        raise ValueError(f"its confidence {confidence!r} is not a number") from None


def _labelled_by(detection: Detection) -> str:
    said, guess = detection.record.get("labelled_by"), detection.record.get("predicted")
    if said is None:
        return MODEL if detection.is_guess else PERSON
    is_changed = guess is not None and guess != detection.label
    return labels.labelled_by(said, is_changed=is_changed, is_scored=True, is_predicted=True)


def relabelled(
    path: Path, scored: Iterable[tuple[Item, float]], classes: Sequence[Any]
) -> Document:
    """The file of boxes at `path`, with the label of each item that came from it, and its score."""
    document = load(path)
    locator, word = Locator(document), labels.no_class_word(classes)
    results = {(item.path, item.box): (item, score) for item, score in scored}
    for detection in locator.detections:
        try:
            item, score = results[locator.locate(detection)]
        except (KeyError, ValueError):
            continue
        name = word if item.label is NO_CLASS else str(item.label)
        # A score of 1 is how these formats show a person's label.
        guess = None if item.labelled_by == PERSON else min(round(float(score), 3), 0.999)
        document.relabel(detection.record, name, guess)
        detection.record.update(labelled_by=item.labelled_by, predicted=name)
    document.ours = {"root": os.path.abspath(locator.root), "no_class": word}
    return document


def persons_boxes(path: Path) -> set[tuple[str, str, str]]:
    """The file, the coordinates and the label of each box that a person labelled."""
    with files.fields_of(path):
        labelled = (each for each in load(path) if each.label and _labelled_by(each) == PERSON)
        return {(each.file, str(each.numbers), each.label) for each in labelled}
