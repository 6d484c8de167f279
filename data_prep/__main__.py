"""Converts images into Meta-Dataset records, or checks records.

Usage:
  python -m scone_tf.data_prep SOURCE --data_root=FOLDER --records_root_dir=RECORDS
  python -m scone_tf.data_prep verify --records_root_dir=RECORDS

SOURCE is one of
  ilsvrc_2012 omniglot aircraft cu_birds dtd quickdraw fungi vgg_flower traffic_sign mscoco
  ilsvrc_2012_v2 mini_imagenet mnist cifar10 cifar100
  folder   your own images: class folders, train/val/test folders of them, or a CSV
  tfds     an image classification dataset of TensorFlow Datasets

Running the same command again continues a conversion that was stopped.
"""

import functools
import sys

from absl import flags

from scone_tf.data import reading
from scone_tf.system import cli


def define_flags(values: flags.FlagValues) -> None:
    text = functools.partial(flags.DEFINE_string, default=None, flag_values=values)
    count = functools.partial(flags.DEFINE_integer, default=None, lower_bound=0, flag_values=values)
    text("data_root", help="Folder with the source's original files; for tfds, TFDS's data_dir.")
    cli.define_records_flag(values)
    text("name", help="Name of the records; else SOURCE, or the folder's. verify: check only it.")
    text("splits_root", help="Folder with Meta-Dataset's label, duplicate or split lists.")
    count("workers", lower_bound=1, help="Processes to use; else one per core.")
    flags.DEFINE_bool(
        "download", False, "Fetch what --data_root and --splits_root lack.", flag_values=values
    )
    for split in ("train", "valid", "test"):
        count(f"{split}_classes", help=f"folder, tfds: number of classes in the {split} split.")
    count("shorter_side", help="folder, tfds: larger images shrink to this; 0 for never; else 512.")
    flags.DEFINE_multi_string(
        "csv", None, "folder: table of labels and paths; repeat it for more.", flag_values=values
    )
    text("encoding", help="folder: the table's encoding, such as cp1251 or gbk.")
    text("label_column", help="folder, tfds: which column of --csv, or feature, has the labels.")
    text("tfds_name", help="tfds: the dataset, as NAME, NAME/CONFIG or NAME:VERSION; else --name.")
    text("preview", help="verify: also draw an episode of each source into this .png file.")
    reading.define_flags(values)


def main(values: flags.FlagValues, arguments: list[str]) -> None:
    from . import command  # Late, so that --help is quick.

    command.main(values, arguments)


if __name__ == "__main__":
    sys.exit(cli.run(main, define_flags, __doc__))
