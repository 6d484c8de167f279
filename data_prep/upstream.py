"""The files that Meta-Dataset keeps beside its converter, which no download determines."""

import hashlib
from pathlib import Path

import platformdirs

from scone_tf.core.errors import InputError
from scone_tf.system.console import log

from . import download, layout
from .plan import Options

ADDRESS = (
    "https://raw.githubusercontent.com/google-research/meta-dataset/"
    "167609505780a3dc604f50206253d65839093be9/meta_dataset/dataset_conversion/"
)
DUPLICATE_LISTS = {
    "ImageNet_CUBirds_duplicates.txt": (
        "4cb029e33acd1bfc227cd84144ce5b5bd5e085b1c980836fa1c2f1e3e9e4555f"
    ),
    "ImageNet_Caltech101_duplicates.txt": (
        "9349135e1155fa767e14151744a3cceb345027e7e49caeb8684ad998ba7c6216"
    ),
    "ImageNet_Caltech256_duplicates.txt": (
        "24b9fd68069fb1009fc69b5bbfcd40caab9b287acf0a96fad4683b0c4b638cb4"
    ),
}
LABEL_FILES = {
    "TrafficSign_labels.txt": "ce9a26632695bb023c4f0f5b7bf57056a5a0e479e2bf194b7d6dfc0909dc96e1",
    "VggFlower_labels.txt": "75d2b0912d8ecf21ac3f044f036eba59077ced2aeb722b591c66014acc07c556",
}


def find(options: Options, name: str, sha256: str | None, address: str | None = None) -> Path:
    """Looks in --splits_root, then among earlier downloads, then online if that is allowed."""
    url = (address or ADDRESS) + name
    if options.splits_root and (options.splits_root / name).is_file():
        return options.splits_root / name
    cached = platformdirs.user_cache_path("scone_tf") / "meta_dataset" / name
    if not cached.is_file():
        if not options.download:
            raise InputError(
                f"{name} was not found. Pass --download, or save it from {url} and name its "
                "folder with --splits_root."
            )
        download.fetch(url, cached, sha256)
    return cached


def numbered_labels(options: Options, name: str, numbers: list[str]) -> list[str]:
    """Class names of the form `number.label`, or just the `numbers` without the label file."""
    try:
        path = find(options, name, LABEL_FILES[name])
    except InputError as error:
        log.warning("Classes get numbers for names; nothing else changes. %s", error)
        return numbers
    labels = [line for line in layout.lines(path) if not line.startswith("#")]
    if len(labels) != len(numbers):
        raise InputError(
            f"{path} has {len(labels)} labels, not {len(numbers)}. Replace it with {ADDRESS}{name}."
        )
    return [f"{number}.{label}" for number, label in zip(numbers, labels, strict=True)]


def imagenet_duplicates(options: Options) -> set[str]:
    """The base names of the ImageNet images that other datasets also hold."""
    names: set[str] = set()
    for name, sha256 in DUPLICATE_LISTS.items():
        try:
            path = find(options, name, sha256)
        except InputError as error:
            raise InputError(
                f"ImageNet would differ from the benchmark's without its duplicate lists. {error}"
            ) from None
        content = path.read_bytes().replace(b"\r\n", b"\n")  # Git may have changed line ends.
        if hashlib.sha256(content).hexdigest() != sha256:
            raise InputError(
                f"{path} is not Meta-Dataset's list, so ImageNet would differ from the "
                f"benchmark's. Replace it with {ADDRESS}{name}."
            )
        entries = (line.partition("#")[0].strip() for line in layout.lines(path))
        names.update(entry.rpartition("/")[2] for entry in entries if entry)
    return names
