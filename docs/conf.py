"""Sphinx's settings for the site. `make docs` builds it."""

import sys
from pathlib import Path

import scone_tf

sys.path.insert(0, str(Path(__file__).parent / "site"))

project = "scone_tf"
release = scone_tf.__version__
extensions = [
    "myst_nb",
    "sphinx.ext.autodoc",
    "sphinx.ext.napoleon",
    "sphinx_copybutton",
    "adapt_pages",
    "generate_reference",
]

myst_heading_anchors = 4
smartquotes = False  # It would print the two hyphens of a flag as a dash.
nb_execution_mode = "off"  # The notebooks hold their outputs, and the tests run them.
autodoc_typehints = "none"  # The docstrings give types together with shapes.
autodoc_member_order = "bysource"
add_module_names = False
napoleon_use_ivar = True
toc_object_entries_show_parents = "hide"

html_theme = "furo"
html_title = f"scone_tf {release}"
html_static_path = ["site/static"]
html_css_files = ["site.css"]
html_show_copyright = False
html_copy_source = False
