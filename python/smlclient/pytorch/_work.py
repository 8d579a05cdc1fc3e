# SPDX-License-Identifier: Apache-2.0
"""The Work that a call returns: the requests of one or more operations."""

import contextlib
import errno
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from torch._C._distributed_c10d import WorkResult
from torch.futures import Future

from .. import _client
from .. import _library as sml
from .._member import Member
from .._request import SLICE_MS, Request
from ._dynamo import never_compiled
from ._profiling import Span
from ._tensors import shared_empty

# Below this, taking scratch space from shared memory costs more than the copy that it saves.
_SHARED_SCRATCH_BYTES = 64 << 10

_SUCCESS = WorkResult.SUCCESS.value
_SUCCEEDED: "Future[int]" = Future()
_SUCCEEDED.set_result(_SUCCESS)


def backend_error(error: sml.Error) -> Exception:
    if error.errno == errno.ETIMEDOUT:
        return dist.DistBackendError(f"sml: {error} In PyTorch a timeout is passed as timeout=.")
    return dist.DistBackendError(f"sml: {error}")


@contextlib.contextmanager
def backend_errors() -> Iterator[None]:
    try:
        yield
    except sml.Error as error:
        raise backend_error(error) from None


class _Verdict:
    """The future that the flight recorder asks of every call. It keeps no tensor alive.

    A failure is the future's error, since the recorder takes any value from Python for success.
    """

    def __init__(self, requests: Sequence[Request]) -> None:
        self._given = threading.Lock()
        self._finished: Any = torch._C.Future([])  # without the wrapper, which costs microseconds
        self.future: Any = self._finished.then(lambda _: _success(requests))

    def give(self) -> None:
        """The requests are over. The first thread to say so completes the future."""
        if self._given.acquire(blocking=False):
            self._finished.set_result(None)


def _success(requests: Sequence[Request]) -> int:
    for request in requests:
        if request._error is not None:
            raise backend_error(request._error)
    return _SUCCESS


