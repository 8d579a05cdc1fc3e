# SPDX-License-Identifier: Apache-2.0
"""How PyTorch's types, operations and layouts map to sml's."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .. import _library as sml
from .._connection import Connection

_NATIVE = {
    torch.float32: "f32",
    torch.float64: "f64",
    torch.float16: "f16",
    torch.bfloat16: "bf16",
    torch.int8: "i8",
    torch.uint8: "u8",
    torch.int32: "i32",
    torch.int64: "i64",
}
# Types that sml cannot reduce, and one that holds all their values.
_WIDER = {
    torch.int16: torch.int32,
    torch.uint16: torch.int32,
    torch.uint32: torch.int64,
    torch.float8_e4m3fn: torch.float32,
    torch.float8_e5m2: torch.float32,
}
_OPS = {
    "SUM": "sum",
    "AVG": "avg",
    "MIN": "min",
    "MAX": "max",
    "PRODUCT": "prod",
    "BAND": "and",
    "BOR": "or",
    "BXOR": "xor",
    "PREMUL_SUM": "sum",
}
_BOOL_OPS = {"sum": "max", "or": "max", "prod": "min", "and": "min"}


class Coding(NamedTuple):
    """How tensors of one type travel in one call."""

    holder: torch.dtype  # tensors of another type are converted to this one and back
    dtype: int
    scale: int  # sml's elements for each of PyTorch's
    op: int = 0
    wire: int = 0
    premultiplies: bool = False


@functools.cache
def moved(dtype: torch.dtype) -> Coding:
    if dtype in _NATIVE:
        return Coding(dtype, sml.DTYPES[_NATIVE[dtype]], 1)
    return Coding(dtype, sml.DTYPES["u8"], dtype.itemsize)


@functools.cache
def reduced(dtype: torch.dtype, reduce_op: Any) -> Coding:
    """reduce_op is a ReduceOp.RedOpType."""
    op = _OPS.get(reduce_op.name)
    holder = element = _WIDER.get(dtype, dtype)
    if dtype == torch.bool:
        element, allowed = torch.uint8, op != "avg"
        op = _BOOL_OPS.get(op or "", op)
    elif dtype.is_complex:
        element, allowed = dtype.to_real(), op in ("sum", "avg")
    else:
        allowed = not (dtype.is_floating_point and op in ("and", "or", "xor"))
    premultiplies = reduce_op.name == "PREMUL_SUM"
    if premultiplies and not dtype.is_floating_point:
        allowed = False
    if op is None or not allowed or element not in _NATIVE:
        raise ValueError(f"sml: ReduceOp.{reduce_op.name} is not defined for {dtype}.")
    return Coding(
        holder,
        sml.DTYPES[_NATIVE[element]],
        holder.itemsize // element.itemsize,
        sml.OPS[op],
        sml.WIRES[None if holder == dtype else "exact"],
        premultiplies,
    )


def is_direct(tensor: Tensor, holder: torch.dtype) -> bool:
    """Whether the tensor's memory holds its values, in order, as sml expects them."""
    return (
        tensor.dtype is holder
        and tensor.is_contiguous()
        and not (tensor.is_conj() or tensor.is_neg())
    )


def plain(tensor: Tensor) -> Tensor:
    """The dense tensor that owns the data."""
    if type(tensor) is not Tensor:
        if hasattr(tensor, "trigger_wait"):  # the result of a functional collective
            tensor = tensor.trigger_wait()
        if hasattr(tensor, "__tensor_flatten__"):
            raise TypeError(
                f"sml: A {type(tensor).__name__} has no memory of its own; pass its local tensor."
            )
    if tensor.layout is not torch.strided:
        raise TypeError(f"sml: Only all_reduce takes {tensor.layout} tensors; call to_dense().")
    return tensor


def shared_empty(connection: Connection, count: int, dtype: torch.dtype) -> Tensor:
    if count == 0:
        return torch.empty(0, dtype=dtype, device="cpu")
    return torch.frombuffer(connection.alloc(count * dtype.itemsize), dtype=dtype)


def _runs(flat: Tensor, tensors: Sequence[Tensor]) -> list[Tensor]:
    runs = torch.split(flat, [tensor.numel() for tensor in tensors])
    return [run.view(tensor.shape) for run, tensor in zip(runs, tensors, strict=True)]


def pack(tensors: Sequence[Tensor], flat: Tensor) -> Tensor:
    with torch.inference_mode():
        for tensor, run in zip(tensors, _runs(flat, tensors), strict=True):
            run.copy_(tensor)
    return flat


def unpack(flat: Tensor, tensors: Sequence[Tensor]) -> None:
    with torch.inference_mode():
        for tensor, run in zip(tensors, _runs(flat, tensors), strict=True):
            tensor.data.copy_(run)
