"""A Sphinx extension. It lets pages and docstrings stay plain Markdown that reads well anywhere."""

import re
from pathlib import Path

from docutils import nodes
from pygments.lexers.python import PythonLexer
from sphinx import addnodes
from sphinx.application import Sphinx

_LINK_OUT_OF_DOCS = re.compile(r"\[([^]]+)\]\(\.\./([^)#]+)[^)]*\)")


def _link_to_files(app: Sphinx, page: str, source: list[str]) -> None:
    """A file of the project becomes a download. A folder cannot, so it is named."""

    def replace(link: re.Match[str]) -> str:
        text, path = link.groups()
        if (Path(app.srcdir).parent / path).is_dir():
            return text if path.rstrip("/") in text else f"{text} (`{path}`)"
        return f"[{text}](path:../{path})"

    if "/" not in page:
        source[0] = _LINK_OUT_OF_DOCS.sub(replace, source[0])


def _offer_notebook(app: Sphinx, tree: nodes.document) -> None:
    path = Path(app.env.doc2path(app.env.docname))
    if path.suffix == ".ipynb":
        link = addnodes.download_reference("", "Download this notebook", reftarget=path.name)
        next(tree.findall(nodes.section)).insert(1, nodes.paragraph("", "", link))


def _docstring_as_rst(*arguments: object) -> None:
    """Marks indented examples and `code` as reStructuredText wants them."""
    lines = arguments[-1]
    assert isinstance(lines, list)
    paragraphs, in_sections, in_example = [], False, False
    for text in "\n".join(lines).split("\n\n"):
        in_sections = in_sections or bool(re.match(r"\w+:\n", text))
        is_example = text.startswith("    ") and not in_sections
        if is_example and not in_example:
            paragraphs.append(".. code-block:: python")
        if not is_example:
            text = re.sub(r"`([^`]+)`(\w?)|\*", _literal, text)
        paragraphs.append(text)
        in_example = is_example
    lines[:] = "\n\n".join(paragraphs).split("\n")


def _literal(found: re.Match[str]) -> str:
    if found[0] == "*":
        return r"\*"
    code, plural = found.groups()
    return f"``{code}``\\ {plural}" if plural else f"``{code}``"


def setup(app: Sphinx) -> None:
    app.add_lexer("gin", PythonLexer)
    app.connect("source-read", _link_to_files)
    # Both must come before Sphinx's own handlers, whose priority is 500.
    app.connect("doctree-read", _offer_notebook, priority=400)
    app.connect("autodoc-process-docstring", _docstring_as_rst, priority=400)
