"""The benchmark's sources, on real data where there is some and on miniatures otherwise."""

import dataclasses
import io
import json
import random
import shutil

import numpy as np
import pytest
import scipy.io
from PIL import Image

from data_prep import splits
from data_prep.sources import mscoco
from scone_tf.data import official
from scone_tf.data.spec import SPLITS, read_spec
from tests.data.helpers import decoded, difference, encoded, noise, photo, read_with_tensorflow
from tests.data_prep.helpers import (
    Converted,
    assert_plan_is_the_benchmarks,
    attempt,
    jpeg,
    reference,
    write_files,
)
from tests.miniatures import assert_refused


def official_spec(real_data, source):
    return read_spec(real_data("meta_dataset") / f"{source}_dataset_spec.json")


@pytest.mark.parametrize(
    "source", ["aircraft", "cu_birds", "dtd", "quickdraw", "fungi", "vgg_flower", "traffic_sign"]
)
def test_computed_splits_equal_the_official_lists(real_data, source):
    lists = json.loads((real_data("meta_dataset") / f"{source}_splits.json").read_text())
    names = sorted(name for split in SPLITS for name in lists[split])
    assert splits.draw(names, official.COUNTS[source].classes) == [lists[s] for s in SPLITS]


def test_official_counts_equal_upstreams_specs(real_data):
    for path in real_data("meta_dataset").glob("*_dataset_spec.json"):
        source, spec = path.name.removesuffix("_dataset_spec.json"), read_spec(path)
        assert source in official.COUNTS and official.difference(source, spec) is None


@pytest.mark.slow
def test_omniglot_equals_upstreams_spec(real_data, tmp_path):
    made = Converted("omniglot", real_data("omniglot"), tmp_path, "--workers=2")
    expected = reference(real_data, "omniglot")
    assert made.json | {"name": "omniglot", "path": expected["path"]} == expected
    assert "Warning" not in made.err


def test_omniglot_is_inverted_and_split_by_alphabet(tmp_path):
    strokes = photo()[..., 0] > 128
    alphabets = ["background/Latin", "background/Greek", "background/Tagalog", "evaluation/Angelic"]
    write_files(tmp_path, {f"images_{a}/character01/1.png": encoded(strokes) for a in alphabets})
    made = Converted("omniglot", tmp_path, tmp_path / "records")
    assert made.spec.superclasses == (("Greek", 1), ("Latin", 1), ("Tagalog", 1), ("Angelic", 1))
    assert made.names("valid") == ["Tagalog-character01"]
    assert difference(decoded(made.images["Latin-character01"][0])[..., 1], 255 * ~strokes) < 4
    assert "not comparable with published" in made.err


def test_rotated_omniglot_has_a_class_per_quarter_turn_and_vinyals_split(tmp_path):
    strokes = np.ones((105, 105), bool)
    strokes[:50, :50] = False
    characters = [
        "background/Latin/character01", "background/Hebrew/character01",
        "evaluation/Gurmukhi/character41", "evaluation/Gurmukhi/character42",
        "evaluation/ULOG/character01",
    ]  # fmt: skip
    write_files(tmp_path, {f"images_{name}/1.png": encoded(strokes) for name in characters})
    made = Converted("omniglot_rotated", tmp_path, tmp_path / "records")
    assert [[name[:-4] for name in made.names(split)[::4]] for split in SPLITS] == [
        ["Latin-character01", "Gurmukhi-character41"],
        ["Hebrew-character01"],
        ["Gurmukhi-character42", "ULOG-character01"],
    ]
    upright, *turned = (decoded(made.images[name][0]) for name in made.names("valid"))
    assert (upright.shape[:2], upright[3, 3].min(), upright[-3, -3].max()) == ((28, 28), 255, 0)
    for turns, image in enumerate(turned, 1):
        assert difference(image, np.rot90(upright, turns)) < 1


@pytest.mark.slow
def test_traffic_sign_equals_upstreams_records(real_data, tmp_path):
    flag = f"--splits_root={real_data('meta_dataset')}"
    made = Converted("traffic_sign", real_data("GTSRB"), tmp_path, flag)
    upstream = real_data("upstream_records") / "traffic_sign"
    assert made.spec.fingerprint() == read_spec(upstream / "dataset_spec.json").fingerprint()
    for name in (f"{class_id}.tfrecords" for class_id in range(43)):
        assert read_with_tensorflow(made.folder / name) == read_with_tensorflow(upstream / name)


