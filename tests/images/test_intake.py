import os
import struct
import subprocess
import sys
import zlib

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

from scone_tf.core.box import Box
from scone_tf.images import intake, notes
from scone_tf.items import listing
from tests.data.helpers import decoded, difference, encoded, noise, photo
from tests.images.drawn import prepare

PHOTO = photo()
GREY = PHOTO[..., 0]
GREY_AS_RGB = np.repeat(GREY[..., None], 3, -1)
# For each EXIF orientation, how a camera stores an upright picture.
STORED = {
    1: lambda x: x,
    2: np.fliplr,
    3: lambda x: np.rot90(x, 2),
    4: np.flipud,
    5: lambda x: x.swapaxes(0, 1),
    6: np.rot90,
    7: lambda x: np.rot90(x, 2).swapaxes(0, 1),
    8: lambda x: np.rot90(x, -1),
}


def picture(data, shorter_side=512):
    return decoded(prepare(data, shorter_side))


def over_white(rgba):
    alpha = rgba[..., 3:] / 255
    return rgba[..., :3] * alpha + 255 * (1 - alpha)


def oriented(pixels, orientation, form):
    exif = Image.Exif()
    exif[0x0112] = orientation
    return encoded(STORED[orientation](pixels), form, exif=exif.tobytes())


@pytest.mark.parametrize("form", ["JPEG", "PNG", "WEBP", "TIFF", "AVIF", "HEIF"])
def test_every_orientation_comes_out_upright(form):
    if form == "HEIF":
        pytest.importorskip("pillow_heif")
    for orientation in STORED:
        assert difference(picture(oriented(PHOTO, orientation, form)), PHOTO) < 6, orientation


@pytest.mark.parametrize(
    ("data", "expected"),
    [
        pytest.param(encoded(PHOTO, "TIFF", compression="tiff_lzw"), PHOTO, id="TIFF"),
        pytest.param(encoded(PHOTO, "WEBP", lossless=True), PHOTO, id="WebP"),
        pytest.param(encoded(PHOTO, "BMP"), PHOTO, id="BMP"),
        pytest.param(encoded(GREY), GREY_AS_RGB, id="grey"),
        pytest.param(encoded(GREY.astype(np.uint16) * 257), GREY_AS_RGB, id="16-bit PNG"),
        pytest.param(encoded(GREY.astype(np.uint16) * 257, "PPM"), GREY_AS_RGB, id="16-bit PGM"),
        pytest.param(encoded(GREY.astype(np.float32) / 255, "TIFF"), GREY_AS_RGB, id="float TIFF"),
        pytest.param(encoded(Image.fromarray(PHOTO).convert("CMYK"), "TIFF"), PHOTO, id="CMYK"),
    ],
)
def test_lossless_files_keep_every_pixel(data, expected):
    np.testing.assert_array_equal(picture(data), expected)


def test_transparency_is_laid_over_white():
    rgba = np.dstack([PHOTO, GREY])
    assert np.abs(picture(encoded(rgba)) - over_white(rgba)).max() <= 1


@pytest.mark.parametrize("form", ["GIF", "WEBP", "PNG", "TIFF", "MPO"])
def test_an_animation_gives_its_first_frame(form):
    data = encoded(PHOTO, form, save_all=True, append_images=[Image.fromarray(photo(1))])
    assert difference(picture(data), PHOTO) < 6


def test_a_plain_jpeg_is_kept_and_one_with_a_trailer_loses_nothing():
    data = encoded(PHOTO, "JPEG")
    assert prepare(data) == data
    np.testing.assert_array_equal(picture(data + b"a phone's video"), decoded(data))


def test_large_photos_shrink_unless_that_is_declined():
    data = oriented(photo(0, 600, 900), 6, "JPEG")
    assert difference(picture(data), photo(0, 512, 768)) < 2
    assert picture(data, shorter_side=0).shape == (600, 900, 3)


def png_header(width, height):
    chunk = b"IHDR" + struct.pack(">IIBBBBB", width, height, 8, 0, 0, 0, 0)
    small = encoded(GREY)
    return small[:12] + chunk + struct.pack(">I", zlib.crc32(chunk)) + small[33:]


