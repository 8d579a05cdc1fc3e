# SPDX-License-Identifier: Apache-2.0
"""PyTorch's ProcessGroup interface, in the spellings of every supported release."""
# The base class is overloaded C++, whose stubs no one Python signature can match.
# mypy: disable-error-code="override, assignment"

import time
import warnings
from collections.abc import Callable
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from torch._C import _distributed_c10d as c10d

from .. import _library as sml
from . import _buckets, _collectives, _rendezvous
from ._cuda import CudaWork
from ._dynamo import never_compiled
from ._selection import NAME
from ._work import Work, WorkList, backend_error, backend_errors

Tensors = list[Tensor]

# Outside the tags that users pass, which are not negative.
_MONITOR_TAG = -0x736D6C


@never_compiled
class ProcessGroupSml(dist.ProcessGroup):
    """Methods take options as PyTorch passes them: an options object, a shorthand, or nothing."""

    def __init__(
        self, store: c10d.Store, rank: int, size: int, timeout: timedelta, name: str
    ) -> None:
        super().__init__(rank, size)
        self._store, self._rank, self._size, self._timeout = store, rank, size, timeout
        self._coalesced: list[Work] | None = None
        self._used_cuda = False
        self._member = _rendezvous.join(store, rank, size, timeout, f"torch {name}")
        self._finished = Work(self._member, rank, size, [])

        # PyTorch keeps a group's name and devices in an attached backend. This one runs nothing.
        placeholder = _placeholder_backend(rank, size)
        custom = dist.ProcessGroup.BackendType.CUSTOM
        for device in ("cpu", "cuda"):
            self._register_backend(torch.device(device), custom, placeholder)
        self._set_default_backend(custom)

    def _launch(
        self,
        operation: Callable[..., None],
        arguments: tuple[Any, ...],
        first: Tensor | None,
        outputs: Tensors,
        options: Any,
        transfer: object = None,
    ) -> Work:
        """first: a tensor on the call's device. transfer: what a send or receive is matched by."""
        if first is None or first.is_cpu:
            work = Work(self._member, self._rank, self._size, outputs)
        elif first.is_cuda:
            work = CudaWork(self._member, self._rank, self._size, outputs)
            work.device, work.queue = first.device, transfer
            self._used_cuda = True
        else:
            raise ValueError(f"sml: Tensors must be on the CPU or CUDA, not on {first.device}.")
        work.is_transfer = transfer is not None
        try:
            work.launch(operation, arguments, not getattr(options, "asyncOp", True))
        except sml.Error as error:
            raise backend_error(error) from None
        if self._coalesced is not None:
            self._coalesced.append(work)
        return work

    def allreduce(self, tensors: Tensors | Tensor, opts: Any = None, *, op: Any = None) -> Work:
        tensor = _only(tensors)
        if type(opts) is c10d.AllreduceOptions and not opts.asyncOp:
            try:
                if _collectives.allreduce_at_once(self._member, tensor, opts.reduceOp):
                    return self._finished
            except sml.Error as error:
                raise backend_error(error) from None
        if _buckets.called_by_reducer() and tensor.is_cpu and not tensor.is_sparse:
            with backend_errors():
                _buckets.adopt(tensor, self._member.connection)
        side = [tensor]
        return self._launch(_collectives.allreduce, (side, _op(op or opts)), tensor, side, opts)

    def allreduce_coalesced(self, tensors: Tensors, opts: Any = None) -> Work:
        arguments = tensors, _op(opts)
        return self._launch(_collectives.allreduce, arguments, _first(tensors), tensors, opts)

    def reduce(self, tensors: Tensors | Tensor, opts: Any = None, op: Any = None) -> Work:
        tensor = _only(tensors)
        arguments = tensor, _op(op if isinstance(opts, int) else opts), self._root(opts)
        return self._launch(_collectives.reduce, arguments, tensor, [tensor], opts)

    def reduce_scatter(self, outputs: Tensors | Tensor, inputs: Any, opts: Any = None) -> Work:
        output = _only(outputs)
        arguments = [(_only_list(inputs), output)], _op(opts)
        return self._launch(_collectives.reduce_scatter, arguments, output, [output], opts)

    def reduce_scatter_single(self, output: Tensor, source: Tensor, opts: Any = None) -> Work:
        return self.reduce_scatter_single_coalesced([output], [source], opts)

    def reduce_scatter_single_coalesced(
        self, outputs: Tensors, inputs: Tensors, opts: Any = None
    ) -> Work:
        arguments = [([s], t) for s, t in zip(inputs, outputs, strict=True)], _op(opts)
        return self._launch(_collectives.reduce_scatter, arguments, _first(outputs), outputs, opts)

    def broadcast(self, tensors: Tensors | Tensor, opts: Any = None, *, root: Any = None) -> Work:
        tensor = _only(tensors)
        arguments = tensor, self._root(opts if root is None else root)
        return self._launch(_collectives.broadcast, arguments, tensor, [tensor], opts)

    def allgather(self, outputs: Any, inputs: Tensors | Tensor, opts: Any = None) -> Work:
        source, targets = _only(inputs), _only_list(outputs)
        return self._launch(_collectives.allgather, ([(source, targets)],), source, targets, opts)

    def all_gather_single(self, output: Tensor, source: Tensor, opts: Any = None) -> Work:
        return self.all_gather_single_coalesced([output], [source], opts)

    def all_gather_single_coalesced(
        self, outputs: Tensors, inputs: Tensors, opts: Any = None
    ) -> Work:
        pairs = [(s, [t]) for s, t in zip(inputs, outputs, strict=True)]
        return self._launch(_collectives.allgather, (pairs,), _first(inputs), outputs, opts)

    def allgather_coalesced(
        self, output_lists: list[Tensors], inputs: Tensors, opts: Any = None
    ) -> Work:
        """output_lists[r][i] gets rank r's inputs[i]."""
        pairs = list(zip(inputs, zip(*output_lists, strict=True), strict=True))
        outputs = [tensor for tensors in output_lists for tensor in tensors]
        return self._launch(_collectives.allgather, (pairs,), _first(inputs), outputs, opts)

    def gather(self, outputs: Any, inputs: Tensors | Tensor, opts: Any = None) -> Work:
        source, targets = _only(inputs), _only_list(outputs)
        arguments = source, targets, self._root(opts)
        return self._launch(_collectives.gather, arguments, source, targets, opts)

    def gather_single(self, output: Tensor, source: Tensor, opts: Any = None) -> Work:
        arguments = source, output, self._root(opts)
        return self._launch(_collectives.gather_single, arguments, source, [output], opts)

    def scatter(self, outputs: Tensors | Tensor, inputs: Any, opts: Any = None) -> Work:
        output = _only(outputs)
        arguments = _only_list(inputs), output, self._root(opts)
        return self._launch(_collectives.scatter, arguments, output, [output], opts)

    def all_to_all_single(
        self,
        output: Tensor,
        source: Tensor,
        output_split_sizes: list[int],
        input_split_sizes: list[int],
        opts: Any = None,
    ) -> Work:
        arguments = source, input_split_sizes, output, output_split_sizes
        return self._launch(_collectives.alltoall_single, arguments, output, [output], opts)

    def alltoall(self, outputs: Tensors, inputs: Tensors, opts: Any = None) -> Work:
        return self._launch(_collectives.alltoall, (inputs, outputs), _first(inputs), outputs, opts)

    # The names that PyTorch 2.12 and earlier call.
    _allgather_base = all_gather_single
    allgather_into_tensor_coalesced = all_gather_single_coalesced
    gather_into_tensor = gather_single
    _reduce_scatter_base = reduce_scatter_single
    reduce_scatter_tensor_coalesced = reduce_scatter_single_coalesced
    alltoall_base = all_to_all_single

    def send(self, tensors: Tensors, peer: int, tag: int) -> Work:
        return self._transfer(_collectives.send, tensors, peer, tag)

    def recv(self, tensors: Tensors, peer: int, tag: int) -> Work:
        return self._transfer(_collectives.recv, tensors, peer, tag)

    def _transfer(self, move: Callable[..., None], tensors: Tensors, peer: int, tag: int) -> Work:
        tensor = _only(tensors)
        arguments = tensor, sml.integer("The peer", peer), sml.integer("The tag", tag)
        return self._launch(move, arguments, tensor, tensors, None, (move, peer, tag))

    def recv_anysource(self, tensors: Tensors, tag: int) -> Work:
        raise ValueError("sml: A receive must name its source; pass src.")

    recvAnysource = recv_anysource  # noqa: N815

    def barrier(self, opts: Any = None) -> Work:
        """A blocking one returns once this rank's earlier collectives have their results."""
        work = self._launch(_collectives.barrier, (), None, [], None)
        if getattr(opts, "asyncOp", True):
            return work
        limit = opts.timeout.total_seconds()
        with backend_errors():
            if limit > 0 and not work.requests[0].wait(limit):
                self._member.abort(f"a barrier timed out after {limit:g} s")
            self._member.complete(work.requests[0])
        self._member.reap(every=True)
        if self._used_cuda:
            torch.cuda.current_stream().synchronize()
        return work

    def monitored_barrier(
        self, timeout: timedelta | None = None, wait_all_ranks: bool = False
    ) -> None:
        """Rank 0 hears from every rank, so that it can name all the late ones."""
        seconds = (timeout or self._timeout).total_seconds()
        deadline = time.monotonic() + seconds
        if self._rank == 0:
            peers = range(1, self._size)
            works = {p: self.recv([torch.empty(1, device="cpu")], p, _MONITOR_TAG) for p in peers}
            late = [
                str(peer)
                for peer, work in works.items()
                if not work.requests[0]._settle(deadline - time.monotonic())
            ]
            if late:
                self._member.abort(
                    f"monitored_barrier was not reached in {seconds:g} s by rank {', '.join(late)}"
                )
        else:
            self.send([torch.zeros(1, device="cpu")], 0, _MONITOR_TAG)
        options = dist.BarrierOptions()
        options.asyncOp, options.timeout = False, timedelta(seconds=2 * seconds)
        self.barrier(options)

    def _start_coalescing(self, device: torch.device) -> None:
        self._coalesced = []

    def _end_coalescing(self, device: torch.device) -> WorkList:
        works, self._coalesced = self._coalesced or [], None
        return WorkList(works)

    start_coalescing = _start_coalescing
    end_coalescing = _end_coalescing

    def abort(self) -> None:
        self._member.abort("the process group was aborted")
        self._member.close()

    def shutdown(self) -> None:
        """Waits for unfinished operations. A CUDA call's failure may be raised only here."""
        if (error := self._member.close()) and self._used_cuda:
            raise backend_error(error)

    def set_timeout(self, timeout: timedelta) -> None:
        warnings.warn(
            f"sml keeps the timeout of {self._timeout} that the group was made with.", stacklevel=3
        )

    def get_group_store(self) -> c10d.Store:
        return self._store

    def getBackendName(self) -> str:  # noqa: N802
        return NAME

    def _root(self, options: Any) -> int:
        root: int = options if isinstance(options, int) else getattr(options, "rootRank", 0)
        if not 0 <= root < self._size:
            raise ValueError(f"sml: The root is {root}; the group has ranks 0 to {self._size - 1}.")
        return root


