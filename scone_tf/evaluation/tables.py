"""Results as a table for the terminal."""

import textwrap

from scone_tf.evaluation.caveats import Caveats
from scone_tf.evaluation.results import Row
from scone_tf.system import console

_PAPERS_LEARNERS = ("ProtoNet", "Meta-Baseline")  # What the SCONE paper conditions.


def _shots(row: Row) -> str:
    if row.get("shot_range"):
        return "{}-{}".format(*row["shot_range"])
    return str(row["shot"] or "varies")


def _title(row: Row) -> str:
    learner = row.get("learner", "accuracy")
    if method := (row.get("training") or {}).get("method"):
        return method
    if row.get("stage") == "pretrain":
        return "pre-trained"
    if row.get("max_shot", 1) == 1:
        return learner
    return "SCONE" if learner in _PAPERS_LEARNERS else f"conditioned {learner}"


def accuracy_table(rows: list[Row]) -> str:
    """One line per source and shot, one column per model, and the caveats below."""
    caveats = Caveats((_title(row), row) for row in rows)
    titles = list(dict.fromkeys(map(_title, rows)))
    lines: dict[tuple[str, ...], dict[str, str]] = {}
    for row in rows:
        source = row["source"] + caveats.of_source(row["source"])
        task = (source, row["split"], str(row["way"] or "varies"), _shots(row))
        cells = lines.setdefault((*task, str(row["episodes"])), {})
        cells[_title(row)] = f"{row['accuracy']:.2f} ± {row['ci95']:.2f}"
    body = [[*task, *(cells.get(title, "") for title in titles)] for task, cells in lines.items()]
    marked = [title + caveats.of_method(title) for title in titles]
    table = console.table(["source", "split", "way", "shot", "episodes", *marked], body, 2)
    return for_terminal(table, caveats)


def for_terminal(table: str, caveats: Caveats) -> str:
    """A table of accuracies between its heading and its footnotes."""
    footnotes = textwrap.wrap(caveats.text, 100)
    return "\n".join(["Accuracy in percent, with 95% intervals", table, *footnotes])
