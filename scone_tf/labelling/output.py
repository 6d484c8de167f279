"""Writes a command's files so that no stop, second job or rerun loses anything."""

import contextlib
import io
import itertools
import os
import re
import shutil
import stat
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import filelock
import tqdm

from scone_tf.core.errors import InputError
from scone_tf.items import detections, digests, reader, writer
from scone_tf.items.item import PERSON, Item
from scone_tf.labelling.prediction import Prediction
from scone_tf.system import console, files
from scone_tf.system.console import log

FORMAT = 1
FORMATS = ("csv", "jsonl", "xlsx")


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
    name = re.compile(rf"{re.escape(path.stem)}\.{kind}(-\d+)?{re.escape(path.suffix)}")
    return sorted(each for each in path.parent.glob("*") if name.fullmatch(each.name))


def _free_name(path: Path, kind: str) -> Path:
    endings = itertools.chain([""], (f"-{number}" for number in itertools.count(2)))
    names = (path.with_suffix(f".{kind}{ending}{path.suffix}") for ending in endings)
    return next(name for name in names if not os.path.lexists(name))


def choose_format(
    path: Path | None, chosen: str | None, query: str | os.PathLike | None = None
) -> str:
    """The output's format. The boxes of a `query` can also go back into the format they came in."""
    ending = path.suffix.lower()[1:] if path else chosen or "csv"
    allowed = list(FORMATS)
    if query and detections.holds_boxes(Path(query)):
        allowed.append("yaml" if detections.is_yolo(Path(query)) else "json")
    if ending not in allowed or chosen not in (None, ending):
        wanted = f".{chosen}" if chosen else " or ".join(f".{each}" for each in allowed)
        raise InputError(f"--output is {path}. Give a name that ends in {wanted}.")
    if ending == "xlsx" and path is None:
        raise InputError("A workbook needs a file. Add --output=labels.xlsx.")
    if path and ending == "yaml" and any(x.name[0] != "." for x in path.parent.glob("*")):
        raise InputError(
            f"YOLO's labels fill a folder, and {path.parent} is not empty. Give --output a file "
            "in a new folder, such as labelled/data.yaml."
        )
    return ending


@contextlib.contextmanager
def whole_file(path: Path, labels_of: Callable[[Path], set] = lambda _: set()) -> Iterator[Path]:
    """Gives a file to write, which becomes `path` when the block ends.

    An earlier file at `path` is replaced only if its seal shows that it is ours and untouched, and
    the new one has all of a person's labels that `labels_of` finds in it. Else it is kept beside.
    """
    partial = _free_name(path, "partial")
    partial.touch(exist_ok=False)
    try:
        if path.is_file():
            shutil.copymode(path, partial)
            partial.chmod(partial.stat().st_mode | stat.S_IWUSR)
        yield partial
        with open(partial, "ab") as file:
            os.fsync(file.fileno())
    except BaseException:
        if partial.stat().st_size:
            log.info("What was written so far is in %s.", partial)
        else:
            _remove(partial)
        raise
    seal, digest = path.with_name(f".{path.name[:200]}.sha256"), digests.of_file(partial)
    try:
        if os.path.lexists(path) and (cause := _why_kept(path, partial, seal, labels_of)):
            kept = path.rename(_free_name(path, "earlier"))
            log.warning("%s %s. It is now %s.", path, cause, kept)
        partial.replace(path)
    except PermissionError:  # Windows does not let go of a file that a spreadsheet has open.
        raise InputError(
            f"{path} cannot be replaced, perhaps since it is open. The new one is {partial}."
        ) from None
    files.write_text(seal, f"{digest}\n")
    for earlier in _beside(path, "partial"):
        if _starts_with(path, earlier):
            earlier.unlink()


def _why_kept(old: Path, new: Path, seal: Path, labels_of: Callable[[Path], set]) -> str | None:
    digest = digests.of_file(old)
    if digest == digests.of_file(new):
        return None
    if not seal.is_file() or seal.read_bytes().strip() != str(digest).encode():
        return "may hold work of yours, since it is not as scone_tf left it"
    try:
        labels = labels_of(old)
        is_lost = bool(labels) and not labels <= labels_of(new)
    except InputError:
        is_lost = True
    return "had labels of yours that the new one lacks" if is_lost else None


def _starts_with(whole: Path, part: Path) -> bool:
    if not part.is_file():
        return False
    with open(whole, "rb") as long, open(part, "rb") as short:
        return all(long.read(len(line)) == line for line in short)


