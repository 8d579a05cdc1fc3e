# SPDX-License-Identifier: Apache-2.0
"""An operation in flight."""

import errno
import math
import threading
import time
from collections.abc import Callable
from ctypes import c_int, c_size_t, c_void_p

from ._library import Error, last_error, library

# Python runs signal handlers only between calls into C, so long waits are cut into slices.
SLICE_MS = 100


class Request:
    """The operation's buffers belong to sml until it has finished. Any thread may wait for it."""

    _over = False
    _error: Error | None = None
    _error_raised = False
    _is_collective = False
    _received: tuple[c_size_t, int] | None = None  # a count, and its units per element
    _source: c_int | None = None

    def __init__(self, keep: object = None, finish: Callable[[], object] | None = None) -> None:
        self._handle = c_void_p()
        self._keep = keep  # owns the buffers
        self._finish = finish  # run once after success, by whichever thread sees it first
        self._lock = threading.Lock()
        self._status = [-errno.EAGAIN]

    @property
    def received(self) -> int:
        """How many elements a finished receive got."""
        if self._received is None or not self.test():
            raise ValueError("Only a receive that has finished has a count of received elements.")
        count, scale = self._received
        return count.value // scale

    @property
    def source(self) -> int:
        """The rank that a finished receive got its message from."""
        if self._source is None or not self.test():
            raise ValueError("Only a receive that has finished has a source.")
        return self._source.value

    def test(self) -> bool:
        """Whether the operation has finished. Raises Error if it has failed."""
        return self.wait(0)

    def wait(self, timeout: float | None = None) -> bool:
        """False if timeout seconds pass first. After that, or Ctrl-C, the request stays valid."""
        if not self._settle(timeout):
            return False
        if self._error is not None:
            self._error_raised = True
            raise Error(*self._error.args)
        return True

    def _set_timeout(self, timeout_ms: int) -> None:
        """Replaces the group's timeout for this operation."""
        with self._lock:
            if self._status[0] == -errno.EAGAIN:
                library().sml_set_timeout(self._handle, timeout_ms)

    def _settle(self, timeout: float | None = None) -> bool:
        """wait() without raising."""
        if timeout is None:
            while not self._poll(SLICE_MS):
                pass
            return True
        deadline = time.monotonic() + timeout
        while not self._poll(math.ceil(min(max(timeout * 1000, 0), SLICE_MS))):
            timeout = deadline - time.monotonic()
            if timeout <= 0:
                return False
        return True

    def _poll(self, timeout_ms: int) -> bool:
        if self._over:
            return True
        if self._lock.locked():  # another thread is waiting, and the library allows one
            time.sleep(min(timeout_ms / 1000, 0.0002))
            return self._over
        with self._lock:
            status = self._status
            if status[0] == -errno.EAGAIN:
                # sml_wait() frees a finished request. Storing its result without running any
                # bytecode keeps KeyboardInterrupt from losing it.
                status[:] = map(library().sml_wait, (self._handle,), (timeout_ms,))
                if status[0] == -errno.EAGAIN:
                    return False
            if not self._over:
                if status[0] < 0:
                    self._error = last_error(status[0])
                elif self._finish is not None:
                    try:
                        self._finish()
                    except Exception as error:
                        self._error = Error(f"Storing the result failed: {error}", errno.EINVAL)
                self._keep = self._finish = None
                self._over = True
        return True
