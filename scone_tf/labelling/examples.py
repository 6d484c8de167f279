"""Turns labelled items into examples: those that a classifier can learn from, with features."""

import collections
import dataclasses
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from scone_tf.core.errors import InputError
from scone_tf.encoding.encoder import Encoder
from scone_tf.encoding.pixels import Encoded
from scone_tf.images.notes import Summary
from scone_tf.items.item import Item
from scone_tf.labelling import inputs
from scone_tf.labelling.pile import place_of
from scone_tf.learners.episodic import AdaptsTo
from scone_tf.system import console
from scone_tf.system.console import log


def numbered(
    examples: Sequence[Encoded], classes: Sequence[Any] = ()
) -> tuple[list[Any], np.ndarray]:
    """The `classes` or else the examples' own, and each example's position, int32 [count]."""
    names = [example.item.label for example in examples]
    positions = {name: position for position, name in enumerate(classes or sorted(set(names)))}
    return list(positions), np.array([positions[name] for name in names], np.int32)


def features_of(examples: Sequence[Encoded], size: int = 0) -> np.ndarray:
    """float32 [count, feature_size]. `size` is that size, in case there is no example."""
    rows = [np.asarray(example.features) for example in examples]
    return np.stack(rows) if rows else np.zeros((0, size), np.float32)


def pixels_of(examples: Sequence[Encoded]) -> list[np.ndarray]:
    return [example.pixels for example in examples if example.pixels is not None]


def with_features(examples: Sequence[Encoded], features: np.ndarray) -> list[Encoded]:
    return [dataclasses.replace(x, features=row) for x, row in zip(examples, features, strict=True)]


def identities(item: Item) -> list[Any]:
    """What an item is known by, the best first: its content, and its place."""
    return [each for each in (item.id, place_of(item)) if each]


def added(
    encoder: Encoder, kept: Sequence[Encoded], items: Sequence[Item], is_lenient: bool
) -> list[Encoded]:
    """The `kept` examples and the usable ones of `items`.

    The new ones have pixels if the encoder adapts to its examples, and features otherwise.

    Args:
        is_lenient: Whether an unreadable image is left out, and not refused.
    """
    has_fixed_state = encoder.learner.adapts_to is AdaptsTo.NOTHING
    results = encoder.encode(items) if has_fixed_state else encoder.read(items)
    examples, notes, reasons = list(kept), Summary(), {}
    with console.progress("Learning", len(items), "image", leave=False) as bar:
        for position, found in enumerate(results):
            name = inputs.describe(found.item, position)
            if found.error and not is_lenient:
                raise InputError(f"Cannot read {name}: {found.error}.")
            if found.error:
                log.warning("Left out the example %s: %s.", console.printable(name), found.error)
                reasons[found.item.label] = found.error
            else:
                examples.append(found)
                notes.add(name, found.notes)
            bar.update()
    notes.close()
    examples = without_blanks(_without_conflicts(examples))
    if lost := {item.label for item in items} - {example.item.label for example in examples}:
        causes = [f"{name!r} ({reasons.get(name, 'it has another label too')})" for name in lost]
        raise InputError(
            f"No example is usable for {console.some(sorted(causes))}. Add other images of that "
            "class, or leave it out."
        )
    return examples


def _without_conflicts(examples: Sequence[Encoded]) -> list[Encoded]:
    """Leaves out each picture that has two labels."""
    copies = collections.defaultdict(list)
    for example in examples:
        copies[example.item.id].append(example.item)
    copies.pop(None, None)
    conflicts = {key: same for key, same in copies.items() if len({x.label for x in same}) > 1}
    if conflicts:
        listed = [
            " = ".join(f"{x.name} ({x.label!r})" for x in same[:3]) for same in conflicts.values()
        ]
        log.warning(
            "Pictures with two labels are no examples until you keep only one: %s.",
            console.printable(console.some(listed, 3)),
        )
    return [example for example in examples if example.item.id not in conflicts]


def without_blanks(examples: Sequence[Encoded]) -> list[Encoded]:
    """Leaves out blank pictures, but not those of a class that has no other: it looks so."""
    visible = {example.item.label for example in examples if not example.is_blank}
    kept = [x for x in examples if not x.is_blank or x.item.label not in visible]
    if len(kept) < len(examples):
        log.warning("Blank examples are left out (%s).", f"{len(examples) - len(kept):,}")
    return kept


def adapted(encoder: Encoder, examples: Sequence[Encoded]) -> tuple[Encoder, list[Encoded], Any]:
    """Adapts the encoder to the examples, and embeds those whose features that outdates.

    Returns:
        The encoder, the examples, and the state of the learner's head if tuning has given one.
    """
    if encoder.learner.adapts_to is AdaptsTo.NOTHING:
        return encoder, list(examples), None
    state, head_state = encoder.adapt(pixels_of(examples), numbered(examples)[1])
    known = [example for example in examples if example.features is not None]
    if not known or not _are_equal(state, encoder.state):
        encoder, known = encoder.with_state(state), []
    rest = examples[len(known) :]  # The earlier examples come first.
    return encoder, [*known, *with_features(rest, encoder.embed_all(pixels_of(rest)))], head_state


def _are_equal(first: Iterable[Any], second: Iterable[Any]) -> bool:
    return all(map(np.array_equal, tf.nest.flatten(first), tf.nest.flatten(second)))
