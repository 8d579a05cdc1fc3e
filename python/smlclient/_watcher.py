# SPDX-License-Identifier: Apache-2.0
"""Runs callbacks when a group's requests finish."""

import contextlib
import os
import select
import threading
from collections.abc import Callable

from ._request import Request

# A request that another thread is waiting for cannot be tested, so it is tried again this soon.
_RETRY_MS = 1


class Watcher:
    """A thread that sleeps on the group's descriptor."""

    def __init__(self, group_fd: int) -> None:
        self._group_fd = group_fd
        self._wake_fd = os.eventfd(0, os.EFD_CLOEXEC | os.EFD_NONBLOCK)
        self._lock = threading.Lock()
        self._watched: list[tuple[Request, Callable[[], object]]] = []
        self._stopping = False
        self._thread = threading.Thread(target=self._run, name="sml-futures", daemon=True)
        self._thread.start()

    def watch(self, request: Request, callback: Callable[[], object]) -> None:
        """callback runs after success or failure, on this thread if the request has finished."""
        with self._lock:
            watched = not self._stopping and not request._over
            if watched:
                self._watched.append((request, callback))
                os.eventfd_write(self._wake_fd, 1)
        if not watched:
            callback()

    def in_callback(self) -> bool:
        return threading.current_thread() is self._thread

    def stop(self) -> None:
        """Every request must have finished. Their callbacks still run."""
        with self._lock:
            self._stopping = True
            os.eventfd_write(self._wake_fd, 1)
        if not self.in_callback():
            self._thread.join()

    def _run(self) -> None:
        poller = select.poll()
        poller.register(self._group_fd, select.POLLIN)
        poller.register(self._wake_fd, select.POLLIN)
        contended = False
        while not self._stopping:
            for fd, _ in poller.poll(_RETRY_MS if contended else None):
                with contextlib.suppress(BlockingIOError):
                    os.read(fd, 8)
            contended = self._run_callbacks()
        self._run_callbacks()
        os.close(self._wake_fd)

    def _run_callbacks(self) -> bool:
        """Returns whether another thread was in the way."""
        contended = False
        for entry in list(self._watched):
            request, callback = entry
            if not request._poll(0):
                contended |= request._lock.locked() or request._over
                continue
            with self._lock:
                self._watched.remove(entry)
            callback()
        return contended
