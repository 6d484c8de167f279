import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

from data_prep import __main__ as command
from scone_tf.core.box import Box
from scone_tf.core.preprocessing import RESIZES, Preprocessing
from scone_tf.core.reading import Reading
from scone_tf.data import pipeline, resizing
from scone_tf.data.store import ClassStore
from scone_tf.items.item import Item
from tests.images.drawn import scene
from tests.labelling.samples import model_pixels, reader
from tests.miniatures import call


@pytest.fixture(scope="module")
def converted(tmp_path_factory):
    """A fine checkerboard as a small PNG, a JPEG and a large JPEG, and their records."""
    root = tmp_path_factory.mktemp("boards")
    for name, shape in {"a/1.png": (45, 70), "a/2.jpg": (90, 61), "b/1.jpg": (700, 900)}.items():
        (root / "raw" / name).parent.mkdir(parents=True, exist_ok=True)
        board = (np.indices(shape).sum(0) % 2 * 255).astype(np.uint8)
        Image.fromarray(board).save(root / "raw" / name)
    flags = [f"--data_root={root}/raw", f"--records_root_dir={root}/records", "--workers=1"]
    done = call(command, "folder", *flags, "--test_classes=2")
    assert done.status == 0, done.err
    return root / "raw", ClassStore(root / "records" / "raw")


@pytest.mark.slow
@pytest.mark.parametrize("resize", RESIZES)
def test_predict_sees_the_pixels_that_evaluation_sees(converted, resize):
    (raw, store), settings = converted, Preprocessing(21, resize, "bicubic", 0.875)
    a, b = (list(store.spec.class_names).index(name) for name in "ab")
    request = pipeline.Request(0, np.int32([a, a, b]), np.int32([0, 1, 0]))
    (batch,) = pipeline.Reader(settings).dataset(
        [store], "test", pipeline.counter(0, 1), lambda _: request, lambda pixels, _: pixels
    )
    ours = [pixels.tobytes() for pixels in model_pixels(settings, sorted(raw.glob("*/*")))]
    assert sorted(ours) == sorted(pixels.tobytes() for pixels in batch.numpy())


def test_a_sideways_photo_is_read_like_its_upright_twin(tmp_path):
    upright = Image.fromarray(np.random.default_rng(0).integers(0, 256, (30, 50, 3), np.uint8))
    exif = Image.Exif()
    exif[0x0112] = 6
    upright.transpose(Image.Transpose.ROTATE_90).save(tmp_path / "sideways.png", exif=exif)
    sources = [upright, tmp_path / "sideways.png", Image.open(tmp_path / "sideways.png")]
    assert len(np.unique(model_pixels(Preprocessing(16), sources), axis=0)) == 1


@pytest.mark.parametrize("interpolation", ["bilinear", "bicubic"])
@pytest.mark.parametrize("resize", ["squash", "shorter_side"])
def test_litert_resizes_as_tensorflow_does(resize, interpolation):
    settings = Preprocessing(16, resize, interpolation, 0.8)
    for shape in [(70, 45), (9, 13), (11, 60), (1, 1), (3, 200)]:
        image = tf.constant(np.random.default_rng(0).integers(0, 256, (1, *shape, 3)), tf.float32)
        ours = resizing.resize(image, settings, resizing.resample_by_products)
        gaps = np.abs(ours - resizing.resize(image, settings))
        assert gaps.max() <= 1
        assert gaps.mean() < 0.1


CROPPING = Preprocessing(28, "shorter_side", "bicubic", 0.875)


def test_padding_and_squashing_keep_the_whole_picture():
    wide = scene(0, 40, 160)
    padded, squashed = (
        model_pixels(CROPPING, [wide], Reading(framing=x))[0] for x in ("pad", "squash")
    )
    for found, height in ((padded[10:17], 7), (squashed, 28)):
        expected = np.asarray(Image.fromarray(wide).resize((28, height)), float)
        assert np.abs(found - expected).mean() < 1
    margins = np.concatenate([padded[:10], padded[17:]])
    assert np.abs(margins - wide.mean((0, 1))).max() < 2


def test_a_lost_subject_is_noted_with_its_cause():
    aside = np.full((40, 76, 3), 90, np.uint8)
    aside[:, :10] = scene(0, 40, 10)
    items = [Item(image=pixels) for pixels in (scene(), aside, scene() // 30, scene(0, 20, 80))]

    def notes(reading):
        found = reader(CROPPING, reading).each(items)
        return [" ".join(note.text for note in each.notes) for each in found]

    assert "keeps only 66%" in notes(Reading())[0]
    fine, aside, dark, wide = notes(Reading(framing="crop"))
    assert not fine
    assert aside.startswith("its centre crop") and "--framing=pad" in aside
    assert dark.startswith("it is blank")
    assert "keeps only 22%" in wide
    assert notes(Reading(framing="pad")) == ["", "", dark, ""]


def test_a_box_is_seen_whole():
    frame = scene(0, 80, 160)
    found = reader(CROPPING)(Item(image=frame, box=Box(0, 0.5, 1, 1))).pixels
    (expected,) = model_pixels(CROPPING, [frame[40:]], Reading(framing="pad"))
    np.testing.assert_array_equal(found, expected)
