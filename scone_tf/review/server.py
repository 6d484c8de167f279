"""The app's HTTP interface. It answers only its own page, and names images only by their ids."""

import functools
import io
import mimetypes
import re
import secrets
import traceback
from collections.abc import Callable, Sequence
from typing import Any

import flask
from PIL import Image, ImageDraw
from werkzeug.exceptions import HTTPException

from scone_tf.core.box import Box
from scone_tf.core.errors import InputError
from scone_tf.labelling.gallery import thumbnail
from scone_tf.review import summary
from scone_tf.review.auditing import Auditor
from scone_tf.review.database import NotSaved
from scone_tf.review.exports import Exports
from scone_tf.review.findings import UNLABELLED
from scone_tf.review.session import Session
from scone_tf.review.store import MAX_NAME_LENGTH, UPHELD, Choice, Outcome, Store
from scone_tf.review.views import NAMES, Views
from scone_tf.system import files, pages
from scone_tf.system.console import log

HOST = "127.0.0.1"
MAX_REQUEST_BYTES = 1 << 22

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
_LABEL = int, str, _NULL


def create_app(session: Session, token: str, audit_count: int) -> flask.Flask:
    """Serves everything below /`token`/. `audit_count` is the size of an audit's first round."""
    # Windows takes types from its registry, and a browser runs no module of a wrong type.
    mimetypes.add_type("text/javascript", ".js")
    mimetypes.add_type("text/css", ".css")
    app = flask.Flask(__name__, static_url_path=f"/{token}/static")
    app.config["MAX_CONTENT_LENGTH"] = MAX_REQUEST_BYTES
    app.before_request(functools.partial(_check_request, token))
    app.after_request(_add_headers)
    app.register_error_handler(Exception, _explain)
    auditor = Auditor(session, audit_count)
    for routes in (
        _showing(session),
        _labelling(session, Views(session, auditor), auditor),
        _exporting(Exports(session, auditor)),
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
        flask.abort(403, "Open the address that `scone review` printed. Each start has a new one.")


def _add_headers(response: flask.Response) -> flask.Response:
    response.headers.update(_HEADERS)
    response.headers.setdefault("Cache-Control", "no-store")
    return response


def _explain(error: Exception) -> flask.Response:
    """The page tries again after a status of 500 or more, and gives up after any other."""
    text, status = str(error), 400
    if isinstance(error, NotSaved):
        status = 503
    elif isinstance(error, HTTPException):
        text, status = str(error.description), error.code or 400
    elif isinstance(error, OSError):
        cause = f"{error.filename or 'A file'}: {error.strerror or error}"
        text = f"{cause}. Check the path, its permissions and the free space."
    elif not isinstance(error, InputError):
        log.error("%s", traceback.format_exc())  # Flask's own line would show the token.
        text, status = "The server failed. Its terminal says why.", 500
    if flask.request.accept_mimetypes.best == "text/html":  # An old tab, say, after a restart.
        return flask.Response(text.encode(errors="replace"), status, mimetype="text/plain")
    return flask.make_response({"error": text}, status)


def _field(name: str, *kinds: type) -> Any:
    try:
        body = flask.request.get_json()
    except RecursionError:
        body = None
    _check(isinstance(body, dict) and name in body and _is_of(body[name], kinds), name)
    return body[name]


def _check(is_valid: object, name: str) -> None:
    if not is_valid:
        raise InputError(f"The request has no valid {name!r}. Reload the page.")


def _is_of(value: Any, kinds: Sequence[type]) -> bool:
    return type(value) in kinds and (type(value) is not int or 0 <= value < 2**31)


def _is_pair(value: Any, first: Sequence[type]) -> bool:
    """Whether it is a list of something, and then a label."""
    return type(value) is list and len(value) == 2 and all(map(_is_of, value, (first, _LABEL)))


def _texts(name: str) -> list[str]:
    _check(all(type(each) is str for each in _field(name, list)), name)
    return _field(name, list)


def _action_id(name: str) -> str:
    _check(re.fullmatch(r"[0-9A-Za-z-]{1,64}", _field(name, str)), name)
    return _field(name, str)


def _outlined(jpeg: bytes, box: Box) -> bytes:
    """The whole frame, with a line around the box that shows on any background."""
    picture, buffer = Image.open(io.BytesIO(jpeg)).convert("RGB"), io.BytesIO()
    left, top, right, bottom = box.in_pixels(*picture.size)
    width = max(max(picture.size) // 400, 1)
    for colour, gap in (("black", 2 * width), ("yellow", width)):
        edges = left - gap, top - gap, right + gap - 1, bottom + gap - 1
        ImageDraw.Draw(picture).rectangle(edges, outline=colour, width=width)
    picture.save(buffer, "JPEG", quality=90, subsampling=0)
    return buffer.getvalue()


def _showing(session: Session) -> flask.Blueprint:
    routes, pile = flask.Blueprint("showing", __name__), session.pile

    def make_picture(size: str, row: int) -> bytes:
        side, reading = _SIDES[size], session.refitter.encoder.reading
        for item, _ in pile.files[row]:
            if picture := thumbnail(
                item.source, side, reading, item.box if size == "small" else None
            ):
                return _outlined(picture, item.box) if item.box and size == "large" else picture
        flask.abort(404, "The file is missing or unreadable.")

    pictures = {
        size: functools.lru_cache(kept)(functools.partial(make_picture, size))
        for size, kept in _KEPT_PICTURES.items()
    }

    @routes.get("/")
    def index() -> str:
        return pages.template("review.html").render(
            folder=session.inputs.source.name,
            sorted_folder=f"{pile.root}_sorted",
            max_name_length=MAX_NAME_LENGTH,
        )

    @routes.get("/images/<image>/<any(small, large):size>")
    def image(image: str, size: str) -> flask.Response:
        if image not in pile.rows:
            flask.abort(404, "There is no such image.")
        headers = {"Cache-Control": "private, max-age=86400"}  # An id names one content for good.
        return flask.Response(pictures[size](pile.rows[image]), 200, headers, "image/jpeg")

    return routes


def _labelling(session: Session, views: Views, auditor: Auditor) -> flask.Blueprint:
    routes, pile = flask.Blueprint("labelling", __name__), session.pile
    state_of = functools.partial(summary.state, session, views, auditor)

    def decide(action: str) -> Outcome:
        why, given, rest = _field("why", str), _field("choices", dict), _field("rest", list, _NULL)
        _check(why in (*NAMES, "confirmed", UPHELD), "why")
        _check(all(x in pile.rows and _is_pair(given[x], _LABEL) for x in given), "choices")
        choices = {image: Choice(seen, target, why) for image, (seen, target) in given.items()}
        if rest is not None:  # A series, of which the page shows only a part.
            found = session.findings()
            series = {str(number): rows for number, rows in views.series(found).items()}
            _check(_is_pair(rest, [str]) and rest[0] in series, "rest")
            rows = [row for row in series[rest[0]] if found.labels.own[row] == UNLABELLED]
            choices = {pile.ids[row]: Choice(None, rest[1], why) for row in rows} | choices
        return session.change(
            lambda store: store.decide(action, choices), [pile.rows[image] for image in choices]
        )

    @routes.get("/api/state")
    def state() -> dict[str, Any]:
        return state_of(session.findings())

    @routes.post("/api/view")
    def view() -> dict[str, Any]:
        name, shown = _field("view", str), _texts("shown")
        asked = _field("subject", str), _field("start", int), _field("anew", bool)
        found, sheet = views.sheet(name, *asked)
        listed = [image for section in sheet["sections"] for image in section["ids"]]
        images = views.describe([*listed, *shown], name, found)
        return {"sheet": sheet, "images": images, "state": state_of(found)}

    @routes.post("/api/action")
    def action() -> dict[str, Any]:
        """An action whose `id` has been here before gets the same outcome, and changes nothing."""
        kind, own_id, images = _field("type", str), _action_id("id"), _texts("images")
        if kind == "decide":
            outcome = decide(own_id)
        elif kind == "begin_audit":
            outcome = auditor.begin(own_id)
        elif kind == "extend_audit":
            outcome = auditor.extend(own_id)
        else:
            outcome = session.change(_edit(kind, own_id))
        found = session.findings()
        return outcome._asdict() | {
            "images": views.decisions(images, found),
            "state": state_of(found),
        }

    return routes


def _edit(kind: str, action: str) -> Callable[[Store], Outcome]:
    """The changes that need nothing but the store."""
    edits: dict[str, Callable[[Store], Outcome]] = {
        "add_class": lambda store: store.add_class(action, _field("name", str)),
        "rename_class": lambda store: store.rename_class(
            action, _field("class", int), _field("name", str)
        ),
        "remove_class": lambda store: store.remove_class(
            action, _field("class", int), _field("into", int, _NULL), _field("seen", int)
        ),
        "undo": lambda store: store.set_undone(
            action, _action_id("action"), _field("undone", bool)
        ),
        "release_answers": lambda store: store.release_answers(action),
    }
    _check(kind in edits, "type")
    return edits[kind]


def _exporting(exports: Exports) -> flask.Blueprint:
    routes = flask.Blueprint("exporting", __name__)

    @routes.get("/export/<name>")
    def file(name: str) -> flask.Response:
        return flask.Response(exports.file(name), mimetype="application/octet-stream")

    @routes.post("/api/sort")
    def sort() -> dict[str, Any]:
        typed = _field("folder", str).strip()
        if quoted := re.fullmatch(r"""(["'])(.*)\1""", typed):  # As a file manager copies a path.
            typed = quoted[2]
        try:
            folder = files.user_path(typed, "The folder")
            is_usable = typed and folder.resolve()
        except (RuntimeError, UnicodeError):  # A loop of links, or half of a character.
            is_usable = False
        if not is_usable:
            raise InputError("That names no folder that could exist. Type another.")
        return exports.sort(folder, _field("mode", str))

    return routes
