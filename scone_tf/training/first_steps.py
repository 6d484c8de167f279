"""What to tell a user who has a recipe, but not its records."""

import textwrap
from collections.abc import Iterable

# `data_prep --download` fetches these whole. A test compares both tables with the converters.
DOWNLOADABLE = (
    "omniglot", "omniglot_rotated", "aircraft", "cu_birds", "dtd", "quickdraw", "vgg_flower",
    "traffic_sign", "mscoco", "mnist", "cifar10", "cifar100", "cifar100_small", "cifar_fs", "fc100",
    "cub", "eurosat",
)  # fmt: skip
_IMAGENET = "ILSVRC2012_img_train.tar from image-net.org, which asks for an account"
BY_HAND = {
    "ilsvrc_2012": _IMAGENET,
    "ilsvrc_2012_v2": _IMAGENET,
    "fungi": "your own copy of FGVCx Fungi 2018, since its host refuses downloads",
    "mini_imagenet": _IMAGENET,
    "tiered_imagenet": _IMAGENET,
    "crop_disease": "the unpacked Kaggle dataset saroz014/plant-disease",
    "isic": "the unpacked training images and labels of ISIC 2018's task 3",
    "chestx": "the unpacked Kaggle dataset nih-chest-xrays/data",
}
_CONVERT = "python -m scone_tf.data_prep"
QUICK_STARTS = """\
For a first result without them:
  python -m scone_tf.train --gin_config=gin/demo.gin
    is a whole run on characters that it draws itself, in a few minutes.
  python -m scone_tf.study gin/studies/laptop.toml --download
    fetches small real sources, and compares SCONE with Control on a CPU.
    With --images=FOLDER it takes your own class folders."""


def how_to_convert(sources: Iterable[str], root: str) -> str:
    """What each source needs, and the commands that make its records under `root`."""
    names = list(dict.fromkeys(sources))
    downloadable = [name for name in names if name in DOWNLOADABLE]
    by_hand = [name for name in names if name in BY_HAND]
    own = [name for name in names if name not in (*downloadable, *by_hand)]
    lines = [f"{name}: put into raw/{name} {BY_HAND[name]}." for name in by_hand]
    if downloadable:
        lines.insert(0, f"{', '.join(downloadable)}: --download fetches the files.")
    if own:
        lines.append(f"{', '.join(own)}: a folder of images, with one folder for each class.")
    lines = [
        textwrap.fill(line, 96, initial_indent="  ", subsequent_indent="    ") for line in lines
    ]
    lines.append("Convert each source like this (docs/data.md has the details):")
    into = f"--records_root_dir={root}"
    for name in (*downloadable, *by_hand)[:1]:
        lines.append(f"  {_CONVERT} {name} --data_root=raw/{name} --download {into}")
    for name in own[:1]:
        lines.append(f"  {_CONVERT} folder --data_root=FOLDER --name={name} {into}")
    return "\n".join(["What the sources need:", *lines])
