"""The classes that a user lists by name, and each class's sentence. It needs no TensorFlow."""

import csv
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from scone_tf.core import wording
from scone_tf.core.errors import BadSetting, InputError
from scone_tf.items import table_text
from scone_tf.system import files

MOST_CLASSES = 50_000
HELP = (
    "Class names that need no examples, as in oak,maple,birch; or a text file with one in each "
    "line. name=description says what a class looks like. It takes --model=accurate."
)

Listed = tuple[tuple[Any, str], ...]  # Each class's name, and its description or "".


def listed(classes: Any) -> Listed:
    """From names, a mapping of names to descriptions, such pairs, or what --classes takes."""
    if isinstance(classes, str | os.PathLike):
        classes = _parsed(os.fspath(classes))
    if not isinstance(classes, Iterable | None):
        raise BadSetting(f"`classes` is {classes!r}. Give a list of names.")
    entries = classes.items() if isinstance(classes, Mapping) else classes
    found: dict[Any, str] = {}
    for entry in () if entries is None else entries:
        is_pair = isinstance(entry, tuple | list) and len(entry) == 2
        name, description = entry if is_pair else (entry, "")
        name = name.item() if hasattr(name, "item") else name  # One of NumPy's.
        if type(name) not in (str, int) or name == "" or not isinstance(description, str | None):
            raise BadSetting(
                f"`classes` has {entry!r:.80}. Give each class's name, with a description if you "
                "like."
            )
        if max(len(str(name)), len(description or "")) > wording.MOST_CHARACTERS:
            raise BadSetting(
                f"`classes` has an entry of over {wording.MOST_CHARACTERS:,} characters. The model "
                "reads only some 50 words, so shorten it."
            )
        found[name] = description or found.get(name, "")
        if len(found) > MOST_CLASSES:
            raise BadSetting(f"`classes` has over {MOST_CLASSES:,} names. Give fewer.")
    return tuple(found.items())


def _parsed(text: str) -> list[tuple[str, str]]:
    if text.lower().endswith((".txt", ".names", ".csv")) or os.path.isfile(text):
        path = files.user_path(text, "--classes")
        if not path.is_file():
            raise InputError(f"{path} is not a file. Check the path in --classes.")
        content = table_text.decode(path, files.read_bytes(path), None)[0]
        entries = [line for line in content.split("\n") if line.strip()]
        if path.suffix.lower() == ".csv":
            raise InputError(
                f"{path} is a table, but --classes takes a .txt file with one class in each line. "
                "If it lists examples, give it as --support."
            )
        if len(entries) == 1:
            entries = _split(entries[0])
    else:
        entries = _split(text)
    pairs = (entry.partition("=")[::2] for entry in entries if entry.strip())
    return [(name.strip(), description.strip()) for name, description in pairs]


def _split(line: str) -> list[str]:
    """At commas, or at semicolons if there are any, so that a description may have commas."""
    line = " ".join(line.split())
    return next(csv.reader([line], delimiter=";" if ";" in line else ",", skipinitialspace=True))


def described(given: Listed, taught: Iterable[Any]) -> dict[Any, str]:
    """All classes in their order, with their descriptions.

    A given name that reads like a class with examples is that class, as 'Black oak' is black_oak.
    """
    classes = dict.fromkeys(taught, "")
    by_words = {wording.words_of(name): name for name in sorted(classes, key=str, reverse=True)}
    for name, description in given:
        own = name if name in classes else by_words.get(wording.words_of(name), name)
        classes[own] = description
    if len({type(name) for name in classes}) > 1:
        raise InputError(
            "`classes` and the labels mix strings and integers. To describe numbered classes, give "
            "a mapping, as in {0: 'oak', 1: 'maple'}."
        )
    return dict(sorted(classes.items()))


def sentences(classes: Sequence[Any], given: Listed, phrase: str) -> list[str]:
    descriptions = described(given, classes)
    return [wording.sentence(name, phrase, descriptions[name]) for name in classes]
