"""Turns a table's file into lines of cells: delimited text, JSON, or a workbook."""

import csv
import dataclasses
import datetime
import io
import json
import re
import zipfile
from collections.abc import Iterable, Iterator, Set
from pathlib import Path
from typing import Any, NamedTuple

from scone_tf.core.errors import InputError
from scone_tf.system import files

_DELIMITERS = ",;\t| "
_SAMPLE_LINES = 300
_MAX_KEYS = 1000
_MAX_UNPACKED_BYTES = 2 << 30
_PADDING = " \t\n\xa0\u3000\ufeff\u200b\x1a\0"
_JSON_START = re.compile(r'\s*(\[\s*)?\{\s*"')
_IMAGE_ENDING = r"\.(?:jpe?g|jfif|png|gif|bmp|tiff?|webp|hei[cf]|avif|p[bgp]m|jp2)"
IMAGE_NAME = re.compile(_IMAGE_ENDING + "$", re.IGNORECASE)
_PATH_THEN_LABEL = re.compile(rf"(.*?{_IMAGE_ENDING}) +(.*)", re.IGNORECASE)


class Line(NamedTuple):
    number: int
    cells: list[str]

    def cell(self, column: int) -> str:
        return self.cells[column] if column < len(self.cells) else ""


@dataclasses.dataclass(frozen=True)
class Content:
    """A table's file, with the ways in which it may divide into cells, the likeliest first."""

    path: Path
    readings: "list[Lines]"
    encoding: str = "utf-8"
    text: str = ""

    def quoted(self, words: Set[str]) -> set[str]:
        """Those of the words that stand in quotes somewhere. A workbook has no such sign."""
        return {word for word in words if f'"{word}"' in self.text}


def load(path: Path, encoding: str | None) -> Content:
    data = files.read_bytes(path)
    if not data.strip():
        raise InputError(f"{path} is empty. Save or export it again.")
    if data.startswith(b"PK\x03\x04"):
        return Content(path, list(_sheets(path, data)))
    if data.startswith((b"\xd0\xcf\x11\xe0", b"PAR1")):
        raise InputError(f"{path} is an old workbook or a Parquet file. Save it as .xlsx or CSV.")
    text, encoding = decode(path, data, encoding)
    if _JSON_START.match(text) or path.suffix.lower() in (".json", ".jsonl"):
        return Content(path, [Records(path, text)], encoding, text)
    return Content(path, [Delimited(path, text, each) for each in _DELIMITERS], encoding, text)


def decode(path: Path, data: bytes, encoding: str | None) -> tuple[str, str]:
    """A file's text, with every line ending as a line feed, and the encoding that gave it."""
    if encoding:
        try:
            text = data.decode(encoding)
        except (LookupError, ValueError) as error:
            raise InputError(f"Cannot read {path}: {error}. Check --encoding.") from None
    else:
        from bs4 import UnicodeDammit  # Late, since most commands read no table.

        decoded = UnicodeDammit(data, user_encodings=["utf-8", "windows-1252"])
        text, encoding = decoded.unicode_markup or "", decoded.original_encoding or "utf-8"
    if text.count("\0", 0, 100) > 4:  # Fixed-width exports leave a few, and UTF-16 many.
        raise InputError(
            f"{path} is not a table in {encoding}. Save it as CSV in UTF-8, or set --encoding, "
            "for example to utf-16-le."
        )
    return text.lstrip("\ufeff").replace("\r\n", "\n").replace("\r", "\n"), encoding


class Delimited:
    """Text with one separator. Each pass parses it anew, so that no table is held as cells."""

    def __init__(self, path: Path, text: str, delimiter: str) -> None:
        self._path, self._text, self._delimiter = path, text, delimiter

    def __iter__(self) -> Iterator[Line]:
        return self._parse(match[0] for match in re.finditer(r".*\n|.+", self._text))

    def sample(self) -> list[Line]:
        """The first lines and others from all over the text. Their numbers mean nothing."""
        text, start, lines = self._text, 0, []
        step = len(text) // _SAMPLE_LINES
        while start < len(text):
            end = text.find("\n", start) + 1 or len(text)
            lines.append(text[start:end][: csv.field_size_limit()])
            start = end
            if len(lines) > _SAMPLE_LINES:
                start = text.find("\n", end + step) + 1 or len(text)
        return [line for each in lines for line in self._parse([each])]

    def _parse(self, texts: Iterable[str]) -> Iterator[Line]:
        if self._delimiter == " ":
            texts = map(_with_quoted_path, texts)
        reader = csv.reader(texts, delimiter=self._delimiter, skipinitialspace=True)
        number = 1
        try:
            for cells in reader:
                stripped = [cell.strip(_PADDING) for cell in cells]
                if any(stripped):
                    yield Line(number, stripped)
                number = reader.line_num + 1
        except csv.Error as error:
            raise InputError(
                f"{self._path.name}, line {number}: {error}. Check its quotes."
            ) from None


def _with_quoted_path(line: str) -> str:
    """In `my photo.jpg barn owl`, only the space after the path's ending separates two cells."""
    match = None if '"' in line else _PATH_THEN_LABEL.match(line.strip())
    if not match:
        return line
    has_numbers = re.fullmatch(r"\S+( +[-\d.]+){2,}", match[2])
    return f'"{match[1]}" {match[2]}\n' if has_numbers else f'"{match[1]}" "{match[2]}"\n'


