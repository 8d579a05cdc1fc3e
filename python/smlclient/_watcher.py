# SPDX-License-Identifier: Apache-2.0
"""Runs callbacks when a group's requests finish."""

import contextlib
import os
import select
import threading
import time
from collections.abc import Callable, Sequence

from ._request import Request

# A request that another thread is waiting for cannot be tested, so it is tried again this soon.
_RETRY_MS = 1
_SWEEP_MS = 100

Entry = tuple[Sequence[Request], Callable[[], object]]


class Watcher:
    """A thread that sleeps on the group's descriptor.

    A callback runs on it once all of its requests have succeeded or failed. After stop(), the
    callback runs at once on the caller's thread.
    """

    def __init__(self, get_group_fd: Callable[[], int]) -> None:
        # Asked for only when needed: a group that has a descriptor pays for it in every call.
        self._get_group_fd = get_group_fd
        self._group_fd: int | None = None
        self._wake_fd = os.eventfd(0, os.EFD_CLOEXEC | os.EFD_NONBLOCK)
        self._lock = threading.Lock()
        self._watched: list[Entry] = []
        self._swept: list[Entry] = []
        self._stopping = False
        self._thread = threading.Thread(target=self._run, name="sml-futures", daemon=True)
        self._thread.start()

    def watch(self, requests: Sequence[Request], callback: Callable[[], object]) -> None:
        if self._group_fd is None and not self._stopping:
            self._group_fd = self._get_group_fd()
        self._add(self._watched, (requests, callback))

    def sweep(self, requests: Sequence[Request], callback: Callable[[], object]) -> None:
        """Like watch(), but up to 0.1 s late, which saves a change of threads for each call."""
        self._add(self._swept, (requests, callback))

    def _add(self, entries: list[Entry], entry: Entry) -> None:
        with self._lock:
            if not self._stopping:
                entries.append(entry)
                if entries is self._watched or len(entries) == 1:
                    os.eventfd_write(self._wake_fd, 1)
                return
        entry[1]()

    def wake(self) -> None:
        """For a thread that has been in the way, and now needs the callback."""
        with self._lock:
            if not self._stopping:
                os.eventfd_write(self._wake_fd, 1)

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
        contended, next_sweep = False, 0.0
        while not self._stopping:
            self._sleep(_RETRY_MS if contended else _SWEEP_MS if self._swept else None)
            if time.monotonic() >= next_sweep:
                self._run_callbacks(self._swept)
                next_sweep = time.monotonic() + _SWEEP_MS / 1000
            contended = self._run_callbacks(self._watched)
        self._run_callbacks(self._swept)
        self._run_callbacks(self._watched)
        with self._lock:
            os.close(self._wake_fd)

    def _sleep(self, timeout_ms: int | None) -> None:
        poller = select.poll()
        poller.register(self._wake_fd, select.POLLIN)
        if self._watched and self._group_fd is not None:
            poller.register(self._group_fd, select.POLLIN)
        for fd, _ in poller.poll(timeout_ms):
            with contextlib.suppress(BlockingIOError):
                os.read(fd, 8)

    def _run_callbacks(self, entries: list[Entry]) -> bool:
        """Returns whether another thread was in the way."""
        contended = False
        seen, left = entries[:], []
        for entry in seen:
            requests, callback = entry
            pending = next((request for request in requests if not request._poll(0)), None)
            if pending is None:
                callback()
            else:
                contended |= pending._lock.locked() or pending._over
                left.append(entry)
        with self._lock:
            entries[: len(seen)] = left
        return contended
