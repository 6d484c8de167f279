"""Brings a folder's files into a session, and finds the labels of files that have moved."""

import os
import random
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from scone_tf.encoding import fingerprints
from scone_tf.encoding.cache import Cache
from scone_tf.labelling import given
from scone_tf.labelling.prediction import UNKNOWN
from scone_tf.review.session import Session
from scone_tf.system import console

if TYPE_CHECKING:
    from scone_tf.review.model import Model

_SAME_PICTURE = 0.98  # The cosine from which a changed file counts as still the same picture.


def take_examples(session: Session, labels: given.Given, cache: Cache | None) -> list[str]:
    """Stores a person's labels from `--support`, and returns their files."""
    rows = zip(labels.paths, labels.names, labels.by_person, strict=True)
    named = {os.path.abspath(path): name for path, name, by_person in rows if by_person}
    named |= dict.fromkeys(map(os.path.abspath, labels.of_no_class), UNKNOWN)
    found = zip(named, fingerprints.of_files(list(named), cache), strict=True)
    files = {fingerprint.digest: path for path, fingerprint in found if fingerprint}
    names = {digest: named[path] for digest, path in files.items()}
    paths = {digest: os.fsencode(session.pile.short(path)) for digest, path in files.items()}
    session.change(lambda store: store.take_examples(names, paths))
    return list(named)


def load(session: Session, model: "Model", photos: Sequence[str], examples: Sequence[str]) -> None:
    """Embeds the labelled files first, and then the others in a shuffled order.

    So whatever part is done is a fair sample of the pile. All paths are absolute.
    """
    pile, store = session.pile, session.store
    last_seen = {digest: pile.full(store.paths[digest]) for digest in list(store.labels)}
    shuffled = random.Random(0).sample(photos, len(photos))
    paths = list(dict.fromkeys([*examples, *filter(os.path.isfile, last_seen.values()), *shuffled]))
    are_photos = set(photos)
    session.begin(model, len(paths))
    remaining = iter(paths)
    with console.progress("Embedding", len(paths), "image", leave=False) as bar:
        for group in model.extractor.each(paths):
            files, features = [], []
            for found, path in zip(group, remaining, strict=False):
                if found.features is None or found.digest is None:
                    pile.problems.append((path, found.error or "it changed while it was read"))
                else:
                    files.append((path, found.digest, path in are_photos))
                    features.append(found.features)
            session.add(files, np.reshape(features, (-1, model.feature_size)), len(group))
            bar.update(len(group))
    _settle_labels(session, model, last_seen)
    session.finish()


def _settle_labels(session: Session, model: "Model", last_seen: dict[str, str]) -> None:
    """Deals with the labelled images that were not where they had been.

    A file whose bytes have changed, as when a photo manager tags it, keeps its label if the cache
    shows that its picture has not. A missing image stays an example while the cache has it.
    """
    pile = session.pile
    present = pile.stored_paths([digest for digest in last_seen if digest in pile.rows])
    session.change(lambda store: store.note_paths(present))
    absent = {digest: path for digest, path in last_seen.items() if digest not in pile.rows}
    recalled = model.extractor.recall(absent)
    row_at = {path: row for row, paths in enumerate(pile.paths) for path in paths}
    unreadable, successors = {path for path, _ in pile.problems}, {}
    for digest, path in absent.items():
        features, row = recalled.get(digest), row_at.get(path)
        if row is not None:
            is_same = features is not None and (
                model.comparable(features[None])[0] @ pile.vectors[row] >= _SAME_PICTURE
            )
            if is_same:
                successors[digest] = pile.digests[row]
            elif pile.digests[row] not in last_seen:
                pile.problems.append((path, "it has changed since you labelled it"))
        elif path in unreadable:
            continue
        elif features is not None:
            session.add([(path, digest, False)], features[None], read=0)
        else:
            pile.problems.append((path, "it is missing; its label returns with it"))
    session.change(lambda store: store.carry_over(successors))
