"""Makes a study's records first: from the open sources that it names, or from class folders."""

import contextlib
import importlib
import importlib.util
import os
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from absl import flags

from scone_tf.core.errors import InputError
from scone_tf.data.spec import SPEC_FILE, SPLITS, DatasetSpec, read_spec
from scone_tf.studies.definition import Study
from scone_tf.system import console

_WAY, _QUERIES, _MAX_SHOT = 5, 5, 15
_SMALL_CLASSES = 0.2  # This share may be left out, so that a few do not limit the shots of all.


def prepare(
    study: Study, output: Path, records: Path, download: bool, folders: Sequence[Path]
) -> list[str]:
    """Converts what `records` lacks, and returns the bindings that train on `folders`."""
    if download and not study.downloads:
        raise InputError(
            "This study has no `downloads`. Leave --download out, and convert its sources with "
            "`scone data_prep`."
        )
    named = _named(folders, study.downloads if download else ())
    missing = [name for name in study.downloads if not (records / name / SPEC_FILE).exists()]
    if missing and not download and not folders:
        raise InputError(
            f"This study needs {' and '.join(missing)}, which {records} lacks. Pass --download to "
            "fetch them from their makers, or --images=FOLDER to use class folders of your own."
        )
    for name, folder in named.items():
        _convert("folder", folder, records, f"--name={name}")
    for name in missing if download else ():
        _convert(name, output / "downloads" / name, records, "--download")
    if not folders:
        return []
    sources = [*(study.downloads if download else ()), *named]
    return fitting_bindings({name: read_spec(records / name / SPEC_FILE) for name in sources})


def _named(folders: Sequence[Path], taken: Sequence[str]) -> dict[str, Path]:
    """Each folder under the name of its records."""
    named: dict[str, Path] = {}
    for folder in folders:
        if not folder.is_dir():
            raise InputError(f"--images is {folder}, which is not a folder. Check the path.")
        name = Path(os.path.abspath(folder)).name.replace(",", "_").strip()
        if name in named or name in taken:
            raise InputError(f"Two sources would be called {name!r}. Rename {folder}.")
        named[name] = folder
    return named


def _convert(source: str, data_root: Path, records: Path, flag: str) -> None:
    # Only an installed package has the folder data_prep/ inside it.
    package = (
        "scone_tf.data_prep" if importlib.util.find_spec("scone_tf.data_prep") else "data_prep"
    )
    command, values = importlib.import_module(f"{package}.__main__"), flags.FlagValues()
    command.define_flags(values)
    values(["", f"--data_root={data_root}", f"--records_root_dir={records}", flag])
    with contextlib.redirect_stdout(sys.stderr):  # A study's standard output is its result.
        command.main(values, [source])


def fitting_bindings(specs: Mapping[str, DatasetSpec]) -> list[str]:
    """Bindings that use each source's splits, in episodes that its classes are large enough for."""
    sources = {split: [name for name in specs if specs[name].classes(split)] for split in SPLITS}
    if not sources["train"] or not sources["valid"]:
        raise InputError(
            f"Training needs a folder of at least {len(SPLITS) * _WAY} classes, since it is "
            f"validated and tested on other classes, but {console.some(list(specs))} has too few. "
            "Give a larger folder with --images too, or add --download to train on open sources "
            "and test on yours."
        )
    sizes = {
        f"{name}/{split}": sorted(
            specs[name].images_per_class[i] for i in specs[name].classes(split)
        )
        for split, names in sources.items()
        for name in names
    }
    way = min(_WAY, *map(len, sizes.values()))
    usable = {
        title: min(counts[-way], counts[int(len(counts) * _SMALL_CLASSES)])
        for title, counts in sizes.items()
    }
    images = min(_MAX_SHOT + _QUERIES, *usable.values())
    if way < 2 or images < 2:
        short = [title for title in sizes if len(sizes[title]) < 2 or usable[title] < 2]
        raise InputError(
            f"Episodes need two classes of two images each, which {console.some(short)} lacks. "
            "Add images, or take the smallest classes out."
        )
    queries = min(_QUERIES, images // 2)
    most = images - queries
    return [
        *(f"Recipe.{split}_sources={names!r}" for split, names in sources.items()),
        f"EpisodeConfig.way={way}",
        f"EpisodeConfig.shot=(1, {most})",
        f"EpisodeConfig.queries={queries}",
        f"EpisodeConfig.min_images_per_class={images}",
        f"Recipe.test_shots={sorted({1, min(5, most), most})}",
    ]
