import io
import json
import os
import shutil

import numpy as np
import pytest
from PIL import Image

from data_prep import report
from scone_tf import data
from tests.data.helpers import decoded, difference, encoded, photo
from tests.data_prep.helpers import Converted, attempt, class_folders, jpeg, run, write_files
from tests.images.drawn import as_rgb, grey, scene, stretched, tiff
from tests.miniatures import assert_refused


def convert(tmp_path, *flags):
    return Converted("folder", tmp_path / "in", tmp_path / "records", *flags)


def test_two_folders_with_any_names_give_episodes(tmp_path):
    names = ["chat noir ü 猫", os.fsdecode(b"=1+1 'x' \"y\" \\ \xff\n")]
    contents = {
        f"{name}/deep/ {name} {n}": jpeg(n + 30 * c)
        for c, name in enumerate(names)
        for n in range(30)
    }
    root = write_files(tmp_path / "my pets", contents)
    assert attempt("folder", root, tmp_path / "records").status == 0
    assert data.class_names(tmp_path / "records", "my pets") == tuple(sorted(names))
    config = data.EpisodeConfig(2, 5, 25)
    episode = next(data.numpy_episodes(tmp_path / "records", "my pets", "test", config))
    assert len(episode.query_images) == 50


def test_files_are_judged_by_content_and_each_rejection_is_listed(tmp_path):
    image, grey = Image.fromarray(photo()), photo()[..., 0]
    good = {
        "1 webp.jpg": encoded(image, "WEBP"),
        "2.tif": encoded(image, "TIFF"),
        "3 rgba.png": encoded(image.convert("RGBA")),
        "4 cmyk.jpg": encoded(image.convert("CMYK"), "JPEG"),
        "5.gif": encoded(image, "GIF", save_all=True, append_images=[image.rotate(90)]),
        "6 grey": encoded(grey, "JPEG"),
        "7 deep.png": encoded(grey.astype(np.uint16) * 257),
    }
    bad = {"cut.jpg": jpeg()[:-60], "empty.jpg": b"", "notes.txt": "hello"}
    write_files(tmp_path / "in/a", good | bad | {"._x.jpg": b"\0\5", "Thumbs.db": b"x"})
    write_files(tmp_path / "in", {"b/1.jpg": jpeg(), "stray.jpg": jpeg(), "c/x.pdf": "%PDF"})
    write_files(tmp_path / "in", {".git/x": "", "__MACOSX/a/1.jpg": "", ".22 rifle/1.jpg": jpeg()})
    (tmp_path / "in/a/gone.jpg").symlink_to("nowhere")
    made = convert(tmp_path)
    assert made.report["files"] == [[f"a/{name}" for name in good], ["b/1.jpg"]]
    for stored, expected in zip(
        made.images["a"], [photo()] * 5 + [np.dstack([grey] * 3)] * 2, strict=True
    ):
        assert difference(decoded(stored), expected) < 6
    others = {"stray.jpg", "c/x.pdf", "a/gone.jpg", ".22 rifle"}
    assert set(made.rejected) == {f"a/{name}" for name in bad} | others
    assert all(f"{name}: {reason}" in made.err for name, reason in made.rejected.items())
    assert "left out: 'c'" in made.err and "'b' has 1" in made.err


@pytest.mark.parametrize(
    ("classes", "flags", "sizes"),
    [
        (14, [], (0, 0, 14)),
        (15, [], (5, 5, 5)),
        (50, [], (32, 8, 10)),
        (10, ["--test_classes=10"], (0, 0, 10)),
        (10, ["--valid_classes=2", "--test_classes=3"], (5, 2, 3)),
    ],
)
def test_split_sizes(tmp_path, classes, flags, sizes):
    class_folders(tmp_path / "in", classes, 1)
    assert convert(tmp_path, *flags).spec.classes_per_split == sizes


def test_split_folders_are_kept_and_an_image_in_two_is_left_out(tmp_path):
    contents = {
        "Train/cat/1.jpg": jpeg(1), "Train/dog/1.jpg": jpeg(2), "Train/dog/2.jpg": jpeg(5),
        "val/owl/1.jpg": jpeg(3), "test/fox/1.jpg": jpeg(4), "test/fox/copy.jpg": jpeg(2),
    }  # fmt: skip
    write_files(tmp_path / "in", contents)
    made = convert(tmp_path)
    assert [*map(made.names, ["train", "valid", "test"])] == [["cat", "dog"], ["owl"], ["fox"]]
    assert made.images["dog"] == [jpeg(5)] and made.images["fox"] == [jpeg(4)]
    assert "its copy test/fox/copy.jpg 'fox'" in made.rejected["Train/dog/1.jpg"]