class Records:
    """JSON objects, as a header of their keys and a line for each."""

    def __init__(self, path: Path, text: str) -> None:
        self._path, self._text = path, text
        keys: dict[str, None] = {}
        for _, record in self._records():
            keys |= dict.fromkeys(record)
            if len(keys) > _MAX_KEYS:
                raise self._not_a_table(f"it has more than {_MAX_KEYS:,} keys")
        self._keys = list(keys)

    def __iter__(self) -> Iterator[Line]:
        yield Line(0, self._keys)
        for number, record in self._records():
            yield Line(number, [_as_cell(record.get(key)) for key in self._keys])

    def sample(self) -> list[Line]:
        step = self._text.count("{") // (10 * _SAMPLE_LINES) + 1
        return [line for n, line in enumerate(self) if n < _SAMPLE_LINES or n % step == 0]

    def _records(self) -> Iterator[tuple[int, dict[str, Any]]]:
        """Each object and its line, whether line feeds or a list's commas lie between them."""
        text, decoder, between = self._text, json.JSONDecoder(), re.compile(r"[\s,\[\]\x1a]*")
        start, end, number = 0, 0, 1
        while (gap := between.match(text, end)) and gap.end() < len(text):
            number += text.count("\n", start, gap.end())
            start = gap.end()
            try:
                record, end = decoder.raw_decode(text, start)
            except (ValueError, RecursionError) as error:
                raise self._not_a_table(str(error)) from None
            if not isinstance(record, dict):
                raise self._not_a_table(f"line {number} does not describe one image")
            yield number, _from_label_studio(record) or record

    def _not_a_table(self, cause: str) -> InputError:
        return InputError(
            f"{self._path} is not JSON with an object for each image ({cause}). Write lines such "
            'as {"file_name": "a.jpg", "label": "cat"}, or a CSV.'
        )


def _from_label_studio(task: dict[str, Any]) -> dict[str, Any] | None:
    """Flattens a task of Label Studio's full export. Gives None for any other object."""
    if "annotations" not in task:
        return None
    try:
        done = [each for each in task["annotations"] if not each.get("was_cancelled")]
        values = [result["value"] for each in done for result in each["result"]]
        choices = {choice for value in values for choice in value.get("choices", ())}
        drawn = [value for value in values if "x" in value or "points" in value]
        shapes = json.dumps(drawn[0]) if drawn and not choices else None  # As its CSV has them.
        return task["data"] | {"choice": shapes or sorted(choices), "annotation_id": ""}
    except (AttributeError, KeyError, TypeError):
        return None


def _as_cell(value: Any) -> str:
    if isinstance(value, dict):
        value = value.get("choices", value.get("path"))
    if isinstance(value, list):
        if len(value) > 1:
            return json.dumps(
                {"choices": value}, ensure_ascii=False
            )  # As Label Studio's CSV has several labels.
        value = value[0] if value else None
    return "" if value is None else str(value).strip(_PADDING)


class Sheet:
    """The lines of a workbook's sheet."""

    def __init__(self, lines: list[Line]) -> None:
        self.lines = lines

    def __iter__(self) -> Iterator[Line]:
        return iter(self.lines)

    def sample(self) -> list[Line]:
        step = len(self.lines) // _SAMPLE_LINES + 1
        return self.lines[:_SAMPLE_LINES] + self.lines[_SAMPLE_LINES::step]


Lines = Delimited | Records | Sheet


def _sheets(path: Path, data: bytes) -> list[Sheet]:
    """A workbook's sheets. One that has the header of the one before it continues that."""
    import openpyxl  # Late, since most commands read no workbook.

    sheets: list[Sheet] = []
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            if sum(member.file_size for member in archive.infolist()) > _MAX_UNPACKED_BYTES:
                raise ValueError(f"it unpacks to more than {_MAX_UNPACKED_BYTES >> 30} GiB")
        for sheet in openpyxl.load_workbook(io.BytesIO(data), read_only=True, data_only=True):
            sheet.reset_dimensions()  # Some programs state a wrong size.
            rows = (list(map(_as_text, row)) for row in sheet.iter_rows(values_only=True))
            lines = [Line(number, cells) for number, cells in enumerate(rows, 1) if any(cells)]
            if lines and sheets and lines[0] == sheets[-1].lines[0]:
                last = sheets[-1].lines[-1].number
                sheets[-1].lines += [Line(last + line.number, line.cells) for line in lines[1:]]
            elif lines:
                sheets.append(Sheet(lines))
    except Exception as error:  # openpyxl raises many types on damaged input.
        raise InputError(
            f"{path} is no workbook that can be read ({error}). Save the sheet as CSV."
        ) from None
    return sheets


def _as_text(value: Any) -> str:
    if isinstance(value, datetime.datetime):
        return value.isoformat().removesuffix("T00:00:00")
    return "" if value is None else str(value).strip(_PADDING)


def swallows_lines(line: Line) -> bool:
    """Whether further rows ended up inside a cell, behind a quote that was never closed."""
    for cell in line.cells:
        if "\n" in cell:
            pieces = re.split(f"[{_DELIMITERS}\n]", cell.partition("\n")[2])
            if any(map(IMAGE_NAME.search, pieces)):
                return True
    return False
