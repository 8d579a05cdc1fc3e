# SPDX-License-Identifier: Apache-2.0
"""Turns calls on tensors into sml operations.

A side of a call is a list of tensors that lie end to end for sml; it is empty on a rank that does
not use it. One tensor in the right layout is used where it lies. Anything else is copied once,
through scratch space that the daemon uses in place.
"""

import errno
import functools
import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .. import _library as sml
from ._tensors import Coding, is_direct, moved, pack, plain, reduced, unpack
from ._work import Work

Side = Sequence[Tensor]

# From this size on, packing a list costs more than naming each of its tensors in an alltoallv.
LARGE_RUN_BYTES = 256 << 10


def allreduce(work: Work, tensors: Side, reduce_op: Any) -> None:
    for tensor in tensors:
        if tensor.is_sparse:
            _allreduce_sparse(work, tensor, reduce_op)
        else:
            side = [tensor]
            _reduce(work, sml.ALLREDUCE, side, side, tensor.numel(), reduce_op)


def reduce(work: Work, tensor: Tensor, reduce_op: Any, root: int) -> None:
    side = [tensor]
    _reduce(
        work, sml.REDUCE, side, side if work.rank == root else [], tensor.numel(), reduce_op, root
    )


def reduce_scatter(work: Work, pairs: Sequence[tuple[Side, Tensor]], reduce_op: Any) -> None:
    for sources, target in pairs:
        if _is_uneven(work, sources):
            _check_runs("output", [target], 1, sources[work.rank].numel())
            for root, source in enumerate(sources):
                targets = [target] if root == work.rank else []
                _reduce(work, sml.REDUCE, [source], targets, source.numel(), reduce_op, root)
        else:
            _check_runs("input", sources, work.size, target.numel())
            _reduce(work, sml.REDUCE_SCATTER, sources, [target], target.numel(), reduce_op)


def broadcast(work: Work, tensor: Tensor, root: int) -> None:
    side = [tensor]
    if work.rank != root:
        _move(work, sml.BROADCAST, [], side, tensor.numel(), root)
        return
    if not _is_direct(work, plain(tensor), tensor.dtype):  # a copy that is not written back
        side = [pack(side, work.scratch(tensor.numel(), tensor.dtype))]
    _move(work, sml.BROADCAST, side, side, tensor.numel(), root)


def allgather(work: Work, pairs: Sequence[tuple[Tensor, Side]]) -> None:
    for source, targets in pairs:
        if _is_uneven(work, targets):
            _check_runs("input", [source], 1, targets[work.rank].numel())
            counts = [source.numel()] * work.size
            _move_uneven(work, [source], counts, targets, _counts(targets), same_run=True)
        else:
            _check_runs("output", targets, work.size, source.numel())
            _move(work, sml.ALLGATHER, [source], targets, source.numel())


def gather_single(work: Work, source: Tensor, target: Tensor, root: int) -> None:
    targets = [target] if work.rank == root else []
    if targets:
        _check_runs("output", targets, work.size, source.numel())
    _move(work, sml.GATHER, [source], targets, source.numel(), root)


def gather(work: Work, source: Tensor, targets: Side, root: int) -> None:
    if work.rank == root:
        _check_runs("output", targets, work.size, source.numel())
    else:
        targets = []
    if source.nbytes < LARGE_RUN_BYTES:
        _move(work, sml.GATHER, [source], targets, source.numel(), root)
    else:
        _exchange(work, _only_at(work, root, source), _each_rank(work, targets, source))


def scatter(work: Work, sources: Side, target: Tensor, root: int) -> None:
    if work.rank == root:
        _check_runs("input", sources, work.size, target.numel())
    else:
        sources = []
    if target.nbytes < LARGE_RUN_BYTES:
        _move(work, sml.SCATTER, sources, [target], target.numel(), root)
    else:
        _exchange(work, _each_rank(work, sources, target), _only_at(work, root, target))


def alltoall_single(
    work: Work, source: Tensor, in_splits: Sequence[int], target: Tensor, out_splits: Sequence[int]
) -> None:
    # Always the uneven form: a rank cannot tell whether the others have passed splits.
    in_counts = _split_counts(work, "input", source, in_splits)
    out_counts = _split_counts(work, "output", target, out_splits)
    (source,), (target,) = (_checked(work, [t], source.dtype) for t in (source, target))
    if not (
        in_counts[work.rank] * source.itemsize >= LARGE_RUN_BYTES
        and source.is_contiguous()
        and target.is_contiguous()
        and _exchange_unpacked(work, _split(source, in_counts), _split(target, out_counts))
    ):
        _move_uneven(work, [source], in_counts, [target], out_counts)


def alltoall(work: Work, sources: Side, targets: Side) -> None:
    if len(sources) != work.size or len(targets) != work.size:
        raise ValueError(
            f"sml: all_to_all got {len(sources)} inputs and {len(targets)} outputs; it needs one "
            f"of each for each of the {work.size} ranks."
        )
    _exchange(work, sources, targets)


