"""Checks the command's flags, then converts or verifies."""

import os
from collections.abc import Sequence
from pathlib import Path

from absl import flags

from scone_tf.core import reading
from scone_tf.core.errors import InputError
from scone_tf.data.spec import SPLITS
from scone_tf.images import file_kinds, intake
from scone_tf.items import reader
from scone_tf.system import cli, files, runtime

from . import convert, download, sources, verify
from .plan import Options, Plan

_SPLIT_FLAGS = tuple(f"{split}_classes" for split in SPLITS)
_OWN_IMAGES = ("folder", "tfds")
_ONLY_FOR = {
    **dict.fromkeys((*_SPLIT_FLAGS, "shorter_side", "label_column", *reading.FLAGS), _OWN_IMAGES),
    **dict.fromkeys(
        ("csv", "encoding", "class_level", "accept_guesses", "min_confidence"), ("folder",)
    ),
    "tfds_name": ("tfds",),
    "preview": ("verify",),
}


def main(values: flags.FlagValues, arguments: list[str]) -> None:
    if not arguments:
        raise InputError(f"Name a source, or `verify`. The sources: {', '.join(sources.NAMES)}.")
    source = arguments[0]
    cli.refuse_arguments(arguments[1:])
    if source != "verify":
        sources.load(source)
    for flag, takers in _ONLY_FOR.items():
        if values[flag].present and source not in takers:
            raise InputError(f"--{flag} is only for {' and '.join(takers)}. Leave it out.")
    if source == "verify":
        _verify(values)
    else:
        spec = convert.convert(_options(source, values), _plan)
        print(verify.table([spec]))


def _path(text: str | None, flag: str) -> Path | None:
    return files.user_path(text, flag) if text else None


def _verify(values: flags.FlagValues) -> None:
    root, preview = cli.require_records_root(values), _path(values.preview, "--preview")
    if preview:
        if preview.suffix.lower() != ".png":
            raise InputError(f"--preview is {preview}. Give it a name that ends in .png.")
        files.check_output_file(preview, "--preview")
    verify.verify(root, values.name, values.workers or runtime.cores(), preview)


def _plan(options: Options) -> Plan:
    if options.download:
        download.provide(options.data_root, sources.downloads(options.source))
    return sources.load(options.source).plan(options)


def _options(source: str, values: flags.FlagValues) -> Options:
    if values["data_root"].present > 1:
        raise InputError(
            "--data_root is given more than once, and only the last would count. Give one folder, "
            "or convert each under a --name of its own."
        )
    root = _path(values.data_root, "--data_root")
    splits_root = _path(values.splits_root, "--splits_root")
    csv = tuple(files.user_path(text, "--csv") for text in values.csv or () if text)
    for path in (root, *csv):
        if source == "folder" and path and file_kinds.is_archive(path):
            raise InputError(f"{path} is an archive. Unpack it, and name the folder.")
    if source == "folder" and root and root.is_file() and not csv:
        csv, root = (root,), None
    elif source == "tfds" and not root:
        root = _path(os.environ.get("TFDS_DATA_DIR") or "~/tensorflow_datasets", "$TFDS_DATA_DIR")
    csv_root, root = root, root or _common_folder(csv)
    if root is None:
        raise InputError("--data_root is required. Set it to the folder with the source's files.")
    _check_data_root(source, root, values.download)
    if splits_root and not splits_root.is_dir():
        raise InputError(f"--splits_root is {splits_root}, which is not a folder. Check the path.")
    for path in csv:
        if not path.is_file():
            raise InputError(f"--csv is {path}, which is not a file. Check the path.")
    if source == "folder" and values.label_column and not csv:
        raise InputError("--label_column names a column of --csv. Pass that too.")
    if source == "tfds" and not values.tfds_name:
        raise InputError("--tfds_name is required. Name a dataset, as in --tfds_name=beans.")
    records_root = cli.require_records_root(values)
    if source == "folder" and not csv and records_root.resolve().is_relative_to(root.resolve()):
        raise InputError(
            f"{records_root} is inside {root}, where it would count as a class. "
            "Choose a --records_root_dir outside it."
        )
    return Options(
        source=source,
        data_root=root,
        records_root=records_root,
        name=_name(source, values, root),
        splits_root=splits_root,
        workers=values.workers or runtime.cores(),
        download=values.download,
        split_sizes=tuple(values[flag].value for flag in _SPLIT_FLAGS),
        shorter_side=intake.SHORTER_SIDE if values.shorter_side is None else values.shorter_side,
        labelled=tuple(reader.table_of(values, path) for path in csv or [root]),
        accept_guesses=values.accept_guesses,
        csv_root=csv_root if csv else None,
        label_column=values.label_column,
        tfds_name=values.tfds_name,
        reading=reading.from_flags(values) or reading.Reading(),
    )


def _common_folder(tables: Sequence[Path]) -> Path | None:
    if len(tables) > 1:
        return Path(os.path.commonpath([os.path.abspath(path.parent) for path in tables]))
    return tables[0].parent if tables else None


def _check_data_root(source: str, root: Path, downloading: bool) -> None:
    public = source == "tfds" or bool(sources.downloads(source))
    if root.is_file():
        step = "Name" if root.name.startswith("ILSVRC2012_img_train") else "Unpack it, and name"
        raise InputError(f"--data_root is the file {root}. {step} its folder.")
    if not root.is_dir() and not (downloading and public):
        remedy = ", or pass --download to fill it" if public else ""
        if downloading:
            remedy = f"; --download cannot fetch the images of {source}"
        raise InputError(f"--data_root is {root}, which does not exist. Check the path{remedy}.")


def _name(source: str, values: flags.FlagValues, root: Path) -> str:
    name = source if values.name is None else values.name
    if values.name is None and source == "folder":
        name = Path(os.path.abspath(root)).name
    elif values.name is None and source == "tfds":
        name = "".join(char if char.isalnum() else "_" for char in values.tfds_name)
    if name in ("", ".", "..") or "/" in name or "," in name or name != name.strip():
        raise InputError(
            f"{name!r} cannot name a source: it becomes a folder, and an entry of comma lists. "
            "Choose a --name without slashes, commas or spaces at its ends."
        )
    return name
