"""Files that viewers open, files that only look like images, and pictures that come out blank."""

import concurrent.futures
import gzip
import io
import struct
import subprocess
import sys
import threading
import zipfile
import zlib

import imagecodecs
import numpy as np
import pytest
from PIL import Image, ImageCms, ImageOps, PngImagePlugin

from scone_tf.images import image_limits, rendering
from scone_tf.images.intake import UnreadableImage
from tests.data.helpers import decoded, encoded, noise
from tests.images.drawn import assert_shows, grey, icc_profile, prepare, scene, seen, tiff
from tests.images.test_intake import STORED, oriented

# The XYZ, under D50, of red, green and blue.
SRGB = np.array([[0.4361, 0.2225, 0.0139], [0.3851, 0.7169, 0.0971], [0.1431, 0.0606, 0.7141]])
ADOBE = np.array([[0.6097, 0.3111, 0.0195], [0.2053, 0.6257, 0.0609], [0.1492, 0.0632, 0.7446]])
SHAPE = np.where(grey() > 128, 255, 0).astype(np.uint8)


def linear(pixels):
    value = pixels / 255
    return np.where(value <= 0.04045, value / 12.92, ((value + 0.055) / 1.055) ** 2.4)


@pytest.mark.parametrize("size", [(24, 32), (1100, 1200)])
def test_a_lossless_jpeg_reaches_tensorflow(size):
    data = bytes(imagecodecs.jpeg8_encode(grey(0, *size), lossless=True))
    np.testing.assert_array_equal(decoded(prepare(data, 0))[..., 0], grey(0, *size))
    assert prepare(data) == prepare(encoded(grey(0, *size)))


@pytest.mark.parametrize("options", [{}, {"progressive": True}, {"restart_marker_rows": 1}])
def test_a_jpeg_may_lack_its_end_marker_but_no_pixels(options):
    for seed in range(10):
        data = encoded(noise(seed, 40, 56), "JPEG", **options)
        for cut in (1, 2):
            assert_shows(data[:-cut], decoded(data), 0)
    for cut in range(30, 400, 7):
        with pytest.raises(UnreadableImage, match="damaged"):
            prepare(data[:-cut])


def test_a_jpeg_cut_between_restart_intervals_is_refused():
    data = encoded(noise(0, 64, 64), "JPEG", restart_marker_rows=1)
    with pytest.raises(UnreadableImage, match="damaged"):
        prepare(data[: data.rindex(b"\xff\xd1")])


def test_an_ill_typed_exif_tag_does_not_hide_the_orientation():
    entries = struct.pack(">HHIH2x", 274, 3, 1, 8) + struct.pack(">HHI4s", 283, 2, 3, b"96")
    exif = b"Exif\0\0MM\0*" + struct.pack(">IH", 8, 2) + entries + bytes(4)
    assert_shows(encoded(STORED[8](scene()), "PNG", exif=exif), scene())
    assert_shows(encoded(scene(), "PNG", exif=b"Exif\0\0nonsense"), scene())


def chunk(name, body):
    return struct.pack(">I", len(body)) + name + body + struct.pack(">I", zlib.crc32(name + body))


def test_a_pngs_metadata_may_be_large_or_broken():
    info = PngImagePlugin.PngInfo()
    info.add_text("history", "edit " * 1_000_000, zip=True)
    exif = Image.Exif()
    exif[274] = 6
    assert_shows(encoded(STORED[6](scene()), pnginfo=info, exif=exif), scene())
    plain = encoded(scene())
    large_profile = chunk(b"iCCP", b"x\0\0" + zlib.compress(bytes(3 << 20)))
    for extra in (chunk(b"tEXt", b"a\0b")[:-1] + b"!", large_profile, chunk(b"pHYs", b"")):
        assert_shows(plain[:33] + extra + plain[33:], scene())
        assert_shows(plain[:-12] + extra + plain[-12:], scene())


