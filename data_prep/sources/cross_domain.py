"""The four test sources of BSCD-FSL (Guo et al., 2020).

The images and classes are those that github.com/IBM/cdfsl-benchmark reads in `datasets/`.
"""

import collections
import csv
from pathlib import Path

from scone_tf.core.errors import InputError
from scone_tf.images import intake
from scone_tf.system import files

from .. import encoding, layout
from ..download import Download
from ..inputs import Files
from ..plan import Images, Options, Plan, assign

_ISIC_IMAGES = "ISIC2018_Task3_Training_Input"
_ISIC_LABELS = "ISIC2018_Task3_Training_GroundTruth"
_CHESTX_LABELS = "Data_Entry_2017.csv"
_CHESTX_SIDE = 256
_CHESTX_CLASSES = (
    "Atelectasis", "Cardiomegaly", "Effusion", "Infiltration", "Mass", "Nodule", "Pneumothorax",
)  # fmt: skip


def _class_folders(root: Path) -> dict[str, Images]:
    names = layout.subfolders(root)
    if not names:
        raise InputError(f"{root} has no class folders. Check --data_root.")
    return {name: Files(root, layout.file_names(root, name)) for name in names}


def _eurosat(options: Options) -> dict[str, Images]:
    return _class_folders(layout.locate(options, "AnnualCrop", wrapper="2750"))


def _crop_disease(options: Options) -> dict[str, Images]:
    """The benchmark leaves the download's `test` folder out."""
    return _class_folders(layout.locate(options, "train", wrapper="dataset") / "train")


def _isic(options: Options) -> dict[str, Images]:
    root = layout.locate(options, _ISIC_IMAGES)
    path = layout.locate(options, f"{_ISIC_LABELS}.csv", wrapper=_ISIC_LABELS)
    path /= f"{_ISIC_LABELS}.csv"
    members = collections.defaultdict(list)
    with files.fields_of(path):
        header, *rows = csv.reader(layout.lines(path))
        for image, *ticks in rows:
            ticked = [name for name, tick in zip(header[1:], ticks, strict=True) if float(tick)]
            if len(ticked) != 1:
                raise ValueError(f"{image[:80]!r} has {len(ticked)} diagnoses")
            members[layout.checked_name(ticked[0])].append(f"{layout.checked_name(image)}.jpg")
    return {name: Files(root / _ISIC_IMAGES, own) for name, own in members.items()}


def _shrunk_xray(data: bytes) -> bytes:
    with intake.opened(data) as image:
        return encoding.png(image.convert("L").resize((_CHESTX_SIDE, _CHESTX_SIDE)))


def _chestx(options: Options) -> dict[str, Images]:
    """Only the images with exactly one finding count."""
    root = layout.locate(options, _CHESTX_LABELS)
    # NIH's archives unpack into one folder. Kaggle's copy keeps the twelve apart.
    folders = [*root.glob("images/"), *sorted(root.glob("images_*/images/"))]
    if not folders:
        raise InputError(f"{root} lacks images/ or images_001/images/. Unpack the images there.")
    paths = {
        name.rpartition("/")[2]: name
        for folder in folders
        for name in layout.file_names(root, folder.relative_to(root).as_posix())
    }
    members = collections.defaultdict(list)
    with files.fields_of(root / _CHESTX_LABELS):
        _, *rows = csv.reader(layout.lines(root / _CHESTX_LABELS))
        for image, findings, *_ in rows:
            if findings in _CHESTX_CLASSES:
                members[findings].append(paths.get(image, f"images/{layout.checked_name(image)}"))
    return {name: Files(root, own, _shrunk_xray) for name, own in members.items()}


_READERS = {"eurosat": _eurosat, "crop_disease": _crop_disease, "isic": _isic, "chestx": _chestx}


def downloads(source: str) -> list[Download]:
    """The others ask for an account."""
    if source != "eurosat":
        return []
    url = "http://madm.dfki.de/files/sentinel/EuroSAT.zip"
    sha256 = "8ebea626349354c5328b142b96d0430e647051f26efc2dc974c843f25ecf70bd"
    return [Download(url, "2750", sha256, unless=("AnnualCrop",))]


def plan(options: Options) -> Plan:
    images = _READERS[options.source](options)
    return Plan(assign(images, [[], [], sorted(images)]))
