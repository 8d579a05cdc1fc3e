# SPDX-License-Identifier: Apache-2.0
"""An imitation of NCCL's proxy threads, which calls the plugin as they do.

The tables are declared again here, from NCCL's side, so that a slip in nccl/abi.h shows.
"""

import _ctypes
import ctypes
import os
from ctypes import POINTER, byref, c_char_p, c_float, c_int, c_size_t, c_uint32, c_uint64, c_void_p

from . import BUILD

PLUGIN = BUILD / "lib" / "libnccl-net-sml.so"
HANDLE_BYTES = 128
HOST_POINTERS, CUDA_POINTERS = 1, 2
REMOTE_ERROR = 6
WARN = 2
TYPES = ("I8", "U8", "I32", "U32", "I64", "U64", "F16", "F32", "F64", "BF16", "E4M3", "E5M2")
OPS = ("SUM", "PROD", "MAX", "MIN", "AVG")

START = "name init devices getProperties listen connect"
MEMORY = "regMr regMrDmaBuf deregMr"
NET = f"{START} accept {MEMORY} isend irecv iflush test closeSend closeRecv closeListen"
GROUP = f"{START} reduceSupport {MEMORY} iallreduce"
GROUP_END = "iflush test closeColl closeListen"
TABLES = {
    ("Net", 6): NET,
    ("Net", 8): f"{NET} getDeviceMr irecvConsumed",
    ("CollNet", 6): f"{GROUP} {GROUP_END}",
    ("CollNet", 8): f"{GROUP} iallgather ireducescatter {GROUP_END}",
}
IDENTITY = [("name", c_char_p), ("pciPath", c_char_p), ("guid", c_uint64), ("ptrSupport", c_int)]
LIMITS = [
    *[("speed", c_int), ("port", c_int), ("latency", c_float)],
    *[("maxComms", c_int), ("maxRecvs", c_int)],
]
OFFLOAD = [("netDeviceType", c_int), ("netDeviceVersion", c_int)]
PROPERTIES = {6: IDENTITY + LIMITS, 8: [*IDENTITY, ("regIsGlobal", c_int), *LIMITS, *OFFLOAD]}

warnings = []


class Part(ctypes.Structure):
    _fields_ = (("mhandle", c_void_p), ("address", c_void_p), ("size", c_uint32))


class NcclError(Exception):
    """As NCCL reports it: a result, and the latest warning."""

    def __init__(self, result):
        super().__init__(result, warnings[-1])
        self.result, self.text = self.args


# Every message of the plugin has one string, which arrives like a fixed argument.
@ctypes.CFUNCTYPE(None, c_int, ctypes.c_ulong, c_char_p, c_int, c_char_p, c_char_p)
def _log(level, subsystems, file, line, template, text):
    if level == WARN:
        warnings.append((template % text).decode())


def address(array):
    return c_void_p(array.ctypes.data)


class Table:
    def __init__(self, version, path=PLUGIN):
        self.version = version
        self._library = ctypes.CDLL(str(path))
        kind = type(self).__name__
        names = TABLES[kind, version].split()
        table = (c_void_p * len(names)).in_dll(self._library, f"nccl{kind}Plugin_v{version}")
        self._entries = dict(zip(names, table, strict=True))
        self.name = ctypes.string_at(self._entries["name"])
        self.call("init", _log)

    def unload(self):
        _ctypes.dlclose(self._library._handle)

    def call(self, name, *arguments):
        if result := ctypes.CFUNCTYPE(c_int)(self._entries[name])(*arguments):
            raise NcclError(result)

    def make(self, name, *arguments, after=()):
        """Calls a function that gives an object, and returns it or None."""
        made = c_void_p()
        self.call(name, *arguments, byref(made), *after)
        return made if made.value else None

    def devices(self):
        count = c_int(-1)
        self.call("devices", byref(count))
        return count.value

    def properties(self, device=0):
        fields = PROPERTIES[self.version]
        found = type("Properties", (ctypes.Structure,), {"_fields_": fields})()
        ctypes.memset(byref(found), 0xFF, ctypes.sizeof(found))
        self.call("getProperties", device, byref(found))
        return {name: getattr(found, name) for name, _ in fields}

    def listen(self):
        handle = ctypes.create_string_buffer(b"\xff" * HANDLE_BYTES + b"guard")
        listener = self.make("listen", 0, handle)
        assert handle.raw[HANDLE_BYTES:] == b"guard\0"
        return listener, handle.raw[:HANDLE_BYTES]

    def register(self, comm, array, kind=HOST_POINTERS):
        size = (c_int if self.version == 6 else c_size_t)(array.nbytes)
        return self.make("regMr", comm, address(array), size, kind)

    def test(self, request):
        """The request's size once it is done, else None."""
        done, size = c_int(), c_int(-1)
        self.call("test", request, byref(done), byref(size))
        return size.value if done else None

    def wait(self, requests):
        """Polls them all in turn, the latest first, and returns their sizes."""
        sizes = [None] * len(requests)
        while None in sizes:
            for index in reversed(range(len(requests))):
                if sizes[index] is None:
                    sizes[index] = self.test(requests[index])
            os.sched_yield()
        return sizes


class Net(Table):
    def connect_all(self, handles, listeners):
        """Polls every end from one thread, and returns the sending and the receiving comms."""
        offload = [byref(c_void_p())] if self.version == 8 else []
        ends = [("connect", 0, ctypes.create_string_buffer(handle)) for handle in handles]
        ends += [("accept", listener) for listener in listeners]
        comms = [None] * len(ends)
        while None in comms:
            comms = [
                c or self.make(*end, after=offload) for c, end in zip(comms, ends, strict=True)
            ]
            os.sched_yield()
        for listener in listeners:
            self.call("closeListen", listener)
        return comms[: len(handles)], comms[len(handles) :]

    def send(self, comm, array):
        return self.make("isend", comm, address(array), array.nbytes, 7, None)

    def receive(self, comm, array):
        data, sizes, tags = byref(address(array)), byref(c_int(array.nbytes)), byref(c_int(7))
        return self.make("irecv", comm, 1, data, sizes, tags, byref(c_void_p()))


class CollNet(Table):
    def connect(self, handles, rank, listener):
        buffers = [ctypes.create_string_buffer(handle) for handle in handles]
        pointers = (POINTER(ctypes.c_char) * len(buffers))(*buffers)
        comm = self.make("connect", pointers, len(handles), rank, listener)
        self.call("closeListen", listener)
        return comm

    def supports(self, dtype, op):
        supported = c_int(-1)
        self.call("reduceSupport", TYPES.index(dtype), OPS.index(op), byref(supported))
        return bool(supported.value)

    def allreduce(self, comm, source, result, dtype="F32", op="SUM"):
        buffers = address(source), address(result)
        reduction = TYPES.index(dtype), OPS.index(op)
        return self.make("iallreduce", comm, *buffers, len(source), *reduction, None, None)

    def allgather(self, comm, own, window, rank_bytes, offset):
        part = byref(Part(None, address(window), window.nbytes))
        place = map(c_size_t, (rank_bytes, offset, window.nbytes))
        return self.make("iallgather", comm, address(own), 1, part, *place, None)

    def reduce_scatter(self, comm, window, own, rank_bytes, offset, dtype):
        part = byref(Part(None, address(window), window.nbytes))
        place = map(c_size_t, (rank_bytes, offset, window.nbytes))
        reduction = TYPES.index(dtype), OPS.index("SUM")
        return self.make("ireducescatter", comm, 1, part, address(own), *place, *reduction, None)
