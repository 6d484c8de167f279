import collections
import csv
import os

from PIL import Image

from scone_tf import samples
from tests.miniatures import assert_refused, call


def test_it_draws_what_its_help_says_and_never_overwrites(tmp_path):
    assert call(samples, f"--output={tmp_path}").status == 0
    assert sorted(os.listdir(tmp_path)) == ["answers.csv", "characters", "examples", "photos"]
    answers = list(csv.DictReader((tmp_path / "answers.csv").read_text().splitlines()))
    assert [tmp_path / row["path"] for row in answers] == sorted(tmp_path.glob("photos/*"))
    counts = collections.Counter(row["label"] for row in answers)
    assert counts == dict.fromkeys(os.listdir(tmp_path / "examples"), 8)
    pictures = list(tmp_path.rglob("*.jpg"))
    assert len({path.read_bytes() for path in pictures}) == 15 + 40 + 100 * 20
    with Image.open(tmp_path / "examples/oak/3.jpg") as image:
        assert image.mode == "RGB"
    pictures[0].write_text("edited")
    assert call(samples, f"--output={tmp_path}").status == 0
    assert pictures[0].read_text() == "edited"


def test_a_folder_with_other_files_is_left_alone(tmp_path):
    (tmp_path / "photos").mkdir()
    assert_refused(call(samples, f"--output={tmp_path}"), "new or empty folder")
    assert os.listdir(tmp_path) == ["photos"]
