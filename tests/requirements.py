"""The requirements in setup.py, which an installed package's metadata may lag behind."""

import ast
from pathlib import Path

from packaging.requirements import Requirement


def declared():
    """The requirements under `install_requires`, and under the name of each extra."""
    tree = ast.parse((Path(__file__).parent.parent / "setup.py").read_text())
    given = {node.arg: node.value for node in ast.walk(tree) if isinstance(node, ast.keyword)}
    lists = ast.literal_eval(given["extras_require"])
    lists["install_requires"] = ast.literal_eval(given["install_requires"])
    return {name: list(map(Requirement, lines)) for name, lines in lists.items()}
