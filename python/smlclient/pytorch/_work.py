# SPDX-License-Identifier: Apache-2.0
"""The Work that a call returns: the requests of one or more operations."""

import contextlib
import errno
import threading
import time
from collections.abc import Callable, Iterator
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from torch.futures import Future

from .. import _library as sml
from .._member import Member
from .._request import Request
from ._dynamo import never_compiled
from ._tensors import shared_empty

# Below this, taking scratch space from shared memory costs more than the copy that it saves.
_SHARED_SCRATCH_BYTES = 64 << 10


def backend_error(error: sml.Error) -> Exception:
    return dist.DistBackendError(f"sml: {error}")


@contextlib.contextmanager
def backend_errors() -> Iterator[None]:
    try:
        yield
    except sml.Error as error:
        raise backend_error(error) from None


@never_compiled
class Work(dist.Work):
    """For CPU tensors. Waiting happens in the calling thread; only futures involve another."""

    device = torch.device("cpu")
    is_transfer = False
    _future: "Future[list[Tensor]] | None" = None

    def __init__(self, member: Member, rank: int, size: int, outputs: list[Tensor]) -> None:
        super().__init__()
        self.member = member
        self.rank = rank
        self.size = size
        self.outputs = outputs
        self.requests: list[Request] = []

    def launch(self, operation: Callable[..., None], arguments: Any, blocking: bool) -> None:
        """operation(self, *arguments) posts the requests."""
        operation(self, *arguments)
        if blocking:
            for request in self.requests:
                self.member.complete(request)

    def post(self, call: sml.Call, keep: object, finish: Callable[[], None] | None) -> None:
        call.device = sml.DEVICE_CPU
        self.requests.append(self.member.post(call, keep, finish))

    def scratch(self, count: int, dtype: torch.dtype) -> Tensor:
        if count * dtype.itemsize >= _SHARED_SCRATCH_BYTES:
            try:
                return shared_empty(self.member.connection, count, dtype)
            except sml.Error as error:
                if error.errno != errno.ENOMEM:
                    raise
        return torch.empty(count, dtype=dtype, device=self.device)

    def wait(self, timeout: timedelta | None = None) -> bool:
        seconds = timeout.total_seconds() if timeout else 0
        deadline = time.monotonic() + seconds if seconds > 0 else None
        try:
            for request in self.requests:
                if not request.wait(deadline and deadline - time.monotonic()):
                    raise dist.DistBackendError(
                        f"sml: The operation is unfinished after {seconds:g} s of waiting. It "
                        "goes on until the group's timeout, and can be waited for again."
                    )
        except sml.Error as error:
            raise backend_error(error) from None
        return True

    def synchronize(self) -> None:
        self.wait()

    def is_completed(self) -> bool:
        return all(request._poll(0) for request in self.requests)

    def exception(self) -> Any:
        for request in self.requests:
            if request._poll(0) and request._error is not None:
                return backend_error(request._error)
        return None

    def is_success(self) -> bool:
        return self.exception() is None

    def result(self) -> list[Tensor]:
        self.wait()
        return self.outputs

    def get_future(self) -> "Future[list[Tensor]]":
        if self._future is None:
            self._future = self._make_future()
        return self._future

    def _make_future(self) -> "Future[list[Tensor]]":
        # Future.set_exception() crashes DDP, which takes the exception for a result. One that
        # a callback raises becomes a real error.
        finished: Future[None] = Future()
        requests, outputs = self.requests, self.outputs

        def outcome(_: object) -> list[Tensor]:
            with backend_errors():
                for request in requests:
                    request.wait()
            return outputs

        future = finished.then(outcome)
        if self.is_completed():
            finished.set_result(None)
            return future
        with backend_errors():
            watcher = self.member.watcher
        if watcher.in_callback() and not self.is_transfer:
            # Hooks such as PowerSGD wait for a future inside another's callback, where nothing
            # else could complete it.
            for request in requests:
                request._settle()
            finished.set_result(None)
            return future

        remaining = threading.Semaphore(len(requests) - 1)

        def count_down() -> None:
            if not remaining.acquire(blocking=False):
                finished.set_result(None)

        for request in requests:
            watcher.watch(request, count_down)
        return future


@never_compiled
class WorkList(dist.Work):
    """The calls that were made between the start and the end of coalescing."""

    def __init__(self, works: list[Work]) -> None:
        super().__init__()
        self._works = works

    def wait(self, timeout: timedelta | None = None) -> bool:
        return all(work.wait(timeout) for work in self._works)

    def is_completed(self) -> bool:
        return all(work.is_completed() for work in self._works)

    def get_future(self) -> "Future[list[Tensor]]":
        futures = [work.get_future() for work in self._works]
        return torch.futures.collect_all(list(futures)).then(
            lambda _: [tensor for future in futures for tensor in future.wait()]
        )
