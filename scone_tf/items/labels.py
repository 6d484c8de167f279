"""What a label in a table means: which class, if any, and who gave it."""

import decimal
import functools
import re
import unicodedata
from collections.abc import Iterable, Sequence, Set
from typing import Any

from scone_tf.core.errors import InputError
from scone_tf.items.item import ACCEPTED, MODEL, NO_CLASS, PERSON, UNKNOWN, Items
from scone_tf.system import console, spreadsheet

NO_CLASS_WORD = "no class"  # Means that in any table, also where a class is called 'unknown'.
UNLABELLED = re.compile(
    r"[\W_]*(un|not)[ _-]?label+ed([ _-]?(images|photos|data))?[\W_]*", re.IGNORECASE
)
_MAY_MEAN_NO_LABEL = re.compile(
    r"[?.-]+|_*(unknown|none|null|na|nil|un(sure|sorted|classified|categori[sz]ed|assigned)"
    r"|to[ _-]?(do|sort|label)|no[ _-]?label)_*"
)
_MONTHS = (
    "jan|ene|gen", "f[eé][bv]", "m[aä]r|mrz", "a[pvb]r", "ma[yig]|mei", "jun|juin|giu",
    "jul|juil|lug", "aug|ao[uû]|ago", "se[pt]", "o[ckut]t", "nov", "d[eéi][cz]",
)  # fmt: skip
_NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)(e[+-]?\d{1,3})?")
# Programs write no zeros in front, and none behind but those of a whole number.
_PRINTED_NUMBER = re.compile(r"-?(0|[1-9]\d*)([.,]\d*[1-9]|[.,]0+|([.,]\d+)?e[+-]\d{1,3})?")


