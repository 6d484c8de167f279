"""The table of `suggest`: images to label, then doubtful examples, then all other labels."""

import collections
import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from scone_tf.encoding.encoder import Encoder
from scone_tf.heads.base import Head
from scone_tf.items.item import Item
from scone_tf.labelling import embedding, groups, selection
from scone_tf.labelling.fitting import Fitted
from scone_tf.labelling.pile import place_of
from scone_tf.labelling.scorer import comparable
from scone_tf.system.console import log

HEADINGS = ("reason", "predicted", "same_as")
Row = tuple[Item, dict[str, Any]]


def rows(
    encoder: Encoder,
    head: Head,
    fitted: Fitted | None,
    labelled: Sequence[Item],
    pile: Sequence[Item],
    count: int,
) -> list[Row]:
    """Each row's item, and its cells under `HEADINGS`.

    Args:
        fitted: None while there are fewer than two classes.
        labelled: The rows of `--support` that have a label of a person's, or an accepted one.
    """
    remembered = [*fitted.items, *fitted.of_no_class] if fitted else []
    known = _located(encoder, [*labelled, *remembered])
    if {item.id for item in remembered} - {item.id for item in known.values()}:
        log.warning(
            "The table lacks the examples whose files are not at hand. Only the classifier has "
            "them, so go on giving --classifier."
        )
    found = _to_label(encoder, head, fitted, known, pile, count) if pile else []
    cells = _on_examples(fitted, known) if fitted else {}
    doubtful = [(known[key], each) for key, each in cells.items()]
    others = [(item, {"reason": "example"}) for key, item in known.items() if key not in cells]
    return found + doubtful + others


def _located(encoder: Encoder, items: Sequence[Item]) -> dict[Any, Item]:
    """The items whose files still have the content that was labelled, by their place."""
    with_path = [item for item in items if item.path]
    located: dict[Any, Item] = {}
    for item, now in zip(with_path, encoder.identify(with_path), strict=True):
        if now.digest and item.digest in (None, now.digest):
            located.setdefault(place_of(item), now)
    return located


def _to_label(
    encoder: Encoder,
    head: Head,
    fitted: Fitted | None,
    known: dict[Any, Item],
    pile: Sequence[Item],
    count: int,
) -> list[Row]:
    learnt = {item.id for item in fitted.items} if fitted else set()
    others = [item for item in known.values() if item.id not in learnt]
    images, features = embedding.embed_pile(encoder, [*pile, *others])
    items, vectors = [image.item for image in images], comparable(head, features)
    unlearnt = {item.id for item in others}
    taken = learnt | unlearnt
    candidates = [i for i, x in enumerate(images) if x.item.id not in taken and not x.is_blank]
    labelled = [i for i, item in enumerate(items) if item.id in unlearnt]
    names = groups.names(items, vectors, fitted.report.copy_distance if fitted else None)
    guesses: list[Any] = [None] * len(items)
    margins = None
    if fitted:
        labelled += range(len(items), len(items) + len(fitted.examples))
        vectors = np.concatenate([vectors, comparable(head, fitted.features)])
        best, _, margins, _ = fitted.scorer.rank(features)
        guesses = [fitted.report.classes[label] for label in best]
    positions = np.array(candidates, int), np.array(labelled, int)
    numbers = np.unique(names, return_inverse=True)[1]
    return [
        (
            dataclasses.replace(items[row], label=None, labelled_by=None, group=names[row]),
            {"reason": "next", "predicted": guesses[row]},
        )
        for row in selection.to_label(vectors, *positions, margins, count, numbers)
    ]


def _on_examples(fitted: Fitted, known: dict[Any, Item]) -> dict[Any, dict[str, Any]]:
    """The cells of the examples that look wrong, the clearest first, and then of the copies."""
    items, found = fitted.items, {}
    for position, other in selection.suspects(fitted.held) if fitted.held else ():
        cells = {"reason": "mislabelled", "predicted": fitted.report.classes[other]}
        found[place_of(items[position])] = cells
    vectors = comparable(fitted.scorer.head, fitted.features)
    for copy, first in groups.near_copies(vectors, fitted.report.copy_distance):
        cells = found.setdefault(place_of(items[copy]), {"reason": "duplicate"})
        cells.setdefault("same_as", items[first].path)
    return {place: cells for place, cells in found.items() if place in known}


def summary(found: Sequence[Row], fitted: Fitted | None) -> str:
    counts = collections.Counter(cells["reason"] for _, cells in found)
    text = f"Images to label next: {counts['next']:,}."
    if fitted and fitted.held:
        text += (
            f" Examples that look mislabelled: {counts['mislabelled']:,} of the "
            f"{len(fitted.held.labels):,} tested."
        )
    if fitted:
        text += f" Near copies: {sum('same_as' in cells for _, cells in found):,}."
    return text
