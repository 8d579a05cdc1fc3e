# SPDX-License-Identifier: Apache-2.0
"""One rank's membership of a group: its handle, its requests, and how it ends."""

import atexit
import collections
import errno
import logging
import os
import threading
import time
from collections.abc import Callable, Iterable
from ctypes import byref, c_int, c_void_p, cast

from ._connection import Connection
from ._library import RECV, SEND, Call, Error, check, integer, last_error, library
from ._request import SLICE_MS, Request
from ._watcher import Watcher

# How long unfinished operations may delay the interpreter's exit.
_EXIT_GRACE_SECONDS = 2.0

# How long a blocking call waits under the lock, while other threads cannot post.
_LOCKED_WAIT_MS = 1

_UNFINISHED = -errno.EAGAIN

_open: set["Member"] = set()


class Member:
    def __init__(
        self, connection: Connection, handle: c_void_p, timeout_ms: int, *requests: Request
    ) -> None:
        self.timeout_ms = timeout_ms  # as the join was given it
        self._connection: Connection | None = connection
        self._handle: c_void_p | None = handle
        self._library = library()
        # Without its prototype, which ctypes takes a microsecond to apply.
        self._post_and_wait = self._library["sml_post_and_wait"]
        self._ended = "The group is closed."
        self._requests = collections.deque(requests)
        self._running: list[c_void_p] = []  # the requests of threads that are in run()
        self._watcher: Watcher | None = None
        self._failure_known = False
        # The handle is freed under both locks. abort() has its own to get past a blocked call.
        self._lock = threading.RLock()
        self._abort_lock = threading.RLock()
        _open.add(self)

    def _live_handle(self) -> c_void_p:
        if self._handle is None:
            raise Error(self._ended, errno.EINVAL)
        return self._handle

    @property
    def connection(self) -> Connection:
        if self._connection is None:
            raise Error(self._ended, errno.EINVAL)
        return self._connection

    def query(self, name: str) -> int:
        """Calls sml_group_NAME(), which must not block."""
        with self._abort_lock:
            return check(getattr(self._library, f"sml_group_{name}")(self._live_handle()))

    def set_watchdog(self, grace_ms: int) -> None:
        """It is all in C, since a thread that waits for the stream may hold the GIL."""
        end = cast(self._library.sml_watchdog_abort, c_void_p)
        with self._abort_lock:
            check(self._library.sml_group_set_watchdog(self._live_handle(), grace_ms, end))

    def post(
        self, call: Call, keep: object = None, finish: Callable[[], object] | None = None
    ) -> Request:
        """keep stays referenced until the operation ends. finish runs after its success."""
        request = Request(keep, finish)
        request._is_collective = call.collective not in (SEND, RECV)
        with self._lock:
            handle = self._live_handle()
            self.reap()
            try:
                status = self._library.sml_post(handle, call, request._handle)
            finally:
                if request._handle:
                    self._requests.append(request)
        if status < 0:
            raise self._refusal(status)
        return request

    def run(self, call: Call, timeout_ms: int) -> None:
        """post() and complete() in the fewest steps, for calls so small that they matter."""
        handle = c_void_p()
        try:
            with self._lock:
                group = self._handle or self._live_handle()
                status = self._post_and_wait(group, byref(call), _LOCKED_WAIT_MS, byref(handle))
                if status == 0:
                    return
                self._running.append(handle)
            if timeout_ms != self.timeout_ms and handle:
                self._library.sml_set_timeout(handle, timeout_ms)
            while handle and (status := self._library.sml_wait(handle, SLICE_MS)) == _UNFINISHED:
                pass
        except BaseException as interruption:
            self.abort_after(interruption)
            raise
        finally:
            if handle in self._running:
                self._running.remove(handle)
        if status < 0:
            raise self._refusal(status)

    def _refusal(self, status: int) -> Error:
        self._failure_known |= -status not in (errno.EINVAL, errno.ENOMEM, errno.ENOTSUP)
        return last_error(status)

    def abort_after(self, interruption: BaseException) -> None:
        self.abort(f"{type(interruption).__name__} interrupted a call")

    def complete(self, request: Request) -> None:
        """Waits on behalf of a blocking call, which cannot return while sml has its buffers."""
        try:
            request.wait()
        except Error:
            raise
        except BaseException as interruption:
            self.abort_after(interruption)
            raise

    def collectives(self) -> list[Request]:
        """Those that have not been reaped."""
        with self._lock:
            return [request for request in self._requests if request._is_collective]

    def reap(self, every: bool = False) -> None:
        """Lets go of finished requests, also those that nobody waits for."""
        with self._lock:
            requests = self._requests
            for _ in range(len(requests)):
                if requests[0]._poll(0):
                    requests.popleft()
                    continue
                requests.rotate(-1)  # so that a long receive hides no other request
                if not every:
                    break

    @property
    def watcher(self) -> Watcher:
        if self._watcher is not None:
            return self._watcher
        with self._lock:
            if self._watcher is None:
                self._live_handle()
                self._watcher = Watcher(lambda: self.query("fd"))
            return self._watcher

    def split(self, color: int, key: int) -> "Member | None":
        arguments = integer("color", color), integer("key", key)
        split = self._library.sml_group_split
        return self._derive(lambda handle, new: split(handle, *arguments, new))

    def shrink(self, exclude: Iterable[int]) -> "Member":
        ranks = [integer("An excluded rank", rank) for rank in exclude]
        array = (c_int * len(ranks))(*ranks)
        shrink = self._library.sml_group_shrink
        member = self._derive(lambda handle, new: shrink(handle, array, len(ranks), new))
        assert member is not None
        return member

    def _derive(self, form: Callable[[c_void_p, c_void_p], int]) -> "Member | None":
        """Runs form(handle, new_handle), which blocks, on a thread so that Ctrl-C gets through."""
        outcome: list[Member | Exception | None] = []

        def run() -> None:
            handle = c_void_p()
            try:
                with self._lock:
                    check(form(self._live_handle(), handle))
                    connection = self.connection
                    outcome.append(Member(connection, handle, self.timeout_ms) if handle else None)
            except Exception as error:
                outcome.append(error)

        thread = threading.Thread(target=run, name="sml-join", daemon=True)
        thread.start()
        try:
            thread.join()
        except BaseException as interruption:
            self.abort_after(interruption)
            raise
        if isinstance(outcome[0], Exception):
            raise outcome[0]
        return outcome[0]

    def abort(self, reason: str | None) -> None:
        encoded = reason.replace("\0", " ").encode(errors="replace") if reason else None
        with self._abort_lock:
            if self._handle is not None:
                self._failure_known = True
                self._library.sml_group_abort(self._handle, encoded)

    def close(self, grace: float | None = None, reason: str = "it was closed") -> Error | None:
        """Leaves. Operations still unfinished after grace seconds abort the group.

        Returns an operation's failure if no call has raised one yet.
        """
        deadline = None if grace is None else time.monotonic() + grace
        if not self._lock.acquire(timeout=-1 if grace is None else grace):
            self.abort(reason)
            if not self._lock.acquire(timeout=_EXIT_GRACE_SECONDS):
                return None  # a shrink, which no abort ends; the handle goes with the process
        try:
            if self._handle is None:
                return None
            while self._running:
                if deadline is not None and time.monotonic() > deadline:
                    self.abort(f"{reason} during a call")
                    break
                time.sleep(0.001)
            for request in self._requests:
                left = None if deadline is None else deadline - time.monotonic()
                if not request._settle(left):
                    self.abort(f"{reason} with operations unfinished")
                    request._settle()
            failed = [request for request in self._requests if request._error is not None]
            self._failure_known |= any(request._error_raised for request in failed)
            self._requests.clear()
            with self._abort_lock:
                handle, self._handle = self._handle, None
        finally:
            self._lock.release()
        if self._watcher is not None:
            self._watcher.stop()
        self._library.sml_group_leave(handle)
        self._connection = None
        _open.discard(self)
        return failed[0]._error if failed and not self._failure_known else None

    def _disown(self) -> None:
        self._ended = "A group cannot be used after fork(); join a new one in the child."
        self._lock, self._abort_lock = threading.RLock(), threading.RLock()
        self._handle = self._connection = None
        for request in self._requests:
            if not request._over:
                request._error, request._over = Error(self._ended, errno.EINVAL), True


def members_of(connection: Connection) -> list[Member]:
    return [member for member in list(_open) if member._connection is connection]


@atexit.register
def _close_all() -> None:
    """Runs while buffers still exist and threads can still take the GIL."""
    deadline = time.monotonic() + _EXIT_GRACE_SECONDS
    for member in list(_open):
        if error := member.close(max(deadline - time.monotonic(), 0), "the process exited"):
            logging.getLogger("smlclient").error("sml: An operation failed unnoticed: %s", error)


def _disown_all() -> None:
    while _open:
        _open.pop()._disown()


os.register_at_fork(after_in_child=_disown_all)
