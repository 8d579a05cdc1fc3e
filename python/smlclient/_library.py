# SPDX-License-Identifier: Apache-2.0
"""sml.h for ctypes. Every call releases the GIL."""

import ctypes
import functools
from collections.abc import Mapping, Sequence
from ctypes import POINTER, c_char_p, c_int, c_size_t, c_void_p
from pathlib import Path
from typing import Any, Literal, get_args

# In the order of sml.h's enumerations.
DtypeName = Literal["f32", "f64", "f16", "bf16", "i8", "u8", "i32", "i64"]
OpName = Literal["sum", "avg", "min", "max", "prod", "and", "or", "xor"]
WireName = Literal[None, "exact", "bf16", "int8"]
OffloadName = Literal[None, "off", "try", "require"]

DTYPES, OPS, WIRES, OFFLOADS = (
    {name: value for value, name in enumerate(get_args(names))}
    for names in (DtypeName, OpName, WireName, OffloadName)
)
DTYPE_BYTES = (4, 8, 2, 2, 1, 1, 4, 8)

(
    ALLREDUCE,
    REDUCE,
    REDUCE_SCATTER,
    BROADCAST,
    ALLGATHER,
    GATHER,
    SCATTER,
    ALLTOALL,
    ALLTOALLV,
    BARRIER,
    SEND,
    RECV,
) = range(12)
DEVICE_CPU, DEVICE_CUDA, DEVICE_ROCM = 1, 2, 3
ANY_SOURCE = -(2**31)
TOKEN_BYTES = 128
INT_MAX = 2**31 - 1


class Error(RuntimeError):
    """A call failed. str() gives the cause, and errno its kind as sml.h lists them."""

    def __init__(self, message: str, errno: int) -> None:
        super().__init__(message, errno)
        self.errno = errno

    def __str__(self) -> str:
        return str(self.args[0])


class GroupOptions(ctypes.Structure):
    _fields_ = (
        ("struct_size", c_size_t),
        ("name", c_char_p),
        ("rank", c_int),
        ("size", c_int),
        ("rendezvous", c_char_p),
        ("token", c_char_p),
        ("timeout_ms", c_int),
        ("wire", c_int),
        ("aggregators", c_int),
        ("switchml", c_int),
    )


class Call(ctypes.Structure):
    """struct sml_call. A struct_size of 0 ends the struct at stream."""

    _fields_ = (
        ("struct_size", c_size_t),
        ("collective", c_int),
        ("dtype", c_int),
        ("op", c_int),
        ("wire", c_int),
        ("root", c_int),
        ("tag", c_int),
        ("input", c_void_p),
        ("output", c_void_p),
        ("count", c_size_t),
        ("in_counts", POINTER(c_size_t)),
        ("in_offsets", POINTER(c_size_t)),
        ("out_counts", POINTER(c_size_t)),
        ("out_offsets", POINTER(c_size_t)),
        ("received", POINTER(c_size_t)),
        ("device", c_int),
        ("stream", c_void_p),
        ("source", POINTER(c_int)),
    )

    def ask_for_source(self) -> c_int:
        """Gets a receive's sender. The call must be kept until the operation has finished."""
        sender = c_int()
        self.struct_size, self.source = ctypes.sizeof(self), ctypes.pointer(sender)
        return sender


_HANDLE_OUT = POINTER(c_void_p)
_PROTOTYPES: dict[str, tuple[Any, ...]] = {  # the result's type, then the arguments'
    "sml_version": (c_char_p,),
    "sml_last_error": (c_char_p,),
    "sml_connect": (c_int, c_char_p, _HANDLE_OUT),
    "sml_disconnect": (None, c_void_p),
    "sml_alloc": (c_int, c_void_p, c_size_t, _HANDLE_OUT),
    "sml_free": (c_int, c_void_p, c_void_p),
    "sml_token_create": (c_int, c_void_p, c_char_p),
    "sml_group_join_async": (c_int, c_void_p, POINTER(GroupOptions), _HANDLE_OUT, _HANDLE_OUT),
    "sml_group_leave": (c_int, c_void_p),
    "sml_group_rank": (c_int, c_void_p),
    "sml_group_size": (c_int, c_void_p),
    "sml_group_hosts": (c_int, c_void_p),
    "sml_group_status": (c_int, c_void_p),
    "sml_group_abort": (c_int, c_void_p, c_char_p),
    "sml_group_split": (c_int, c_void_p, c_int, c_int, _HANDLE_OUT),
    "sml_group_shrink": (c_int, c_void_p, POINTER(c_int), c_int, _HANDLE_OUT),
    "sml_group_fd": (c_int, c_void_p),
    "sml_group_set_watchdog": (c_int, c_void_p, c_int, c_void_p),
    "sml_post": (c_int, c_void_p, POINTER(Call), _HANDLE_OUT),
    "sml_post_and_wait": (c_int, c_void_p, POINTER(Call), c_int, _HANDLE_OUT),
    "sml_set_timeout": (c_int, c_void_p, c_int),
    "sml_wait": (c_int, c_void_p, c_int),
}


@functools.cache
def library() -> ctypes.CDLL:
    """Loaded on first use, because every `import torch` imports this package."""
    path = Path(__file__).with_name("libsmlclient.so")
    if not path.exists():
        raise ImportError(f"{path} is missing; install smlclient with `pip install ./python`.")
    loaded = ctypes.CDLL(str(path))
    for name, (result, *arguments) in _PROTOTYPES.items():
        function = getattr(loaded, name)
        function.restype, function.argtypes = result, arguments
    return loaded


def version() -> str:
    """The version of the library that this package holds."""
    return str(library().sml_version().decode())


def last_error(status: int) -> Error:
    return Error(library().sml_last_error().decode(errors="replace"), -status)


def check(status: int) -> int:
    if status < 0:
        raise last_error(status)
    return status


def choice(what: str, name: str | None, values: Mapping[Any, int]) -> int:
    if name not in values:
        raise ValueError(f"{what} is {name!r}; use one of {', '.join(map(repr, values))}.")
    return values[name]


def integer(what: str, value: int) -> int:
    """ctypes would wrap a value that a C int cannot hold."""
    if not -INT_MAX - 1 <= value <= INT_MAX:
        raise ValueError(f"{what} is {value}; it must fit in 32 bits.")
    return value


def text(what: str, value: str | None) -> bytes | None:
    if value is not None and "\0" in value:
        raise ValueError(f"{what} must not contain a NUL character.")
    return None if value is None else value.encode(errors="surrogateescape")


def sizes(values: Sequence[int]) -> "ctypes.Array[c_size_t]":
    return (c_size_t * len(values))(*values)
