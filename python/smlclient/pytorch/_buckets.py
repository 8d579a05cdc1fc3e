# SPDX-License-Identifier: Apache-2.0
"""Moves DDP's gradient buckets into shared memory, where the daemon reduces them in place.

This is for releases before 2.16, whose DDP cannot ask a Python backend for memory. Views follow
their storage, but a raw pointer to the old memory would dangle. So only tensors that DDP's reducer
owns are moved, and none that NumPy has seen.
"""

import ctypes
import errno
import sys

import torch
from torch import Tensor, UntypedStorage

from .. import _library as sml
from .._connection import Connection
from ._tensors import shared_empty

# c10::StorageImpl in words, for releases without _swap_data_ptr_(): a vtable and counts, then a
# DataPtr (address, deleter, context, device), then the size.
_DATA_POINTER = range(2, 5)
_SIZE_WORD = 6


def called_by_reducer(depth: int) -> bool:
    """Whether C++ code in the backward pass has called the function `depth` frames up."""
    caller = sys._getframe(depth).f_back
    return caller is not None and caller.f_code.co_name == "_engine_run_backward"


def adopt(bucket: Tensor, connection: Connection) -> None:
    """Moves a bucket on its second use: DDP rebuilds its first buckets after one step."""
    storage = bucket.untyped_storage()
    uses = storage.__dict__["_sml_uses"] = storage.__dict__.get("_sml_uses", 0) + 1
    if uses != 2 or bucket.dim() != 1 or bucket.nbytes != storage.nbytes() or not bucket.nbytes:
        return
    if not storage.resizable():  # exported to NumPy, or not PyTorch's own memory
        return
    try:
        shared = shared_empty(connection, storage.nbytes(), torch.uint8).untyped_storage()
    except sml.Error as error:
        if error.errno == errno.ENOMEM:
            return  # the bucket is copied, as any other tensor is
        raise
    shared.copy_(storage)
    _swap_memory(storage, shared)


def _swap_memory(first: UntypedStorage, second: UntypedStorage) -> None:
    if hasattr(first, "_swap_data_ptr_"):
        first._swap_data_ptr_(second)
        return
    a, b = ((ctypes.c_size_t * (_SIZE_WORD + 1)).from_address(s._cdata) for s in (first, second))
    if all(
        (words[_DATA_POINTER.start], words[_SIZE_WORD]) == (storage.data_ptr(), storage.nbytes())
        for words, storage in ((a, first), (b, second))
    ):
        for word in _DATA_POINTER:
            a[word], b[word] = b[word], a[word]
