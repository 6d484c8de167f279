"""Writes a command's files so that neither a stop nor a second job loses any of them."""

import contextlib
import glob
import io
import itertools
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path

import filelock
import tqdm

from scone_tf.core.errors import InputError
from scone_tf.labelling import given
from scone_tf.system import console, files
from scone_tf.system.console import log


def check(outputs: Mapping[str, Path], inputs: Iterable[Path]) -> None:
    """Makes sure that each flag's file can be written, and is no input and no other flag's."""
    taken = {path.resolve() for path in inputs}
    for flag, path in outputs.items():
        if path.resolve() in taken:
            raise InputError(f"Another flag names {path} too. Give --{flag} a file of its own.")
        files.check_output_file(path, f"--{flag}")
        taken.add(path.resolve())


@contextlib.contextmanager
def claimed(paths: Iterable[Path]) -> Iterator[None]:
    """Keeps other jobs from writing these files. The system frees a dead job's claim."""
    with contextlib.ExitStack() as stack:
        for path in paths:
            marker = path.with_name(f".{path.name[:60]}.lock")
            try:
                stack.enter_context(filelock.FileLock(marker, timeout=0))
            except filelock.Timeout:
                raise InputError(
                    f"Another job is writing {path}. Wait for it, or choose another file."
                ) from None
            stack.callback(_remove, marker)
        yield


def _remove(path: Path) -> None:
    with contextlib.suppress(OSError):  # Windows cannot delete a file that is open.
        path.unlink()


def leftovers(path: Path) -> list[Path]:
    """The partial and the kept tables that earlier jobs have left beside `path`."""
    return _beside(path, "partial") + _beside(path, "earlier")


def _beside(path: Path, kind: str) -> list[Path]:
    return sorted(path.parent.glob(f"{glob.escape(path.stem)}.{kind}*{glob.escape(path.suffix)}"))


def _free_name(path: Path, kind: str) -> Path:
    endings = itertools.chain([""], (f"-{number}" for number in itertools.count(2)))
    names = (path.with_suffix(f".{kind}{ending}{path.suffix}") for ending in endings)
    return next(name for name in names if not os.path.lexists(name))


@contextlib.contextmanager
def table(path: Path | None) -> Iterator[Callable[[str], None]]:
    """Gives a function that writes a line to `path`, or to standard output.

    `path` appears only when it is whole. The rows of a stopped run stay in a file beside it, until
    a finished table holds them all.
    """
    if path is None:
        yield _standard_output()
        return
    partial, lines = _free_name(path, "partial"), 0
    with open(partial, "x", 1, "utf-8", "backslashreplace", newline="") as file:

        def write(line: str) -> None:
            nonlocal lines
            lines += 1
            file.write(line)

        try:
            yield write
            os.fsync(file.fileno())
        except BaseException:
            if lines:
                log.info("The rows so far are in %s.", partial)
            else:
                _remove(partial)
            raise
    if path.is_file() and given.has_labels_missing_from(path, partial):
        kept = path.rename(_free_name(path, "earlier"))
        log.warning("%s had labels of yours that the new table lacks. It is now %s.", path, kept)
    partial.replace(path)
    for earlier in _beside(path, "partial"):
        if _starts_with(path, earlier):
            earlier.unlink()


def _standard_output() -> Callable[[str], None]:
    if sys.stdout.isatty():
        return lambda line: tqdm.tqdm.write(console.printable(line[:-1]), sys.stdout)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    return lambda line: print(line, end="", flush=True)


def _starts_with(whole: Path, part: Path) -> bool:
    if not part.is_file():
        return False
    with open(whole, "rb") as long, open(part, "rb") as short:
        return all(long.read(len(line)) == line for line in short)
