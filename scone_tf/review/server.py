"""The app's HTTP interface. It answers only its own page, and names images only by their ids."""

import functools
import secrets
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import flask
from werkzeug.exceptions import HTTPException

from scone_tf.core.errors import InputError
from scone_tf.labelling.gallery import thumbnail
from scone_tf.review import exports
from scone_tf.review.session import Session
from scone_tf.review.store import MAX_NAME_LENGTH, Outcome, Store
from scone_tf.review.views import Views
from scone_tf.system import pages

HOST = "127.0.0.1"
MAX_REQUEST_BYTES = 1 << 20

_SIDES = {"small": 320, "large": 1600}
_KEPT_PICTURES = {"small": 2000, "large": 16}
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; base-uri 'none'; form-action 'none'; "
    "frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}
_NULL = type(None)


def create_app(session: Session, token: str, inputs: Sequence[Path]) -> flask.Flask:
    """Serves everything below /`token`/. Nothing is sorted into one of the `inputs`."""
    app = flask.Flask(__name__, static_url_path=f"/{token}/static")
    app.config["MAX_CONTENT_LENGTH"] = MAX_REQUEST_BYTES
    app.before_request(functools.partial(_check_request, token))
    app.after_request(_add_headers)
    app.register_error_handler(InputError, lambda error: ({"error": str(error)}, 400))
    app.register_error_handler(HTTPException, lambda e: ({"error": e.description}, e.code))
    app.register_error_handler(OSError, _explain)
    views = Views(session)
    for routes in (
        _reading(session, views),
        _changing(session, views),
        _exporting(session, inputs),
    ):
        app.register_blueprint(routes, url_prefix=f"/{token}")
    return app


def _check_request(token: str) -> None:
    """Keeps out other users of the machine, and other sites that the browser has open.

    Any port passes, since a tunnel may forward another.
    """
    request = flask.request
    host = request.headers.get("Host", "")
    is_local = host.partition(":")[0] in (HOST, "localhost")
    origin = request.headers.get("Origin")
    is_own_page = origin == f"http://{host}" or (origin is None and request.method != "POST")
    given = request.path.split("/")[1].encode(errors="replace")
    if not (is_local and is_own_page and secrets.compare_digest(given, token.encode())):
        flask.abort(403, "Open the address that `scone review` printed.")


def _add_headers(response: flask.Response) -> flask.Response:
    response.headers.update(_HEADERS)
    response.headers.setdefault("Cache-Control", "no-store")
    return response


def _explain(error: OSError) -> tuple[dict[str, str], int]:
    cause = f"{error.filename or 'A file'}: {error.strerror or error}"
    return {"error": f"{cause}. Check the path, its permissions and the free space."}, 400


def _field(name: str, *kinds: type) -> Any:
    body = flask.request.get_json()
    if not isinstance(body, dict) or name not in body or not _is_of(body[name], kinds):
        raise InputError(f"The request has no valid {name!r}. Reload the page.")
    return body[name]


def _is_of(value: Any, kinds: Sequence[type]) -> bool:
    return type(value) in kinds and (type(value) is not int or 0 <= value < 2**31)


def _reading(session: Session, views: Views) -> flask.Blueprint:
    routes, pile = flask.Blueprint("reading", __name__), session.pile

    def make_picture(size: str, row: int) -> bytes:
        reading = session.model.extractor.reader.reading if session.model else None
        for path in pile.paths[row]:
            if picture := thumbnail(path, _SIDES[size], reading):
                return picture
        flask.abort(404, "The file is missing or unreadable.")

    pictures = {
        size: functools.lru_cache(kept)(functools.partial(make_picture, size))
        for size, kept in _KEPT_PICTURES.items()
    }

    @routes.get("/")
    def index() -> str:
        return pages.template("review.html").render(
            folder=pile.root.name,
            sorted_folder=f"{pile.root}_sorted",
            max_name_length=MAX_NAME_LENGTH,
        )

    @routes.get("/api/state")
    def state() -> dict[str, Any]:
        return views.state()

    @routes.get("/api/view")
    def view() -> dict[str, Any]:
        asked = flask.request.args
        return views.page(
            asked.get("view", ""), asked.get("subject", ""), asked.get("page", 0, int)
        )

    @routes.get("/images/<image>/<any(small, large):size>")
    def image(image: str, size: str) -> flask.Response:
        if image not in pile.rows:
            flask.abort(404, "There is no such image.")
        headers = {"Cache-Control": "private, max-age=86400"}  # An id names one content for good.
        return flask.Response(pictures[size](pile.rows[image]), 200, headers, "image/jpeg")

    return routes


def _changing(session: Session, views: Views) -> flask.Blueprint:
    routes, pile = flask.Blueprint("changing", __name__), session.pile

    def changed(edit: Callable[[Store], Outcome]) -> dict[str, Any]:
        return session.change(edit)._asdict() | {"state": views.state()}

    def labels_by_image(name: str, *kinds: type) -> tuple[dict[str, Any], dict[str, bytes]]:
        labels = _field(name, dict)
        if not all(image in pile.rows and _is_of(x, kinds) for image, x in labels.items()):
            raise InputError("The request names an image that is not here. Reload the page.")
        return labels, pile.stored_paths(list(labels))

    @routes.post("/api/label")
    def label() -> dict[str, Any]:
        (seen, paths), target = (
            labels_by_image("seen", int, _NULL),
            _field("target", int, str, _NULL),
        )
        outcome = changed(lambda store: store.label(seen, target, paths))
        number = session.store.find(target) if isinstance(target, str) else target
        return outcome | {"target": number}

    @routes.post("/api/confirm")
    def confirm() -> dict[str, Any]:
        labels, paths = labels_by_image("labels", int)
        return changed(lambda store: store.confirm(labels, paths))

    @routes.post("/api/add_class")
    def add_class() -> dict[str, Any]:
        name = _field("name", str)
        return changed(lambda store: store.add_class(name))

    @routes.post("/api/rename_class")
    def rename_class() -> dict[str, Any]:
        number, name = _field("id", int), _field("name", str)
        return changed(lambda store: store.rename_class(number, name))

    @routes.post("/api/remove_class")
    def remove_class() -> dict[str, Any]:
        number, into = _field("id", int), _field("into", int, _NULL)
        return changed(lambda store: store.remove_class(number, into))

    @routes.post("/api/undo")
    def undo() -> dict[str, Any]:
        change = _field("change", int)
        return changed(lambda store: store.undo(change))

    return routes


def _exporting(session: Session, inputs: Sequence[Path]) -> flask.Blueprint:
    routes = flask.Blueprint("exporting", __name__)

    @routes.get("/export/labels.csv")
    def table() -> flask.Response:
        return flask.Response(exports.table(session), mimetype="text/csv")

    @routes.get("/export/classifier.safetensors")
    def classifier() -> flask.Response:
        return flask.Response(exports.classifier(session), mimetype="application/octet-stream")

    @routes.post("/api/sort")
    def sort() -> dict[str, Any]:
        folder = _field("folder", str).strip()
        if not folder or "\0" in folder:
            raise InputError("That is no folder's name. Type one.")
        return exports.sort(session, Path(folder).expanduser(), _field("mode", str), list(inputs))

    return routes
