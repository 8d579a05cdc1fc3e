# SPDX-License-Identifier: Apache-2.0
"""sml.h through ctypes, with no checks of its own, so that tests can pass it anything."""

import ctypes
import enum
import errno
import functools
import importlib.util
from ctypes import byref, c_char_p, c_int, c_size_t, c_void_p

import numpy as np

from . import LIBRARY, ROOT


def _load_declarations():
    """By path, since importing smlclient from the tree would hide an installed one."""
    spec = importlib.util.spec_from_file_location("sml_h", ROOT / "python/smlclient/_library.py")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _enumeration(name, values):
    return enum.IntEnum(name, {(key or "default").upper(): value for key, value in values.items()})


declarations = _load_declarations()
GroupOpts = declarations.GroupOptions
TOKEN_BYTES = declarations.TOKEN_BYTES
Dtype = _enumeration("Dtype", declarations.DTYPES)
Op = _enumeration("Op", declarations.OPS)
Wire = _enumeration("Wire", declarations.WIRES)
Offload = _enumeration("Offload", declarations.OFFLOADS)


class SmlError(Exception):
    """code is a positive errno, and text is sml_last_error()'s."""

    def __init__(self, code, text):
        super().__init__(code, text)
        self.code = code
        self.text = text


@functools.cache
def load_library():
    library = ctypes.CDLL(str(LIBRARY))
    library.sml_last_error.restype = c_char_p
    library.sml_disconnect.restype = None
    return library


def _argument(value):
    if isinstance(value, np.ndarray):
        return c_void_p(value.ctypes.data)
    if isinstance(value, int):
        return ctypes.c_int64(value)  # the 64-bit ABIs pass an int and a size_t alike
    if isinstance(value, list):
        return (c_size_t * len(value))(*value)
    return value.encode() if isinstance(value, str) else value


def call(name, *arguments):
    """Calls sml_NAME. Arrays are passed by address, and lists as arrays of size_t."""
    result = load_library()[f"sml_{name}"](*map(_argument, arguments))
    if result < 0:
        raise SmlError(-result, load_library().sml_last_error().decode(errors="replace"))
    return result


def _create(name, *arguments):
    handle = c_void_p()
    call(name, *arguments, byref(handle))
    return handle


def error_of(function, *arguments, **keywords):
    """The SmlError that the call must raise."""
    try:
        function(*arguments, **keywords)
    except SmlError as error:
        return error
    raise AssertionError("the call succeeded")


class Request:
    def __init__(self, handle, buffers):
        self.handle = handle
        self._buffers = buffers  # kept alive while sml may use them

    def wait(self, timeout_ms=-1):
        """Returns False if the time ran out first."""
        try:
            call("wait", self.handle, timeout_ms)
        except SmlError as error:
            if error.code == errno.EAGAIN:
                return False
            raise
        return True


class Group:
    def __init__(self, handle):
        self.handle = handle
        self.rank = call("group_rank", handle)
        self.size = call("group_size", handle)

    def run(self, collective, *arguments):
        """Blocks in sml_COLLECTIVE, given its arguments between the group and the request."""
        call(collective, self.handle, *arguments, None)

    def start(self, collective, *arguments):
        return Request(_create(collective, self.handle, *arguments), arguments)

    def split(self, color, key):
        handle = _create("group_split", self.handle, color, key)
        return Group(handle) if handle else None

    def shrink(self, exclude=()):
        return Group(
            _create("group_shrink", self.handle, (c_int * len(exclude))(*exclude), len(exclude))
        )

    def abort(self, reason=None):
        call("group_abort", self.handle, reason)

    def leave(self):
        call("group_leave", self.handle)
        self.handle = None


class Client:
    def __init__(self, socket=None):
        self.handle = _create("connect", socket and str(socket))

    def alloc(self, count, dtype=np.uint8):
        size = count * np.dtype(dtype).itemsize
        address = _create("alloc", self.handle, size).value
        return np.frombuffer((ctypes.c_char * size).from_address(address), dtype)

    def free(self, array):
        call("free", self.handle, array)

    def create_token(self):
        token = ctypes.create_string_buffer(TOKEN_BYTES)
        call("token_create", self.handle, token)
        return token.value.decode()

    def join(self, **fields):
        """Takes the fields of struct sml_group_opts. With none, opts is NULL."""
        fields = {k: v.encode() if isinstance(v, str) else v for k, v in fields.items()}
        if "token" in fields:
            fields["token"] = fields["token"].ljust(TOKEN_BYTES, b"\0")
        opts = byref(GroupOpts(ctypes.sizeof(GroupOpts), **fields)) if fields else None
        return Group(_create("group_join", self.handle, opts))

    def disconnect(self):
        load_library().sml_disconnect(self.handle)
        self.handle = None
