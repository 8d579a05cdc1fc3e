# SPDX-License-Identifier: Apache-2.0
"""A client that bypasses the library, so that a test can break the rules of ipc/."""

import mmap
import os
import socket
import struct
from typing import NamedTuple

HELLO, COMMIT, TRIM, JOIN, LEAVE, ABORT, SURVIVORS, RELEASE = range(1, 9)
REQUEST_BYTES = 1040
ERROR_BYTES = 1024

# Offsets in struct ipc_rings.
OPS_POSTED, ERROR, ERROR_TEXT, LANE_POSITION, FIRST_OP = 0, 196, 200, 1280, 36096
OP_READY = 88


class Reply(NamedTuple):
    code: int  # a positive errno
    text: str
    data: bytes
    fds: list


def request(kind, data=b"", member=0):
    return (struct.pack("<IIII", kind, 1, member, 0) + data).ljust(REQUEST_BYTES, b"\0")


def _text(data):
    return data.split(b"\0")[0].decode()


class RawClient:
    def __init__(self, host):
        self.socket = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        self.socket.settimeout(60)
        self.socket.connect(str(host.socket))
        self._fds = []

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.socket.close()
        for fd in self._fds:
            os.close(fd)

    def receive(self):
        data, fds, *_ = socket.recv_fds(self.socket, 4096, 2)
        self._fds += fds
        (code,) = struct.unpack_from("<i", data, 4)
        return Reply(-code, _text(data[8:]), data[8 + ERROR_BYTES :], fds)

    def call(self, *arguments, **keywords):
        self.socket.send(request(*arguments, **keywords))
        return self.receive()

    def hello(self, oldest=1, newest=1):
        return self.call(HELLO, struct.pack("<II", oldest, newest))

    def commit(self, end):
        return self.call(COMMIT, struct.pack("<QQ", end, 0))

    def change(self, kind, offset, size=0):
        return self.call(kind, struct.pack("<QQ", offset, size))

    def join_alone(self, member=0):
        data = struct.pack("<IIiBB", 0, 1, -1, 1, 1) + f"alone {member}".encode()
        return self.call(JOIN, data, member=member)


class RawRings:
    def __init__(self, reply):
        assert reply.code == 0, reply.text
        self.memory = mmap.mmap(reply.fds[0], 0)

    def post_allreduce(self, count, in_offset, out_offset):
        """The group's first operation, an f32 sum."""
        struct.pack_into("<Q8xQ16xQ", self.memory, FIRST_OP, count, in_offset, out_offset)
        struct.pack_into("<I", self.memory, FIRST_OP + OP_READY, 0xFFFFFFFF)
        struct.pack_into("<I", self.memory, OPS_POSTED, 1)

    @property
    def finished(self):
        return struct.unpack_from("<Q", self.memory, LANE_POSITION)[0] >> 32

    @property
    def error(self):
        failed = struct.unpack_from("<i", self.memory, ERROR)[0]
        return _text(self.memory[ERROR_TEXT : ERROR_TEXT + ERROR_BYTES]) if failed else None
