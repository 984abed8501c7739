"""Reads pickles of plain values and numeric arrays, and nothing else.

NumPy's classes are not exposed to the file either, since they can be made to hold arbitrary pointers.
Proxy classes record the pickled state, and the arrays are then built from its bytes.
"""

import pickle
import re
from pathlib import Path
from typing import Any

import numpy as np

from fslkit import FslError


class _DtypeProxy:
    def __init__(self, code: str | bytes, *_flags: object) -> None:
        self.code, self.order = _unwrap_value(code), "="

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.order = _unwrap_value(state[1])

    def read_values(self, data: Any) -> Any:
        if not re.fullmatch(r"[<>=|][biuf]\d", self.order + self.code):
            raise pickle.UnpicklingError(f"it holds an array of type {self.code}")
        return np.frombuffer(data, self.order + self.code)


class _ArrayProxy:
    def __init__(self, *_placeholders: object) -> None:
        self.value = None

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        shape, dtype, is_fortran, data = state[-4:]
        self.value = _build_array(data, dtype, shape, "F" if is_fortran else "C")


def _build_array(data: Any, dtype: _DtypeProxy, shape: tuple[int, ...], order: str) -> Any:
    return dtype.read_values(data).reshape(shape, order=order)


_ALLOWED_GLOBALS = {
    "numpy.dtype": _DtypeProxy,
    "numpy.ndarray": _ArrayProxy,
    "numpy.core.multiarray._reconstruct": _ArrayProxy,
    "numpy.core.multiarray.scalar": lambda dtype, data: dtype.read_values(data).item(),
    "numpy.core.numeric._frombuffer": _build_array,
    "_codecs.encode": lambda text, _encoding: text.encode("latin-1"),
}


class _RestrictedUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if (replacement := _ALLOWED_GLOBALS.get(f"{module.replace('._core', '.core')}.{name}")) is None:
            raise pickle.UnpicklingError(f"it imports {module}.{name}, which could run code")
        return replacement


def _unwrap_value(value: Any) -> Any:
    """Replace array proxies by their arrays, and decode bytes, which is how Python 2 wrote text."""
    if isinstance(value, dict):
        return {_unwrap_value(key): _unwrap_value(each) for key, each in value.items()}
    if isinstance(value, bytes):
        return value.decode("latin-1")
    return value.value if isinstance(value, _ArrayProxy) else value


def load_arrays(path: Path) -> object:
    try:
        with path.open("rb") as file:
            return _unwrap_value(_RestrictedUnpickler(file, encoding="bytes").load())
    except MemoryError:
        raise
    except Exception as error:  # a damaged pickle can raise nearly anything
        raise FslError(f"cannot read {path} as a pickle of arrays: {error}. Get another copy.") from error
