"""HTML pages from the templates in `scone_tf/templates/`. Every value in them stays text."""

import base64
import functools
from typing import Any

import jinja2

from scone_tf.system import console


def _printable(value: Any) -> Any:
    """A file name can hold control characters, or bytes that are not UTF-8."""
    if hasattr(value, "__html__"):  # What a macro of ours has rendered.
        return value
    return console.printable(str(value))


def _data_url(content: bytes, kind: str) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"


@functools.cache
def environment() -> jinja2.Environment:
    found = jinja2.Environment(
        loader=jinja2.PackageLoader("scone_tf"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=_printable,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    found.filters["data_url"] = _data_url
    return found


def template(name: str) -> jinja2.Template:
    return environment().get_template(name)
