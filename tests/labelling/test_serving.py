"""A SavedModel's reading of files, against `images/`, which reads them with Pillow."""

import functools
import io
import struct
import zlib

import imagecodecs
import numpy as np
import pytest
import tensorflow as tf
from PIL import Image, ImageCms, ImageOps, PngImagePlugin

from scone_tf.core.reading import Reading
from scone_tf.images import intake, rendering
from scone_tf.images.image_limits import UnreadableImage
from scone_tf.labelling.serving import pictures
from tests.data.helpers import encoded
from tests.images.drawn import grey, icc_profile, scene, seen, stretched

pytestmark = pytest.mark.slow
DISPLAY_P3 = [(0.5151, 0.2412, -0.0011), (0.2920, 0.6922, 0.0419), (0.1571, 0.0666, 0.7841)]
SRGB = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
FORMATS = {"JPEG": {}, "PNG": {}, "WEBP": {"lossless": True}}


@functools.cache
def decoder(**settings):
    reading, file = Reading(**settings), tf.TensorSpec([], tf.string)
    return tf.function(
        lambda data: pictures.decode(data, reading, "INTEGER_ACCURATE"), [file], autograph=False
    )


def assert_agrees(data, tolerance=1, **settings):
    found = decoder(**settings)(data)
    np.testing.assert_allclose(found, seen(data, **settings)[0], atol=tolerance, rtol=0)


def assert_fails(data, phrase, **settings):
    with pytest.raises(tf.errors.InvalidArgumentError, match=phrase):
        decoder(**settings)(data)


def exif(orientation, order=">", kind=3):
    """A directory whose second entry is the orientation."""
    value = struct.pack(order + {3: "H2x", 4: "I", 2: "B3x"}[kind], orientation)
    start = {">": b"MM", "<": b"II"}[order] + struct.pack(order + "HIH", 42, 8, 2)
    width = struct.pack(order + "HHII", 0x0100, 4, 1, 0x0112)
    return (
        b"Exif\0\0" + start + width + struct.pack(order + "HHI", 0x0112, kind, 1) + value + bytes(4)
    )


def with_curve(tag):
    """A Display P3 profile whose three curves are `tag`."""
    profile = bytearray(icc_profile(1, DISPLAY_P3))
    for name in (b"rTRC", b"gTRC", b"bTRC"):
        struct.pack_into(">II", profile, profile.index(name) + 4, len(profile), len(tag))
    profile += tag
    struct.pack_into(">I", profile, 0, len(profile))
    return bytes(profile)


def formula(kind, *numbers):
    fixed = (round(number * 2**16) for number in numbers)
    return struct.pack(f">4s4xH2x{len(numbers)}i", b"para", kind, *fixed)


def table(*points):
    return struct.pack(f">4s4xI{len(points)}H", b"curv", len(points), *points)


def deep_png(array):
    return bytes(imagecodecs.png_encode(np.ascontiguousarray(array)))


@pytest.mark.parametrize("form", FORMATS)
def test_all_eight_orientations_are_turned_upright(form):
    for orientation in range(10):
        for order, kind in ((">", 3), ("<", 3), (">", 4)):
            data = encoded(scene(), form, exif=exif(orientation, order, kind), **FORMATS[form])
            upright = ImageOps.exif_transpose(Image.open(io.BytesIO(data)))
            assert upright.size == ((24, 32) if 5 <= orientation <= 8 else (32, 24))
            np.testing.assert_array_equal(decoder()(data), upright.convert("RGB"))
            assert_agrees(data, 0)


