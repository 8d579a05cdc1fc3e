# SPDX-License-Identifier: Apache-2.0
"""A call's event in torch.profiler. Like Gloo's, it lasts until the operation has finished."""

import functools
import threading
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch._C._autograd import _record_function_with_args_enter
from torch.futures import Future

from .._request import Request
from .._watcher import Watcher

# The watcher may be busy with a user's callback, which must not hold up the caller.
_END_WAIT_SECONDS = 0.1

_lock = threading.Lock()
_open_spans: set["Span"] = set()


@functools.cache
def _end_spans_when_the_profiler_stops() -> None:
    """An event that ended later would be written to memory that the profiler has freed."""
    module: Any = torch.autograd.profiler
    disable = module._disable_profiler

    def end_spans_and_disable() -> Any:
        for span in list(_open_spans):
            span._end()
        return disable()

    module._disable_profiler = end_spans_and_disable


class Span:
    """It ends on the watcher's thread, which is how the profiler knows an asynchronous event."""

    def __init__(self, name: str, inputs: Sequence[Tensor], watcher: Watcher) -> None:
        self._watcher = watcher
        self._finished: Future[None] = Future()
        self._ended = threading.Event()
        record = _record_function_with_args_enter(name, *inputs)
        # This carries the profiler's thread-local state over to the thread that ends the event.
        torch.ops.profiler._call_end_callbacks_on_jit_fut._RecordFunction(record, self._finished)
        _end_spans_when_the_profiler_stops()
        _open_spans.add(self)

    def end_after(self, requests: Sequence[Request]) -> None:
        self._watcher.watch(requests, self._end)

    def _end(self) -> None:
        with _lock:
            if self in _open_spans:
                self._finished.set_result(None)
                self._ended.set()
                _open_spans.remove(self)

    def wait(self) -> None:
        """The requests are over. The profiler must not stop before the event has ended."""
        if not self._ended.is_set() and not self._watcher.in_callback():
            self._watcher.wake()
            self._ended.wait(_END_WAIT_SECONDS)
