"""Writes a report's files, and removes those of an earlier report that this one lacks."""

import hashlib
import itertools
import os
from collections.abc import Container, Mapping
from pathlib import Path

from scone_tf.core.errors import InputError
from scone_tf.system import files
from scone_tf.system.console import log

FORMAT = 1
_LIST = ".report_files.json"


def replace_report(output: Path, contents: Mapping[str, bytes]) -> None:
    """`contents` maps each path below `output` to its bytes."""
    earlier = _earlier_files(output)
    for name, data in contents.items():
        (output / name).parent.mkdir(exist_ok=True)
        _keep_if_edited(output / name, {earlier.get(name), _digest(data)})
        with files.atomic_write(output / name) as file:
            file.write(data)
    for path in [*output.glob("tables/*"), *output.glob("figures/*")]:
        name = path.relative_to(output).as_posix()
        # A file that the user has added or edited is not ours to delete.
        stale = name in earlier and name not in contents and path.is_file()
        if stale and earlier[name] == _digest(path.read_bytes()):
            path.unlink()
    digests = {name: _digest(data) for name, data in contents.items()}
    files.write_json(output / _LIST, {"format": FORMAT, "sha256": digests})


def _keep_if_edited(path: Path, ours: Container[str | None]) -> None:
    """Moves a file aside, unless its digest shows that a report wrote it."""
    if not path.is_file() or _digest(path.read_bytes()) in ours:
        return
    names = (path.with_stem(f"{path.stem}.edited{n if n > 1 else ''}") for n in itertools.count(1))
    kept = path.rename(next(name for name in names if not os.path.lexists(name)))
    log.warning("%s is not as the last report left it, so it is kept as %s.", path, kept.name)


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def _earlier_files(output: Path) -> dict[str, str]:
    """Without a list that we can read, no file is known to be ours."""
    try:
        with files.fields_of(output / _LIST):
            return dict(files.read_versioned(output / _LIST, FORMAT)["sha256"])
    except InputError:
        return {}
