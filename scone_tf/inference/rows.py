"""Writes predictions as CSV or JSON Lines, a row at a time."""

import contextlib
import io
import json
import os
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import tqdm

from scone_tf.core.errors import InputError
from scone_tf.inference.prediction import Prediction
from scone_tf.system import console
from scone_tf.system.console import log
from scone_tf.system.spreadsheet import as_text, csv_line

FORMAT = 1
FORMATS = ("csv", "jsonl")


def choose_format(path: Path | None, chosen: str | None) -> str:
    ending = path.suffix.lower()[1:] if path else chosen or "csv"
    if ending not in FORMATS or chosen not in (None, ending):
        wanted = f".{chosen}" if chosen else ".csv or .jsonl"
        raise InputError(f"--output is {path}. Give a name that ends in {wanted}.")
    return ending


def csv_header(top_k: int, unknown: bool) -> str:
    ranks = [f"{name}_{rank}" for rank in range(2, top_k + 1) for name in ("label", "score")]
    return csv_line(["path", "label", "score", "distance", *["nearest"] * unknown, *ranks])


def csv_row(path: str, prediction: Prediction, top_k: int, unknown: bool) -> str:
    cells = [as_text(path, "./"), as_text(str(prediction.label))]
    cells += [f"{prediction.score:.6f}", f"{prediction.distance:.6f}"]
    cells += [as_text(str(prediction.top[0][0]))] * unknown
    for label, score in prediction.top[1:top_k]:
        cells += [as_text(str(label)), f"{score:.6f}"]
    return csv_line(cells)


def json_row(path: str, prediction: Prediction, top_k: int, calibrated: bool) -> str:
    row: dict[str, Any] = {"path": path, "label": prediction.label}
    row |= {"score": round(prediction.score, 6), "distance": round(prediction.distance, 6)}
    row["top"] = [{"label": label, "score": round(p, 6)} for label, p in prediction.top[:top_k]]
    row |= {"calibrated": calibrated, "format": FORMAT}
    return json.dumps(row) + "\n"


@contextlib.contextmanager
def opened(path: Path | None) -> Iterator[Callable[[str], None]]:
    """Gives a function that writes a line to `path`, or to standard output.

    `path` appears only when it is whole. The rows of a stopped run stay in a file beside it.
    """
    if path is None and sys.stdout.isatty():
        yield lambda line: tqdm.tqdm.write(console.printable(line[:-1]), sys.stdout)
        return
    if path is None:
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
        yield lambda line: print(line, end="", flush=True)
        return
    partial, lines = path.with_suffix(f".partial{path.suffix}"), 0
    try:
        with open(partial, "w", 1, "utf-8", "backslashreplace", newline="") as file:

            def write(line: str) -> None:
                nonlocal lines
                lines += 1
                file.write(line)

            yield write
            os.fsync(file.fileno())
    except BaseException:
        if lines:
            log.info("The rows so far are in %s.", partial)
        else:
            partial.unlink(missing_ok=True)
        raise
    partial.replace(path)
