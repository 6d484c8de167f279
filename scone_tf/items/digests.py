"""The digest of a file, by which a label finds its own picture and no other."""

import hashlib
import os

_PREFIX = "sha256:"  # Without it, a spreadsheet would take some digests for numbers.
_DIGITS = 16


def of_file(path: str | os.PathLike) -> str | None:
    """Its SHA-256 in hexadecimal, or None if it cannot be read."""
    if not os.path.isfile(path):
        return None
    try:
        with open(path, "rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError:
        return None


def short(digest: str) -> str:
    """The start of a digest, which is all that a table holds."""
    return digest[:_DIGITS]


def to_cell(digest: str | None) -> str | None:
    return _PREFIX + short(digest) if digest else None


def from_cell(cell: str) -> str | None:
    """The start of a digest, or None for a cell that we did not write."""
    cell = cell.lower()
    return cell.removeprefix(_PREFIX) if cell.startswith(_PREFIX) else None