def test_traffic_sign_without_its_label_file_has_numbers_for_names(tmp_path):
    frames = {
        f"00007/{n:05}.ppm": encoded(np.full((4, 4, 3), 20 * n, np.uint8), "PPM") for n in range(9)
    }
    write_files(tmp_path / "GTSRB/Final_Training/Images", frames | {"00007/GT-00007.csv": "a;b"})
    made = Converted("traffic_sign", tmp_path, tmp_path / "records")
    order = [round(decoded(image).mean() / 20) for image in made.images["07"]]
    assert order == np.random.RandomState(23).permutation(9).tolist()
    assert "numbers for names" in made.err and not made.rejected


def npy(array):
    buffer = io.BytesIO()
    np.save(buffer, array)
    return buffer.getvalue()


def test_quickdraw_keeps_every_row_in_order(tmp_path, monkeypatch):
    monkeypatch.setattr("data_prep.sources.quickdraw._ROWS_AT_ONCE", 2)
    rows = np.stack([photo(seed, 28, 28)[..., 0].ravel() for seed in range(5)])
    write_files(tmp_path, {"t-shirt.npy": npy(rows), "The Sun.npy": npy(rows > 128)})
    made = Converted("quickdraw", tmp_path, tmp_path / "records")
    for name, expected in (("t-shirt", rows), ("The Sun", 255 * (rows > 128))):
        assert difference([decoded(x)[..., 2].ravel() for x in made.images[name]], expected) < 5


def test_quickdraw_has_the_official_classes(real_data, tmp_path):
    root = shutil.copytree(real_data("quickdraw"), tmp_path / "quickdraw")
    counts = official_spec(real_data, "quickdraw").images_per_class
    assert_plan_is_the_benchmarks(real_data, "quickdraw", root, counts)


@pytest.mark.parametrize("source", ["cu_birds", "dtd"])
def test_folder_sources_have_the_official_classes(real_data, tmp_path, source):
    spec = official_spec(real_data, source)
    listing = "".join(f"{n} {name}\n" for n, name in enumerate(sorted(spec.class_names), 1))
    images = {f"images/{name}/1.jpg": b"" for name in spec.class_names}
    write_files(tmp_path, images | {"classes.txt": listing})
    assert_plan_is_the_benchmarks(real_data, source, tmp_path, spec.images_per_class)


@pytest.mark.parametrize(("source", "top"), [("cu_birds", "CUB_200_2011"), ("dtd", "dtd")])
def test_only_rgb_jpegs_are_kept_byte_for_byte(tmp_path, source, top):
    grey, png = photo()[..., 0], photo(1)
    contents = {
        "a.jpg": jpeg(), "b.jpg": encoded(grey, "JPEG"), "c.jpg": encoded(png),
        "d.jpg": jpeg()[:-50], ".directory": "[Dolphin]", "nested/e.jpg": jpeg(),
    }  # fmt: skip
    write_files(tmp_path / top / "images/waffled", contents)
    write_files(tmp_path / top, {"classes.txt": "1 waffled\r\n"})
    made = Converted(source, tmp_path, tmp_path / "records")
    kept, was_grey, was_png = made.images["waffled"]
    assert kept == jpeg() and was_png == encoded(png, "JPEG", quality=75)
    assert Image.open(io.BytesIO(was_grey)).mode == "RGB"
    assert list(made.rejected) == ["images/waffled/d.jpg"]


AIRCRAFT = {
    "data/variants.txt": "F/A-18\nCessna 172\n",
    "data/images_variant_trainval.txt": "02 F/A-18\n03 Cessna 172\n",
    "data/images_variant_test.txt": "01 F/A-18\n",
    "data/images_box.txt": "01 3 5 40 30\n02 1 1 64 20\n03 1 2 3 4\n",
} | {f"data/images/0{n}.jpg": encoded(photo(n)) for n in (1, 2, 3)}


def test_aircraft_are_cropped_and_ordered_by_id(tmp_path):
    made = Converted("aircraft", write_files(tmp_path, AIRCRAFT), tmp_path / "records")
    crops = [photo(1)[5:30, 3:40], photo(2)[1:20, 1:64]]
    assert made.images["F/A-18"] == [encoded(crop, "JPEG") for crop in crops]
    assert len(made.images["Cessna 172"]) == 1


def test_aircrafts_real_annotations_give_upstreams_spec(real_data, tmp_path):
    root = shutil.copytree(real_data("annotations") / "fgvc-aircraft-2013b", tmp_path / "aircraft")
    write_files(root, {"data/images/1025794.jpg": encoded(photo(0, 600, 1024), "JPEG")})
    assert_plan_is_the_benchmarks(real_data, "aircraft", root)
    made = Converted("aircraft", root, tmp_path / "records")
    assert [decoded(x).shape for x in made.images["707-320"]] == [(431 - 144, 998 - 3, 3)]
    assert len(made.rejected) == 9999


