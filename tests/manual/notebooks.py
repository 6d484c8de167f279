"""Runs a tutorial as its reader does: in a new kernel and an empty folder.

To store new outputs in the tutorials: python -m tests.manual.notebooks [NAME ...]
"""

import os
import re
import sys
import tempfile
from pathlib import Path

import nbclient
import nbformat

TUTORIALS = Path(__file__).parents[2] / "docs/tutorials"


def run(name, folder):
    notebook = nbformat.read(TUTORIALS / f"{name}.ipynb", as_version=4)
    with tempfile.TemporaryDirectory() as profile:
        environment = os.environ | {
            "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]),
            "IPYTHONDIR": profile,
        }
        client = nbclient.NotebookClient(notebook, record_timing=False, coalesce_streams=True)
        return client.execute(cwd=str(folder), env=environment)


def printed(notebook):
    outputs = (output for cell in notebook.cells for output in cell.get("outputs", ()))
    return "".join(output.get("text", "") for output in outputs)


def store(name):
    with tempfile.TemporaryDirectory() as folder:
        notebook = run(name, folder)
    for cell in (cell for cell in notebook.cells if cell.cell_type == "code"):
        # A reader who has followed docs/install.md has ipywidgets, and does not get this warning.
        cell.outputs = [each for each in cell.outputs if "IProgress" not in each.get("text", "")]
        for output in cell.outputs:
            if "text" in output:  # Progress bars mean nothing once they have ended.
                lines = output.text.replace("\r\n", "\n").splitlines(keepends=True)
                output.text = "".join(line for line in lines if not re.search(r"\d%\||\r", line))
    nbformat.write(notebook, TUTORIALS / f"{name}.ipynb")


if __name__ == "__main__":
    for name in sys.argv[1:] or [path.stem for path in TUTORIALS.glob("*.ipynb")]:
        store(name)
