"""Measures how right a table's labels are, from a random sample that you label blind.

  python -m scone_tf.audit --table=labels.csv --count=200 --output=sample.csv
  python -m scone_tf.audit --table=labels.csv --answers=sample.csv --output=audit.json
  python -m scone_tf.audit --table=labels.csv --answers=sample.csv --count=400 --output=sample.csv

The first draws rows to label, the second says what your labels prove, and the third adds rows.
"""

import contextlib
import json
import sys
from pathlib import Path
from typing import Any

from absl import flags

from scone_tf.core.errors import InputError
from scone_tf.items.label_table import LabelTable
from scone_tf.labelling import audit, audit_report, audit_tables, output
from scone_tf.labelling.audit_tables import Answers, Pile
from scone_tf.system import cli, console, files
from scone_tf.system.console import log


def define_flags(values: flags.FlagValues) -> None:
    own: dict[str, Any] = {"flag_values": values}
    flags.DEFINE_string("table", None, "A table with `path`, `label` and perhaps `score`.", **own)
    flags.DEFINE_integer(
        "count",
        audit.DEFAULT_COUNT,
        "How many rows to draw. With --answers, the sample doubles until it has that many.",
        lower_bound=1,
        **own,
    )
    flags.DEFINE_integer("seed", 0, "Decides which rows are drawn.", 0, 2**63, **own)
    flags.DEFINE_string("answers", None, "The sample, with your labels filled in.", **own)
    flags.DEFINE_string(
        "output", None, "A .csv, .xlsx or .jsonl file for a sample, or .json for a result.", **own
    )
    flags.DEFINE_float(
        "target", audit.DEFAULT_TARGET, "How right the labels must be to be vouched for.", **own
    )
    flags.DEFINE_float(
        "width", audit_report.DEFAULT_WIDTH, "The width wanted of the accuracy's interval.", **own
    )
    flags.DEFINE_string(
        "encoding", None, "The encoding of the tables, such as cp1251 or gbk.", **own
    )
    flags.DEFINE_string(
        "label_column", None, "The heading or number of the column of labels in --table.", **own
    )


def main(values: flags.FlagValues, arguments: list[str]) -> None:
    cli.refuse_arguments(arguments)
    cli.require(values, "table")
    audit.check_fraction("target", values.target)
    audit.check_fraction("width", values.width)
    table = files.user_path(values.table, "--table")
    answers = files.user_path(values.answers, "--answers") if values.answers else None
    path = files.user_path(values.output, "--output") if values.output else None
    wants_json = path is not None and path.suffix.lower() == ".json"
    wants_result = answers is not None and (wants_json or not values["count"].present)
    if wants_result and path and not wants_json:
        raise InputError(
            f"--output is {path}. Give a name that ends in .json for the result, or add --count "
            "to make the sample larger."
        )
    if not wants_result:
        output.choose_format(path, None)
    if path:
        output.check({"output": path}, [table, answers] if answers and wants_result else [table])

    pile = audit_tables.read_pile(
        LabelTable(table, values.encoding, values.label_column, min_confidence=0)
    )
    with output.claimed([path] if path else []):
        if answers is None:
            _draw(pile, path, values)
            return
        sample, given = audit_tables.read_answers(LabelTable(answers, values.encoding), pile)
        if not wants_result:
            _write_sample(path, pile, sample.reaching(values.count), given)
        elif given:
            _report(pile.evaluate(sample, given, values.target), path, values.width)
        else:
            raise InputError(f"{answers} has no answers yet. Fill in its column `label`.")


def _draw(pile: Pile, path: Path | None, values: flags.FlagValues) -> None:
    sample, given = audit.draw(len(pile.items), values.count, values.seed), Answers()
    if path and path.is_file():
        # Who has answered a sample, and draws it again, is adding a round to it.
        with contextlib.suppress(InputError):
            earlier, answers = audit_tables.read_answers(LabelTable(path, values.encoding), pile)
            if answers and earlier.seed == values.seed:
                sample, given = earlier.reaching(values.count), answers
    _write_sample(path, pile, sample, given)


def _write_sample(path: Path | None, pile: Pile, sample: audit.Sample, given: Answers) -> None:
    audit_tables.write_sample(path, pile, sample, given)
    log.info(
        "The sample has %s of the model's %s rows, and %s of them need a label. Look at each "
        "image, and not at %s. Leave a label empty if you cannot tell.\nThe classes are %s. You "
        "may name others.",
        f"{len(sample):,}", f"{sample.pile:,}", f"{len(sample) - len(given):,}", pile.table,
        console.some(pile.classes, 50),
    )  # fmt: skip


def _report(result: audit.Audit, path: Path | None, width: float) -> None:
    if path:
        with output.whole_file(path) as partial:
            content = json.dumps(audit_report.as_json(result, width), indent=2, allow_nan=False)
            partial.write_text(content + "\n")
    print(audit_report.text(result, width))
    if result.skipped:
        log.warning("Rows without an answer count against the model (%s).", f"{result.skipped:,}")
    if more := result.more_checks(width):
        total = len(result.sample) + more
        log.info("To check more, add --count=%d and give the sample as --output.", total)


if __name__ == "__main__":
    sys.exit(cli.run(main, define_flags, __doc__))
