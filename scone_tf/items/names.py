"""What the names of classes and splits mean, however people spell them."""

import collections
import re
import unicodedata
from collections.abc import Iterable, Sequence, Set

from scone_tf.system import console

_SPLITS = {
    **dict.fromkeys(("train", "training", "trainval"), "train"),
    **dict.fromkeys(("val", "valid", "validate", "validation", "dev", "eval"), "valid"),
    **dict.fromkeys(("test", "testing"), "test"),
}
_FILLER = "(?:dataset|data|set|split|images|image|imgs|img|files|folder|dir)"


def split_and_rest(name: str) -> tuple[str | None, str]:
    """The split that a name mentions, and its other words: ('train', 'seg') for `seg_train2017`."""
    spaced = re.sub("(?<=[a-z])(?=[A-Z])", " ", unicodedata.normalize("NFKC", name)).lower()
    words = [re.sub(f"{_FILLER}+$", "", word) for word in re.findall(r"[^\W\d_]+", spaced[:255])]
    splits = [_SPLITS[word] for word in words if word in _SPLITS]
    rest = " ".join(word for word in words if word and word not in _SPLITS)
    return splits[0] if splits else None, rest


def split_of(name: str) -> str | None:
    """'train', 'valid' or 'test', if the name says that and nothing else."""
    split, rest = split_and_rest(name)
    return None if rest else split


def one_spelling(names: Iterable[str], earlier: Iterable[str] = ()) -> dict[str, str]:
    """Maps names that differ only in how Unicode stores an accent to one of them.

    That is the spelling among the `earlier` names, else the only one, else the composed one.
    """
    kept = set(earlier)
    groups = collections.defaultdict(list)
    for name in sorted({*names, *kept}):
        groups[unicodedata.normalize("NFC", name)].append(name)
    chosen: dict[str, str] = {}
    for composed, group in groups.items():
        usual = group[0] if len(group) == 1 else composed
        spelling = next((name for name in group if name in kept), usual)
        chosen |= {name: name if name in kept else spelling for name in group}
    return chosen


def doubts(labels: Sequence[str], among: Set[str]) -> list[str]:
    """Warnings about those `among` the labels that may not be the classes that were meant."""
    warnings = []
    spellings = collections.defaultdict(list)
    for label in labels:
        key = re.sub(r"[\s_'’‘\-–—]|\.0*$", "", unicodedata.normalize("NFKC", label).casefold())
        spellings[key.lstrip("0") if key.isdigit() else key].append(label)
    groups = (group for group in spellings.values() if len(group) > 1 and among & set(group))
    if alike := [" and ".join(map(repr, group)) for group in groups]:
        warnings.append(
            "Labels that differ only in case, spacing or punctuation become separate classes: "
            f"{console.some(alike)}."
        )
    known = set(labels)
    if joined := [repr(label) for label in sorted(among) if _joins_labels(label, known)]:
        warnings.append(
            f"Some cells seem to hold several labels: {console.some(joined)}. An image has one "
            "class, so each such cell becomes a class of its own. If that is wrong, leave one "
            "label in the cell, or remove the row."
        )
    return warnings


def _joins_labels(label: str, known: set[str]) -> bool:
    for separators in (r"[,;|/+&#]", r"[\s,;|]"):
        parts = [part for piece in re.split(separators, label) if (part := piece.strip("[]'\" "))]
        if len(parts) > 1 and known.issuperset(parts):
            return True
    # Unlike a space or a comma, these two signs are hardly ever part of a name.
    parts = [part.strip() for part in re.split("[;|]", label)]
    return len(parts) > 1 and not known.isdisjoint(parts)
