"""Finds recipes, parts and studies: the user's, and those that ship with the package."""

from pathlib import Path

from scone_tf.core.errors import InputError, suggestion
from scone_tf.system import files


def config_folder() -> Path:
    """The recipes that ship with the package, or the checkout's in an editable install."""
    package = Path(__file__).parent.parent
    return package / "configs" if (package / "configs").is_dir() else package.parent / "gin"


def find_config(name: str, beside: Path = Path(), kind: str = "gin file") -> Path:
    """Looks beside the including file, in the working folder, then among our own recipes."""
    path, ours = files.user_path(name, f"the {kind}"), config_folder()
    for candidate in (beside / path, path, ours / path, ours / name.removeprefix("gin/")):
        if candidate.is_file():
            return candidate
    pattern, depth = ("*.toml", 2) if kind == "study" else ("*.gin", 1)
    known = [f"gin/{path.relative_to(ours)}" for path in sorted(ours.rglob(pattern))]
    listed = ", ".join(name for name in known if name.count("/") == depth)
    raise InputError(f"No {kind} {name!r}.{suggestion(name, known)} Ours are {listed}.")
