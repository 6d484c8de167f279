"""CUB-200-2011: whole photos, without the crop to the bird."""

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
    return Plan(assign(images, splits.of_benchmark(options, names, complete)))