def send(work: Work, tensor: Tensor, peer: int, tag: int) -> None:
    _move(work, sml.SEND, [tensor], [], tensor.numel(), peer, tag)


def recv(work: Work, tensor: Tensor, peer: int, tag: int) -> None:
    coding = moved(tensor.dtype)
    call = sml.Call(0, sml.RECV, coding.dtype, root=peer, tag=tag)
    call.count = tensor.numel() * coding.scale
    source = call.ask_for_source()
    _post(work, call, coding, [], [tensor])
    work.requests[-1]._source = source


def barrier(work: Work) -> None:
    work.post(sml.Call(0, sml.BARRIER), None, None)


def _is_direct(work: Work, tensor: Tensor, holder: torch.dtype) -> bool:
    return (tensor.is_cpu or work.memory is work.device) and is_direct(tensor, holder)


def _counts(tensors: Side) -> list[int]:
    return [tensor.numel() for tensor in tensors]


def _only_at(work: Work, root: int, tensor: Tensor) -> Side:
    nothing = tensor.new_empty(0)
    return [tensor if rank == root else nothing for rank in range(work.size)]


def _each_rank(work: Work, tensors: Side, like: Tensor) -> Side:
    if tensors and len(tensors) != work.size:
        raise ValueError(f"sml: The list needs one tensor for each of the {work.size} ranks.")
    return tensors or [like.new_empty(0)] * work.size


def _split(tensor: Tensor, counts: list[int]) -> list[Tensor]:
    return list(torch.split(tensor.detach().view(-1), counts))


def _is_uneven(work: Work, tensors: Side) -> bool:
    return len(tensors) == work.size and len(set(_counts(tensors))) > 1


def _check_runs(what: str, tensors: Side, runs: int, count: int) -> None:
    counts = _counts(tensors)
    if counts != [runs * count] and counts != [count] * runs:
        raise ValueError(
            f"sml: The {what} has {' + '.join(map(str, counts)) or 'no'} elements; it needs "
            f"{runs} times {count}."
        )


