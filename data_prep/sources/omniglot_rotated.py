"""Omniglot as Prototypical Networks have it: 28 px, and each quarter turn a class of its own."""

import functools
import io

from PIL import Image, ImageOps

from scone_tf.images import intake

from .. import layout
from ..inputs import Files
from ..plan import Images, Options, Plan
from .omniglot import BACKGROUND, EVALUATION, downloads  # noqa: F401

_SIDE = 28
# Vinyals et al.'s split, with the validation alphabets of Snell et al.'s code.
_VALID = ("Armenian", "Bengali", "Early_Aramaic", "Hebrew", "Mkhedruli_(Georgian)")
_FIRST_TEST = ("Gurmukhi", "character42")  # The evaluation set's last 423 characters start here.


def _turned(data: bytes, degrees: int) -> bytes:
    with intake.opened(data) as image:
        strokes = ImageOps.invert(image.convert("L")).rotate(degrees)
    buffer = io.BytesIO()
    strokes.resize((_SIDE, _SIDE), Image.Resampling.BILINEAR).save(buffer, "PNG")
    return buffer.getvalue()


def plan(options: Options) -> Plan:
    root = layout.locate(options, BACKGROUND, EVALUATION, wrapper="omniglot")
    splits: list[list[tuple[str, Images]]] = [[], [], []]
    for part in (BACKGROUND, EVALUATION):
        for alphabet in layout.subfolders(root / part):
            for character in layout.subfolders(root / part / alphabet):
                tested = part == EVALUATION and (alphabet, character) >= _FIRST_TEST
                classes = splits[2 if tested else int(alphabet in _VALID)]
                drawings = layout.file_names(root, f"{part}/{alphabet}/{character}")
                for degrees in (0, 90, 180, 270):
                    images = Files(root, drawings, functools.partial(_turned, degrees=degrees))
                    classes.append((f"{alphabet}-{character}-{degrees:03}", images))
    return Plan(splits)
