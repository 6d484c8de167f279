"""Opens a page in which you label a pile of images, while the model learns from each label.

  python -m scone_tf.review photos/
  python -m scone_tf.review photos/ --support=examples/

Your labels are kept in photos/.scone_review/ as you go. Ctrl-C ends the app.
"""

import contextlib
import logging
import os
import secrets
import sys
import threading
import webbrowser
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from absl import flags

from scone_tf.core.errors import InputError
from scone_tf.labelling import command, folders, given
from scone_tf.review import loading
from scone_tf.review.pile import Pile
from scone_tf.review.session import Session
from scone_tf.review.store import Store
from scone_tf.system import cli, files, interrupts, runtime
from scone_tf.system.console import log

PROJECT = ".scone_review"
STORE = "labels.sqlite"


def define_flags(values: flags.FlagValues) -> None:
    own: dict[str, Any] = {"flag_values": values}
    command.define_flags(values, saved=False)
    flags.DEFINE_string(
        "project", None, f"The folder for your labels. The default is PHOTOS/{PROJECT}.", **own
    )
    flags.DEFINE_integer(
        "port", 0, "The port on 127.0.0.1. The default is any free one.", 0, 65535, **own
    )
    flags.DEFINE_bool("browser", True, "Open the page. --nobrowser only prints its address.", **own)


def _photos_folder(arguments: list[str]) -> Path:
    if not arguments:
        raise InputError("Name the folder of images, as in: scone review photos/")
    cli.refuse_arguments(arguments[1:])
    folder = Path(arguments[0]).expanduser()
    if not folder.is_dir():
        problem = "is a file" if folder.exists() else "does not exist"
        raise InputError(f"{folder} {problem}. Name a folder of images.")
    return Path(os.path.abspath(folder))


@contextlib.contextmanager
def serving(session: Session, port: int, inputs: list[Path]) -> Iterator[str]:
    """Answers requests on other threads, and gives the page's address."""
    from waitress.server import create_server

    from scone_tf.review import server

    token = secrets.token_urlsafe(18)
    logging.getLogger("waitress.queue").setLevel(logging.ERROR)  # A page of images always queues.
    try:
        listener: Any = create_server(
            server.create_app(session, token, inputs),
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


def main(values: flags.FlagValues, arguments: list[str]) -> None:
    root = _photos_folder(arguments)
    command.check_flags(values, needs_examples=False)
    project = command.path_of(values.project) or root / PROJECT
    photos = folders.queries(root, [project / STORE, *command.inputs(values)])
    support = folders.support_of(values)
    labels = given.read(support, alone=False) if support else None
    files.ensure_writable(project, "--project")
    cache, rejects = command.cache_of(values), values.unknown or values.max_distance is not None

    with files.locked(project):
        session = Session(Store(project / STORE), Pile(root), rejects, values.max_distance)
        inputs = [root, *command.inputs(values)]
        with contextlib.closing(session), serving(session, values.port, inputs) as address:
            examples = loading.take_examples(session, labels, cache) if labels else []
            print(address, flush=True)
            log.info("Open that address to label the images. Ctrl-C ends the app.")
            if values.browser:
                threading.Thread(target=webbrowser.open, args=[address], daemon=True).start()
            with contextlib.suppress(interrupts.Interrupted):
                runtime.start_tensorflow()
                from scone_tf.review.model import Model

                model = Model(command.parameters(values), cache, photos, labels)
                loading.load(session, model, photos, examples)
                log.info("All images are read.")
                threading.Event().wait()
    log.info("Your labels are in %s.", project)


if __name__ == "__main__":
    sys.exit(cli.run(main, define_flags, __doc__))