def loose(name: str) -> str:
    """Equal for names that differ only in case, spacing or how Unicode stores them."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def may_mean_no_label(name: object) -> bool:
    return isinstance(name, str) and bool(_MAY_MEAN_NO_LABEL.fullmatch(loose(name)))


def cleaned(name: str) -> str:
    """A name from a file, without the differences that nobody sees."""
    return unicodedata.normalize("NFC", name).replace("\xa0", " ")


def no_class_word(classes: Iterable[Any]) -> str:
    """How a table of ours spells `NO_CLASS`."""
    is_taken = any(isinstance(name, str) and loose(name) == UNKNOWN for name in classes)
    return NO_CLASS_WORD if is_taken else UNKNOWN


def labelled_by(said: str, *, is_changed: bool, is_scored: bool, is_predicted: bool) -> str:
    """Who gave a row's label.

    Args:
        said: Its cell `labelled_by`.
        is_changed: Whether the label differs from one that the row has under `predicted`.
        is_scored: Whether the row has a model's score.
        is_predicted: Whether the label is the one under `predicted`.
    """
    said = said.casefold()
    if said == PERSON or is_changed:
        return PERSON
    if said == ACCEPTED:
        return ACCEPTED
    if said.startswith(MODEL) or is_scored or (said and is_predicted):
        return MODEL
    return PERSON


class Spellings:
    """Turns a table's cells into labels, undoing what other programs did to the classes' names.

    Args:
        classes: The names that the cells are expected to have.
        no_class: The word for `NO_CLASS` in this table, if it has one.
        quoted: The marks of a missing value that the table has in quotes, and so means as names.
    """

    def __init__(self, classes: Sequence[Any], no_class: str | None, quoted: Set[str]) -> None:
        self._classes = {str(name): name for name in classes}
        self._no_class, self._quoted = {NO_CLASS_WORD, no_class}, quoted
        self._rewritten: dict[str, Any] = {}
        self._unclear: dict[str, list[str]] = {}
        self._missing: set[str] = set()
        self.label = functools.cache(self._label)

    def _label(self, cell: str) -> Any:
        """The class, `NO_CLASS`, or None."""
        if cell in self._classes:
            return self._classes[cell]
        if not cell or UNLABELLED.fullmatch(cell):
            return None
        if cell in spreadsheet.MISSING and cell not in self._quoted:
            self._missing.add(cell)
            return None
        if loose(cell) in self._no_class:
            return NO_CLASS
        originals = self._originals(cell)
        if len(originals) == 1:
            self._rewritten[cell] = self._classes[originals[0]]
            return self._rewritten[cell]
        if originals:
            self._unclear[cell] = originals
        return cell

    def _originals(self, cell: str) -> list[str]:
        """The classes of which `cell` may be another spelling."""
        text = loose(cell)
        if _PRINTED_NUMBER.fullmatch(text):
            return self._by_number.get(_number(text), [])
        # A single letter's case is its meaning.
        for typed in (text, text.removesuffix(".")):
            if len(typed) > 1 and typed in self._by_text:
                return self._by_text[typed]
        if found := self._by_garbled.get(cell) or self._by_time.get(_time_parts(text)):
            return found
        parts = _date_parts(text)
        is_date = len(parts) == 3 or (len(parts) == 2 and not text.replace("-", "").isdigit())
        if not is_date:
            return []
        # A spreadsheet adds a year, or the first day of the month, to what it takes for a date.
        keys = {tuple(parts), *((*parts[:i], *parts[i + 1 :]) for i in range(len(parts)))}
        return sorted(name for key in keys for name in self._by_date.get(key, ()))

    @functools.cached_property
    def _by_text(self) -> dict[Any, list[str]]:
        return _grouped((loose(name), name) for name in self._classes)

    @functools.cached_property
    def _by_garbled(self) -> dict[Any, list[str]]:
        """Excel on Windows opens UTF-8 as Windows-1252, and saves `?` for what that lacks."""
        pairs = set()
        for name in self._classes:
            misread = name.encode(errors="replace").decode("cp1252", "replace")
            pairs |= {(misread, name), (name.encode("cp1252", "replace").decode("cp1252"), name)}
        # A person's `?` is no class, so nothing but question marks proves too little.
        return _grouped((cleaned(key), name) for key, name in sorted(pairs) if key.strip("?"))

    @functools.cached_property
    def _by_time(self) -> dict[Any, list[str]]:
        parts = ((_time_parts(name), name) for name in self._classes)
        return _grouped((key, name) for key, name in parts if key)

    @functools.cached_property
    def _by_number(self) -> dict[Any, list[str]]:
        numbers = (name for name in self._classes if _NUMBER.fullmatch(loose(name)))
        return _grouped((_number(loose(name)), name) for name in numbers)

    @functools.cached_property
    def _by_date(self) -> dict[Any, list[str]]:
        parts = ((tuple(_date_parts(loose(name))), name) for name in self._classes)
        return _grouped((key, name) for key, name in parts if len(key) > 1)

    def explain(self, found: Items, table: str, strange_guesses: Set[str]) -> None:
        """Adds the notes on the labels, and refuses examples whose class cannot be told.

        Args:
            strange_guesses: The cells under `predicted` that are none of the classes.
        """
        used = {item.label for item in found if item.is_example}
        advice = "Correct those labels, and have predict write .xlsx, where they stay text."
        for cell in sorted(used & self._unclear.keys()):
            raise InputError(
                f"The label {cell!r} in {table} could be the class "
                f"{' or '.join(map(repr, self._unclear[cell]))}: a spreadsheet or a slip has "
                f"changed its spelling. {advice}"
            )
        for cell in sorted(used & strange_guesses):
            is_number = self._by_number and _PRINTED_NUMBER.fullmatch(loose(cell))
            is_date = self._by_date and len(_date_parts(loose(cell))) > 1
            if is_number or is_date or not cell.strip("?"):
                raise InputError(
                    f"{table} has {cell!r} under `predicted`, which is no class of this "
                    f"classifier. A spreadsheet has rewritten it, or another classifier wrote "
                    f"the table. {advice}"
                )
        if self._rewritten:
            pairs = [f"{cell!r} as {name!r}" for cell, name in sorted(self._rewritten.items())]
            found.notes.append(
                f"Reading {console.some(pairs, 10)}, since a spreadsheet or a slip has changed "
                f"the spelling in {table}."
            )
        if self._missing:
            found.warnings.append(
                f"In {table}, {console.some(sorted(self._missing))} is read as a missing label. "
                "If it is a class, put it in double quotes."
            )
        doubtful = filter(may_mean_no_label, used)
        if new := sorted(repr(name) for name in doubtful if name not in self._classes):
            found.warnings.append(
                f"In {table}, {console.some(new)} is read as a class. Leave the cell empty for an "
                f"image without a label, and write {NO_CLASS_WORD!r} for one of no class."
            )


def _grouped(pairs: Iterable[tuple[Any, str]]) -> dict[Any, list[str]]:
    groups: dict[Any, list[str]] = {}
    for key, name in pairs:
        groups.setdefault(key, []).append(name)
    return groups


def _number(text: str) -> decimal.Decimal:
    return decimal.Decimal(text.replace(",", "."))


def _time_parts(text: str) -> tuple[int, ...]:
    """The two numbers of 1:2, also after a spreadsheet has made it 01:02:00; else nothing."""
    match = re.fullmatch(r"(\d{1,4}):(\d{1,2})(?::00)?(?: am)?", text)
    return tuple(map(int, match.groups())) if match else ()


def _date_parts(text: str) -> list[int]:
    """The sorted numbers in something like a date, with years as two digits; else nothing."""
    text = re.sub(r"[ t]0?0:00(:00)?$", "", text)
    if not re.fullmatch(r"[\w ./,-]{3,30}", text):
        return []
    parts = []
    for word in re.findall(r"[0-9]+|[^\W\d]+", text):
        months = [n for n, start in enumerate(_MONTHS, 1) if re.match(start, word)]
        if word.isdecimal():
            parts.append(int(word) % 100 if len(word) == 4 else int(word))
        elif months and _is_month(word):
            parts.append(months[0])
        else:
            return []
    return sorted(parts)


def _is_month(word: str) -> bool:
    """Whether a word that starts like a month is one: `march` is, and `marten` is not."""
    names = "january february march april june july august september october november december"
    return len(word) <= 4 or word in names.split()
