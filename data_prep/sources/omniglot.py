"""Omniglot: alphabets of characters, inverted to light strokes on black."""

from .. import encoding, layout
from ..download import Download
from ..inputs import Files
from ..plan import Images, Options, Plan

_ADDRESS = "https://github.com/brendenlake/omniglot/raw/master/python"
BACKGROUND, EVALUATION = "images_background", "images_evaluation"
_VALID = (
    "Blackfoot_(Canadian_Aboriginal_Syllabics)",
    "Ojibwe_(Canadian_Aboriginal_Syllabics)",
    "Inuktitut_(Canadian_Aboriginal_Syllabics)",
    "Tagalog",
    "Alphabet_of_the_Magi",
)


def downloads(source: str) -> list[Download]:
    checksums = {
        BACKGROUND: "ad41ab679c8b5d90b271ef46be6987cc81211774a695c29dcc5367b2b26ee640",
        EVALUATION: "1f61a8f3366785b057fc117d9228e78a16e3d976c8953b2a10fcc74cf0609cee",
    }
    return [Download(f"{_ADDRESS}/{part}.zip", part, sha256) for part, sha256 in checksums.items()]


def plan(options: Options) -> Plan:
    root = layout.locate(options, BACKGROUND, EVALUATION, wrapper="omniglot")
    background = layout.subfolders(root / BACKGROUND)
    alphabets = (
        (BACKGROUND, [name for name in background if name not in _VALID]),
        (BACKGROUND, [name for name in _VALID if name in background]),
        (EVALUATION, layout.subfolders(root / EVALUATION)),
    )
    splits, superclasses = [], []
    for part, names in alphabets:
        classes: list[tuple[str, Images]] = []
        for alphabet in names:
            characters = layout.subfolders(root / part / alphabet)
            if characters:
                superclasses.append((alphabet, len(characters)))
            for character in characters:
                drawings = layout.file_names(root, f"{part}/{alphabet}/{character}")
                classes.append(
                    (f"{alphabet}-{character}", Files(root, drawings, encoding.inverted))
                )
        splits.append(classes)
    return Plan(splits, superclasses=tuple(superclasses))
