# SPDX-License-Identifier: Apache-2.0
"""What the benchmark needs of the CUDA driver."""

import ctypes
from ctypes import byref, c_size_t, c_void_p

import numpy as np
from numpy.typing import NDArray

BLOCKING_SYNC = 4  # a waiting thread sleeps, so that it does not count as a busy core
NON_BLOCKING = 1

Floats = NDArray[np.float32]

_driver = ctypes.CDLL("libcuda.so.1")


def call(name: str, *arguments: object) -> None:
    if result := _driver[name](*arguments):
        raise RuntimeError(f"{name} failed with error {result}")


def create(name: str, *arguments: object) -> c_void_p:
    handle = c_void_p()
    call(name, byref(handle), *arguments)
    return handle


def start() -> c_void_p:
    """Returns the context."""
    call("cuInit", 0)
    call("cuDevicePrimaryCtxSetFlags_v2", 0, BLOCKING_SYNC)
    return create("cuDevicePrimaryCtxRetain", 0)


def upload(array: Floats) -> c_void_p:
    memory = create("cuMemAlloc_v2", c_size_t(array.nbytes))
    call("cuMemcpyHtoD_v2", memory, c_void_p(array.ctypes.data), c_size_t(array.nbytes))
    call("cuCtxSynchronize")
    return memory


def download(memory: c_void_p, count: int) -> Floats:
    array = np.empty(count, np.float32)
    call("cuMemcpyDtoH_v2", c_void_p(array.ctypes.data), memory, c_size_t(array.nbytes))
    return array