def fungi_json(categories, images):
    """`images` maps an id to its category. The annotations come in another order."""
    notes = [{"image_id": i, "category_id": c} for i, c in reversed(images.items())]
    return json.dumps(
        {
            "categories": [{"id": number, "name": name} for number, name in categories],
            "images": [{"id": i, "file_name": f"images/x/{i}.JPG"} for i in images],
            "annotations": notes,
        }
    )


def test_fungi_joins_both_files_and_keeps_namesakes_apart(tmp_path):
    categories = [(1, "Amanita"), (0, "Amanita")]
    contents = {f"images/x/{i}.JPG": jpeg(i) for i in (9, 4, 7, 2)} | {
        "train.json": fungi_json(categories, {9: 1, 4: 1, 7: 0}),
        "val.json": fungi_json(categories, {2: 1}),
    }
    made = Converted("fungi", write_files(tmp_path, contents), tmp_path / "records")
    assert made.images == {"0000.Amanita": [jpeg(7)], "0001.Amanita": [jpeg(9), jpeg(4), jpeg(2)]}


def test_fungi_has_the_official_classes(real_data, tmp_path):
    spec = official_spec(real_data, "fungi")
    categories = [(int(name[:4]), name[5:]) for name in spec.class_names]
    random.Random(0).shuffle(categories)
    content = fungi_json(categories, {})
    write_files(tmp_path, {"train.json": content, "val.json": content, "images/x": b""})
    assert_plan_is_the_benchmarks(real_data, "fungi", tmp_path, spec.images_per_class)


def test_flower_labels_count_from_one(tmp_path):
    write_files(tmp_path, {f"jpg/image_0000{n}.jpg": jpeg(n) for n in (1, 2, 3)})
    scipy.io.savemat(tmp_path / "imagelabels.mat", {"labels": np.array([[102, 1, 102]], np.uint8)})
    made = Converted("vgg_flower", tmp_path, tmp_path / "records")
    assert made.images == {"001": [jpeg(2)], "102": [jpeg(1), jpeg(3)]}


def test_the_flowers_real_labels_give_upstreams_spec(real_data, tmp_path):
    root = shutil.copytree(real_data("annotations") / "flowers102", tmp_path / "flowers")
    (root / "jpg").mkdir()
    assert_plan_is_the_benchmarks(real_data, "vgg_flower", root)


@pytest.mark.parametrize(
    ("box", "pixels"),
    [((100.3, 50.2, 40, 20), (96, 48, 145, 73)), ((0, 1, 640, 470), (0, 0, 640, 480))],
)
def test_coco_boxes_grow_about_their_centre(box, pixels):
    assert mscoco.grown(box, (640, 480)) == pixels


def test_coco_skips_empty_crops_and_missing_images(tmp_path):
    boxes = [(5, [10.3, 10.3, 20, 10]), (5, [500, 5, 3, 3]), (6, [1, 1, 5, 5])]
    content = {
        "annotations": [{"image_id": i, "category_id": 90, "bbox": box} for i, box in boxes],
        "categories": [{"id": 90, "name": "toothbrush"}],
    }
    contents = {
        "instances_train2017.json": json.dumps(content),
        "train2017/000000000005.jpg": encoded(photo()),
    }
    made = Converted("mscoco", write_files(tmp_path, contents), tmp_path / "records")
    assert made.images == {"toothbrush": [encoded(photo()[9:22, 8:33], "JPEG")]}
    assert len(made.rejected) == 2


def test_real_coco_has_the_official_split_and_one_crop_per_box(real_data, tmp_path):
    root = real_data("annotations") / "coco"
    made = Converted("mscoco", root, tmp_path)
    lists = json.loads((real_data("meta_dataset") / "mscoco_splits.json").read_text())
    assert {split: made.names(split) for split in SPLITS} == lists
    assert sum(made.spec.images_per_class) == 74
    content = json.loads((root / "annotations/instances_train2017.json").read_text())
    names = {category["id"]: category["name"] for category in content["categories"]}
    for note in content["annotations"]:
        (x, y, w, h), crop = note["bbox"], decoded(made.images[names[note["category_id"]]].pop(0))
        with Image.open(root / f"train2017/{note['image_id']:012}.jpg") as image:
            corners = np.clip([x - w / 10, y - h / 10, x + 1.1 * w, y + 1.1 * h], 0, image.size * 2)
            expected = image.convert("RGB").crop((*np.floor(corners[:2]), *np.ceil(corners[2:])))
        assert difference(crop, expected) < 12


