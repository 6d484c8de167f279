"""Names the images most worth labelling next, and the examples that look wrong or repeated.

  python -m scone_tf.suggest --query=photos/ --count=20 --output=round1.csv
  python -m scone_tf.suggest --query=photos/ --support=round1.csv --output=round2.csv
  python -m scone_tf.suggest --support=examples/

Fill in the empty labels. Each table also lists the examples, so it is the next round's --support.
"""

import sys
from typing import Any

from absl import flags

from scone_tf.core.errors import InputError
from scone_tf.items.item import PERSON
from scone_tf.labelling import command, output, pile, selection
from scone_tf.system import cli, runtime
from scone_tf.system.console import log


def define_flags(values: flags.FlagValues) -> None:
    own: dict[str, Any] = {"flag_values": values}
    flags.DEFINE_string("query", None, "A folder of images to choose from, or a table.", **own)
    flags.DEFINE_integer("count", 20, "How many images to suggest.", 1, selection.MAX_COUNT, **own)
    flags.DEFINE_string(
        "output", None, "A .csv, .xlsx or .jsonl file; else standard output.", **own
    )
    flags.DEFINE_enum("format", None, output.FORMATS, "Else by --output's ending, or csv.", **own)
    command.define_flags(values)


def main(values: flags.FlagValues, arguments: list[str]) -> None:
    cli.refuse_arguments(arguments)
    command.check_flags(values, needs_examples=False)
    if not (values.query or values.support or values.classifier):
        raise InputError("Give --query to get images to label, or --support to check examples.")
    form = output.choose_format(command.path_of(values, "output"), values.format)
    written = command.checked_outputs(values, "output")
    rows, items = command.read_inputs(values, written, needs_examples=False)
    labelled = [row for row in rows if row.is_example or row.labelled_by == PERSON]

    with output.claimed(written.values()):
        runtime.start_tensorflow()
        from scone_tf.labelling import learning, suggesting

        if values.classifier or len({row.label for row in rows if row.is_example}) > 1:
            fitted = learning.assessed(command.fit(values, rows))
            command.describe(fitted.options, fitted.report)
            encoder, head = fitted.encoder, fitted.scorer.head
        else:
            fitted, settings = None, command.options_of(values)
            encoder, head = learning.open_model(settings, command.cache_of(values))
            encoder = learning.prepared(settings, encoder, rows, items)
        items = pile.with_facts(items, rows)
        found = suggesting.rows(encoder, head, fitted, labelled, items, values.count)
        classes = list({item.label: None for item, _ in found if item.is_example})
        columns = list({heading: None for item, _ in found for heading in item.columns})
        with output.table(
            written.get("output"), form, suggesting.HEADINGS, classes=classes, columns=columns
        ) as write:
            for item, cells in found:
                write(item, cells)
    log.info("%s", suggesting.summary(found, fitted))


if __name__ == "__main__":
    sys.exit(cli.run(main, define_flags, __doc__))
