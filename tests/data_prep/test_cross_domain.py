"""BSCD-FSL's four sources, on miniatures of their downloads."""

import numpy as np
import pytest

from tests.data.helpers import decoded, encoded
from tests.data_prep.helpers import Converted, attempt, jpeg, run, write_files
from tests.miniatures import assert_refused

ISIC = "ISIC2018_Task3_Training"
DIAGNOSES = f"{ISIC}_GroundTruth/{ISIC}_GroundTruth.csv"
FINDINGS = """Image Index,Finding Labels,Follow-up #
1.png,Mass,0
2.png,Mass|Nodule,0
3.png,No Finding,0
4.png,Pneumonia,0
5.png,Effusion,1
"""


def converted(source, root, contents):
    made = Converted(source, write_files(root / "raw", contents), root / "records")
    assert made.spec.classes_per_split[:2] == (0, 0) and "not comparable" in made.err
    assert run("verify", f"--records_root_dir={root}/records", "--workers=1").status == 0
    return made


@pytest.mark.parametrize(
    ("source", "top"),
    [("eurosat", "2750/"), ("eurosat", ""), ("crop_disease", "dataset/train/")],
)
def test_class_folders(tmp_path, source, top):
    contents = {f"{top}AnnualCrop/1.jpg": jpeg(1), f"{top}Forest/1.jpg": jpeg(2)}
    if source == "crop_disease":
        contents["dataset/test/Forest/2.jpg"] = jpeg(3)
    made = converted(source, tmp_path, contents)
    assert made.images == {"AnnualCrop": [jpeg(1)], "Forest": [jpeg(2)]}


def test_isic_follows_the_ticked_columns(tmp_path):
    contents = {f"{ISIC}_Input/ISIC_{number}.jpg": jpeg(number) for number in range(3)}
    table = "image,MEL,NV\r\nISIC_0,0.0,1.0\r\nISIC_1,1.0,0.0\r\nISIC_2,0.0,1.0\r\n"
    made = converted("isic", tmp_path, contents | {DIAGNOSES: table})
    assert made.images == {"MEL": [jpeg(1)], "NV": [jpeg(0), jpeg(2)]}
    root = write_files(tmp_path / "raw", {DIAGNOSES: "image,MEL,NV\nISIC_0,1.0,1.0"})
    assert_refused(attempt("isic", root, tmp_path / "other"), "GroundTruth.csv", "2 diagnoses")


@pytest.mark.parametrize("folder", ["images", "images_00{}/images"])
def test_chestx_keeps_single_findings_of_its_seven_classes(tmp_path, folder):
    contents = {
        f"{folder.format(number)}/{number}.png": encoded(np.full((300, 300), number, np.uint8))
        for number in range(1, 6)
    }
    made = converted("chestx", tmp_path, contents | {"Data_Entry_2017.csv": FINDINGS})
    assert list(made.images) == ["Effusion", "Mass"]
    for (image,), number in zip(made.images.values(), (5, 1), strict=True):
        assert decoded(image).shape[:2] == (256, 256) and (decoded(image) == number).all()


def test_a_source_that_asks_for_an_account_is_not_offered_a_download(tmp_path):
    refused = attempt("isic", tmp_path / "absent", tmp_path, "--download")
    assert_refused(refused, "--download cannot fetch")