def test_splits_that_share_classes_are_split_by_class(tmp_path):
    for first, split in ((0, "train"), (100, "test")):
        write_files(tmp_path / "in" / split, {f"c{n}/1.jpg": jpeg(first + n) for n in range(15)})
    made = convert(tmp_path)
    assert made.spec.classes_per_split == (5, 5, 5) and len(set(made.spec.class_names)) == 15
    assert sorted(made.images["c3"]) == sorted([jpeg(3), jpeg(103)])
    assert "more than one split" in made.err


def test_a_copy_that_was_saved_again_is_reported(tmp_path):
    marked = scene(1, 96, 96)
    marked[40:52, 40:52] += 128
    pictures = {
        "train/a/1.jpg": scene(1, 96, 96),
        "train/a/2.jpg": scene(2, 96, 96),
        "test/b/1.jpg": marked,
    }
    write_files(
        tmp_path / "in", {name: encoded(x, "JPEG", quality=92) for name, x in pictures.items()}
    )
    smaller = Image.fromarray(scene(2, 96, 96)).resize((80, 80))
    write_files(tmp_path / "in", {"test/b/2.jpg": encoded(smaller, "JPEG", quality=60)})
    made = convert(tmp_path)
    assert len(made.report["duplicates"]) == 1
    assert "train/a/2.jpg (train class 'a') = test/b/2.jpg (test class 'b')" in made.err


@pytest.mark.parametrize("colour", [(220, 40, 20), (20, 60, 230)])
def test_so_is_one_whose_colour_edges_were_smeared(tmp_path, colour):
    def drawn(left):
        pixels = np.full((64, 64, 3), 200, np.uint8)
        pixels[17:45, left : left + 25] = colour
        return pixels

    first = encoded(drawn(21), "JPEG", quality=92)
    copy = encoded(Image.open(io.BytesIO(first)), "JPEG", quality=40)
    moved = encoded(drawn(22), "JPEG", quality=92)
    write_files(tmp_path / "in", {"a/1.jpg": first, "b/copy.jpg": copy, "b/moved.jpg": moved})
    (pair,) = convert(tmp_path).report["duplicates"]
    assert [each["file"] for each in pair] == ["a/1.jpg", "b/copy.jpg"]


def test_guesses_become_records_only_when_accepted(tmp_path):
    rows = (
        "path,label,labelled_by,predicted\n1.jpg,a,model,a\n2.jpg,b,model,a\n3.jpg,unknown,model,a"
    )
    write_files(tmp_path, {f"{n}.jpg": jpeg(n) for n in (1, 2, 3)} | {"t.csv": rows})
    assert Converted("folder", tmp_path / "t.csv", tmp_path / "r1").images == {"b": [jpeg(2)]}
    made = Converted("folder", tmp_path / "t.csv", tmp_path / "r2", "--accept_guesses")
    assert made.images == {"a": [jpeg(1)], "b": [jpeg(2)]} and made.report["accepted"] == ["1.jpg"]


def test_a_list_assigns_classes_to_splits_and_has_to_match(tmp_path):
    write_files(tmp_path / "in", {"cafe\u0301/1.jpg": jpeg(1), "tea/1.jpg": jpeg(2)})
    lists = '{"train": ["tea"], "valid": [], "test": ["café"]}'
    write_files(tmp_path, {"made_splits.json": lists, "in_splits.json": lists.replace("tea", "te")})
    assert convert(tmp_path, f"--splits_root={tmp_path}").names("test") == ["cafe\u0301"]
    finished = attempt("folder", tmp_path / "in", tmp_path / "records", f"--splits_root={tmp_path}")
    assert_refused(finished, "see 'te', 'tea'")


def test_a_class_may_be_called_train(tmp_path):
    write_files(tmp_path / "in", {"train/steam/1.jpg": jpeg(1), "bus/1.jpg": jpeg(2)})
    assert convert(tmp_path).names("test") == ["bus", "train"]


def test_a_folder_one_level_too_high_gets_a_warning(tmp_path):
    class_folders(tmp_path / "in/images", 2, 2)
    assert "only one class" in convert(tmp_path).err


