import io
import struct

import numpy as np
import pytest
import tifffile
from PIL import Image

from scone_tf.images import image_limits, intake
from scone_tf.images.intake import UnreadableImage
from tests.data.helpers import encoded
from tests.images.drawn import as_rgb, assert_shows, grey, prepare, scene, seen, stretched, tiff
from tests.images.test_intake import STORED

TYPES = "uint8 int8 uint16 int16 uint32 int32 uint64 int64 float16 float32 float64"
GEO = [(33550, "d", 3, (1, 1, 0), True)]


def full_range(dtype):
    if np.dtype(dtype).kind == "f":
        return 0, 1
    info = np.iinfo(dtype)
    shy = 1 - 1e-12 if info.bits == 64 else 1  # Or the float would round past the type's end.
    return info.min * shy, info.max * shy


def random_file(rng, dtype):
    """A TIFF of a random layout, the picture that it holds, and the options that wrote it."""
    height, width = map(int, rng.integers(17, 40, 2))
    colours = rng.choice(["minisblack", "miniswhite", "rgb", "bands"])
    count = {"rgb": 3, "bands": int(rng.choice([3, 5, 9]))}.get(colours, 1)
    picture = scene(rng.integers(1000), height, width, count)
    expected = picture[..., :3] if count > 1 else as_rgb(picture[..., 0])
    levels = 255 - picture if colours == "miniswhite" else picture
    options = {"photometric": "minisblack" if colours == "bands" else str(colours)}
    if colours != "bands" and rng.random() < 0.3:
        opaque = np.full((height, width, 1), 255)
        opaque[5:9, 4:12] = 0
        # A signed alpha is clear at 0, not at the type's lowest value.
        alpha = stretched(opaque, 0, full_range(dtype)[1], dtype)
        array = np.dstack([stretched(levels, *full_range(dtype), dtype), alpha])
        expected = np.where(opaque, expected, 255)
        options["extrasamples"] = ["unassalpha"]
    else:
        array = stretched(levels, *full_range(dtype), dtype)
    orientation = int(rng.integers(1, 9))
    array = STORED[orientation](array)
    if array.shape[2] == 1:
        array = array[..., 0]
    elif rng.random() < 0.5:
        array, options["planarconfig"] = np.moveaxis(array, -1, 0), "separate"
    else:
        options["planarconfig"] = "contig"
    options |= {
        "extratags": [(274, "H", 1, orientation, True)],
        "byteorder": str(rng.choice(["<", ">"])),
        "bigtiff": bool(rng.integers(2)),
        "compression": rng.choice([None, "zlib", "lzw", "packbits", "zstd", "lzma"]),
        "metadata": rng.choice([None, {}]),
    }
    if options["compression"] in ("zlib", "lzw") and dtype[-2:] != "64":
        options["predictor"] = bool(rng.integers(2))
    options |= rng.choice([{}, {"tile": (16, 16)}, {"rowsperstrip": 5}])
    return tiff(np.ascontiguousarray(array), **options), expected, options


@pytest.mark.parametrize("dtype", TYPES.split())
def test_every_type_and_layout_gives_back_the_picture_that_went_in(dtype):
    rng = np.random.default_rng(0)
    for _ in range(60):
        data, expected, options = random_file(rng, dtype)
        np.testing.assert_allclose(seen(data)[0], expected, atol=1, err_msg=str(options))


@pytest.mark.parametrize("bits", [1, 2, 4, 6, 10, 12, 14])
def test_the_declared_depth_is_honoured(bits):
    top = 2**bits - 1
    values = stretched(grey(), 0, top, np.uint8 if bits < 8 else np.uint16)
    data = tiff(values > 0) if bits == 1 else tiff(values, bitspersample=bits)
    expected = values / top * 255
    # tifffile writes bits as fax machines do, with white as zero.
    assert not assert_shows(data, 255 - expected if bits == 1 else expected)


@pytest.mark.parametrize(
    ("mode", "compression"),
    [
        ("P", None),
        ("1", "group4"),
        ("CMYK", "tiff_lzw"),
        ("YCbCr", "tiff_lzw"),
        ("RGB", "jpeg"),
        ("YCbCr", "jpeg"),
        ("LAB", None),
        ("LA", None),
    ],
)
def test_pillows_colour_models_look_as_pillow_shows_them(mode, compression):
    data = encoded(Image.fromarray(scene()).convert(mode), "TIFF", compression=compression)
    assert_shows(data, np.asarray(Image.open(io.BytesIO(data)).convert("RGB")))


@pytest.mark.parametrize("missing", [-9999, np.nan, -3.4028235e38, 1e6])
def test_missing_values_are_black_and_leave_the_window_alone(missing):
    heights, expected = stretched(grey(), 120.5, 380.5, np.float32), grey()
    heights[8:14, :9], expected[8:14, :9] = missing, 0
    assert_shows(tiff(heights, extratags=[(42113, "s", 0, str(missing), True)]), expected)
    if missing != 1e6:  # The usual marks are known without the tag.
        assert_shows(tiff(heights), expected)


@pytest.mark.parametrize("flavour", ["imagej", "ome", "shaped"])
def test_channels_become_bands_and_slices_become_pages(flavour):
    slices = [scene(seed, bands=4) for seed in range(5)]
    stack = np.moveaxis(stretched(np.stack(slices), 0, 65535, np.uint16), -1, 1)
    options = {} if flavour == "shaped" else {flavour: True}
    data = tiff(stack, metadata={"axes": "ZCYX"}, photometric="minisblack", **options)
    notes = assert_shows(data, slices[0][..., :3])
    assert "5 pages" in notes["pages"] and "4 bands" in notes["bands"]
    assert not assert_shows(data, slices[3][..., [3, 0, 1]], page=4, bands=(4, 1, 2))
    assert not assert_shows(data, slices[4][..., 1], page=5, bands=2)
    for settings, cause in (({"page": 6}, "no page 6, only 5"), ({"bands": 5}, "no band 5")):
        with pytest.raises(UnreadableImage, match=cause):
            seen(data, **settings)


