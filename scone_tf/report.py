"""Makes tables and figures from runs, studies and results files.

  python -m scone_tf.report runs/control runs/scone --output=report
  python -m scone_tf.report runs/table2 --published=table2 --records_root_dir=RECORDS

It writes report.html, report.md, tables/*.tex and *.csv, and figures/*.png and *.pdf.
"""

import sys
from typing import Any

from absl import flags

from scone_tf.core.errors import InputError
from scone_tf.evaluation.results import PUBLISHED
from scone_tf.system import cli, files


def define_flags(values: flags.FlagValues) -> None:
    own: dict[str, Any] = {"flag_values": values}
    flags.DEFINE_string("output", "report", "The folder for the report.", **own)
    flags.DEFINE_string(
        "reference",
        None,
        "The method that the others are compared with. The default is the study's, or the first.",
        **own,
    )
    flags.DEFINE_enum(
        "published",
        None,
        PUBLISHED,
        "Adds a table of the SCONE paper, or Meta-Dataset's leaderboard.",
        **own,
    )
    flags.DEFINE_bool(
        "paired",
        True,
        "Compare methods episode by episode. --nopaired accepts results from different episodes.",
        **own,
    )
    flags.DEFINE_bool(
        "difficulty", False, "Analyse difficulty, even if no run sampled by it.", **own
    )
    cli.define_records_flag(values)


def main(values: flags.FlagValues, arguments: list[str]) -> None:
    if not arguments:
        raise InputError("Name the runs, studies or results files to report on.")
    cli.require(values, "output")
    from scone_tf.reporting import writing

    options = writing.Options(
        cli.records_root(values),
        values.reference,
        values.published,
        values.paired,
        values.difficulty,
    )
    paths = [files.user_path(argument, "A result") for argument in arguments]
    print(writing.write_report(paths, files.user_path(values.output, "--output"), options))


if __name__ == "__main__":
    sys.exit(cli.run(main, define_flags, __doc__))