@pytest.mark.parametrize(("flags", "height"), [([], 512), (["--shorter_side=0"], 520)])
def test_large_photos_shrink_unless_declined(tmp_path, flags, height):
    write_files(tmp_path / "in", {"a/1.jpg": encoded(photo(0, 520, 600), "JPEG")})
    assert decoded(convert(tmp_path, *flags).images["a"][0]).shape[0] == height


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["foldr"], "Did you mean 'folder'"),
        ([], "Name a source"),
        (["folder", "--data_root="], "--data_root is required"),
        (["folder", "--data_root={}/nowhere"], "does not exist"),
        (["folder", "--data_root={}/in/c00"], "no class with a readable image"),
        (["folder", "--records_root_dir={}/in/records"], "would count as a class"),
        (["folder", "--records_root_dir={}/file/records"], "Cannot write"),
        (["folder", "--data_root={}/in", "--data_root={}/in/c00"], "more than once"),
        (["folder", "--name=../up"], "cannot name a source"),
        (["folder", "--test_classes=4"], "there are 3 classes"),
        (["folder", "--workers=0"], "workers"),
        (["dtd", "--test_classes=4"], "only for folder and tfds"),
    ],
)
def test_mistakes_in_flags_are_refused_and_leave_nothing(tmp_path, flags, cause):
    class_folders(tmp_path / "in", 3, 1)
    (tmp_path / "file").touch()
    usual = [f"--data_root={tmp_path}/in", f"--records_root_dir={tmp_path}/records"]
    if any("--data_root" in flag for flag in flags):
        del usual[0]
    assert_refused(run(*usual, *(flag.format(tmp_path) for flag in flags)), cause)
    assert not list(tmp_path.glob("records/*")) and len(os.listdir(tmp_path / "in")) == 3


def microscope(root, tops):
    counts = {name: stretched(grey(), 0, top, np.uint16) for name, top in tops.items()}
    return write_files(root, {name: tiff(array) for name, array in counts.items()})


def test_deep_images_share_a_window_that_is_printed_and_stored(tmp_path):
    microscope(tmp_path / "in", {"dim/1.tif": 1000, "bright/1.tif": 4095, "dim/dark.tif": 40})
    made = convert(tmp_path)
    assert "window of all uint16 images is 0 to 4095" in made.err
    assert made.report["reading"]["task_windows"] == [["uint16", 0, 4095]]
    assert difference(decoded(made.images["bright"][0]), as_rgb(grey())) == 0
    assert difference(decoded(made.images["dim"][0]), as_rgb(grey()) * (1000 / 4095)) < 0.5
    assert "dim/dark.tif: it is blank" in made.err and len(made.report["warnings"]) == 1
    assert run("verify", f"--records_root_dir={tmp_path}/records").status == 0
    assert "already converted" in convert(tmp_path).err
    other = attempt("folder", tmp_path / "in", tmp_path / "records", "--name=made", "--window=0,9")
    assert_refused(other, "other flags")


def test_a_continued_conversion_keeps_its_window(tmp_path, monkeypatch):
    microscope(tmp_path / "in", {"a/1.tif": 4095, "b/1.tif": 2000})
    with monkeypatch.context() as patch:
        patch.setattr(report, "build", lambda *_: open(tmp_path / "the disk is gone"))  # noqa: SIM115
        assert attempt("folder", tmp_path / "in", tmp_path / "records", "--name=made").status == 2
    microscope(tmp_path / "in", {"b/2.tif": 60_000})
    made = convert(tmp_path)
    assert "1 of 2 classes are done" in made.err
    assert difference(decoded(made.images["b"][0]), as_rgb(grey()) * (2000 / 4095)) < 0.5


def test_the_flags_for_reading_shape_the_records(tmp_path):
    write_files(tmp_path / "in", {"a/1.tif": tiff(scene(0, 20, 60, 5), planarconfig="contig")})
    made = convert(tmp_path, "--bands=5,1,2", "--framing=pad", "--invert")
    stored = decoded(made.images["a"][0])
    np.testing.assert_array_equal(stored[20:40], 255 - scene(0, 20, 60, 5)[..., [4, 0, 1]])
    assert stored.shape == (60, 60, 3) and not made.report["warnings"]
    shutil.rmtree(made.folder)
    assert decoded(convert(tmp_path, "--framing=squash").images["a"][0]).shape == (20, 20, 3)
    stored = json.loads((made.folder / "conversion.json").read_text())
    assert stored["reading"]["framing"] == "squash" and stored["warnings"][0]["kind"] == "bands"
