"""Runs the app in this process, as its command does."""

import contextlib

from scone_tf.encoding.cache import Cache, default_folder
from scone_tf.labelling import folders, given
from scone_tf.review import loading
from scone_tf.review.model import Model
from scone_tf.review.pile import Pile
from scone_tf.review.session import Session
from scone_tf.review.store import Store


@contextlib.contextmanager
def opened(photos, unknown=False):
    session = Session(Store(photos / ".labels"), Pile(photos), unknown, None)
    with contextlib.closing(session):
        yield session


def load(session, model, support=None, unknown=False):
    cache, paths = Cache(default_folder()), folders.queries(session.pile.root)
    labels = given.read(support, alone=False) if support else None
    examples = loading.take_examples(session, labels, cache) if labels else []
    parameters = {"model": model, "head": "auto", "pooling": "auto", "reading": None}
    model = Model(parameters | {"unknown": unknown, "precision": "auto"}, cache, paths, labels)
    loading.load(session, model, paths, examples)
