# SPDX-License-Identifier: Apache-2.0
"""Connecting to the daemon and joining groups."""

import ctypes
import errno
import math
import os
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from . import _library as sml
from ._connection import Connection
from ._group import Group
from ._member import Member, members_of
from ._request import Request

if TYPE_CHECKING:
    from numpy.typing import DTypeLike, NDArray

# How often a join calls its while_joining function.
_JOIN_POLL_SECONDS = 0.002


def connect(socket_path: str | os.PathLike[str] | None = None) -> "Client":
    """Connects to the daemon at socket_path, else $SML_SOCKET, the service or a private one."""
    return Client(Connection(None if socket_path is None else os.fspath(socket_path)))


class Client:
    """A connection to this host's daemon. Made by connect(); unusable after fork()."""

    def __init__(self, connection: Connection) -> None:
        self._connection: Connection | None = connection

    def __enter__(self) -> "Client":
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if kind is not None and self._connection is not None:
            for member in members_of(self._connection):
                member.close(0, f"{kind.__name__} was raised")
        self.close()

    def close(self) -> None:
        """Closes the client's groups. Its arrays stay valid for as long as they are referenced."""
        connection, self._connection = self._connection, None
        errors = [member.close() for member in members_of(connection)] if connection else []
        if error := next(filter(None, errors), None):
            raise error

    def alloc(self, size: int) -> memoryview:
        """size uninitialized bytes that the daemon uses in place. Other memory is copied."""
        return self._live_connection().alloc(size)

    def empty(self, shape: int | Sequence[int], dtype: "DTypeLike" = "float32") -> "NDArray[Any]":
        """An uninitialized NumPy array in the memory of alloc()."""
        import numpy  # an optional dependency

        element = numpy.dtype(dtype)
        if element.hasobject:
            raise TypeError("Shared memory cannot hold Python objects.")
        size = math.prod(int(length) for length in numpy.atleast_1d(shape)) * element.itemsize
        return numpy.frombuffer(self.alloc(size), element).reshape(shape)

    def create_token(self) -> str:
        """Says where a new group meets, and admits whoever holds it."""
        return create_token(self._live_connection())

    def join(
        self,
        *,
        name: str | None = None,
        rank: int | None = None,
        size: int | None = None,
        rendezvous: str | None = None,
        token: str | None = None,
        timeout: float | None = None,
        wire: sml.WireName = None,
        aggregators: sml.OffloadName = None,
        switchml: sml.OffloadName = None,
    ) -> Group:
        """Returns once every rank has joined.

        The arguments are those of struct sml_group_opts, and None takes the launcher's or the
        default value. timeout is in seconds; math.inf means none.
        """
        if (rank is None) != (size is None) or (size is not None and size < 1):
            raise ValueError("Give both a rank and a positive size, or neither.")
        options = sml.GroupOptions(
            name=sml.text("name", name),
            rank=sml.integer("rank", rank or 0),
            size=sml.integer("size", size or 0),
            rendezvous=sml.text("rendezvous", rendezvous),
            token=None if token is None else encode_token(token),
            timeout_ms=timeout_ms(timeout),
            wire=sml.choice("wire", wire, sml.WIRES),
            aggregators=sml.choice("aggregators", aggregators, sml.OFFLOADS),
            switchml=sml.choice("switchml", switchml, sml.OFFLOADS),
        )
        return Group(join(self._live_connection(), options))

    def _live_connection(self) -> Connection:
        if self._connection is None:
            raise sml.Error("The client is closed.", errno.EINVAL)
        if self._connection.pid != os.getpid():
            raise sml.Error("A client cannot be used after fork(); connect again.", errno.EINVAL)
        return self._connection


def create_token(connection: Connection) -> str:
    token = ctypes.create_string_buffer(sml.TOKEN_BYTES)
    sml.check(sml.library().sml_token_create(connection.handle, token))
    return token.value.decode()


def encode_token(token: str) -> bytes:
    encoded = sml.text("token", token) or b""
    if len(encoded) >= sml.TOKEN_BYTES:
        raise ValueError("The token is too long; pass what create_token() returned.")
    return encoded.ljust(sml.TOKEN_BYTES, b"\0")


def timeout_ms(seconds: float | None) -> int:
    if seconds is None:
        return 0
    if not seconds > 0:
        raise ValueError(f"The timeout is {seconds} seconds; it must be positive.")
    return -1 if seconds * 1000 > sml.INT_MAX else math.ceil(seconds * 1000)


def join(
    connection: Connection,
    options: sml.GroupOptions,
    while_joining: Callable[[], object] | None = None,
) -> Member:
    handle, request = ctypes.c_void_p(), Request()
    sml.check(
        sml.library().sml_group_join_async(connection.handle, options, handle, request._handle)
    )
    member = Member(connection, handle, options.timeout_ms, request)
    try:
        while while_joining is not None and not request.wait(_JOIN_POLL_SECONDS):
            while_joining()
        request.wait()
    except BaseException as error:
        member.close(0, f"{type(error).__name__} was raised")
        raise
    return member
