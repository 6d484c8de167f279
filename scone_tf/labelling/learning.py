"""From settings and labelled items to a fitted classifier, and from one to the next."""

import collections
import dataclasses
from collections.abc import Sequence

from scone_tf.core.errors import InputError
from scone_tf.encoding import presets, reading
from scone_tf.encoding.cache import Cache
from scone_tf.encoding.encoder import Encoder
from scone_tf.encoding.pixels import Encoded
from scone_tf.heads.base import Head
from scone_tf.items.item import NO_CLASS, PERSON, Item
from scone_tf.labelling import examples, fitting, inputs, tuning
from scone_tf.labelling.fitting import Fitted
from scone_tf.labelling.options import Options
from scone_tf.labelling.prediction import check_can_reject
from scone_tf.learners.episodic import AdaptsTo
from scone_tf.learners.tuning import TuningLearner


def open_model(options: Options, cache: Cache | None = None) -> tuple[Encoder, Head]:
    """The encoder, which has yet to see any image, and the head."""
    learner, head = presets.open_model(options.model, options.pooling, options.head)
    if options.tune and head.reads_names:
        raise InputError(
            f"--tune would move the features of {learner.origin.name} away from the classes' "
            "names. Leave it out, or tune the default model."
        )
    if options.tune:
        learner = tuning.around(learner, head, options.tune)
        head = learner.head
    precision = presets.precision_for(learner, options.precision)
    encoder = Encoder(learner, precision=precision, cache=cache)
    if options.needs_names or head.reads_names:
        encoder.texts.check()
    if options.needs_names and not head.reads_names:
        raise InputError(
            f"{head.title} does not read the names of classes. Leave --head and --pooling out, or "
            "--classes and --phrase."
        )
    return encoder, head


def settled(options: Options, encoder: Encoder, items: Sequence[Item]) -> Encoder:
    """The encoder with the reading that suits images like `items`."""
    return encoder.with_reading(reading.settled(options.reading, items, encoder.learner))


def prepared(
    options: Options,
    encoder: Encoder,
    labelled: Sequence[Item],
    pile: Sequence[Item],
    is_lenient: bool = True,
) -> Encoder:
    """Prepares to embed a `pile` without a scorer, adapted to any examples among `labelled`."""
    items = [item for item in labelled if item.is_example]
    encoder = settled(options, encoder, items or pile)
    if encoder.learner.adapts_to is AdaptsTo.NOTHING or not items:
        encoder.check_needs_no_examples(AdaptsTo.SHOTS)
        return encoder
    read = examples.added(encoder, [], items, is_lenient)
    return encoder.with_state(
        encoder.adapt(examples.pixels_of(read), examples.numbered(read)[1])[0]
    )


def held_out(items: Sequence[Item]) -> list[Item]:
    """The items of the splits for validation and testing, if there is one for training too."""
    if not any(item.split == "train" for item in items):
        return []
    return [item for item in items if item.split in ("valid", "test")]


def learn(
    options: Options,
    encoder: Encoder,
    head: Head,
    items: Sequence[Item],
    is_lenient: bool = True,
    pile: Sequence[Item] = (),
) -> Fitted:
    """Fits to the examples among `items`, with what `open_model` gave.

    Args:
        is_lenient: Whether an unreadable example is left out, and not refused.
        pile: The images to label, which settle the reading if there is no example.
    """
    encoder = settled(options, encoder, [item for item in items if item.is_example] or pile)
    return _refit(options, encoder, head, [], [], items, is_lenient)


def extended(fitted: Fitted, items: Sequence[Item], is_lenient: bool = True) -> Fitted:
    """Adds labels. The result is that of one `learn` on all of them."""
    kept = fitted.examples, fitted.of_no_class
    return _refit(fitted.options, fitted.encoder, fitted.scorer.head, *kept, items, is_lenient)