def archive():
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as file:
        file.writestr("a.png", encoded(scene()))
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n", "Git LFS"),
        (archive(), "zip"),
        (gzip.compress(encoded(scene())), "unpack"),
        (b"FUJIFILMCCD-RAW 0201" + bytes(200), "camera raw"),
        (b"\0\0\0\x18ftypcrx " + bytes(200), "camera raw"),
        (b"\0\0\0\x18ftypmp42" + bytes(200), "video"),
        (bytes(128) + b"DICM" + bytes(200), "DICOM"),
        (tiff(grey())[:128] + b"DICM", "DICOM"),
        (b'<?xml version="1.0"?>\n<svg width="1"/>', "SVG"),
        (b"<!DOCTYPE html><title>Sign in</title><svg/>", "web page"),
        (bytes(imagecodecs.jpegxl_encode(scene())), "JPEG XL"),
        (b"\x89PNG\r\n\x1a\n" + chunk(b"CgBI", bytes(4)) + encoded(scene())[8:], "Apple"),
        (encoded(np.zeros((1, 70_000), np.uint8)), "more than 65,500 pixels long"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_is_not_read_gets_its_true_cause(data, cause):
    with pytest.raises(UnreadableImage, match=cause) as refusal:
        prepare(data)
    assert "damaged" not in str(refusal.value)


@pytest.mark.parametrize("form", ["QOI", "PCX", "SGI", "DDS", "TGA"])
def test_rarer_formats_keep_every_pixel(form):
    assert_shows(encoded(scene(), form), scene(), 0)


@pytest.mark.parametrize("form", ["PNG", "TIFF", "JPEG", "WEBP"])
def test_a_colour_profile_is_applied(form):
    picture = scene(0, 96, 128)[8:-8, 8:-8] // 2 + 64
    in_adobe = (linear(picture) @ SRGB @ np.linalg.inv(ADOBE)) ** (1 / 2.2)
    stored = (255 * in_adobe).round().astype(np.uint8)
    lossless = {"JPEG": {"quality": 100, "subsampling": 0}, "WEBP": {"lossless": True}}
    data = encoded(stored, form, icc_profile=icc_profile(2.2, ADOBE), **lossless.get(form, {}))
    assert np.abs(stored.astype(int) - picture).mean() > 3
    assert np.abs(seen(data)[0] - picture).mean() < 1
    assert np.abs(seen(data, profiles=False)[0] - stored).mean() < 1


def test_a_grey_profile_is_applied():
    picture = grey() // 2 + 100
    stored = (255 * linear(picture)).round().astype(np.uint8)
    assert_shows(encoded(stored, icc_profile=icc_profile(1)), picture, 2)


def test_srgb_and_broken_profiles_leave_a_jpeg_as_it_is():
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    for profile in (srgb, srgb[:150], b"nonsense"):
        data = encoded(scene(), "JPEG", icc_profile=profile)
        assert prepare(data) == data


def test_a_subject_that_white_would_hide_is_shown():
    white = encoded(np.dstack([np.full_like(scene(), 255), SHAPE]))
    assert "over black" in assert_shows(white, SHAPE)["background"]
    assert "--background" in seen(white, background="white")[1]["blank"]
    hidden = encoded(np.dstack([scene(), np.zeros_like(SHAPE)]))
    assert "transparent all over" in assert_shows(hidden, scene())["background"]
    cut_out = encoded(np.dstack([scene(), SHAPE]))
    assert not assert_shows(cut_out, scene() * (SHAPE[..., None] > 0), background="black")
    assert not assert_shows(cut_out, scene()[..., ::-1], bands=(3, 2, 1))


@pytest.mark.parametrize("form", ["PNG", "JPEG"])
def test_a_faint_picture_is_called_blank_and_a_small_drawing_is_not(form):
    assert "no contrast" in seen(encoded(grey() // 32, form))[1]["blank"]
    page = np.full((200, 200), 255, np.uint8)
    page[100:102, 90:120] = 0
    assert not seen(encoded(page, form))[1]


def test_a_frame_of_an_animation_can_be_chosen():
    data = encoded(scene(), "PNG", save_all=True, append_images=[Image.fromarray(scene(1))])
    assert_shows(data, scene(1), page=2)
    with pytest.raises(UnreadableImage, match="no page 3, only 2"):
        seen(data, page=3)


@pytest.mark.parametrize("orientation", STORED)
def test_shrinking_by_strips_gives_the_pixels_of_shrinking_at_once(orientation, monkeypatch):
    monkeypatch.setattr(rendering, "_STRIP_PIXELS", 3000)
    data = oriented(np.dstack([noise(0, 203, 317), noise(1, 203, 317)[..., 0]]), orientation, "PNG")
    upright = ImageOps.exif_transpose(Image.open(io.BytesIO(data)))
    whole = Image.alpha_composite(Image.new("RGBA", upright.size, "white"), upright).convert("RGB")
    expected = whole.resize((31, 20), Image.Resampling.LANCZOS, reducing_gap=3)
    np.testing.assert_array_equal(decoded(prepare(data, 20)), expected)


@pytest.mark.parametrize("orientation", STORED)
def test_an_opened_tiff_looks_like_its_file(tmp_path, orientation):
    stored = STORED[orientation](grey())
    (tmp_path / "a").write_bytes(tiff(stored, extratags=[(274, "H", 1, orientation, True)]))
    with Image.open(tmp_path / "a") as image:
        assert_shows(image, grey())


def test_threads_share_the_budget_and_a_larger_need_runs_alone():
    budget, lock, running, seen_together = image_limits.Budget(10), threading.Lock(), [], []

    def hold(size):
        with budget.holding(size):
            with lock:
                running.append(size)
                seen_together.append(list(running))
            threading.Event().wait(0.005)
            with lock:
                running.remove(size)

    with concurrent.futures.ThreadPoolExecutor(6) as pool:
        list(pool.map(hold, [4, 4, 4, 25, 3, 25, 6, 1] * 3))
    assert all(sum(sizes) <= 10 or len(sizes) == 1 for sizes in seen_together)
    assert max(map(len, seen_together)) > 1


@pytest.mark.slow
def test_under_a_cap_on_memory_one_file_is_refused_and_the_next_is_read(tmp_path):
    packer = zlib.compressobj(1)
    rows = b"".join(packer.compress(bytes(1 + 12_000 * 4)) for _ in range(12_000)) + packer.flush()
    header = chunk(b"IHDR", struct.pack(">IIBBBBB", 12_000, 12_000, 8, 6, 0, 0, 0))
    (tmp_path / "large").write_bytes(
        encoded(grey())[:8] + header + chunk(b"IDAT", rows) + chunk(b"IEND", b"")
    )
    (tmp_path / "small").write_bytes(encoded(scene()))
    script = """
import resource, psutil
from scone_tf.images import intake
cap = psutil.Process().memory_info().vms + (200 << 20)
resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
for name in ("large", "small"):
    try:
        print(intake.read(f"{folder}/{name}").size)
    except intake.UnreadableImage as error:
        print(error)
"""
    command = [sys.executable, "-c", f"folder = {str(tmp_path)!r}{script}"]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()
    assert "not enough memory" in lines[0] and lines[1] == "(32, 24)"
