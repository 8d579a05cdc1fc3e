# SPDX-License-Identifier: Apache-2.0
"""The ProcessGroup around a Backend that serves all its devices.

It is PyTorch's own, but for its name and one short cut. The dispatcher and the flight recorder
take longer than a small all-reduce does. That matters only to a program that makes many in a row,
such as a solver or a decoder, so the rest of a long series goes straight to the backend.
"""
# The base class is overloaded C++, whose stubs no one Python signature can match.
# mypy: disable-error-code="override"

import math
import os
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from torch._C._distributed_c10d import AllreduceOptions, Store
from torch.utils import _python_dispatch

from . import _direct
from ._backend import BackendSml
from ._dynamo import never_compiled
from ._selection import NAME

_SMALL_ELEMENTS = 16 << 10
_DISPATCHED_IN_A_SERIES = 32
# Whoever sets one of these wants to see every call.
_TOOL_VARIABLES = "TORCH_FR_BUFFER_SIZE", "TORCH_NCCL_TRACE_BUFFER_SIZE", "TORCH_DIST_NAN_CHECK"

_active_modes = torch._C._len_torch_dispatch_stack


@never_compiled
class WholeGroup(dist.ProcessGroup):
    def __init__(self, store: Store, backend: BackendSml) -> None:
        super().__init__(store, backend.rank(), backend.size())
        backend.attach(self)
        self._backend = backend
        is_watched = any(os.environ.get(name, "0") not in ("", "0") for name in _TOOL_VARIABLES)
        self._dispatched = math.inf if is_watched else _DISPATCHED_IN_A_SERIES
        # In the backend's sequence numbers. Any other collective ends a series.
        self._series_start = self._series_end = 0

    def allreduce(self, tensors: Any, *values: Any, **keywords: Any) -> dist.Work:
        if (
            len(values) == 1
            and type(opts := values[0]) is AllreduceOptions
            and not opts.asyncOp
            and type(tensors) is list
            and len(tensors) == 1
            and type(tensor := tensors[0]) is Tensor
            and (count := tensor.numel()) <= _SMALL_ELEMENTS
        ):
            backend = self._backend
            number = backend._sequence_number
            if number != self._series_end:
                self._series_start = number
            self._series_end = number + 1
            if number - self._series_start >= self._dispatched and not (
                _python_dispatch._is_in_torch_dispatch_mode or _active_modes()
            ):
                call = _direct.allreduce(tensor, count, opts.reduceOp)
                if (work := backend.run_direct(call, opts, tensor)) is not None:
                    return work
        return super().allreduce(tensors, *values, **keywords)

    def register_pre_hook(self, *arguments: Any, **keywords: Any) -> None:
        self._dispatched = math.inf
        super().register_pre_hook(*arguments, **keywords)

    def register_post_hook(self, *arguments: Any, **keywords: Any) -> None:
        self._dispatched = math.inf
        super().register_post_hook(*arguments, **keywords)

    def getBackendName(self) -> str:  # noqa: N802
        """PyTorch would say "custom"."""
        return NAME
