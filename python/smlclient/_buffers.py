# SPDX-License-Identifier: Apache-2.0
"""Finds the address and element type of an object that has the buffer protocol."""

import ctypes
import sys
from typing import Any

from ._library import DTYPE_BYTES, DTYPES, DtypeName, choice

_KINDS = {"e": "f", "f": "f", "d": "f", "B": "u", "c": "u"} | dict.fromkeys("bilqn", "i")
_NAMED_TYPES = {"bfloat16": "bf16"}
_NATIVE_ORDER = "@=" + ("<" if sys.byteorder == "little" else ">!")


class _PyBuffer(ctypes.Structure):
    """Py_buffer: the one way to the address of read-only memory."""

    _fields_ = (("address", ctypes.c_void_p), ("rest", ctypes.c_void_p * 15))


_get_buffer = ctypes.PYFUNCTYPE(
    ctypes.c_int, ctypes.py_object, ctypes.POINTER(_PyBuffer), ctypes.c_int
)(("PyObject_GetBuffer", ctypes.pythonapi))
_release_buffer = ctypes.PYFUNCTYPE(None, ctypes.POINTER(_PyBuffer))(
    ("PyBuffer_Release", ctypes.pythonapi)
)


def _view_of(source: Any) -> tuple[memoryview, str]:
    """The memory, and its elements' format."""
    try:
        view = memoryview(source)
    except ValueError:
        # The buffer protocol has no format for dates or for the types of ml_dtypes.
        element = getattr(source, "dtype", None)
        if element is None or element.hasobject:
            raise
        return memoryview(source.view(f"V{element.itemsize}")), str(element)
    return view, view.format.lstrip(_NATIVE_ORDER)


class Array:
    """While this exists the object can be neither freed nor resized."""

    def __init__(self, what: str, source: Any, dtype: DtypeName | None, writable: bool) -> None:
        if source is None:
            raise ValueError(f"This rank must pass {what}.")
        view, self.format = _view_of(source)
        if not view.c_contiguous:
            raise ValueError(f"{what} is not contiguous; pass numpy.ascontiguousarray({what}).")
        if writable and view.readonly:
            raise ValueError(f"{what} is read-only, and the result cannot be written to it.")
        if any("O" in types for types in self.format.split(":")[::2]):  # between colons: names
            raise TypeError(f"{what} holds Python objects; pickle them first.")

        name = dtype or _NAMED_TYPES.get(self.format)
        name = name or f"{_KINDS.get(self.format, '?')}{8 * view.itemsize}"
        # Other types can be moved, as bytes, but not reduced.
        self.reducible = name in DTYPES
        self.dtype = choice("dtype", name if dtype or self.reducible else "u8", DTYPES)
        self.count, extra = divmod(view.nbytes, DTYPE_BYTES[self.dtype])
        if extra:
            raise ValueError(f"{what} has {view.nbytes} bytes, which are not whole {dtype} values.")
        self.scale = 1 if self.reducible else view.itemsize  # sml's elements per element
        self._hold(view)

    def make_writable(self) -> None:
        """Replaces read-only memory with a copy."""
        if self._view.readonly:
            self._hold(memoryview(bytearray(self._view)))

    def _hold(self, view: memoryview) -> None:
        self._view = view
        exported = _PyBuffer()
        _get_buffer(view, exported, 0)
        self.address: int | None = exported.address
        _release_buffer(exported)

    def same_type(self, other: "Array") -> bool:
        if self.reducible and other.reducible:
            return self.dtype == other.dtype
        return self.format == other.format
