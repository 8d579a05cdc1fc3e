# SPDX-License-Identifier: Apache-2.0
"""The methods that PyTorch's Backend and ProcessGroup have in common."""

import time
from collections.abc import Callable
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from torch._C._distributed_c10d import (
    AllgatherOptions,
    AllreduceOptions,
    AllToAllOptions,
    ReduceScatterOptions,
)
from torch._subclasses.fake_tensor import is_fake
from torch.autograd import profiler

from .. import _client
from .. import _library as sml
from .._member import Member
from .._request import Request
from . import _collectives, _direct
from ._cuda import CudaWork, watchdog_ms
from ._dynamo import never_compiled
from ._options import Options, milliseconds
from ._profiling import Span
from ._selection import NAME
from ._staged import StagedWork
from ._work import FinishedWork, Work, WorkList, backend_error, backend_errors

Tensors = list[Tensor]

# Outside the tags that users pass, which are not negative.
_MONITOR_TAG = -0x736D6C
# A daemon of release 0.1 knows no timeout but the group's. A newer one has answered by this time.
_BARRIER_GRACE_SECONDS = 2


@never_compiled
class Calls:
    """A method's *values and **keywords are its Options."""

    def __init__(self, member: Member, timeout: timedelta) -> None:
        self._member = member
        self._rank, self._size = member.query("rank"), member.query("size")
        self._coalesced: list[Work] | None = None
        self._used_cuda = False
        self._sequence_number = 0
        self.set_timeout(timeout)

    def _launch(
        self,
        event: str,
        inputs: Tensors,
        outputs: Tensors,
        options: Options,
        operation: Callable[..., None],
        *arguments: Any,
        transfer: object = None,
    ) -> Work:
        """event: the call's name in profiles, as with Gloo."""
        timeout_ms = options.timeout_ms or self._timeout_ms
        first = next(iter(outputs or inputs), None)
        if first is not None and (first.is_meta or (type(first) is not Tensor and is_fake(first))):
            return Work(self._member, self._rank, self._size, outputs, timeout_ms)
        kind = Work if first is None or first.is_cpu else CudaWork if first.is_cuda else StagedWork
        work = kind(self._member, self._rank, self._size, outputs, timeout_ms)
        work.transfer = transfer
        if first is not None and kind is not Work:
            work.device = first.device
        try:
            if kind is CudaWork and not self._used_cuda:
                if (grace_ms := watchdog_ms()) is not None:
                    self._member.set_watchdog(grace_ms)
                self._used_cuda = True
            if profiler._is_profiler_enabled:
                work.span = Span(f"{NAME}:{event}", inputs, self._member.watcher)
            try:
                work.launch(operation, arguments, options.blocking)
            finally:
                if work.span is not None:
                    work.span.end_after(work.requests)
        except sml.Error as error:
            raise backend_error(error) from None
        self._sequence_number += transfer is None
        if self._coalesced is not None:
            self._coalesced.append(work)
        return work

    def _rooted(self, values: tuple[Any, ...], keywords: dict[str, Any]) -> Options:
        options = Options(values, keywords)
        if not 0 <= options.root < self._size:
            raise ValueError(
                f"sml: The root is {options.root}; the group has ranks 0 to {self._size - 1}."
            )
        return options

    def _claim_bucket(self, tensor: Tensor) -> bool:
        """In a backward pass: whether DDP is reducing the tensor as one of its buckets."""
        raise NotImplementedError

    def run_direct(self, call: sml.Call | None, opts: Any, output: Tensor) -> Work | None:
        """Makes a blocking call from _direct. None if the collective needs _launch()."""
        if call is None or profiler._is_profiler_enabled:
            return None
        try:
            self._member.run(call, milliseconds(opts.timeout) or self._timeout_ms)
        except sml.Error as error:
            raise backend_error(error) from None
        self._sequence_number += 1
        work: Work = FinishedWork()
        work.outputs = [output]
        return work

    def allreduce(self, tensors: Tensors | Tensor, *values: Any, **keywords: Any) -> Work:
        tensor = _only(tensors)
        if opts := _blocking(values, keywords, AllreduceOptions):
            direct = _direct.allreduce(tensor, tensor.numel(), opts.reduceOp)
            if finished := self.run_direct(direct, opts, tensor):
                return finished
        options, side = Options(values, keywords), [tensor]
        is_bucket = (
            torch._C._current_graph_task_id() >= 0
            and type(tensor) is Tensor
            and tensor.is_cpu
            and tensor.layout is torch.strided
            and self._claim_bucket(tensor)
        )
        event = "sparse_all_reduce" if tensor.is_sparse else "all_reduce"
        work = self._launch(event, side, side, options, _collectives.allreduce, side, options.op)
        work.is_bucket = is_bucket
        return work

    allreduce_sparse = allreduce

    def allreduce_coalesced(self, tensors: Tensors, *values: Any, **keywords: Any) -> Work:
        options = Options(values, keywords)
        call = _collectives.allreduce, tensors, options.op
        return self._launch("all_reduce", tensors, tensors, options, *call)

    def reduce(self, tensors: Tensors | Tensor, *values: Any, **keywords: Any) -> Work:
        tensor, options = _only(tensors), self._rooted(values, keywords)
        call = _collectives.reduce, tensor, options.op, options.root
        return self._launch("reduce", [tensor], [tensor], options, *call)

    def reduce_scatter(
        self, outputs: Tensors | Tensor, inputs: Any, *values: Any, **keywords: Any
    ) -> Work:
        sources, target, options = _only_list(inputs), _only(outputs), Options(values, keywords)
        call = _collectives.reduce_scatter, [(sources, target)], options.op
        return self._launch("reduce_scatter", sources, [target], options, *call)

    def reduce_scatter_single(
        self, output: Tensor, source: Tensor, *values: Any, **keywords: Any
    ) -> Work:
        if opts := _blocking(values, keywords, ReduceScatterOptions):
            direct = _direct.reduce_scatter(source, output, self._size, opts.reduceOp)
            if finished := self.run_direct(direct, opts, output):
                return finished
        return self.reduce_scatter_single_coalesced([output], [source], *values, **keywords)

    def reduce_scatter_single_coalesced(
        self, outputs: Tensors, inputs: Tensors, *values: Any, **keywords: Any
    ) -> Work:
        options = Options(values, keywords)
        pairs = [([source], target) for source, target in zip(inputs, outputs, strict=True)]
        call = _collectives.reduce_scatter, pairs, options.op
        return self._launch("reduce_scatter", inputs, outputs, options, *call)

    def broadcast(self, tensors: Tensors | Tensor, *values: Any, **keywords: Any) -> Work:
        tensor, options = _only(tensors), self._rooted(values, keywords)
        call = _collectives.broadcast, tensor, options.root
        return self._launch("broadcast", [tensor], [tensor], options, *call)

    def allgather(
        self, outputs: Any, inputs: Tensors | Tensor, *values: Any, **keywords: Any
    ) -> Work:
        source, targets = _only(inputs), _only_list(outputs)
        call = _collectives.allgather, [(source, targets)]
        return self._launch("all_gather", [source], targets, Options(values, keywords), *call)

    def all_gather_single(
        self, output: Tensor, source: Tensor, *values: Any, **keywords: Any
    ) -> Work:
        if opts := _blocking(values, keywords, AllgatherOptions):
            direct = _direct.allgather(source, output, self._size)
            if finished := self.run_direct(direct, opts, output):
                return finished
        return self.all_gather_single_coalesced([output], [source], *values, **keywords)

    def all_gather_single_coalesced(
        self, outputs: Tensors, inputs: Tensors, *values: Any, **keywords: Any
    ) -> Work:
        pairs = [(source, [target]) for source, target in zip(inputs, outputs, strict=True)]
        call = _collectives.allgather, pairs
        return self._launch("all_gather", inputs, outputs, Options(values, keywords), *call)

    def allgather_coalesced(
        self, output_lists: list[Tensors], inputs: Tensors, *values: Any, **keywords: Any
    ) -> Work:
        """output_lists[r][i] gets rank r's inputs[i]."""
        pairs = list(zip(inputs, zip(*output_lists, strict=True), strict=True))
        outputs = [tensor for tensors in output_lists for tensor in tensors]
        call = _collectives.allgather, pairs
        return self._launch("all_gather", inputs, outputs, Options(values, keywords), *call)

    def gather(self, outputs: Any, inputs: Tensors | Tensor, *values: Any, **keywords: Any) -> Work:
        source, targets = _only(inputs), _only_list(outputs)
        options = self._rooted(values, keywords)
        call = _collectives.gather, source, targets, options.root
        return self._launch("gather", [source], targets, options, *call)

    def gather_single(self, output: Tensor, source: Tensor, *values: Any, **keywords: Any) -> Work:
        options = self._rooted(values, keywords)
        call = _collectives.gather_single, source, output, options.root
        outputs = [output] if options.root == self._rank else []
        return self._launch("gather", [source], outputs, options, *call)

    def scatter(
        self, outputs: Tensors | Tensor, inputs: Any, *values: Any, **keywords: Any
    ) -> Work:
        sources, target = _only_list(inputs), _only(outputs)
        options = self._rooted(values, keywords)
        call = _collectives.scatter, sources, target, options.root
        return self._launch("scatter", sources, [target], options, *call)

    def all_to_all_single(
        self,
        output: Tensor,
        source: Tensor,
        output_split_sizes: list[int],
        input_split_sizes: list[int],
        *values: Any,
        **keywords: Any,
    ) -> Work:
        is_even = not output_split_sizes and not input_split_sizes
        if is_even and (opts := _blocking(values, keywords, AllToAllOptions)):
            direct = _direct.alltoall(source, output, self._size)
            if finished := self.run_direct(direct, opts, output):
                return finished
        call = _collectives.alltoall_single, source, input_split_sizes, output, output_split_sizes
        return self._launch("all_to_all", [source], [output], Options(values, keywords), *call)

    def alltoall(self, outputs: Tensors, inputs: Tensors, *values: Any, **keywords: Any) -> Work:
        call = _collectives.alltoall, inputs, outputs
        return self._launch("all_to_all", inputs, outputs, Options(values, keywords), *call)

    # The names that PyTorch 2.12 and earlier call.
    _allgather_base = all_gather_single
    allgather_into_tensor_coalesced = all_gather_single_coalesced
    gather_into_tensor = gather_single
    _reduce_scatter_base = reduce_scatter_single
    reduce_scatter_tensor_coalesced = reduce_scatter_single_coalesced
    alltoall_base = all_to_all_single

    def send(self, tensors: Tensors, peer: int, tag: int) -> Work:
        return self._transfer("send", _collectives.send, tensors, peer, tag)

    def recv(self, tensors: Tensors, peer: int, tag: int) -> Work:
        return self._transfer("recv", _collectives.recv, tensors, peer, tag)

    def recv_anysource(self, tensors: Tensors, tag: int) -> Work:
        return self._transfer("recvAnySource", _collectives.recv, tensors, sml.ANY_SOURCE, tag)

    def _transfer(
        self, event: str, move: Callable[..., None], tensors: Tensors, peer: int, tag: int
    ) -> Work:
        tensor = _only(tensors)
        call = move, tensor, sml.integer("The peer", peer), sml.integer("The tag", tag)
        options = Options((), {})
        return self._launch(event, [tensor], [tensor], options, *call, transfer=(move, peer, tag))

    def barrier(self, *values: Any, **keywords: Any) -> Work:
        """A blocking one returns once this rank's earlier collectives have their results."""
        options = Options(values, keywords)
        blocking, options.blocking = options.blocking, False
        work = self._launch("barrier", [], [], options, _collectives.barrier)
        if blocking:
            self._finish_barrier(work)
        return work

    def _finish_barrier(self, work: Work) -> None:
        request, limit = work.requests[0], work.timeout_ms / 1000
        earlier = self._member.collectives()
        # Earlier operations may still be moving, so only a timeout of the call's own is a deadline.
        if work.timeout_ms not in (-1, self._timeout_ms):
            try:
                if not request._settle(limit + _BARRIER_GRACE_SECONDS):
                    self._member.abort(f"a barrier timed out after {limit:g} s")
            except BaseException as interruption:
                self._member.abort_after(interruption)
                raise
        with backend_errors():
            self._member.complete(request)
        for collective in earlier:
            collective._settle()  # another thread may still be storing its result
        self._member.reap(every=True)
        if self._used_cuda:
            torch.cuda.current_stream().synchronize()

    def monitored_barrier(self, timeout: Any = None, wait_all_ranks: bool = False) -> None:
        """Rank 0 hears from every rank, so that it can name all the late ones.

        The errors begin with Gloo's words, which scripts look for.
        """
        timeout = getattr(timeout, "timeout", timeout)  # the dispatcher passes options
        if timeout is None or timeout < timedelta(0):
            timeout = self._timeout
        seconds = timeout.total_seconds()
        limit = timedelta(seconds=2 * seconds + _BARRIER_GRACE_SECONDS)  # rank 0 speaks first
        summary = (
            f"Rank {self._rank} successfully reached monitoredBarrier, but received errors while "
            f"waiting for send/recv from {'rank 0' if self._rank else 'the others'}"
        )
        try:
            if self._rank != 0:
                self._report(self.send, 0, limit)
            elif late := self._find_late_ranks(seconds, limit):
                ranks = ", ".join(map(str, late))
                who = f"Ranks {ranks}" if wait_all_ranks else f"Rank {late[0]}"
                summary = f"{who} failed to pass monitoredBarrier"
                summary = summary if seconds else "Rank 0 timed out in monitoredBarrier"
                self._member.abort(
                    f"monitored_barrier was not reached in {seconds:g} s by rank {ranks}"
                )
            self._finish_barrier(self.barrier(limit))
        except dist.DistBackendError as error:
            cause = str(error).removeprefix("sml: ")
            raise dist.DistBackendError(f"sml: {summary}. {cause}") from None

    def _report(self, move: Callable[..., Work], peer: int, limit: timedelta) -> Request:
        (request,) = move([torch.zeros(1, device="cpu")], peer, _MONITOR_TAG).requests
        request._set_timeout(milliseconds(limit))
        return request

    def _find_late_ranks(self, seconds: float, limit: timedelta) -> list[int]:
        deadline = time.monotonic() + seconds
        reports = {peer: self._report(self.recv, peer, limit) for peer in range(1, self._size)}
        return [
            peer
            for peer, report in reports.items()
            if not report._settle(deadline - time.monotonic())
        ]

    def start_coalescing(self, device: torch.device | None = None) -> None:
        self._coalesced = []

    def end_coalescing(self, device: torch.device | None = None) -> WorkList:
        works, self._coalesced = self._coalesced or [], None
        return WorkList(works)

    _start_coalescing = start_coalescing
    _end_coalescing = end_coalescing

    def abort(self) -> None:
        self._member.abort("the process group was aborted")
        self._member.close()

    def shutdown(self) -> None:
        """Waits for unfinished operations. A CUDA call's failure may be raised only here."""
        if (error := self._member.close()) and self._used_cuda:
            raise backend_error(error)

    def set_timeout(self, timeout: timedelta) -> None:
        """For calls made from now on."""
        self._timeout_ms = _client.timeout_ms(timeout.total_seconds())
        self._timeout = timeout

    def _get_sequence_number_for_group(self) -> int:
        """How many collectives this rank has called."""
        return self._sequence_number

    def _set_sequence_number_for_group(self) -> None:
        """Nothing to agree on: every rank counts from 0."""

    def getBackendName(self) -> str:  # noqa: N802
        return NAME


def _blocking(values: tuple[Any, ...], keywords: dict[str, Any], kind: Any) -> Any:
    """The options of a blocking call as torch.distributed makes it, or else None."""
    opts: Any = values[0] if len(values) == 1 and not keywords else None
    return opts if type(opts) is kind and not opts.asyncOp else None


def _only(tensors: Tensors | Tensor) -> Tensor:
    if type(tensors) is not list and isinstance(tensors, Tensor):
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