@never_compiled
class Work(dist.Work):
    """For CPU tensors. Waiting happens in the calling thread; only futures involve another."""

    device = torch.device("cpu")  # of the call's tensors
    memory = device  # where the buffers that sml is given lie
    # What a send or receive is matched by; None for a collective. On CUDA, calls with equal values
    # run in order, and sends and receives must not wait for each other.
    transfer: object = None
    is_bucket = False  # DDP will wait for the future at the end of this backward pass
    span: Span | None = None
    _future: "Future[list[Tensor]] | None" = None
    _verdict: _Verdict | None = None

    def __init__(
        self, member: Member, rank: int, size: int, outputs: list[Tensor], timeout_ms: int
    ) -> None:
        super().__init__()
        self.member = member
        self.rank = rank
        self.size = size
        self.outputs = outputs
        self.timeout_ms = timeout_ms
        self.requests: list[Request] = []

    def launch(self, operation: Callable[..., None], arguments: Any, blocking: bool) -> None:
        """operation(self, *arguments) posts the requests."""
        operation(self, *arguments)
        if blocking:
            for request in self.requests:
                self.member.complete(request)

    def post(self, call: sml.Call, keep: object, finish: Callable[[], None] | None) -> None:
        call.device = sml.DEVICE_CPU
        self._track(self.member.post(call, (call, keep), finish))

    def _track(self, request: Request) -> None:
        self.requests.append(request)
        if self.timeout_ms != self.member.timeout_ms:
            request._set_timeout(self.timeout_ms)

    def scratch(self, count: int, dtype: torch.dtype) -> Tensor:
        if count * dtype.itemsize >= _SHARED_SCRATCH_BYTES:
            try:
                return shared_empty(self.member.connection, count, dtype)
            except sml.Error as error:
                if error.errno != errno.ENOMEM:
                    raise
        return torch.empty(count, dtype=dtype, device=self.memory)

    def wait(self, timeout: timedelta | None = None) -> bool:
        seconds = timeout.total_seconds() if timeout else 0
        deadline = time.monotonic() + seconds if seconds > 0 else None
        if self.transfer is not None and 0 < self.timeout_ms < seconds * 1000:
            # Sends and receives have no options, so this is where they get a longer timeout.
            for request in self.requests:
                request._set_timeout(_client.timeout_ms(seconds + self.timeout_ms / 1000))
        for request in self.requests:
            if not request._settle(deadline and deadline - time.monotonic()):
                raise dist.DistBackendError(
                    f"sml: The operation is unfinished after {seconds:g} s of waiting. It "
                    "goes on until its own timeout, and can be waited for again."
                )
        self.report_end()
        for request in self.requests:
            if request._error is not None:
                with backend_errors():
                    request.wait()
        return True

    def report_end(self) -> None:
        """Tells PyTorch's tools before the caller goes on. The requests are over."""
        if self._verdict is not None:
            self._verdict.give()
        if self.span is not None:
            self.span.wait()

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

    def source_rank(self) -> int:
        """Blocks, since a CUDA receive's wait() does not."""
        if len(self.requests) != 1 or self.requests[0]._source is None:
            raise ValueError("sml: Only a receive has a source rank.")
        with backend_errors():
            self.requests[0].wait()
        return self.requests[0].source

    _source_rank = source_rank

    def get_future_result(self) -> "Future[int]":
        if self._verdict is None:
            is_over = all(request._over for request in self.requests)
            if is_over and not any(request._error for request in self.requests):
                return _SUCCEEDED
            self._verdict = verdict = _Verdict(self.requests)
            if is_over:
                verdict.give()
            else:
                with backend_errors():
                    self.member.watcher.sweep(self.requests, verdict.give)
        future: Future[int] = self._verdict.future
        return future

    def get_future(self) -> "Future[list[Tensor]]":
        if self._future is None:
            self._future = self._make_future()
        return self._future

    def _make_future(self) -> "Future[list[Tensor]]":
        # Future.set_exception() crashes DDP, which takes the exception for a result. One that
        # a callback raises becomes a real error.
        finished: Future[None] = Future()
        requests, outputs, verdict = self.requests, self.outputs, self._verdict

        def outcome(_: object) -> list[Tensor]:
            if verdict is not None:
                verdict.give()
            with backend_errors():
                for request in requests:
                    request.wait()
            return outputs

        if self.is_completed():
            return self._finished_future()
        with backend_errors():
            watcher = self.member.watcher
            if watcher.in_callback() and self.transfer is None:
                # Hooks such as PowerSGD wait for a future inside another's callback, where
                # nothing else could complete it.
                for request in requests:
                    request._settle()
                return self._finished_future()
            future = finished.then(outcome)
            watcher.watch(requests, lambda: finished.set_result(None))
        if self.is_bucket:
            _wait_at_end_of_backward(future, self.member)
        return future

    def _finished_future(self) -> "Future[list[Tensor]]":
        """Avoids a callback where it can, which would turn a Ctrl-C into the future's error."""
        self.report_end()
        future: Future[Any] = Future()
        future.set_result(self.outputs)
        return future if self.is_success() else future.then(lambda _: self.result())


def _wait_at_end_of_backward(future: "Future[Any]", member: Member) -> None:
    """DDP waits in C++, where no signal handler runs. It then calls Python code of PyTorch's,
    which turns the exception of a pending handler into a RuntimeError. This wait comes first."""
    done = threading.Event()
    future.add_done_callback(lambda _: done.set())

    def wait() -> None:
        if torch._C._current_autograd_node() is not None:
            return  # a checkpoint's inner pass; the outer one goes on computing
        try:
            while not done.wait(SLICE_MS / 1000):
                pass
        except BaseException as interruption:
            member.abort_after(interruption)
            raise

    torch.autograd.Variable._execution_engine.queue_callback(wait)


@never_compiled
class FinishedWork(Work):
    """Of a call that has blocked until its end."""

    # Not Work's, whose frame takes time. Whoever makes one sets its outputs.
    __init__ = dist.Work.__init__
    requests: Any = ()

    def wait(self, timeout: timedelta | None = None) -> bool:
        return True

    def get_future_result(self) -> "Future[int]":
        return _SUCCEEDED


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
