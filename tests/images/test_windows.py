import dataclasses
import functools
import json

import imagecodecs
import numpy as np
import pytest
from PIL import Image

from scone_tf.core.errors import InputError
from scone_tf.core.reading import Reading
from scone_tf.images import intake, survey
from tests.data.helpers import encoded
from tests.images.drawn import assert_shows, grey, scene, seen, stretched, tiff


def ppm(array):
    return b"P6\n# A comment.\n%d %d\n65535\n" % array.shape[1::-1] + array.astype(">u2").tobytes()


WRITERS = {
    "tiff": tiff,
    "png": imagecodecs.png_encode,
    "array": np.asarray,
    "lossless jpeg": lambda array: imagecodecs.jpeg8_encode(array, lossless=True, bitspersample=16),
    "pillow": Image.fromarray,
    "pgm": lambda array: encoded(array, "PPM"),
    "jpeg 2000": lambda array: encoded(array, "JPEG2000"),
}


@pytest.mark.parametrize(
    ("low", "high", "dtype"),
    [
        (0, 1023, "uint16"), (0, 4095, "uint16"), (0, 16383, "uint16"), (29_000, 31_000, "uint16"),
        (0, 255, "int32"), (-1024, 3071, "int16"), (0, 32767, "int16"), (0, 1.05, "float32"),
        (-1, 1, "float32"), (270.5, 320, "float32"), (0, 3e-9, "float64"),
        (1e9, 1e9 + 7, "float64"),
    ],
)  # fmt: skip
def test_a_lone_image_is_shown_through_a_window_that_fits_it(low, high, dtype):
    notes = assert_shows(tiff(stretched(grey(), low, high, dtype)), grey())
    assert "--window" in notes["window"]


@pytest.mark.parametrize(
    ("top", "dtype"), [(65535, "uint16"), (4095, "uint16"), (1, "float32"), (255, "float32")]
)
def test_a_dull_picture_in_a_usual_range_is_not_stretched(top, dtype):
    dull = grey() // 2 + 30
    assert_shows(tiff(stretched(dull, 0, top, dtype)), dull)


@pytest.mark.parametrize(
    "write",
    [
        tiff,
        imagecodecs.png_encode,
        ppm,
        functools.partial(imagecodecs.jpeg2k_encode, reversible=True),
    ],
)
def test_colour_keeps_its_lower_bits(write):
    assert_shows(bytes(write(scene().astype(np.uint16))), scene(), tolerance=0)


def test_a_jpeg_of_12_bits_shows_its_declared_range():
    data = imagecodecs.jpeg8_encode(stretched(grey(), 0, 4095, np.uint16), 100, bitspersample=12)
    assert not assert_shows(bytes(data), grey())


def test_a_dark_array_of_16_bits_follows_the_task_or_else_is_8_bit():
    dark = (grey() // 8).astype(np.uint16)
    assert_shows(dark, dark)
    assert_shows(dark, dark / 2, task_windows=[("uint16", 0, 510)])


def test_a_hot_pixel_does_not_darken_the_rest():
    counts, expected = stretched(grey(), 0, 4095, np.uint16), grey()
    counts[9, 9], expected[9, 9] = 65535, 255
    assert_shows(tiff(counts), expected)


@pytest.mark.parametrize("form", WRITERS)
def test_one_window_for_the_task_keeps_dim_and_bright_apart(form):
    dim, bright = (WRITERS[form](stretched(grey(), 0, top, np.uint16)) for top in (1000, 4000))
    settled = survey.with_task_windows(Reading(), [dim, encoded(scene()), bright, b"junk"])
    assert settled.task_windows == (("uint16", 0, 4095),)
    settings = dataclasses.asdict(settled)
    assert not assert_shows(dim, grey() * (1000 / 4095), **settings)
    assert not assert_shows(bright, grey() * (4000 / 4095), **settings)
    assert not assert_shows(encoded(scene()), scene(), **settings)


def test_each_type_of_sample_has_its_own_window(tmp_path):
    (tmp_path / "a").write_bytes(tiff(stretched(grey(), 280, 300, np.float32)))
    (tmp_path / "b").write_bytes(tiff(stretched(grey(), 290, 320, np.float64)))
    (tmp_path / "c").write_bytes(tiff(stretched(grey(), -1000, 400, np.int16)))
    settled = survey.with_task_windows(Reading(), [*tmp_path.iterdir(), tmp_path / "gone"])
    assert settled.task_windows == (("float", 280, 320), ("int16", -1000, 400))
    assert Reading.upgrade(json.loads(json.dumps(dataclasses.asdict(settled)))) == settled


def test_the_users_window_wins():
    values = stretched(grey(), 0, 2000, np.uint16)
    assert survey.with_task_windows(Reading(window=(5, 9)), [tiff(values)]) == Reading(
        window=(5, 9)
    )
    assert_shows(tiff(values), np.clip((values - 500.0) / 1000, 0, 1) * 255, window=(500, 1500))
    assert_shows(tiff(values), grey(), window="image")
    assert_shows(values * 0.5, grey(), window=(0, 1000))
    notes = assert_shows(tiff(values), values / 257, window="full")
    assert "from 0 to 2000, and the window from 0 to 65535" in notes["blank"]
    assert "from 30000 to 32000" in seen(tiff(values + 30000), window="full")[1]["faint"]


def test_a_query_outside_the_tasks_window_is_called_blank():
    pixels, notes = seen(
        tiff(stretched(grey(), 400, 500, np.float32)), task_windows=[("float", 280, 320)]
    )
    assert pixels.min() == 255 and "400 to 500" in notes["blank"] and "--window" in notes["blank"]


def test_format_1_reads_as_it_did():
    earlier = dataclasses.asdict(Reading.upgrade({}))
    counts = stretched(grey(), 0, 4095, np.uint16)
    assert_shows(encoded(counts), (counts / 257).round(), 0, **earlier)
    colour = stretched(scene(), 0, 30000, np.uint16)
    assert_shows(tiff(colour, photometric="rgb"), colour >> 8, 1, **earlier)
    assert_shows(tiff(grey() / np.float32(510)), grey() / 2, 0.51, **earlier)
    assert_shows(grey().astype(np.int64), grey(), 0, **earlier)
    assert Reading.upgrade({"window": "legacy"}).window == "full"


def test_a_query_that_the_tasks_window_clips_gets_a_note():
    def notes(top, **settings):
        return seen(tiff(np.linspace(0, top, 4000).reshape(50, 80).astype(np.uint16)), **settings)[
            1
        ]

    task = [("uint16", 0, 1000)]
    assert "50% of its values" in notes(2000, task_windows=task)["clipping"]
    assert not notes(1010, task_windows=task) and not notes(2000, window=(0, 1000))


@pytest.mark.parametrize(
    "settings",
    [{"window": (3, 3)}, {"window": "auto"}, {"window": (0, np.inf)}, {"window": 4095},
     {"bands": (1, 2)}, {"bands": (0, 1, 2)}, {"bands": "rgb"}, {"page": 0}, {"framing": "fit"}],
)  # fmt: skip
def test_a_bad_setting_is_named(settings):
    with pytest.raises(InputError, match=f"`{next(iter(settings))}` is"):
        Reading(**settings)


def test_a_thumbnail_follows_the_settings(tmp_path):
    (tmp_path / "a").write_bytes(tiff(np.full((300, 600), 1000, np.uint16)))
    small = intake.thumbnail(tmp_path / "a", 50, Reading(window=(0, 5100)))
    assert (small.size, small.getpixel((9, 9)), small.info) == ((50, 25), (50, 50, 50), {})