def _persons_rows(path: Path) -> set:
    rows = (item for item in reader.rows(path) if item.labelled_by == PERSON)
    return {(item.digest or item.path, item.box, item.label) for item in rows}


@contextlib.contextmanager
def table(
    path: Path | None,
    form: str,
    headings: Sequence[str],
    *,
    classes: Sequence[Any] = (),
    columns: Sequence[str] | None = None,
    omit: Sequence[str] = (),
) -> Iterator[Callable[[Item, Mapping[str, Any]], None]]:
    """Gives a function that writes an item, with its further cells, to `path` or standard output.

    `path` appears only when it is whole. The rows of a stopped run stay in a file beside it, until
    a finished table holds them all.

    Args:
        headings: Of the further cells.
        classes: All classes, since one of them may be called 'unknown'.
        columns: The user's own columns. By default they are those of the first item.
        omit: Headings of ours to leave out, such as `predicted` for those who must not see it.
    """
    is_elsewhere = path is not None and path.parent.resolve() != Path.cwd().resolve()
    root = os.getcwd() if is_elsewhere else None
    layout = writer.Layout(headings, classes, columns, root, omit)
    with contextlib.ExitStack() as stack:
        if path is None:
            write = writer.text_rows(_standard_output(), form, layout)
        elif form == "xlsx":
            partial = stack.enter_context(whole_file(path, _persons_rows))
            write = stack.enter_context(writer.workbook(partial, layout))
        else:
            partial = stack.enter_context(whole_file(path, _persons_rows))
            file = stack.enter_context(open(partial, "w", 1, "utf-8", "backslashreplace", ""))
            write = writer.text_rows(file.write, form, layout)
        yield write


def _standard_output() -> Callable[[str], None]:
    if sys.stdout.isatty():
        return lambda line: tqdm.tqdm.write(console.printable(line[:-1]), sys.stdout)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    return lambda line: print(line, end="", flush=True)


def write_labels(
    results: Iterable[tuple[Item, Prediction]],
    path: Path | None,
    form: str,
    *,
    top_k: int,
    rejects: bool,
    classes: Sequence[Any] = (),
    query: str | os.PathLike | None = None,
    further: Mapping[str, Callable[[Item], Any]] | None = None,
    **layout: Any,
) -> None:
    """Writes a row for each readable image, as the results come.

    Args:
        results: Each item has its final label, and who gave that.
        rejects: Whether the classifier may answer that an image is of no class.
        query: The file of boxes that the items came from, if `form` is its format.
        further: For each further heading, what gives an item's cell.
        layout: `columns` and `omit`, as for `table`.
    """
    readable = (pair for pair in results if not pair[1].error)
    if form not in FORMATS:
        assert path and query, "`choose_format` allows no other format without them."
        _write_back(readable, Path(query), path, classes)
        return
    top_k = min(top_k, len(classes) or top_k)
    headings = ["score", "distance"]
    if form == "jsonl":
        headings += ["top", "calibrated", "format"]
    else:
        headings += ["nearest"] if rejects else []
        headings += [f"{name}_{n}" for n in range(2, top_k + 1) for name in ("label", "score")]
    headings += ["labelled_by", "predicted", "warning", *(further or ())]
    with table(path, form, headings, classes=classes, **layout) as write:
        for item, prediction in readable:
            cells = {heading: cell_of(item) for heading, cell_of in (further or {}).items()}
            cells |= {"calibrated": False, "format": FORMAT}
            write(item, _cells(prediction, top_k) | cells)


def _cells(prediction: Prediction, top_k: int) -> dict[str, Any]:
    """What a table of any format may say about a prediction."""
    top = prediction.top[:top_k]
    cells = {
        "score": float(prediction.score),
        "distance": float(prediction.distance),
        "nearest": top[0][0] if top else None,
        "top": [{"label": name, "score": round(score, 6)} for name, score in top],
        "predicted": prediction.label,
        "warning": ". ".join(note.text for note in prediction.notes) or None,
    }
    for rank, (name, score) in enumerate(top[1:], 2):
        cells |= {f"label_{rank}": name, f"score_{rank}": score}
    return cells


def _write_back(
    results: Iterable[tuple[Item, Prediction]], query: Path, path: Path, classes: Sequence[Any]
) -> None:
    scored = [(item, prediction.score) for item, prediction in results if item.label is not None]
    document = detections.relabelled(query, scored, classes)
    with whole_file(path, detections.persons_boxes) as partial:
        document.write(partial)