@pytest.mark.parametrize(
    ("data", "reason"),
    [
        (b"", "empty"),
        (b"<html>Not found</html>", "not an image"),
        (b"%!PS-Adobe-3.0 EPSF-3.0\n%%BoundingBox: 0 0 5 5\n", "not an image"),
        (encoded(noise(0, 64, 64), "JPEG")[:-500], "damaged"),
        (encoded(noise(0, 64, 64))[:-500], "damaged"),
        (png_header(12_500, 12_500), "more than 150,000,000 pixels"),
        (png_header(100_000, 100_000), "more than 150,000,000 pixels"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_without_a_picture_gives_its_reason(data, reason):
    with pytest.raises(intake.UnreadableImage, match=reason):
        prepare(data)


@pytest.mark.parametrize("form", ["JPEG", "PNG", "GIF", "WEBP", "BMP"])
def test_whatever_passes_despite_damage_decodes_in_tensorflow(form):
    rng, whole, refused = np.random.default_rng(0), encoded(PHOTO, form), 0
    for _ in range(300):
        data = bytearray(whole)
        data[rng.integers(min(len(data), 1500))] = rng.integers(256)
        try:
            prepared = prepare(bytes(data[: rng.choice([len(data), len(data) - 2])]), 64)
        except intake.UnreadableImage:
            refused += 1
        else:
            assert decoded(prepared).shape[2] == 3
    assert refused


@pytest.mark.slow
def test_heic_without_its_extra_names_the_extra():
    pytest.importorskip("pillow_heif")
    script = (
        "import sys; sys.modules['pillow_heif'] = None; from scone_tf.images import intake; "
        "intake.read(sys.stdin.buffer.read())"
    )
    command = [sys.executable, "-c", script]
    assert (
        b"pillow-heif"
        in subprocess.run(command, input=encoded(PHOTO, "HEIF"), capture_output=True).stderr
    )


def test_listing_skips_litter_and_survives_circles_and_pipes(tmp_path):
    (tmp_path / "deep").mkdir()
    (tmp_path / "__MACOSX").mkdir()
    for name in (
        "b.jpg",
        "deep/a",
        "._b.jpg",
        ".DS_Store",
        "Thumbs.db",
        "b.jpg~",
        "__MACOSX/b.jpg",
    ):
        (tmp_path / name).touch()
    (tmp_path / "deep/circle").symlink_to(tmp_path)
    os.mkfifo(tmp_path / "pipe")
    assert listing.list_files(tmp_path) == [tmp_path / name for name in ("b.jpg", "deep/a", "pipe")]
    with pytest.raises(intake.UnreadableImage, match="regular file"):
        intake.read_file(tmp_path / "pipe")


def by_tensorflow(path):
    """libpng's or libwebp's picture, over white."""
    data = path.read_bytes()
    if path.suffix == ".webp":
        pixels = tf.io.decode_webp(data)[0].numpy()
    elif data[24] == 16:  # Bits per sample.
        pixels = tf.io.decode_png(data, 4, tf.uint16).numpy() / 257
    else:
        # TensorFlow's filler for a missing alpha channel is wrong below 8 bits.
        has_alpha = data[25] & 4 or b"tRNS" in data
        pixels = tf.io.decode_png(data, 4 if has_alpha else 3).numpy()
    return over_white(pixels) if pixels.shape[2] == 4 else pixels


def test_pngsuite_and_webp_equal_tensorflows_decoders(real_data):
    formats = real_data("image_formats")
    paths = [*formats.glob("pngsuite/*.png"), *formats.glob("go_testdata/*.webp")]
    assert len(paths) == 47
    for path in paths:
        assert np.abs(picture(path.read_bytes()) - by_tensorflow(path)).max() < 2, path.name


def test_real_orientations_give_one_picture(real_data):
    paths = sorted(real_data("image_formats").glob("exif_orientation/*.jpg"))
    upright = np.asarray(Image.open(paths[1]).resize((768, 512)))
    assert len(paths) == 9
    for path in paths:
        assert difference(picture(path.read_bytes()), upright) < 4, path.name


def test_one_picture_in_many_formats_comes_out_the_same(real_data):
    folder = real_data("image_formats") / "go_testdata"
    colour = decoded((folder / "video-001.png").read_bytes())
    grey = np.repeat(colour @ np.array([[0.299], [0.587], [0.114]]), 3, -1)
    twins = {
        "video-001.cmyk.*": decoded((folder / "video-001.cmyk.png").read_bytes()),
        "video-001-gray*": grey,
        "video-001*": colour,
        "colormap.bmp": colour,
        "video-005*": decoded((folder / "video-005.gray.jpeg").read_bytes()),
    }
    seen = set()
    for pattern, expected in twins.items():
        for path in set(folder.glob(pattern)) - seen:
            is_lossy = (
                path.suffix in (".jpeg", ".webp", ".gif") or "p" in Image.open(path).mode.lower()
            )
            limit = 12 if is_lossy else 1
            assert difference(picture(path.read_bytes()), expected) < limit, path.name
            seen.add(path)
    assert len(seen) == 25


def test_bitmaps_equal_their_raw_bytes(real_data):
    folder = real_data("image_formats") / "go_testdata"
    for name, has_alpha in (("yellow_rose-small.bmp", False), ("yellow_rose-small-v5.bmp", True)):
        data = (folder / name).read_bytes()
        start, _, width, height = struct.unpack_from("<IIii", data, 10)
        rows = np.frombuffer(data, np.uint8, offset=start).reshape(abs(height), width, 4)
        rgba = rows[:: -np.sign(height), :, [2, 1, 0, 3]]  # A positive height means bottom up.
        assert difference(picture(data), over_white(rgba) if has_alpha else rgba[..., :3]) < 0.5
    drawing = picture((folder / "bw-deflate.tiff").read_bytes())
    assert set(np.unique(drawing)) == {0, 255} and drawing.mean() > 200  # Black lines on white.


@pytest.mark.parametrize("kind", ["PNG", "TIFF"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_box_is_cut_from_the_upright_picture(tmp_path, orientation, kind):
    exif, upright = Image.Exif(), photo(0, 40, 60)
    exif[0x0112] = orientation
    data = encoded(np.ascontiguousarray(STORED[orientation](upright)), kind, exif=exif)
    cut = intake.read(data, box=Box(0.1, 0.25, 0.5, 1))
    np.testing.assert_array_equal(decoded(cut.data), upright[10:, 6:30])
    (tmp_path / "a").write_bytes(data)
    assert intake.upright_size(tmp_path / "a") == (60, 40)


def test_a_small_box_of_a_large_photo_keeps_its_pixels():
    stripes = np.tile(np.uint8([0, 0, 255, 255]), (1600, 400))
    cut = intake.read(
        encoded(stripes, "JPEG", quality=98), shorter_side=64, box=Box(0, 0, 0.04, 0.04)
    )
    assert difference(decoded(cut.data)[..., 0], stripes[:64, :64]) < 3
    assert intake.thumbnail(encoded(stripes), 20, box=Box(0, 0, 0.5, 0.25)).size == (20, 10)


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP"])
def test_the_capture_time_comes_from_exif(kind):
    def taken(text):
        exif = Image.Exif()
        exif.get_ifd(0x8769)[0x9003] = text
        return intake.read(encoded(noise(), kind, exif=exif.tobytes())).taken_at

    assert taken("2024:05:01 10:02:03") == "2024-05-01T10:02:03"
    assert taken("0000:00:00 00:00:00") is None


@pytest.mark.parametrize(
    ("colour", "is_blank"),
    [((30, 70, 110), False), ((106, 115, 112), False), (236, False), (9, True), (245, True)],
)
def test_faint_texture_is_blank_only_on_black_or_white(colour, is_blank):
    grain = np.random.default_rng(0).integers(0, 6, (64, 64, 3), np.uint8)
    assert [note.kind for note in intake.read(grain + np.uint8(colour)).notes] == [
        "blank"
    ] * is_blank
    assert intake.read(grain // 2 + np.uint8(colour)).notes[0].kind == "blank"


@pytest.mark.parametrize("name", ["eurosat/SeaLake", "eurosat/Forest", "kather/08_EMPTY"])
def test_real_plain_pictures_are_not_blank(real_data, name):
    assert {len(intake.read(x).notes) for x in (real_data("domains") / name).iterdir()} == {0}


def test_a_runs_notes_give_one_warning_for_each_kind(caplog, monkeypatch):
    monkeypatch.setattr(notes.log, "propagate", True)
    summary = notes.Summary()
    for number in range(600):
        summary.add(f"{number}.tif", [notes.Note("pages", "it has more pages")])
    summary.add("x.tif", [notes.Note("blank", "it is blank")])
    summary.close()
    pages, blank = caplog.messages
    assert "0.tif: it has more pages" in pages and "595 more" in pages and "x.tif" in blank