def relabelled(fitted: Fitted, items: Sequence[Item], is_lenient: bool = True) -> Fitted:
    """As `extended`, but a label replaces an earlier one. A guess never replaces a person's."""
    items = [item for item in items if item.is_example or item.labelled_by == PERSON]
    ids = [item.id for item in fitted.encoder.identify(items)]
    persons = {x.id for x in (*fitted.items, *fitted.of_no_class) if x.labelled_by == PERSON}
    new = {i: x for i, x in enumerate(items) if x.labelled_by == PERSON or ids[i] not in persons}
    replaced = {ids[position] for position in new} - {None}
    return extended(_without(fitted, replaced), list(new.values()), is_lenient)


def removed(fitted: Fitted, items: Sequence[Item]) -> Fitted:
    """Forgets labels. Their images are known by their content, or by their path if that is gone."""
    known = {key for x in (*fitted.items, *fitted.of_no_class) for key in examples.identities(x)}
    unwanted = set()
    for position, item in enumerate(fitted.encoder.identify(items)):
        key = next(iter(examples.identities(item)), None)
        if key not in known:
            name = inputs.describe(item, position)
            raise InputError(f"{name} is not one of the examples. Leave it out.")
        unwanted.add(key)
    return extended(_without(fitted, unwanted), [])


def assessed(fitted: Fitted) -> Fitted:
    """With the results of cross-validation, which a loaded classifier lacks, unless it is tuned."""
    if fitted.held or fitted.encoder.learner.adapts_to is AdaptsTo.LABELS:
        return fitted
    return extended(fitted, [])


def _without(fitted: Fitted, unwanted: set) -> Fitted:
    def is_kept(item: Item) -> bool:
        return unwanted.isdisjoint(examples.identities(item))

    kept = [example for example in fitted.examples if is_kept(example.item)]
    return dataclasses.replace(
        fitted, examples=kept, of_no_class=list(filter(is_kept, fitted.of_no_class))
    )


def _refit(
    options: Options,
    encoder: Encoder,
    head: Head,
    kept: Sequence[Encoded],
    of_no_class: Sequence[Item],
    items: Sequence[Item],
    is_lenient: bool,
) -> Fitted:
    tests = held_out(items)
    if tests:
        items = [item for item in items if item.split not in ("valid", "test")]
    new = [item for item in items if item.is_example]
    taught = {item.label for item in (*(example.item for example in kept), *new)}
    classes = options.all_classes(taught)
    _check_two(classes)
    check_can_reject(options, classes, [name for name in classes if name not in taught])
    fitting.check_way(encoder, head, len(classes))
    is_tuner = isinstance(encoder.learner, TuningLearner)
    if is_tuner:
        tuning.check_memory(encoder.learner, len(kept) + len(new))
    rejected = [x for x in items if x.label is NO_CLASS and x.labelled_by == PERSON]
    of_no_class = [*of_no_class, *(x for x in encoder.identify(rejected) if x.digest)]

    usable = examples.added(encoder, kept, new, is_lenient)
    _check_two(options.all_classes(example.item.label for example in usable))
    if is_tuner:
        fitted = tuning.fit(options, encoder, head, usable, of_no_class)
    else:
        encoder, usable, state = examples.adapted(encoder, usable)
        state = state if head is encoder.learner.head else None
        fitted = fitting.fit(options, encoder, head, usable, of_no_class, head_state=state)
    return _tested(fitted, tests)


def _check_two(classes: Sequence) -> None:
    if len(classes) < 2:
        raise InputError("That would leave fewer than two classes. Give examples of two.")


def _tested(fitted: Fitted, tests: Sequence[Item]) -> Fitted:
    """Adds to the report the accuracy on a person's labels in the splits that were held out."""
    learnt, classes = {item.id for item in fitted.items}, set(fitted.report.classes)
    tests = [item for item in tests if item.labelled_by == PERSON and item.label in classes]
    outcomes = collections.defaultdict(list)
    for item, prediction, _ in fitted.predictor().predict(tests) if tests else ():
        if prediction.top and item.id not in learnt:
            outcomes[str(item.split)].append(prediction.top[0][0] == item.label)
    splits = [(name, len(each), sum(each)) for name, each in outcomes.items()]
    return dataclasses.replace(fitted, report=dataclasses.replace(fitted.report, splits=splits))