def _placeholder_backend(rank: int, size: int) -> Any:
    if hasattr(c10d, "FakeProcessGroup"):  # older releases cannot make a bare Backend
        options = c10d.FakeProcessGroup.Options()
        options.error_on_collective = True
        return c10d.FakeProcessGroup._create_internal(rank, size, options)
    return c10d.Backend(rank, size)


def _op(options: Any) -> dist.ReduceOp:
    op = getattr(options, "reduceOp", options)
    if type(op) is dist.ReduceOp:
        return op
    return dist.ReduceOp(op if isinstance(op, dist.ReduceOp.RedOpType) else dist.ReduceOp.SUM)


def _first(tensors: Tensors) -> Tensor | None:
    return tensors[0] if tensors else None


def _only(tensors: Tensors | Tensor) -> Tensor:
    if isinstance(tensors, Tensor):
        return tensors
    if len(tensors) != 1:
        raise ValueError(f"sml: A rank passes one tensor to this call, not {len(tensors)}.")
    return tensors[0]


def _only_list(lists: list[Tensors] | Tensors) -> Tensors:
    """Takes [[a, b]] or [a, b], and [] where this rank passes none."""
    if lists and isinstance(lists[0], list):
        if len(lists) != 1:
            raise ValueError(f"sml: A rank passes one list to this call, not {len(lists)}.")
        return lists[0]
    return lists  # type: ignore[return-value]