def _split_counts(work: Work, what: str, tensor: Tensor, splits: Sequence[int]) -> list[int]:
    rows = tensor.shape[0] if tensor.dim() else 1
    lengths = list(splits) or [rows // work.size] * work.size
    if len(lengths) != work.size or sum(lengths) != rows or min(lengths) < 0:
        raise ValueError(
            f"sml: The {what}'s {rows} rows cannot be split among {work.size} ranks "
            f"{f'as {lengths}' if splits else 'equally'}."
        )
    row = math.prod(tensor.shape[1:])
    return [length * row for length in lengths]


def _reduce(
    work: Work,
    collective: int,
    sources: Side,
    targets: Side,
    count: int,
    reduce_op: Any,
    root: int = 0,
) -> None:
    coding = reduced(sources[0].dtype, reduce_op.op)
    if coding.premultiplies:
        factor = reduce_op.__getstate__()[1]
        sources = [source.detach().mul(factor).to(source.dtype) for source in sources]
    call = sml.Call(0, collective, coding.dtype, coding.op, coding.wire, root)
    call.count = count * coding.scale
    _post(work, call, coding, sources, targets)


def _move(
    work: Work,
    collective: int,
    sources: Side,
    targets: Side,
    count: int,
    root: int = 0,
    tag: int = 0,
) -> None:
    coding = moved((sources or targets)[0].dtype)
    call = sml.Call(0, collective, coding.dtype, 0, 0, root, tag)
    call.count = count * coding.scale
    _post(work, call, coding, sources, targets)


def _move_uneven(
    work: Work,
    sources: Side,
    in_counts: Sequence[int],
    targets: Side,
    out_counts: Sequence[int],
    same_run: bool = False,
) -> None:
    """same_run: every rank is sent the start of the sources."""
    coding = moved(sources[0].dtype)
    call = sml.Call(0, sml.ALLTOALLV, coding.dtype)
    call.in_counts = sml.sizes([count * coding.scale for count in in_counts])
    call.out_counts = sml.sizes([count * coding.scale for count in out_counts])
    if same_run:
        call.in_offsets = sml.sizes([0] * work.size)
    _post(work, call, coding, sources, list(targets))


def _exchange(work: Work, sources: Side, targets: Side) -> None:
    """One tensor to and from each rank."""
    dtype = sources[0].dtype
    sources, targets = _checked(work, sources, dtype), _checked(work, targets, dtype)
    if not _exchange_unpacked(work, list(sources), list(targets)):
        _move_uneven(work, sources, _counts(sources), targets, _counts(targets))


def _exchange_unpacked(work: Work, sources: list[Tensor], targets: list[Tensor]) -> bool:
    """Names each tensor where it lies, and copies this rank's own directly. False if it cannot."""
    dtype = sources[0].dtype
    if work.device.type != "cpu" or not all(
        is_direct(tensor, dtype) and tensor.data_ptr() % dtype.itemsize == 0
        for tensor in (*sources, *targets)
    ):
        return False
    own_source, own_target = sources[work.rank], targets[work.rank]
    sources[work.rank] = targets[work.rank] = own_source.new_empty(0)
    if (
        own_source.numel() != own_target.numel()
        or any(overlap(own_source, target) for target in targets)
        or any(overlap(own_target, other) for other in (own_source, *sources, *targets))
    ):
        return False
    coding = moved(dtype)
    call = sml.Call(0, sml.ALLTOALLV, coding.dtype)
    call.input, call.in_counts, call.in_offsets = _describe_runs(sources, coding)
    call.output, call.out_counts, call.out_offsets = _describe_runs(targets, coding)
    try:
        work.post(call, (sources, targets), None)
    except sml.Error as error:
        if error.errno == errno.EINVAL:  # runs overlap, or lie in different shared buffers
            return False
        raise
    unpack(own_source.view(-1), [own_target])
    return True


def overlap(a: Tensor, b: Tensor) -> bool:
    start = max(a.data_ptr(), b.data_ptr())
    return start < min(a.data_ptr() + a.nbytes, b.data_ptr() + b.nbytes)


def _describe_runs(tensors: Side, coding: Coding) -> tuple[int, Any, Any]:
    """The lowest address, and each tensor's count and offset from it in sml's elements."""
    base = min((tensor.data_ptr() for tensor in tensors if tensor.numel()), default=0)
    element = sml.DTYPE_BYTES[coding.dtype]
    offsets = [(tensor.data_ptr() - base) // element if tensor.numel() else 0 for tensor in tensors]
    return (
        base,
        sml.sizes([tensor.numel() * coding.scale for tensor in tensors]),
        sml.sizes(offsets),
    )


def _post(work: Work, call: sml.Call, coding: Coding, sources: Side, targets: Side) -> None:
    """The call is in place if sources and targets are the same list."""
    in_place = sources is targets
    dtype = (sources or targets)[0].dtype
    sources = _checked(work, sources, dtype)
    targets = sources if in_place else _checked(work, targets, dtype)
    source = target = finish = None
    if sources:
        source = sources[0]
        if len(sources) > 1 or not _is_direct(work, source, coding.holder):
            source = pack(sources, work.scratch(sum(_counts(sources)), coding.holder))
    if in_place:
        target = source
    elif targets:
        target = targets[0]
        if len(targets) > 1 or not _is_direct(work, target, coding.holder):
            target = work.scratch(sum(_counts(targets)), coding.holder)
        elif source is not None and _overlap_is_refused(work, call, source, target):
            source = pack([source], work.scratch(source.numel(), coding.holder))
    if source is not None:
        call.input = source.data_ptr()
    if target is not None:
        call.output = target.data_ptr()
        if target is not targets[0]:
            finish = functools.partial(unpack, target, targets)
    work.post(call, (source, target), finish)


def _checked(work: Work, tensors: Side, dtype: torch.dtype) -> Side:
    for tensor in tensors:
        if tensor.dtype is not dtype or tensor.device not in (work.device, work.memory):
            raise ValueError(
                f"sml: The tensors of one call must share a type and a device, but they are "
                f"{dtype} on {work.device} and {tensor.dtype} on {tensor.device}."
            )
    return [plain(tensor) for tensor in tensors]


def _overlap_is_refused(work: Work, call: sml.Call, source: Tensor, target: Tensor) -> bool:
    if not overlap(source, target):
        return False
    small, large = (source, target) if source.nbytes <= target.nbytes else (target, source)
    offset = small.data_ptr() - large.data_ptr()
    own_run = 0 if small.nbytes == large.nbytes else work.rank * small.nbytes
    return bool(call.collective == sml.ALLTOALLV or offset != own_run)


def _allreduce_sparse(work: Work, tensor: Tensor, reduce_op: Any) -> None:
    """Gathers every rank's entries. It blocks, since their number sizes the next step."""
    if reduce_op.op.name != "SUM":
        raise ValueError("sml: Sparse tensors take only ReduceOp.SUM.")
    own = tensor.detach().coalesce()
    lengths = torch.empty(work.size, dtype=torch.int64, device=work.device)
    allgather(work, [(lengths.new_tensor([own._nnz()]), [lengths])])
    work.member.complete(work.requests[-1])

    indices = [own.indices().new_empty(own.sparse_dim(), n) for n in lengths.tolist()]
    values = [own.values().new_empty(n, *own.values().shape[1:]) for n in lengths.tolist()]
    allgather(work, [(own.indices(), indices), (own.values(), values)])
    for request in work.requests:
        work.member.complete(request)
    total = torch.ops.aten._sparse_coo_tensor_unsafe(
        torch.cat(indices, 1), torch.cat(values), tensor.shape, dtype=own.dtype, device=own.device
    )
    with torch.no_grad():
        tensor.copy_(total.coalesce())