def test_the_orientation_is_found_wherever_predict_finds_it():
    xmp = '<x:xmpmeta é="1"><rdf:Description tiff:Orientation="6"/></x:xmpmeta>'.encode()
    text = PngImagePlugin.PngInfo()
    text.add_itxt("XML:com.adobe.xmp", xmp.decode())
    photo, plain = encoded(scene(), "JPEG", exif=exif(6)), encoded(scene())
    late = b"eXIf" + exif(6)[6:]
    late = struct.pack(">I", len(late) - 4) + late + struct.pack(">I", zlib.crc32(late))
    for data in (
        encoded(scene(), "JPEG", xmp=xmp),
        encoded(scene(), "WEBP", xmp=xmp),
        encoded(scene(), pnginfo=text),
        photo.replace(b"\xff\xe1", b"\xff\xff\xff\xe1", 1),
        plain[:-12] + late + plain[-12:],
    ):
        assert decoder()(data).shape == (32, 24, 3)
        assert_agrees(data)
    for data in (
        encoded(scene(), "JPEG", xmp=xmp, exif=exif(1)),
        encoded(scene(), "JPEG", exif=exif(6)[:20]),
        encoded(scene(), "JPEG", exif=b"Exif\0\0MM\0*\xff\xff\xff\xff"),
        encoded(scene(), "JPEG", comment=exif(6)),
        encoded(scene(), "JPEG") + photo,  # As in a photo that carries a second picture.
    ):
        assert decoder()(data).shape == (24, 32, 3)
        assert_agrees(data)


@pytest.mark.parametrize("settings", [{}, {"background": "black", "window": "image"}])
def test_transparency_and_deep_samples(settings):
    rgba, frames = scene(bands=4), {"save_all": True, "append_images": [Image.fromarray(scene(1))]}
    hot = stretched(grey(0, 60, 70), 1000, 1400, np.uint16)
    hot[9, 9] = 60_000
    for data in (
        encoded(scene(), "WEBP"),
        encoded(scene(), "WEBP", lossless=True, **frames),
        encoded(scene(), **frames),
        encoded(rgba, "WEBP", lossless=True, exact=True),
        encoded(rgba),
        encoded(Image.fromarray(rgba).convert("LA")),
        encoded(Image.fromarray(rgba).quantize(16)),
        encoded(Image.fromarray(scene()).quantize(4), transparency=1),
        encoded(scene(), transparency=(0, 0, 0)),
        encoded(grey(), transparency=0),
        encoded(grey() > 99),
        encoded(grey(), "JPEG"),
        encoded(Image.fromarray(rgba, "CMYK"), "JPEG"),
        deep_png(hot),
        deep_png(stretched(grey(), 0, 4095, np.uint16)),
        deep_png(stretched(scene(), 30_000, 31_000, np.uint16)),
        deep_png(stretched(rgba, 0, 65535, np.uint16)),
        deep_png(stretched(rgba, 0, 1023, np.uint16)),
    ):
        assert_agrees(data, **settings)


def test_a_picture_that_white_would_hide_gets_predicts_ground():
    white_strokes = np.dstack([np.full_like(scene(), 255), grey()])
    invisible = np.dstack([scene(), np.zeros_like(grey())])
    for rgba in (white_strokes, invisible):
        assert "background" in seen(encoded(rgba))[1]
        assert_agrees(encoded(rgba))


