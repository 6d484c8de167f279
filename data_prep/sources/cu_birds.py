"""CUB-200-2011: whole photos, without the crop to the bird."""

from scone_tf.core.errors import InputError
from scone_tf.system import console

from .. import layout, splits
from ..download import Download
from ..inputs import Files
from ..plan import Options, Plan, assign

_TOP = "CUB_200_2011"


def downloads(source: str) -> list[Download]:
    url = f"https://data.caltech.edu/records/65de6-vp158/files/{_TOP}.tgz?download=1"
    sha256 = "0c685df5597a8b24909f6a7c9db6d11e008733779a671760afef78feb49bf081"
    return [Download(url, f"{_TOP}/images", sha256, unless=("images",))]


def plan(options: Options) -> Plan:
    root = layout.locate(options, "images", "classes.txt", wrapper=_TOP)
    names = sorted({name for _, name in layout.columns(root / "classes.txt", 2)})
    if missing := sorted(set(names) - set(layout.subfolders(root / "images"))):
        raise InputError(
            f"{root / 'images'} lacks {console.some(missing)}, which classes.txt lists. "
            "Unpack the archive again."
        )
    images = {name: Files(root, layout.file_names(root, f"images/{name}")) for name in names}
    return Plan(assign(images, splits.of_benchmark(options, names)))
