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

# By collective, type and the operation's hash: a call without its buffers. Empty where values need
# converting.
_templates: dict[tuple[int, torch.dtype, int], bytes] = {}
_copy_call = sml.Call.from_buffer_copy
_STRIDED = torch.strided


def _template(collective: int, dtype: torch.dtype, reduce_op: Any) -> bytes:
    coding = moved(dtype) if reduce_op is None else reduced(dtype, reduce_op.op)
    if coding.premultiplies or coding.holder is not dtype or coding.scale != 1 or dtype.is_complex:
        return b""
    call = sml.Call(0, collective, coding.dtype, coding.op, coding.wire, device=sml.DEVICE_CPU)
    return bytes(call)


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
    collective: int, source: Tensor, target: Tensor, count: int, reduce_op: Any = None
) -> sml.Call | None:
    key = collective, source.dtype, hash(reduce_op)
    template = _templates.get(key)
    if template is None:
        template = _templates[key] = _template(collective, source.dtype, reduce_op)
    if not template:
        return None
    call = _copy_call(template)
    call.input, call.output, call.count = source.data_ptr(), target.data_ptr(), count
    return call


def allreduce(tensor: Tensor, reduce_op: Any) -> sml.Call | None:
    if not _is_plain(tensor):
        return None
    return _call(sml.ALLREDUCE, tensor, tensor, tensor.numel(), reduce_op)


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
    call = _call(sml.ALLTOALLV, source, target, 0)
    if call is not None:
        call.in_counts = call.out_counts = sml.sizes([source.numel() // size] * size)
    return call