def test_channels_that_are_not_marked_can_be_chosen():
    bands = scene(bands=6)
    as_pages = tiff(np.moveaxis(bands, -1, 0))
    assert "--bands" in assert_shows(as_pages, bands[..., 0])["pages"]
    assert_shows(as_pages, bands[..., [5, 2, 0]], bands=(6, 3, 1))
    assert_shows(as_pages, bands[..., 2], page=3)
    assert "6 bands" in assert_shows(tiff(bands), bands[..., :3])["bands"]


def test_a_thumbnail_is_passed_over_and_pages_may_differ_in_size():
    buffer = io.BytesIO()
    with tifffile.TiffWriter(buffer) as writer:
        writer.write(scene()[::4, ::4], subfiletype=1, metadata=None)
        writer.write(scene(), metadata=None)
        writer.write(scene(1, 20, 21), metadata=None)
    assert_shows(buffer.getvalue(), scene())
    assert_shows(buffer.getvalue(), scene(1, 20, 21), page=2)


def test_a_satellites_fourth_band_is_no_alpha_but_its_mask_is():
    infrared, mask = grey(5) // 2 + 20, np.where(grey(5) > 99, 255, 0).astype(np.uint8)
    options = {"photometric": "rgb", "extrasamples": ["unassalpha"], "extratags": GEO}
    assert (
        "infrared"
        in assert_shows(tiff(np.dstack([scene(), infrared]), **options), scene())["bands"]
    )
    masked = np.where(mask[..., None], scene(), 255)
    assert not assert_shows(tiff(np.dstack([scene(), mask]), **options), masked)


def test_premultiplied_alpha_is_not_multiplied_again():
    alpha = grey(3)[..., None] / 255
    array = np.dstack([scene() * alpha, 255 * alpha]).round().astype(np.uint8)
    data = tiff(array, photometric="rgb", extrasamples=["assocalpha"])
    assert_shows(data, scene() * alpha + 255 * (1 - alpha), tolerance=2)


def with_tags(data, **values):
    """Overwrites tags, as a faulty program might."""
    buffer = io.BytesIO(data)
    with tifffile.TiffFile(buffer) as file:
        for name, value in values.items():
            file.pages.first.tags[name].overwrite(value)
    return buffer.getvalue()


def ome_with(size):
    data = tiff(np.stack([grey()] * 2), ome=True, metadata={"axes": "ZYX"})
    description = tifffile.TiffFile(io.BytesIO(data)).ome_metadata
    return with_tags(data, ImageDescription=description.replace('SizeZ="2"', f'SizeZ="{size}"'))


PLAIN = tiff(grey().astype(np.float64), metadata=None)
REFUSED = {
    "more than 150,000,000 pixels": lambda: with_tags(PLAIN, ImageWidth=60_000, ImageLength=60_000),
    "more than 1,024 MiB": lambda: with_tags(PLAIN, ImageWidth=12_000, ImageLength=12_000),
    "samples take more": lambda: with_tags(
        tiff(grey(), tile=(16, 16)), TileWidth=1 << 20, TileLength=1 << 20
    ),
    "more than 1,000 bands": lambda: tiff(np.zeros((2, 2, 1001), np.uint8), planarconfig="contig"),
    "more than 10,000 pages": lambda: tiff(np.zeros((10_001, 1, 20), np.uint8), metadata=None),
    "10,000 pages; save": lambda: ome_with(10**10),
    "16 MiB of metadata": lambda: tiff(grey(), description="x" * (17 << 20)),
    "complex": lambda: tiff(grey().astype(np.complex64)),
    r"compression \(JBIG\)": lambda: with_tags(PLAIN, Compression=34661),
    "camera raw": lambda: tiff(
        grey(),
        photometric="cfa",
        extratags=[(33421, "H", 2, (2, 2), True), (33422, "B", 4, (0, 1, 1, 2), True)],
    ),
    "camera raw file": lambda: b"II*\0" + struct.pack("<I", 16) + b"CR\2\0" + bytes(100),
    "damaged": lambda: PLAIN[:-500],
}


@pytest.mark.parametrize("cause", REFUSED)
def test_a_tiff_past_a_limit_or_of_another_kind_gives_its_cause(cause):
    with pytest.raises(UnreadableImage, match=cause):
        prepare(REFUSED[cause]())


def test_only_the_chosen_page_of_a_stack_counts_against_the_limit(monkeypatch):
    monkeypatch.setattr(image_limits, "MAX_SAMPLE_BYTES", 2 * grey().size)
    data = tiff(np.stack([grey(seed) for seed in range(30)]), compression="zlib")
    assert_shows(data, grey(17), page=18)


@pytest.mark.filterwarnings("ignore")
def test_a_spoilt_tiff_gives_a_picture_or_a_reason():
    rng, refused = np.random.default_rng(0), 0
    for _ in range(300):
        data = bytearray(random_file(rng, "uint16")[0])
        data[rng.integers(min(len(data), 400))] = rng.integers(256)
        try:
            intake.check_stored(prepare(bytes(data)))
        except UnreadableImage as error:
            assert "its image" not in str(error)  # That is how the check of a record starts.
            refused += 1
    assert 0 < refused < 300
