"""The rows of a table of labels, as CSV or JSON Lines."""

import json
import math
from pathlib import Path
from typing import Any

from scone_tf.core.errors import InputError
from scone_tf.labelling.prediction import Prediction
from scone_tf.system.spreadsheet import as_text, csv_line

FORMAT = 1
FORMATS = ("csv", "jsonl")
PERSON, MODEL = "person", "model"


def choose_format(path: Path | None, chosen: str | None) -> str:
    ending = path.suffix.lower()[1:] if path else chosen or "csv"
    if ending not in FORMATS or chosen not in (None, ending):
        wanted = f".{chosen}" if chosen else ".csv or .jsonl"
        raise InputError(f"--output is {path}. Give a name that ends in {wanted}.")
    return ending


def verdict(prediction: Prediction, given: Any) -> tuple[Any, str]:
    """An image's label and who gave it. `given` is a person's label, or None."""
    return (prediction.label, MODEL) if given is None else (given, PERSON)


def csv_header(top_k: int, unknown: bool) -> str:
    columns = ["path", "label", "score", "distance"]
    if unknown:
        columns.append("nearest")
    columns += [f"{name}_{rank}" for rank in range(2, top_k + 1) for name in ("label", "score")]
    return csv_line([*columns, "labelled_by", "predicted"])


def name_cell(name: Any) -> str:
    return "" if name is None else as_text(str(name))


def _number_cell(value: float) -> str:
    return "" if math.isnan(value) else f"{value:.6f}"


def csv_row(path: str, prediction: Prediction, top_k: int, unknown: bool, given: Any = None) -> str:
    label, labelled_by = verdict(prediction, given)
    cells = [as_text(path, "./"), name_cell(label)]
    cells += [_number_cell(prediction.score), _number_cell(prediction.distance)]
    if unknown:
        cells.append(name_cell(prediction.top[0][0] if prediction.top else None))
    for name, score in prediction.top[1:top_k]:
        cells += [name_cell(name), _number_cell(score)]
    return csv_line([*cells, labelled_by, name_cell(prediction.label)])


def json_row(
    path: str, prediction: Prediction, top_k: int, calibrated: bool, given: Any = None
) -> str:
    label, labelled_by = verdict(prediction, given)
    row: dict[str, Any] = {"path": path, "label": label}
    row |= {"score": round(prediction.score, 6), "distance": round(prediction.distance, 6)}
    row["top"] = [{"label": name, "score": round(p, 6)} for name, p in prediction.top[:top_k]]
    row |= {"calibrated": calibrated, "format": FORMAT}
    row |= {"labelled_by": labelled_by, "predicted": prediction.label}
    return json.dumps(row) + "\n"
