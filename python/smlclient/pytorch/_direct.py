# SPDX-License-Identifier: Apache-2.0
"""The calls that a blocking collective on plain CPU tensors comes to, made in the fewest steps.

Each function returns None for anything unusual, which _collectives then handles or refuses. Ranks
may take different ways, so both must describe a collective to sml alike.
"""

from typing import Any

import torch
from torch import Tensor

from .. import _library as sml
from ._collectives import LARGE_RUN_BYTES, overlap
from ._tensors import moved, reduced

# Making a call takes longer than finding it, and a program makes the same few again and again.
# They are shared, and never changed. None stands for values that need converting.
_calls: dict[tuple[object, ...], sml.Call | None] = {}
_MAX_CALLS = 1024
_STRIDED = torch.strided


def _is_plain(tensor: Tensor) -> bool:
    return (
        type(tensor) is Tensor
        and tensor.is_cpu
        and tensor.layout is _STRIDED
        and tensor.is_contiguous()
        and not tensor.is_neg()
    )


def _are_plain_and_apart(source: Tensor, target: Tensor) -> bool:
    return (
        _is_plain(source)
        and _is_plain(target)
        and source.dtype is target.dtype
        and not overlap(source, target)
    )


def _call(
    collective: int,
    source: Tensor,
    target: Tensor,
    count: int,
    reduce_op: Any = None,
    runs: int = 0,
) -> sml.Call | None:
    """An alltoallv has `runs` of `count` elements each way."""
    dtype, start = source.dtype, source.data_ptr()
    target_start = start if target is source else target.data_ptr()
    key = collective, dtype, start, target_start, count, hash(reduce_op), runs
    try:
        return _calls[key]
    except KeyError:
        if len(_calls) >= _MAX_CALLS:
            _calls.clear()
    coding = moved(dtype) if reduce_op is None else reduced(dtype, reduce_op.op)
    call = None
    if coding.holder is dtype and coding.scale == 1 and not coding.premultiplies:
        call = sml.Call(0, collective, coding.dtype, coding.op, coding.wire, device=sml.DEVICE_CPU)
        call.input, call.output = start, target_start
        if runs:
            call.in_counts = call.out_counts = sml.sizes([count] * runs)
        else:
            call.count = count
    _calls[key] = call
    return call


def allreduce(tensor: Tensor, count: int, reduce_op: Any) -> sml.Call | None:
    return _call(sml.ALLREDUCE, tensor, tensor, count, reduce_op) if _is_plain(tensor) else None


def allgather(source: Tensor, target: Tensor, size: int) -> sml.Call | None:
    if not _are_plain_and_apart(source, target) or target.numel() != size * source.numel():
        return None
    return _call(sml.ALLGATHER, source, target, source.numel())


def reduce_scatter(source: Tensor, target: Tensor, size: int, reduce_op: Any) -> sml.Call | None:
    if not _are_plain_and_apart(source, target) or source.numel() != size * target.numel():
        return None
    return _call(sml.REDUCE_SCATTER, source, target, target.numel(), reduce_op)


def alltoall(source: Tensor, target: Tensor, size: int) -> sml.Call | None:
    """In equal parts, which are too small for a rank to copy its own one itself."""
    if (
        not _are_plain_and_apart(source, target)
        or source.shape != target.shape
        or source.dim() == 0
        or len(source) % size != 0
        or source.nbytes >= size * LARGE_RUN_BYTES
    ):
        return None
    return _call(sml.ALLTOALLV, source, target, source.numel() // size, runs=size)
