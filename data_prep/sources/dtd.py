"""The Describable Textures Dataset, r1.0.1."""

from .. import layout, splits
from ..download import Download
from ..inputs import Files
from ..plan import Options, Plan, assign

_CLASSES = """
banded blotchy braided bubbly bumpy chequered cobwebbed cracked crosshatched crystalline dotted
fibrous flecked freckled frilly gauzy grid grooved honeycombed interlaced knitted lacelike lined
marbled matted meshed paisley perforated pitted pleated polka-dotted porous potholed scaly smeared
spiralled sprinkled stained stratified striped studded swirly veined waffled woven wrinkled
zigzagged
"""


def downloads(source: str) -> list[Download]:
    url = "https://www.robots.ox.ac.uk/~vgg/data/dtd/download/dtd-r1.0.1.tar.gz"
    sha256 = "e42855a52a4950a3b59612834602aa253914755c95b0cff9ead6d07395f8e205"
    return [Download(url, "dtd/images", sha256, unless=("images",))]


def plan(options: Options) -> Plan:
    root = layout.locate(options, "images", wrapper="dtd")
    names = layout.subfolders(root / "images")
    images = {name: Files(root, layout.file_names(root, f"images/{name}")) for name in names}
    return Plan(assign(images, splits.of_benchmark(options, names, _CLASSES.split())))
