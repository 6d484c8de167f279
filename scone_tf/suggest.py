"""Names the images most worth labelling next, and the examples that look wrong or repeated.

  python -m scone_tf.suggest --query=photos/ --count=20 --output=round1.csv
  python -m scone_tf.suggest --query=photos/ --support=round1.csv --output=round2.csv
  python -m scone_tf.suggest --support=examples/

Fill in the empty labels. Each table also lists the examples, so it is the next round's --support.
"""

import sys
from typing import Any

from absl import flags

from scone_tf.core import reading
from scone_tf.core.errors import InputError
from scone_tf.labelling import command, outputs, rows, suggestions
from scone_tf.system import cli, runtime
from scone_tf.system.console import log


def define_flags(values: flags.FlagValues) -> None:
    own: dict[str, Any] = {"flag_values": values}
    flags.DEFINE_string("query", None, "A folder of images to choose from, at any depth.", **own)
    flags.DEFINE_integer(
        "count", 20, "How many images to suggest.", 1, suggestions.MAX_COUNT, **own
    )
    flags.DEFINE_string("output", None, "A .csv or .jsonl file; else standard output.", **own)
    flags.DEFINE_enum("format", None, rows.FORMATS, "Else by --output's ending, or csv.", **own)
    command.define_flags(values, unknown=False)


def main(values: flags.FlagValues, arguments: list[str]) -> None:
    cli.refuse_arguments(arguments)
    command.check_flags(values, needs_examples=False)
    if not (values.query or values.support or values.classifier):
        raise InputError("Give --query to get images to label, or --support to check examples.")
    form = rows.choose_format(command.path_of(values.output), values.format)
    written = command.checked_outputs(values, "output")
    paths = command.queries(values, written) if values.query else []
    labels = command.read_support(values, least_classes=0)

    with outputs.claimed(written.values()):
        runtime.start_tensorflow()
        from scone_tf.labelling import advice, classifier, defaults, embedding

        if values.classifier or (labels and len(set(labels.names)) > 1):
            fitted = command.build(values, labels)
            command.describe(fitted)
            adviser = advice.Adviser.of(
                classifier.state_of(fitted), classifier.extractor_of(fitted)
            )
        else:
            featurizer = command.open_featurizer(values)
            extractor = embedding.open_extractor(
                featurizer, reading.from_flags(values), command.cache_of(values), paths
            )
            head = defaults.choose_head(featurizer.learner, values.head)
            adviser = advice.Adviser.without_classifier(extractor, head, labels)
        of_no_class = [str(path) for path in labels.of_no_class] if labels else []
        found = adviser.advise(paths, of_no_class, values.count)
        with outputs.table(written.get("output")) as write:
            for line in advice.lines(found, form):
                write(line)
    log.info("%s", advice.summary(found))


if __name__ == "__main__":
    sys.exit(cli.run(main, define_flags, __doc__))
