# SPDX-License-Identifier: Apache-2.0
"""Collectives on NumPy arrays and other objects that have the buffer protocol."""

import ctypes
from collections.abc import Iterable, Sequence
from typing import Any

from . import _library as sml
from ._buffers import Array
from ._library import DtypeName, OpName, WireName
from ._member import Member
from ._request import Request

Buffer = Any  # collections.abc.Buffer needs Python 3.12


class Group:
    """Ranks that make the same collective calls in the same order. Made by Client.join().

    Buffers are C-contiguous. A call blocks unless wait is False, and returns its request either
    way. dtype reads the bytes as another type, such as "bf16" for an array of uint16.
    """

    def __init__(self, member: Member) -> None:
        self._member = member
        self.rank = member.query("rank")
        self.size = member.query("size")
        self.hosts = member.query("hosts")

    def __enter__(self) -> "Group":
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if kind is None:
            self.close()
        else:
            self._member.close(0, f"{kind.__name__} was raised")

    def close(self) -> None:
        """Waits for this rank's operations, then leaves. Raises a failure that nothing else has."""
        if error := self._member.close():
            raise error

    def abort(self, reason: str | None = None) -> None:
        """Fails the group on every rank. Any thread may call it."""
        self._member.abort(reason)

    def check(self) -> None:
        """Raises the Error that ended the group, if one has."""
        self._member.query("status")

    def fileno(self) -> int:
        """Readable when a request has finished. Read 8 bytes to clear it, then test requests."""
        return self._member.query("fd")

    def split(self, color: int | None, key: int = 0) -> "Group | None":
        """A collective. Ranks of equal color form a group, ordered by key; None joins none."""
        member = self._member.split(-1 if color is None else color, key)
        return None if member is None else Group(member)

    def shrink(self, exclude: Iterable[int] = ()) -> "Group":
        """Every survivor of a failure calls it. Exclude ranks that are alive but will not."""
        return Group(self._member.shrink(exclude))

    def allreduce(
        self,
        data: Buffer,
        out: Buffer = None,
        *,
        op: OpName = "sum",
        wire: WireName = None,
        dtype: DtypeName | None = None,
        wait: bool = True,
    ) -> Request:
        """Combines every rank's data into out, or in place."""
        out = data if out is None else out
        return self._run(_reduction(sml.ALLREDUCE, op, wire), data, 1, out, 1, dtype, wait)

    def reduce(
        self,
        data: Buffer,
        out: Buffer = None,
        *,
        root: int = 0,
        op: OpName = "sum",
        wire: WireName = None,
        dtype: DtypeName | None = None,
        wait: bool = True,
    ) -> Request:
        """Like allreduce(), but only root gets the result."""
        call = _reduction(sml.REDUCE, op, wire)
        out = data if out is None else out
        return self._run(call, data, 1, out, self._at_root(call, root), dtype, wait)

    def reduce_scatter(
        self,
        data: Buffer,
        out: Buffer,
        *,
        op: OpName = "sum",
        wire: WireName = None,
        dtype: DtypeName | None = None,
        wait: bool = True,
    ) -> Request:
        """data holds one run per rank, and out gets this rank's run combined."""
        call = _reduction(sml.REDUCE_SCATTER, op, wire)
        return self._run(call, data, self.size, out, 1, dtype, wait)

    def broadcast(self, data: Buffer, *, root: int = 0, wait: bool = True) -> Request:
        """Overwrites the other ranks' data with root's."""
        call = sml.Call(collective=sml.BROADCAST)
        is_root = self._at_root(call, root)
        array = Array("data", data, None, not is_root)
        array.make_writable()  # the library stores root's result too
        call.count = array.count
        return self._post(call, array if is_root else None, array, wait)

    def allgather(self, data: Buffer, out: Buffer, *, wait: bool = True) -> Request:
        """out gets every rank's data, in rank order."""
        return self._run(sml.Call(collective=sml.ALLGATHER), data, 1, out, self.size, None, wait)

    def gather(
        self, data: Buffer, out: Buffer = None, *, root: int = 0, wait: bool = True
    ) -> Request:
        """Like allgather(), but only root gets the result."""
        call = sml.Call(collective=sml.GATHER)
        return self._run(call, data, 1, out, self._at_root(call, root) * self.size, None, wait)

    def scatter(self, data: Buffer, out: Buffer, *, root: int = 0, wait: bool = True) -> Request:
        """Root's data holds one run per rank, and out gets this rank's. Others may pass None."""
        call = sml.Call(collective=sml.SCATTER)
        return self._run(call, data, self._at_root(call, root) * self.size, out, 1, None, wait)

    def alltoall(self, data: Buffer, out: Buffer = None, *, wait: bool = True) -> Request:
        """Run r of data goes to rank r, and run r of out (or of data) comes from it."""
        call = sml.Call(collective=sml.ALLTOALL)
        out = data if out is None else out
        return self._run(call, data, self.size, out, self.size, None, wait)

    def alltoallv(
        self,
        data: Buffer,
        counts: Sequence[int],
        out: Buffer,
        out_counts: Sequence[int],
        *,
        wait: bool = True,
    ) -> Request:
        """alltoall() with runs of the given numbers of elements, end to end. Never in place."""
        source, target = Array("data", data, None, False), Array("out", out, None, True)
        call = sml.Call(
            collective=sml.ALLTOALLV,
            in_counts=self._runs("counts", counts, source),
            out_counts=self._runs("out_counts", out_counts, target),
        )
        return self._post(call, source, target, wait)

    def barrier(self, *, wait: bool = True) -> Request:
        return self._post(sml.Call(collective=sml.BARRIER), None, None, wait)

    def send(self, data: Buffer, peer: int, *, tag: int = 0, wait: bool = True) -> Request:
        """Finishes only after peer has posted its receive."""
        return self._run(_transfer(sml.SEND, peer, tag), data, 1, None, 0, None, wait)

    def recv(
        self, out: Buffer, peer: int | None = None, *, tag: int = 0, wait: bool = True
    ) -> Request:
        """From any rank if peer is None. The request has the source, and the count received."""
        target = Array("out", out, None, True)
        received = ctypes.c_size_t()
        call = _transfer(sml.RECV, sml.ANY_SOURCE if peer is None else peer, tag)
        source = call.ask_for_source()
        call.count, call.received = target.count, ctypes.pointer(received)
        request = self._post(call, None, target, wait)
        request._received, request._source = (received, target.scale), source
        return request

    def _at_root(self, call: sml.Call, root: int) -> int:
        if not 0 <= root < self.size:
            raise ValueError(f"root is {root}; the group has ranks 0 to {self.size - 1}.")
        call.root = root
        return int(root == self.rank)

    def _runs(self, what: str, counts: Sequence[int], array: Array) -> Any:
        runs = [int(count) * array.scale for count in counts]
        if len(runs) != self.size or min(runs) < 0 or sum(runs) > array.count:
            raise ValueError(
                f"{what} is {list(counts)}; it needs {self.size} counts, none negative, that add "
                f"up to at most the buffer's {array.count // array.scale} elements."
            )
        return sml.sizes(runs)

    def _run(
        self,
        call: sml.Call,
        data: Buffer,
        data_runs: int,
        out: Buffer,
        out_runs: int,
        dtype: DtypeName | None,
        wait: bool,
    ) -> Request:
        """A buffer of 0 runs is unused on this rank."""
        source = Array("data", data, dtype, False) if data_runs else None
        target = Array("out", out, dtype, True) if out_runs else None
        used = [(a, runs) for a, runs in ((source, data_runs), (target, out_runs)) if a is not None]
        call.count = used[0][0].count // used[0][1]
        if any(array.count != call.count * runs for array, runs in used):
            have = " and ".join(str(array._view.nbytes) for array, _ in used)
            need = " and ".join(str(runs) for _, runs in used)
            raise ValueError(f"The buffers have {have} bytes; they must hold {need} equal runs.")
        return self._post(call, source, target, wait)

    def _post(
        self, call: sml.Call, source: Array | None, target: Array | None, wait: bool
    ) -> Request:
        if source and target and not source.same_type(target):
            raise TypeError(f"data has format {source.format!r}, but out has {target.format!r}.")
        if array := source or target:
            if call.collective <= sml.REDUCE_SCATTER and not array.reducible:
                raise TypeError(
                    f"Elements of format {array.format!r} cannot be reduced; convert them to one "
                    f"of {', '.join(sml.DTYPES)}."
                )
            call.dtype = array.dtype
        call.input = source and source.address
        call.output = target and target.address
        call.device = sml.DEVICE_CPU
        request = self._member.post(call, (call, source, target))
        if wait:
            self._member.complete(request)
        return request


def _reduction(collective: int, op: OpName, wire: WireName) -> sml.Call:
    return sml.Call(
        collective=collective,
        op=sml.choice("op", op, sml.OPS),
        wire=sml.choice("wire", wire, sml.WIRES),
    )


def _transfer(collective: int, peer: int, tag: int) -> sml.Call:
    return sml.Call(
        collective=collective, root=sml.integer("peer", peer), tag=sml.integer("tag", tag)
    )
