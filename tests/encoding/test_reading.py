"""A model reads a user's files as its records were read."""

import types

import numpy as np
import pytest

from scone_tf import InputError
from scone_tf.core.origin import Origin
from scone_tf.core.preprocessing import Preprocessing
from scone_tf.core.reading import PAPER, Reading
from scone_tf.encoding import reading
from scone_tf.items.item import Item

DRAWING = np.pad(np.zeros((4, 4, 3), np.uint8), [(14, 14), (14, 14), (0, 0)], constant_values=255)
SCANS = Reading(invert=True, bands=(3, 2, 1), framing="pad", task_windows=[("uint16", 0, 4095)])


def settled(readings, given=None, image=DRAWING):
    learner = types.SimpleNamespace(origin=Origin("mine", readings=readings))
    return reading.settled(given, [Item(image=image)], learner)


def test_the_records_settings_are_inherited_unless_the_user_gives_others():
    assert settled({"scans": SCANS}) == SCANS
    found = settled({"scans": SCANS}, Reading(invert=False, window=(0, 9)))
    assert found == Reading(invert=False, window=(0, 9), bands=(3, 2, 1), framing="pad")


@pytest.mark.parametrize(
    ("stage", "preprocessing", "given", "expected"),
    [
        ("pretrain", Preprocessing(resize="shorter_side"), None, "pad"),
        ("pretrain", Preprocessing(crop_fraction=0.9), None, "pad"),
        ("pretrain", Preprocessing(resize="shorter_side"), "crop", "crop"),
        ("pretrain", Preprocessing(), None, None),
        ("finetune", Preprocessing(resize="shorter_side"), None, None),
    ],
)
def test_public_weights_see_the_whole_picture(stage, preprocessing, given, expected):
    origin = Origin("theirs", stage, unknown_data=True)
    learner = types.SimpleNamespace(origin=origin, preprocessing=preprocessing)
    found = reading.settled(Reading(framing=given), [Item(image=DRAWING)], learner)
    assert found.framing == expected


def test_a_source_without_deep_images_agrees_with_any_window():
    assert settled({"a": Reading(window=(0, 9)), "b": Reading()}).window == (0, 9)


@pytest.mark.parametrize(
    ("other", "flag", "given"),
    [
        (Reading(window=(0, 9), framing="pad"), "--framing", Reading(framing="pad")),
        (Reading(window=(0, 9), invert=True), "--invert", Reading(invert=False)),
        (Reading(window=(0, 7)), "--window", Reading(window="full")),
    ],
)
def test_sources_that_disagree_need_the_users_word(other, flag, given):
    readings = {"a": Reading(window=(0, 9)), "b": other}
    with pytest.raises(InputError, match=flag):
        settled(readings)
    assert getattr(settled(readings, given), flag[2:]) == getattr(given, flag[2:])


def test_only_drawings_on_paper_are_inverted_for_a_model_of_drawings(caplog):
    drawn = {"omniglot": Reading(invert=PAPER)}
    assert [settled(drawn, image=x).invert for x in (DRAWING, 255 - DRAWING)] == [True, False]
    assert settled(drawn | {"photos": Reading()}).invert is False
    assert "pass --invert" in caplog.text
