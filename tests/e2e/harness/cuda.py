# SPDX-License-Identifier: Apache-2.0
"""Device memory and streams, from the stand-in driver or with REAL_GPU=1 from NVIDIA's."""

import ctypes
import os
from ctypes import byref, c_size_t, c_uint64, c_void_p

import numpy as np

from . import BUILD
from .binding import declarations

REAL_GPU = os.environ.get("REAL_GPU") == "1"
STAND_IN = BUILD / "tests" / "cuda" / "libcuda.so.1"
HIP_STAND_IN = STAND_IN.with_name("libamdhip64.so.5")  # it answers CUDA's calls too

NOT_READY = 600
NON_BLOCKING = 1
DEVICE_CUDA, DEVICE_ROCM = declarations.DEVICE_CUDA, declarations.DEVICE_ROCM

# Spins for delay_ns, then copies. One block of threads runs it.
SLOW_COPY_PTX = b"""
.version 7.0
.target sm_60
.address_size 64
.visible .entry slow_copy(.param .u64 to, .param .u64 from, .param .u64 bytes, .param .u64 delay_ns)
{
    .reg .u64 %to, %from, %bytes, %end, %now, %at, %stride, %address;
    .reg .u32 %word;
    .reg .pred %test;
    ld.param.u64 %to, [to];
    ld.param.u64 %from, [from];
    ld.param.u64 %bytes, [bytes];
    ld.param.u64 %end, [delay_ns];
    mov.u64 %now, %globaltimer;
    add.u64 %end, %end, %now;
SPIN:
    mov.u64 %now, %globaltimer;
    setp.lt.u64 %test, %now, %end;
    @%test bra SPIN;
    mov.u32 %word, %tid.x;
    cvt.u64.u32 %at, %word;
    mov.u32 %word, %ntid.x;
    cvt.u64.u32 %stride, %word;
COPY:
    setp.ge.u64 %test, %at, %bytes;
    @%test bra DONE;
    add.u64 %address, %from, %at;
    ld.global.u8 %word, [%address];
    add.u64 %address, %to, %at;
    st.global.u8 [%address], %word;
    add.u64 %at, %at, %stride;
    bra COPY;
DONE:
    ret;
}
"""


def describe(collective, source=None, result=None, **fields):
    """The argument of sml_post(). Buffers are addresses, and lists become arrays of size_t."""
    fields = {k: (c_size_t * len(v))(*v) if isinstance(v, list) else v for k, v in fields.items()}
    kind, size = getattr(declarations, collective.upper()), ctypes.sizeof(declarations.Call)
    return byref(declarations.Call(size, kind, input=source, output=result, **fields))


class Gpu:
    """Addresses and streams are integers."""

    def __init__(self, rocm=None):
        """rocm: the major release of ROCm to play, in place of CUDA."""
        if rocm == 6:
            os.environ["STAND_IN_ROCM_6"] = "1"
        cuda = "libcuda.so.1" if REAL_GPU else STAND_IN
        self.driver = ctypes.CDLL(str(HIP_STAND_IN if rocm else cuda))
        self.call("cuInit", 0)
        context = c_void_p()
        self.call("cuDevicePrimaryCtxRetain", byref(context), 0)
        self.call("cuCtxSetCurrent", context)
        self.load_kernel()

    def call(self, name, *arguments):
        result = self.driver[name](*arguments)
        assert result == 0, f"{name} gave {result}"

    def _create(self, name, *arguments):
        handle = c_void_p()
        self.call(name, byref(handle), *arguments)
        return handle.value

    def load_kernel(self):
        module = c_void_p(self._create("cuModuleLoadData", SLOW_COPY_PTX))
        self._kernel = c_void_p(self._create("cuModuleGetFunction", module, b"slow_copy"))

    def create_stream(self):
        return self._create("cuStreamCreate", NON_BLOCKING)

    def upload(self, array):
        size = c_size_t(array.nbytes)
        address = self._create("cuMemAlloc_v2", size)
        self.call("cuMemcpyHtoD_v2", c_void_p(address), c_void_p(array.ctypes.data), size)
        self.synchronize(None)
        return address

    def download(self, address, count, dtype=np.uint8):
        array = np.empty(count, dtype)
        size = c_size_t(array.nbytes)
        self.call("cuMemcpyDtoH_v2", c_void_p(array.ctypes.data), c_void_p(address), size)
        return array

    def free(self, address):
        self.call("cuMemFree_v2", c_void_p(address))

    def slow_copy(self, stream, to, source, size, seconds=0):
        values = [c_uint64(value) for value in (to, source, size, int(seconds * 1e9))]
        arguments = (c_void_p * len(values))(*map(ctypes.addressof, values))
        shape = (1, 1, 1, 1024, 1, 1)
        self.call("cuLaunchKernel", self._kernel, *shape, 0, c_void_p(stream), arguments, None)

    def is_busy(self, stream):
        return self.driver.cuStreamQuery(c_void_p(stream)) == NOT_READY

    def synchronize(self, stream):
        self.call("cuStreamSynchronize", c_void_p(stream))
