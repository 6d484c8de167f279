"""Named arrays and a JSON description in one safetensors file, with a checksum over both."""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from scone_tf.core.errors import InputError
from scone_tf.system import files

_KEY = "scone_tf"
_MAX_BYTES = 64 << 30


class DamagedFile(InputError):
    """The file is ours, or may have been, but its bytes are not those that were written."""


def digest(arrays: Mapping[str, np.ndarray], text: str = "") -> str:
    hashed = hashlib.sha256(text.encode())
    for name, array in sorted(arrays.items()):
        hashed.update(f"{name} {array.dtype} {array.shape}".encode())
        hashed.update(array.tobytes())
    return hashed.hexdigest()[:16]


def write(
    path: Path,
    kind: str,
    version: int,
    arrays: Mapping[str, np.ndarray],
    description: dict[str, Any],
) -> None:
    text = json.dumps({"content": kind, "format": version, **description}, allow_nan=False)
    arrays = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    data = safetensors.numpy.save(arrays, {_KEY: text, "checksum": digest(arrays, text)})
    with files.atomic_write(path) as file:
        file.write(data)


def read(path: Path, kind: str, version: int) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
    """Returns the arrays and the description of a file that holds a `kind`, such as 'model'."""
    remedy = "Restore it from a copy."
    files.check_size(path, _MAX_BYTES)
    try:
        with safetensors.safe_open(path, "numpy") as file:
            metadata = file.metadata() or {}
            if _KEY not in metadata:
                raise DamagedFile(f"{path} is not a {kind} of scone_tf. Check the path.")
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    except (safetensors.SafetensorError, TypeError, AttributeError) as error:
        raise DamagedFile(f"{path} is damaged, or is no {kind} ({error}). {remedy}") from None
    # Later formats must keep this checksum, or this release would take their files for damaged.
    if metadata.get("checksum") != digest(arrays, metadata[_KEY]):
        raise DamagedFile(f"{path} is damaged: its checksum is wrong. {remedy}")
    with files.fields_of(path):
        description = json.loads(metadata[_KEY])
        if description["content"] != kind:
            raise InputError(f"{path} holds a {description['content']}. Give a {kind}.")
    files.check_format(path, description.get("format"), version)
    return arrays, description
