"""Opens a page in which you label a pile of images, while the model learns from each label.

  python -m scone_tf.review photos/
  python -m scone_tf.review photos/ --support=examples/
  python -m scone_tf.review photos/detections.json

The pile is a folder, a table of images, or a detector's boxes. Your labels are kept in
photos/.scone_review/ as you go. Ctrl-C ends the app.
"""

import contextlib
import logging
import os
import secrets
import sys
import threading
import time
import webbrowser
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from absl import flags

from scone_tf.core.errors import InputError
from scone_tf.items import reader
from scone_tf.items.item import Item, Items
from scone_tf.items.label_table import LabelTable
from scone_tf.items.table_text import IMAGE_NAME
from scone_tf.labelling import audit, command, groups, options
from scone_tf.labelling.pile import place_of
from scone_tf.review.store import Store
from scone_tf.system import cli, files, interrupts, runtime
from scone_tf.system.console import log

if TYPE_CHECKING:
    from scone_tf.review.session import Session

PROJECT = ".scone_review"
STORE = "labels.sqlite"


def define_flags(values: flags.FlagValues) -> None:
    own: dict[str, Any] = {"flag_values": values}
    command.define_flags(values, *options.OF_NAMES, *options.OF_UNKNOWN, saved=False)
    flags.DEFINE_string(
        "project", None, f"The folder for your labels. The default is PHOTOS/{PROJECT}.", **own
    )
    flags.DEFINE_integer(
        "port", 0, "The port on 127.0.0.1. The default is any free one.", 0, 65535, **own
    )
    flags.DEFINE_bool("browser", True, "Open the page. --nobrowser only prints its address.", **own)
    flags.DEFINE_integer(
        "audit_count", audit.DEFAULT_COUNT, "How many images to check at random.", 1, **own
    )


def _source(arguments: list[str]) -> Path:
    if not arguments:
        raise InputError("Name the folder of images, as in: scone review photos/")
    cli.refuse_arguments(arguments[1:])
    path = files.user_path(arguments[0], "The folder of images")
    if not path.exists() or (path.is_file() and IMAGE_NAME.search(path.name)):
        problem = "is a file of one image" if path.exists() else "does not exist"
        raise InputError(f"{path} {problem}. Name a folder of images, or a file of boxes.")
    return Path(os.path.abspath(path))


def _read_pile(values: flags.FlagValues, source: Path, project: Path) -> Items:
    ignored = [project / STORE, *command.input_paths(values)] if source.is_dir() else []
    table = LabelTable(source, values.encoding, min_confidence=values.min_confidence)
    found = reader.queries(table, ignored)
    found.tell()
    found.items = groups.by_rule(found.items, values.group_by, source)
    return found


def _read_support(
    values: flags.FlagValues, root: Path, classes: Sequence[str], pile: Items
) -> list[Item]:
    """A table that does not find its images is tried on the pile's folder, which may have moved."""
    support = reader.support_of(values)
    if support is None:
        return []
    how = {"classes": classes, "accept_guesses": values.accept_guesses, "pile": pile}
    found, refusal = Items(), None
    try:
        found = reader.read(support, **how)
    except InputError as error:
        refusal = error
    if reader.is_table(support) and (refusal or found.rejected):
        with contextlib.suppress(InputError):
            here = reader.read(support, root=root, **how)
            # It may only add files. Others of the same names would get the wrong labels.
            if len(here) > len(found) and {*map(place_of, found)} <= {*map(place_of, here)}:
                found = here
    if refusal and not found.items:
        raise refusal
    found.tell()
    return groups.by_rule(found.items, values.group_by, support)


@contextlib.contextmanager
def serving(session: "Session", port: int, audit_count: int) -> Iterator[str]:
    """Answers requests on other threads, and gives the page's address."""
    from waitress.server import create_server

    from scone_tf.review import server

    token = secrets.token_urlsafe(18)
    logging.getLogger("waitress.queue").setLevel(logging.ERROR)  # A page of images always queues.
    try:
        listener: Any = create_server(
            server.create_app(session, token, audit_count),
            host=server.HOST,
            port=port,
            threads=8,
            max_request_body_size=server.MAX_REQUEST_BYTES,
        )
    except OSError as error:
        raise InputError(f"Cannot use port {port}: {error.strerror}. Choose another.") from None
    threading.Thread(target=listener.run, name="server", daemon=True).start()
    try:
        yield f"http://{server.HOST}:{listener.effective_port}/{token}/"
    finally:
        listener.task_dispatcher.shutdown()  # First, since a running request needs the sockets.
        listener.trigger.pull_trigger(listener.close)  # Its own thread must close them.


@contextlib.contextmanager
def opened(values: flags.FlagValues, arguments: list[str]) -> Iterator["Session"]:
    """A session with the model open and `--support` merged, which has yet to read the pile."""
    source, support = _source(arguments), command.path_of(values, "support")
    root = source if source.is_dir() else source.parent
    command.check_flags(values, needs_examples=False)
    project = command.path_of(values, "project") or root / PROJECT
    pile = _read_pile(values, source, project)
    files.ensure_writable(project, "--project", private=not project.exists())

    with files.locked(project), contextlib.closing(Store(project / STORE)) as store:
        rows = _read_support(values, root, list(store.names()), pile)
        groups.check_rule(values.group_by, [*rows, *pile])
        log.info("Opening the model.")
        runtime.start_tensorflow()
        from scone_tf.review import loading
        from scone_tf.review.session import Inputs

        inputs = Inputs(source, pile, support, rows, command.input_paths(values))
        settings, cache = command.options_of(values), command.cache_of(values)
        with contextlib.closing(loading.open_session(store, inputs, settings, cache)) as session:
            yield session
    log.info("Your labels are in %s.", project)


def main(values: flags.FlagValues, arguments: list[str]) -> None:
    with (
        opened(values, arguments) as session,
        serving(session, values.port, values.audit_count) as address,
        contextlib.suppress(interrupts.Interrupted),
    ):
        from scone_tf.review import loading

        print(address, flush=True)
        log.info("Open that address to label the images. Ctrl-C ends the app.")
        if values.browser:
            threading.Thread(target=webbrowser.open, args=[address], daemon=True).start()
        loading.load(session)
        log.info("All images are read.")
        while True:
            time.sleep(3600)  # On Windows, Ctrl-C ends a sleep, but no wait for an event.


if __name__ == "__main__":
    sys.exit(cli.run(main, define_flags, __doc__))
