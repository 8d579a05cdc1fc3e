# SPDX-License-Identifier: Apache-2.0
"""CUDA tensors, which in a ROCm build of PyTorch are on AMD's GPUs, with NCCL's stream rules.

A blocking call runs on the current stream. An asynchronous one runs on a side stream that first
waits for the current one, and wait() makes the then current stream wait for it. Neither blocks
the calling thread. Requests hold no tensor, which would keep memory from the caching allocator for
as long as the CPU runs ahead: stream order and record_stream() protect them instead.
"""

import ctypes
import functools
import os
import re
import threading
from collections.abc import Callable
from datetime import timedelta
from typing import Any

import torch
from torch import Tensor
from torch.futures import Future

from .. import _library as sml
from ._dynamo import never_compiled
from ._work import Work, backend_errors

_NON_BLOCKING = 1  # the flag of a stream, for both vendors
_SPARE_STREAMS = 32
_WATCHDOG_SECONDS = "5"


def watchdog_ms() -> int | None:
    """How long a program has to give up a group whose failure holds a stream."""
    text = os.environ.get("SML_TORCH_WATCHDOG") or _WATCHDOG_SECONDS
    if text == "off":
        return None
    if not re.fullmatch(r"[0-9]{1,6}(\.[0-9]+)?", text):
        raise ValueError(
            f"sml: SML_TORCH_WATCHDOG is {text!r}; write off, or seconds below a million."
        )
    return round(float(text) * 1000)


@functools.cache
def _vendor() -> tuple[int, Any]:
    """sml's kind of device, and the function that creates a stream."""
    if torch.version.hip is None:
        return sml.DEVICE_CUDA, ctypes.CDLL("libcuda.so.1").cuStreamCreate
    # The runtime's file name varies, so it is found among the libraries that PyTorch depends on.
    return sml.DEVICE_ROCM, ctypes.CDLL(torch._C.__file__).hipStreamCreateWithFlags


def _new_stream(device: torch.device) -> torch.cuda.Stream:
    """torch.cuda.Stream() hands out 32 streams in turn, so unrelated work could get stuck behind
    an operation that waits for another rank."""
    handle = ctypes.c_void_p()
    with torch.cuda.device(device):
        torch.cuda.current_stream().query()  # makes the device's context current in this thread
        status = _vendor()[1](ctypes.byref(handle), _NON_BLOCKING)
    if status != 0:
        raise RuntimeError(f"sml: Creating a GPU stream failed with the driver's error {status}.")
    return torch.cuda.ExternalStream(handle.value, device)  # type: ignore[no-untyped-call]


class _SideStreams:
    """Kept for the life of the process, since the caching allocator remembers them."""

    def __init__(self) -> None:
        self.lock = threading.RLock()  # held from take() until the stream's work is queued
        self._streams: dict[torch.device, list[tuple[torch.cuda.Stream, object]]] = {}

    def prepare(self, device: torch.device) -> None:
        """Creating a stream can wait for every other one, so it is done before any is held."""
        if device not in self._streams:
            with self.lock:
                # PyTorch fills its pool, which futures draw on, at the first request.
                torch.cuda.Stream(device)  # type: ignore[no-untyped-call]
                spare: list[Any] = [(_new_stream(device), None) for _ in range(_SPARE_STREAMS)]
                self._streams.setdefault(device, spare)

    def take(self, device: torch.device, queue: object) -> torch.cuda.Stream:
        """The stream that the queue used last, else an idle one. Queues never share a busy one."""
        streams = self._streams[device]
        for stream, owner in streams:
            if owner == queue:
                return stream
        for index, (stream, _) in enumerate(streams):
            if stream.query():
                streams[index] = stream, queue
                return stream
        streams.append((_new_stream(device), queue))
        return streams[-1][0]


_side_streams = _SideStreams()


@never_compiled
class CudaWork(Work):
    def launch(self, operation: Callable[..., None], arguments: Any, blocking: bool) -> None:
        if torch.cuda.is_current_stream_capturing():
            raise RuntimeError("sml: Collectives cannot be captured in a CUDA graph.")
        self.memory = self.device
        _side_streams.prepare(self.device)
        self._stream = current = torch.cuda.current_stream(self.device)
        if blocking:
            self._enqueue(operation, arguments)
            return
        with _side_streams.lock:
            self._stream = _side_streams.take(self.device, (id(self.member), self.transfer))
            self._stream.wait_stream(current)
            _record_stream(arguments, self._stream)
            self._enqueue(operation, arguments)

    def _enqueue(self, operation: Callable[..., None], arguments: Any) -> None:
        with torch.cuda.device(self.device), torch.cuda.stream(self._stream):
            operation(self, *arguments)
            self._done = self._stream.record_event()

    def post(self, call: sml.Call, keep: object, finish: Callable[[], None] | None) -> None:
        call.device, call.stream = _vendor()[0], self._stream.cuda_stream
        self._track(self.member.post(call, keep=call))
        if finish is not None:
            finish()

    def scratch(self, count: int, dtype: torch.dtype) -> Tensor:
        return torch.empty(count, dtype=dtype, device=self.device)

    def wait(self, timeout: timedelta | None = None) -> bool:
        """Only with a timeout does the thread wait too. A failure is raised once it is known."""
        torch.cuda.current_stream(self.device).wait_event(self._done)
        if timeout and timeout.total_seconds() > 0:
            return super().wait(timeout)
        with backend_errors():
            for request in self.requests:
                request.test()
        return True

    def block_current_stream(self) -> None:
        self.wait()

    def is_completed(self) -> bool:
        return super().is_completed() and bool(self._done.query())

    def _make_future(self) -> "Future[list[Tensor]]":
        """Complete at once: waiting for a CUDA future orders streams, as with NCCL."""
        future: Future[list[Tensor]] = Future(devices=[self.device])
        with _side_streams.lock, torch.cuda.device(self.device):
            # The future records an event of its own, which must not come after unrelated work.
            stream = _side_streams.take(self.device, (id(self.member), self.transfer))
            stream.wait_event(self._done)
            with torch.cuda.stream(stream):
                future.set_result(self.outputs)
        return future


def _record_stream(value: object, stream: torch.cuda.Stream) -> None:
    if isinstance(value, Tensor):
        if value.is_cuda and value.layout is torch.strided:
            value.record_stream(stream)
    elif isinstance(value, list | tuple):
        for item in value:
            _record_stream(item, stream)
