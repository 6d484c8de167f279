"""ILSVRC 2012's training images, from class folders, class archives or the one large archive."""

import re
import tarfile
from collections.abc import Callable, Collection, Iterator
from pathlib import Path, PurePosixPath
from typing import IO

import numpy as np

from scone_tf.core.errors import InputError
from scone_tf.data.spec import SPLITS
from scone_tf.items import listing
from scone_tf.system import console

from .. import layout, upstream
from ..inputs import Files, Slices
from ..plan import Images, Options, Plan, assign
from ..wordnet import WordNet

_WORDNET_ADDRESS = "https://www.image-net.org/data/"
_ARCHIVE = "ILSVRC2012_img_train"
_CLASS = re.compile(r"(n\d{8})(\.tar)?")

# Maps a class and its images' sorted names to those that are wanted.
Choice = Callable[[str, list[str]], list[str]]


def plan(options: Options) -> Plan:
    duplicates = upstream.imagenet_duplicates(options)
    is_a, words = wordnet_files(options)
    images = classes(options, lambda _, names: [n for n in names if _base(n) not in duplicates])
    wordnet = WordNet(is_a, words, images)
    graphs = wordnet.unsplit() if options.source == "ilsvrc_2012_v2" else wordnet.split()
    return Plan(assign(images, [graphs[split].leaves() for split in SPLITS]), graphs=graphs)


def wordnet_files(options: Options) -> list[Path]:
    return [
        options.data_root / name
        if (options.data_root / name).is_file()
        else upstream.find(options, name, None, _WORDNET_ADDRESS)
        for name in ("wordnet.is_a.txt", "words.txt")
    ]


def classes(options: Options, choose: Choice) -> dict[str, Images]:
    """The chosen images of each class in --data_root."""
    images = {}
    with console.progress("Listing", None, "class", leave=False, delay=2) as bar:
        for name, of_class in _classes(options.data_root, choose):
            images[name] = of_class
            bar.update()
    if not images:
        raise InputError(
            f"{options.data_root} has no ImageNet classes. Set --data_root to the folder with "
            f"{_ARCHIVE}.tar, or with one folder or archive per class, such as n01440764."
        )
    return images


def _base(name: str) -> str:
    return name.rpartition("/")[2]


def _classes(root: Path, choose: Choice) -> Iterator[tuple[str, Images]]:
    for folder in (root, root / _ARCHIVE, root / "train"):
        matches = (_CLASS.fullmatch(path.name) for path in folder.glob("n*"))
        if names := sorted({match[1] for match in matches if match}):
            return ((name, _class(folder, name, choose)) for name in names)
    return _in_large_archive(root / f"{_ARCHIVE}.tar", choose)


def _class(folder: Path, name: str, choose: Choice) -> Images:
    if (folder / name).is_dir():
        return Files(folder, choose(name, layout.file_names(folder, name)))
    with open(folder / f"{name}.tar", "rb") as file:
        return _slices(folder / f"{name}.tar", file, 0, name, choose)


def _in_large_archive(path: Path, choose: Choice) -> Iterator[tuple[str, Images]]:
    if path.is_file():
        with open(path, "rb") as file:
            for member in _members(path, file, 0):
                if match := _CLASS.fullmatch(PurePosixPath(member.name).name):
                    yield match[1], _slices(path, file, member.offset_data, match[1], choose)


def _members(path: Path, file: IO[bytes], start: int) -> Collection[tarfile.TarInfo]:
    """The files of the uncompressed archive at byte `start`. Their offsets count from byte 0."""
    file.seek(start)
    try:
        with tarfile.open(fileobj=file, mode="r:") as archive:
            return [member for member in archive if member.isfile()]
    except tarfile.TarError as error:
        raise InputError(f"{path} is damaged ({error}). Download it again.") from None


def _slices(path: Path, file: IO[bytes], start: int, name: str, choose: Choice) -> Slices:
    spans = {
        member.name: (0, member.offset_data, member.offset_data + member.size)
        for member in _members(path, file, start)
        if not listing.is_litter(_base(member.name))
    }
    chosen = [spans[image] for image in choose(name, sorted(spans))]
    return Slices([path], np.array(chosen, np.int64).reshape(-1, 3))
