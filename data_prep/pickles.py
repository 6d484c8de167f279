"""Reads pickles that hold only plain data and numeric arrays, without running what they name.

Not even NumPy's own unpickling code is run: it trusts a dtype's flags, so a crafted file could
make it treat bytes as pointers. Stand-ins collect the arguments, and `np.frombuffer` does the rest.
"""

import collections
import pickle
import re
from pathlib import Path
from typing import Any

import numpy as np

from scone_tf.core.errors import InputError


def _text(value: str | bytes) -> str:
    """Python 2's strings arrive as bytes."""
    return value.decode() if isinstance(value, bytes) else value


class _Dtype:
    def __init__(self, code: str | bytes, *_: Any) -> None:
        if not re.fullmatch(r"[biuf]\d", _text(code)):
            raise pickle.UnpicklingError(f"it holds an array of type {_text(code)!r}")
        self.dtype = np.dtype(_text(code))

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.dtype = self.dtype.newbyteorder(">" if _text(state[1]) == ">" else "<")


class _Array:
    def __init__(self, *_: Any) -> None:
        self.array = np.zeros(0)

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        shape, dtype, is_fortran, data = state[-4:]
        self.array = _from_buffer(data, dtype, shape, "F" if is_fortran else "C")


def _from_buffer(data: bytes, dtype: _Dtype, shape: tuple[int, ...], order: Any) -> np.ndarray:
    return np.frombuffer(data, dtype.dtype).reshape(shape, order=order)


_ADMITTED = {
    ("numpy", "dtype"): _Dtype,
    ("numpy", "ndarray"): _Array,
    ("numpy.core.multiarray", "_reconstruct"): _Array,
    ("numpy.core.multiarray", "scalar"): lambda kind, data: _from_buffer(
        data, kind, (), "C"
    ).item(),
    ("numpy.core.numeric", "_frombuffer"): _from_buffer,
    ("_codecs", "encode"): lambda text, _: text.encode("latin1"),  # Bytes, in protocols 0 to 2.
    ("collections", "OrderedDict"): collections.OrderedDict,
    ("collections", "defaultdict"): lambda *_: {},
    ("builtins", "list"): lambda: [],  # A defaultdict's factory.
}


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        usual = module.replace("numpy._core", "numpy.core").replace("__builtin__", "builtins")
        if (usual, name) not in _ADMITTED:
            raise pickle.UnpicklingError(f"it asks for {module}.{name}, which could run code")
        return _ADMITTED[usual, name]


def _finish(value: Any) -> Any:
    """Swaps stand-ins for arrays, and turns the keys of dictionaries into text."""
    if isinstance(value, _Array):
        return value.array
    if isinstance(value, dict):
        return {_text(key): _finish(item) for key, item in value.items()}
    return value


def read(path: Path) -> dict[str, Any]:
    """Loads a dictionary pickled by Python 2 or 3. Its keys are text; other strings may not be."""
    with open(path, "rb") as file:
        try:
            content = _finish(_Unpickler(file, encoding="bytes").load())
            if not isinstance(content, dict):
                raise pickle.UnpicklingError("it holds no dictionary")
        except MemoryError:
            raise InputError(f"{path} is damaged, or too large for the free memory.") from None
        except Exception as error:  # The pickle module raises many types on damaged input.
            raise InputError(
                f"{path} is not a pickle of plain data and arrays ({error}). Download it again."
            ) from None
    return content