def test_blank_means_what_it_means_to_predict():
    water, speck = np.uint8([20, 60, 120]), np.zeros((60, 60, 3), np.uint8)
    speck[0, 0] = 255
    faint, flat = scene() // 30, water + scene() // 100
    images = [scene(), faint, 255 - faint, scene() // 12, water + faint, 120 + faint, flat, speck]
    expected = [rendering.is_blank(Image.fromarray(image)) for image in images]
    assert [bool(pictures.is_blank(image)) for image in images] == expected
    assert expected == [False, True, True, False, False, False, True, True]
    assert_agrees(encoded(np.zeros((9, 9, 4), np.uint8)))


@pytest.mark.parametrize("form", FORMATS)
def test_colour_profiles_are_converted(form):
    plain = decoder()(encoded(scene(), form, **FORMATS[form]))
    for profile in (
        icc_profile(2.2, DISPLAY_P3),
        icc_profile(1.8, DISPLAY_P3) + bytes(100_000),  # A JPEG splits this one.
        icc_profile(1.5),
        with_curve(formula(0, 1.7)),
        with_curve(formula(1, 2, 1.1, -0.1)),
        with_curve(formula(3, 2.4, 1 / 1.055, 0.055 / 1.055, 1 / 12.92, 0.04045)),
        with_curve(table()),
        with_curve(table(0, 5000, 30_000, 65535)),
    ):
        data = encoded(scene(), form, icc_profile=profile, **FORMATS[form])
        assert np.abs(decoder()(data) - plain).max() > 10
        assert_agrees(data, 2)
    # These start above black. A few channels near 0, and pure white, then differ by more.
    for curve in (formula(2, 2, 1, -0.1, 0.1), formula(4, 2, 0.9, 0, 0.2, 0.25, 0.02, 0.02)):
        data = encoded(scene(), form, icc_profile=with_curve(curve), **FORMATS[form])
        assert np.abs(decoder()(data) - seen(data)[0]).mean() < 0.6
    for profile in (SRGB, b"broken"):
        data = encoded(scene(), form, icc_profile=profile, **FORMATS[form])
        np.testing.assert_array_equal(decoder()(data), plain)


def test_bands_are_those_that_the_file_has():
    settings, rgba = {"bands": (4, 2, 1), "window": (9, 900)}, scene(bands=4)
    for data in (
        encoded(rgba, icc_profile=icc_profile(1.5)),
        encoded(rgba, "WEBP", lossless=True, exact=True),
        encoded(rgba, "WEBP"),
        encoded(Image.fromarray(rgba).quantize(16)),
        deep_png(stretched(rgba, 0, 1000, np.uint16)),
    ):
        assert_agrees(data, **settings)
    for data in (
        *(encoded(scene(), form, **options) for form, options in FORMATS.items()),
        deep_png(stretched(rgba[..., :2], 0, 1000, np.uint16)),
    ):
        with pytest.raises(UnreadableImage, match="no band 4"):
            seen(data, **settings)
        assert_fails(data, "no band 4", **settings)


def test_real_files_agree(real_data):
    endings = (".png", ".jpg", ".jpeg", ".webp")
    paths = [path for path in real_data("image_formats").rglob("*") if path.suffix in endings]
    assert len(paths) > 60
    for path in paths:
        found, expected = decoder()(path.read_bytes()), seen(path)[0]
        assert found.shape == expected.shape, path
        # `predict` keeps a photo that it has shrunk as a JPEG, which adds a little noise.
        has_shrunk = min(found.shape[:2]) == intake.SHORTER_SIDE
        assert np.abs(found - expected).mean() < (2 if has_shrunk else 0.3), path


def test_a_large_photo_shrinks_as_in_predict():
    for form, height, width in (("JPEG", 2100, 2500), ("PNG", 600, 1001)):
        data = encoded(scene(0, height, width), form, exif=exif(6))
        found, expected = decoder()(data), seen(data)[0]
        assert found.shape == expected.shape
        assert np.abs(found - expected).mean() < 0.6


def test_what_the_graph_cannot_read_alike_fails():
    packed = PngImagePlugin.PngInfo()
    packed.add_itxt("XML:com.adobe.xmp", 'tiff:Orientation="6"', zip=True)
    tables = icc_profile(2.2, DISPLAY_P3).replace(b"wtpt", b"A2B0")
    for data, phrase in (
        (b"", "no JPEG, PNG or WebP"),
        (encoded(scene(), "BMP"), "no JPEG, PNG or WebP"),
        (encoded(scene(), pnginfo=packed), "packed text chunk"),
        (encoded(scene(), "JPEG", exif=exif(6, kind=2)), "no integer"),
        (encoded(scene(), icc_profile=tables), "curves and a matrix"),
        (encoded(scene(), "JPEG", icc_profile=SRGB.replace(b"RGB ", b"CMYK", 1)), "CMYK profile"),
    ):
        assert_fails(data, phrase)
    with pytest.raises(tf.errors.InvalidArgumentError, match="reads page 2"):
        pictures.decode(tf.constant(encoded(scene())), Reading(page=2), "")
