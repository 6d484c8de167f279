"""Converts images into Meta-Dataset records, or checks records.

Usage:
  python -m scone_tf.data_prep SOURCE --data_root=FOLDER --records_root_dir=RECORDS
  python -m scone_tf.data_prep verify --records_root_dir=RECORDS

SOURCE is one of
  ilsvrc_2012 omniglot aircraft cu_birds dtd quickdraw fungi vgg_flower traffic_sign mscoco
  ilsvrc_2012_v2 mnist cifar10 cifar100 cifar100_small omniglot_rotated
  mini_imagenet tiered_imagenet cifar_fs fc100 cub eurosat crop_disease isic chestx
  folder   your own images: class folders, train/val/test folders of them, a table, or boxes
  tfds     an image classification dataset of TensorFlow Datasets

Running the same command again continues a conversion that was stopped.
"""

import functools
import sys

from absl import flags

from scone_tf.core import reading
from scone_tf.items import reader
from scone_tf.system import cli


def define_flags(values: flags.FlagValues) -> None:
    text = functools.partial(flags.DEFINE_string, default=None, flag_values=values)
    count = functools.partial(flags.DEFINE_integer, default=None, lower_bound=0, flag_values=values)
    own = "Only for folder and tfds."
    text("data_root", help="The folder with the original files. For tfds, it is TFDS's data_dir.")
    cli.define_records_flag(values)
    text(
        "name",
        help="The name of the records. The default is SOURCE, or the name of your folder. "
        "With verify, only this source is checked.",
    )
    text("splits_root", help="The folder with Meta-Dataset's label, duplicate or split lists.")
    count("workers", lower_bound=1, help="How many processes to use. The default is one per core.")
    flags.DEFINE_bool(
        "download", False, "Fetch what --data_root and --splits_root lack.", flag_values=values
    )
    for split in ("train", "valid", "test"):
        count(f"{split}_classes", help=f"The number of classes in the {split} split. {own}")
    count(
        "shorter_side",
        help=f"Larger images are shrunk to this. The default is 512, and 0 keeps their size. {own}",
    )
    flags.DEFINE_multi_string(
        "csv",
        None,
        "A table of paths and labels, or a file of boxes. Only for folder.",
        flag_values=values,
    )
    reader.define_flags(values)
    values["label_column"].help += " For tfds, it is the feature that has the labels."
    text("tfds_name", help="The TFDS dataset, as NAME, NAME/CONFIG or NAME:VERSION.")
    text("preview", help="With verify, also draw an episode of each source into this .png file.")
    reading.define_flags(values)


def main(values: flags.FlagValues, arguments: list[str]) -> None:
    from . import command  # Late, so that --help is quick.

    command.main(values, arguments)


if __name__ == "__main__":
    sys.exit(cli.run(main, define_flags, __doc__))
