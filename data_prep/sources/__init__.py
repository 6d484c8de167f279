"""One module per source. Each has `plan(options) -> Plan`; the public ones also `downloads`."""

import importlib
from types import ModuleType

from scone_tf.core.errors import InputError, suggestion

from ..download import Download

_MODULES = {
    "ilsvrc_2012": "imagenet",
    "omniglot": "omniglot",
    "aircraft": "aircraft",
    "cu_birds": "cu_birds",
    "dtd": "dtd",
    "quickdraw": "quickdraw",
    "fungi": "fungi",
    "vgg_flower": "vgg_flower",
    "traffic_sign": "traffic_sign",
    "mscoco": "mscoco",
    "ilsvrc_2012_v2": "imagenet",
    "omniglot_rotated": "omniglot_rotated",
    "mini_imagenet": "mini_imagenet",
    "mnist": "mnist",
    "cifar10": "cifar",
    "cifar100": "cifar",
    "cifar100_small": "cifar",
    "cifar_fs": "cifar",
    "fc100": "cifar",
    "cub": "cu_birds",
    "tiered_imagenet": "tiered_imagenet",
    "eurosat": "cross_domain",
    "crop_disease": "cross_domain",
    "isic": "cross_domain",
    "chestx": "cross_domain",
    "folder": "folder",
    "tfds": "tfds",
}
NAMES = tuple(_MODULES)


def downloads(name: str) -> list[Download]:
    """What --download fetches into a source's --data_root."""
    module = load(name)
    return module.downloads(name) if hasattr(module, "downloads") else []


def load(name: str) -> ModuleType:
    """Imports one source, so that none pays for another's libraries."""
    if name not in _MODULES:
        raise InputError(
            f"There is no source {name!r}.{suggestion(name, [*NAMES, 'verify'])} Use one of "
            f"{', '.join(NAMES)}; `folder` takes your own images."
        )
    return importlib.import_module(f".{_MODULES[name]}", __name__)
