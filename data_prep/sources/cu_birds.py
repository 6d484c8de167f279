"""CUB-200-2011: whole photos, without the crop to the bird.

`cu_birds` has Meta-Dataset's split, and `cub` the 100/50/50 split of Chen et al. (2019).
"""

from scone_tf.core.errors import InputError
from scone_tf.system import console

from .. import layout, splits
from ..download import Download
from ..inputs import Files
from ..plan import Options, Plan, assign

_TOP = "CUB_200_2011"
_CLASSES = 200


def downloads(source: str) -> list[Download]:
    url = f"https://data.caltech.edu/records/65de6-vp158/files/{_TOP}.tgz?download=1"
    sha256 = "0c685df5597a8b24909f6a7c9db6d11e008733779a671760afef78feb49bf081"
    return [Download(url, f"{_TOP}/images", sha256, unless=("images",))]


def plan(options: Options) -> Plan:
    root = layout.locate(options, "images", wrapper=_TOP)
    names = layout.subfolders(root / "images")
    images = {name: Files(root, layout.file_names(root, f"images/{name}")) for name in names}
    complete = splits.numbered(names, 1, _CLASSES)
    if options.source == "cub":
        if unknown := sorted(set(names).difference(complete)):
            raise InputError(
                f"{root / 'images'} has {console.some(unknown)}, but CUB's split goes by the "
                "classes' numbers, as in 001.Black_footed_Albatross. Restore the folders' names."
            )
        every = (complete[0::2], complete[1::4], complete[3::4])
        return Plan(assign(images, splits.only(every, names)))
    return Plan(assign(images, splits.of_benchmark(options, names, complete)))
