"""A report as one HTML page, which needs no other file and runs no script."""

import itertools
from collections.abc import Mapping, Sequence

from scone_tf.reporting.items import Item
from scone_tf.system import pages


def page(title: str, items: Sequence[Item], pictures: Mapping[str, bytes]) -> str:
    """`pictures` holds each plot's PNG. Neighbours with one title share a section."""
    groups = itertools.groupby(items, lambda item: item.title)
    sections = [(heading, list(group)) for heading, group in groups]
    return pages.template("report.html").render(title=title, sections=sections, pictures=pictures)
