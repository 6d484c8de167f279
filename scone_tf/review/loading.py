"""Starts a session: merges `--support`, reads the images, and accounts for labelled files."""

import contextlib
import dataclasses
import os
import random
import uuid
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from scone_tf.core.box import Box
from scone_tf.encoding.cache import Cache
from scone_tf.encoding.pixels import Encoded
from scone_tf.images.notes import Summary
from scone_tf.items.item import MODEL, Item, Rejection
from scone_tf.labelling import learning, refitting
from scone_tf.labelling.options import Options
from scone_tf.labelling.pile import place_of, with_facts
from scone_tf.labelling.scorer import comparable
from scone_tf.review import merging
from scone_tf.review.pile import Place
from scone_tf.review.session import Inputs, Session
from scone_tf.review.store import File, Store
from scone_tf.system import console
from scone_tf.system.console import log


def open_session(store: Store, inputs: Inputs, options: Options, cache: Cache | None) -> Session:
    """Opens the model, and merges the labels of `--support`. It reads none of the pile."""
    encoder, head = learning.open_model(options, cache)
    refitting.check_can_refit(encoder, head)
    rows = inputs.rows
    if held_out := set(learning.held_out(rows)):
        rows = [row for row in rows if row not in held_out]
        log.info(
            "The splits for validation and testing are no examples (%s).", f"{len(held_out):,}"
        )
    encoder = learning.prepared(options, encoder, rows, inputs.pile.items)
    encoder.texts.keeps_tower = True  # Each new class and each search needs it.
    session = Session(store, inputs, options, encoder, head)
    with contextlib.ExitStack() as stack:
        stack.callback(session.close)
        if inputs.support:
            _merge(session, inputs.support, encoder.identify(rows))
        _add_listed(session, options)
        stack.pop_all()
    return session


def _add_listed(session: Session, options: Options) -> None:
    """A class of --classes that has been renamed or deleted here does not come back."""
    with session.changing():
        known = session.store.names()
        for name in options.all_classes(known):
            if name not in known:
                session.store.add_class(uuid.uuid4().hex, name)


def _merge(session: Session, support: Path, rows: Sequence[Item]) -> None:
    store = session.store
    if unreadable := [row.name for row in rows if row.id is None and row.is_example]:
        log.warning("Cannot read the examples %s.", console.printable(console.some(unreadable)))
    rows = [
        dataclasses.replace(row, label=None, labelled_by=None) if row.labelled_by == MODEL else row
        for row in rows
    ]
    with session.changing():
        by_image = merging.one_for_each_image(store, rows)
        files = {
            image: File(session.pile.short(row.path), store.files.get(image, File("")).picture)
            for image, row in by_image.items()
            if row.label is not None
        }
        store.note(files)
        session.last_import = merging.merge(store, os.path.abspath(support), by_image)
    log.info("%s", session.last_import)


def _as_stored(image: str, file: File, root: Path) -> Item:
    digest, _, edges = image.partition(":")
    box = Box(*map(float, edges.split())) if edges else None
    return Item(os.path.join(root, file.path), box=box, digest=digest)


def load(session: Session) -> None:
    """Reads the labelled files first, and then the others in a shuffled order.

    So whatever part is done is a fair sample of the pile.
    """
    pile, inputs, encoder = session.pile, session.inputs, session.refitter.encoder
    known = session.ask_store(lambda store: dict(store.files))
    stored = {image: _as_stored(image, file, pile.root) for image, file in known.items()}
    photos = {place_of(item): item for item in with_facts(inputs.pile.items, inputs.rows)}
    rows = {place_of(row): row for row in inputs.rows}
    first = {place_of(x): x for x in stored.values() if os.path.isfile(x.source)}
    items = [photos.get(place) or rows.get(place, item) for place, item in first.items()]
    others = [item for place, item in photos.items() if place not in first]
    items += random.Random(0).sample(others, len(others))

    with session.adding():
        session.files, pile.problems = len(items), list(inputs.pile.rejected)
    notes = Summary()
    with console.progress("Embedding", len(items), "image", leave=False) as bar:
        for batch in encoder.encode_batches(items):
            places = [Place.PILE if place_of(x.item) in photos else Place.ELSEWHERE for x in batch]
            _add(session, batch, places)
            for image in batch:
                notes.add(image.item.name, image.notes)
            bar.update(len(batch))
    notes.close()
    _account_for(session, stored)
    pile.find_groups()
    with session.changing(is_ready=True):
        session.store.note({x: pile.stored_file(pile.rows[x]) for x in stored if x in pile.rows})


def _add(session: Session, images: Sequence[Encoded], places: Sequence[Place]) -> None:
    pile, head = session.pile, session.refitter.head
    features = [image.features for image in images if image.features is not None]
    vectors = iter(comparable(head, np.stack(features)) if features else ())
    with session.adding():
        for image, place in zip(images, places, strict=True):
            vector = None if image.features is None else next(vectors)
            if vector is not None and image.item.id:
                pile.add(image, vector, place)
                continue
            name = dataclasses.replace(image.item, path=pile.short(image.item.path)).name
            pile.problems.append(Rejection(name, image.error or "it changed while it was read"))
        session.read += sum(place != Place.GONE for place in places)


def _account_for(session: Session, stored: dict[str, Item]) -> None:
    """Deals with the labelled images that were not found.

    A file whose bytes have changed, as when a photo manager tags it, keeps its label if it gives
    the very same pixels. A missing image stays an example while the cache has it.
    """
    pile, store = session.pile, session.store
    with session.changing():
        absent = {x: item for x, item in stored.items() if x in store.labels and x not in pile.rows}
        files = enumerate(pile.files if absent else ())
        row_at = {place_of(item): row for row, copies in files for item, _ in copies}
        successors: dict[str, str] = {}
        for image, item in absent.items():
            row = row_at.get(place_of(item))
            if row is None:
                pile.missing.append(image)
            elif store.files[image].picture != pile.pictures[row]:
                pile.changed[row] = image
            elif pile.ids[row] not in store.decisions and pile.ids[row] not in successors.values():
                successors[image] = pile.ids[row]
        store.carry_over(successors)
    recalled = session.refitter.encoder.recall(absent[image] for image in pile.missing)
    _add(session, list(recalled.values()), [Place.GONE] * len(recalled))