@pytest.mark.parametrize("source", ["cu_birds", "dtd", "quickdraw", "fungi"])
@pytest.mark.parametrize("with_lists", [False, True])
def test_a_partial_copy_keeps_each_class_in_its_official_split(
    real_data, tmp_path, source, with_lists
):
    lists = json.loads((real_data("meta_dataset") / f"{source}_splits.json").read_text())
    kept = {"train": lists["train"][:1], "valid": [], "test": lists["test"][:4]}
    names = [*kept["train"], *kept["test"]]
    contents = {f"images/{name}/1.jpg": jpeg() for name in names}
    if source == "quickdraw":
        contents = {f"{name}.npy": npy(np.zeros((1, 784), np.uint8)) for name in names}
    elif source == "fungi":
        listing = fungi_json([(int(name[:4]), name[5:]) for name in names], {1: int(names[0][:4])})
        contents = {"images/x/1.JPG": jpeg(), "train.json": listing, "val.json": listing}
    flags = [f"--splits_root={real_data('meta_dataset')}"] if with_lists else []
    made = Converted(source, write_files(tmp_path, contents), tmp_path / "records", *flags)
    assert {split: made.names(split) for split in SPLITS} == kept
    assert "Ignoring it" not in made.err and "not the benchmark's splits" not in made.err


def test_cub_has_every_other_class_for_training(tmp_path):
    names = ["001.a", "002.b", "003.c", "004.d", "010.e", "200.f"]
    write_files(tmp_path, {f"images/{name}/1.jpg": jpeg() for name in names})
    made = Converted("cub", tmp_path, tmp_path / "records")
    assert [[name[-1] for name in made.names(split)] for split in SPLITS] == [
        *map(list, ("ac", "be", "df"))
    ]
    write_files(tmp_path, {"images/wren/1.jpg": jpeg()})
    assert_refused(attempt("cub", tmp_path, tmp_path / "records"), "wren", "numbers")


def test_another_split_of_the_same_sizes_is_not_official(real_data):
    spec = official_spec(real_data, "dtd")
    other = dataclasses.replace(spec, class_names=spec.class_names[::-1])
    assert "divides its classes otherwise" in official.difference("dtd", other)


def test_a_split_list_of_ones_own_is_used_with_a_warning(tmp_path):
    names = ["woven", "banded", "grid"]
    write_files(tmp_path, {f"images/{name}/1.jpg": jpeg() for name in names})
    write_files(
        tmp_path, {"dtd_splits.json": json.dumps({"train": names, "valid": [], "test": []})}
    )
    made = Converted("dtd", tmp_path, tmp_path / "records", f"--splits_root={tmp_path}")
    assert made.names("train") == names and "not the benchmark's splits" in made.err


@pytest.mark.parametrize(
    ("source", "contents", "cause"),
    [
        ("omniglot", {"images_background/x": ""}, "lacks images_evaluation"),
        ("quickdraw", {"a.npy": npy(np.zeros((9, 784), np.uint8))[:-5]}, "truncated"),
        ("quickdraw", {"a.npy": npy(noise())}, "not rows of 784 bytes"),
        ("quickdraw", {"a.npy": npy(np.array([{}]))}, "not a NumPy array"),
        ("aircraft", AIRCRAFT | {"data/images_box.txt": "01 3 5\n"}, "'01 3 5'"),
        ("aircraft", AIRCRAFT | {"data/images_box.txt": "01 1 1 2 2\n"}, "lacks '02'"),
        ("aircraft", AIRCRAFT | {"data/variants.txt": "F/A-18\n"}, "'Cessna 172'"),
        ("dtd", {"images/a/1.jpg": "<html>"}, "is readable"),
        ("fungi", {"images/x": "", "train.json": "{}", "val.json": "{}"}, "lacks 'categories'"),
        ("vgg_flower", {"jpg/x": "", "imagelabels.mat": "<html>"}, "no `labels`"),
        ("mscoco", {"train2017/x": "", "instances_train2017.json": '{"a": ['}, "not valid JSON"),
    ],
)
def test_a_faulty_download_is_refused_with_its_cause(tmp_path, source, contents, cause):
    assert_refused(attempt(source, write_files(tmp_path, contents), tmp_path / "records"), cause)
    assert not list(tmp_path.glob("records/*/dataset_spec.json"))
