# SPDX-License-Identifier: Apache-2.0
"""The connection to the daemon, and the memory shared over it."""

import ctypes
import os
import weakref
from collections.abc import Callable
from ctypes import c_void_p

from ._library import check, library, text


def _release_with(owner: object, release: Callable[[], object]) -> None:
    """Not at exit, when arrays may still be in use, and not in a forked child."""
    pid = os.getpid()
    weakref.finalize(owner, lambda: os.getpid() == pid and release()).atexit = False


class Connection:
    """Disconnecting unmaps shared memory, so it happens when no group or array refers to this."""

    def __init__(self, socket_path: str | None) -> None:
        self.handle = handle = c_void_p()
        self.pid = os.getpid()
        check(library().sml_connect(text("The socket's path", socket_path), handle))
        disconnect = library().sml_disconnect
        _release_with(self, lambda: disconnect(handle))

    def alloc(self, size: int) -> memoryview:
        if not 0 <= size < 2**63:
            raise ValueError(f"Cannot allocate {size} bytes.")
        address = c_void_p()
        check(library().sml_alloc(self.handle, max(size, 1), address))
        memory = (ctypes.c_ubyte * size).from_address(address.value or 0)
        free = library().sml_free
        _release_with(memory, lambda: free(self.handle, address))
        return memoryview(memory).cast("B") if size else memoryview(bytearray())
