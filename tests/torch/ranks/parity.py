# SPDX-License-Identifier: Apache-2.0
"""Every collective, type and operation gives what Gloo gives.

Values are small integers, which every type holds and combines exactly in any order. Gloo runs on
the CPU, in a wider type where it lacks the one under test.
"""

import contextlib
import itertools

import torch
import torch.distributed as dist
from torch.distributed import ReduceOp

from expect import raises
from world import with_sml_group

FLOATS = [torch.float32, torch.float64, torch.float16, torch.bfloat16]
INTEGERS = [torch.int8, torch.uint8, torch.int16, torch.int32, torch.int64]
COMPLEX = [torch.complex64, torch.complex128]
DTYPES = [*FLOATS, *INTEGERS, torch.bool, *COMPLEX]
ORDERING = [ReduceOp.PRODUCT, ReduceOp.MIN, ReduceOp.MAX]
BITWISE = [ReduceOp.BAND, ReduceOp.BOR, ReduceOp.BXOR]
SMALL, LARGE = (5, 3), (70_001, 5)  # the second spans several staging windows


@contextlib.contextmanager
def setting(device):
    with with_sml_group(device) as world:
        world.gloo = dist.new_group(backend="gloo")
        yield world


class Run:
    """One call on one backend: makes its tensors and passes its options."""

    def __init__(self, world, group, dtype, shape, *, held_as=None, strided=False, wait=True):
        self.rank, self.size, self.root = world.rank, world.size, world.size - 1
        self.on_gloo = group is not None
        self.dtype, self.shape = dtype, shape
        self._device = "cpu" if self.on_gloo else world.device
        self._group, self._held_as, self._strided, self._wait = group, held_as, strided, wait
        self._random = torch.Generator().manual_seed(world.rank)

    def new(self, runs=1, rows=None):
        shape = (runs * (self.shape[0] if rows is None else rows), *self.shape[1:], 2)
        low, high = (-3, 4) if self.dtype.is_signed else (0, 2 if self.dtype == torch.bool else 4)
        pairs = torch.randint(low, high, shape, generator=self._random, dtype=torch.int8)
        values = torch.view_as_complex(pairs.float()) if self.dtype.is_complex else pairs[..., 0]
        values = values.to(self.dtype).to(self._device, self._held_as).contiguous()
        return torch.stack([values, values], -1)[..., 0] if self._strided else values

    def each(self):
        return [self.new() for _ in range(self.size)]

    def __call__(self, function, *arguments, **options):
        work = function(*arguments, group=self._group, async_op=not self._wait, **options)
        if not self._wait:
            work.wait()

    def exchange(self, pairs):
        """pairs: (what to send, where to receive) for each rank. Gloo cannot send to itself."""
        works = []
        for peer, (source, target) in enumerate(pairs):
            if peer == self.rank:
                target.copy_(source)
            else:
                works.append(dist.isend(source, peer, self._group, tag=7))
                works.append(dist.irecv(target, peer, self._group, tag=7))
        for work in works:
            work.wait()


def all_reduce(run, op):
    run(dist.all_reduce, tensor := run.new(), op)
    return [tensor]


def all_reduce_coalesced(run, op):
    run(dist.all_reduce_coalesced, tensors := [run.new(), run.new(2)], op)
    return tensors


def reduce(run, op):
    run(dist.reduce, tensor := run.new(), run.root, op)
    return [tensor] if run.rank == run.root else []


def reduce_scatter(run, op):
    run(dist.reduce_scatter, output := run.new(), run.each(), op)
    return [output]


def reduce_scatter_tensor(run, op):
    run(dist.reduce_scatter_tensor, output := run.new(), run.new(run.size), op)
    return [output]


def broadcast(run):
    run(dist.broadcast, tensor := run.new(), run.root)
    return [tensor]


def all_gather(run):
    run(dist.all_gather, outputs := run.each(), tensor := run.new())
    return [*outputs, tensor]


def all_gather_into_tensor(run):
    run(dist.all_gather_into_tensor, output := run.new(run.size), run.new())
    return [output]


def all_gather_coalesced(run):
    outputs = [[run.new(), run.new(2)] for _ in range(run.size)]
    run(dist.all_gather_coalesced, outputs, [run.new(), run.new(2)])
    return list(itertools.chain(*outputs))


def gather(run):
    outputs = run.each() if run.rank == run.root else None
    run(dist.gather, run.new(), outputs, run.root)
    return outputs or []


def scatter(run):
    inputs = run.each() if run.rank == run.root else None
    run(dist.scatter, output := run.new(), inputs, run.root)
    return [output, *(inputs or [])]


def all_to_all_single(run):
    run(dist.all_to_all_single, output := run.new(run.size), run.new(run.size))
    return [output]


def uneven_rows(run):
    """How many rows this rank sends to each rank, and gets from it. Some get none."""
    peers = range(run.size)
    return (
        [(run.rank + 2 * peer) % 3 * run.shape[0] for peer in peers],
        [(peer + 2 * run.rank) % 3 * run.shape[0] for peer in peers],
    )


def all_to_all_single_uneven(run):
    sent, received = uneven_rows(run)
    output = run.new(rows=sum(received))
    run(dist.all_to_all_single, output, run.new(rows=sum(sent)), received, sent)
    return [output]


def all_to_all(run):
    inputs, outputs = ([run.new(rows=n) for n in rows] for rows in uneven_rows(run))
    if run.on_gloo:  # which takes only equal sizes
        run.exchange(zip(inputs, outputs, strict=True))
    else:
        run(dist.all_to_all, outputs, inputs)
    return outputs


def send_and_recv(run):
    run.exchange(zip(run.each(), outputs := run.each(), strict=True))
    return outputs


REDUCTIONS = [all_reduce, all_reduce_coalesced, reduce, reduce_scatter, reduce_scatter_tensor]
MOVES = [
    *(broadcast, all_gather, all_gather_into_tensor, all_gather_coalesced, gather, scatter),
    *(all_to_all_single, all_to_all_single_uneven, all_to_all, send_and_recv),
]


def operations(dtype):
    if dtype == torch.bool:
        return [ReduceOp.SUM, *ORDERING, *BITWISE]
    extra = [] if dtype.is_complex else ORDERING + (BITWISE if dtype in INTEGERS else [])
    return [ReduceOp.SUM, ReduceOp.AVG, *extra]


def gloo_results(world, case, dtype, shape, op):
    wider = {torch.int16: torch.int32, torch.bool: torch.uint8}.get(dtype)
    if dtype.is_complex:  # Gloo lacks them in several calls, so it gets the pairs of floats
        run = Run(world, world.gloo, dtype, shape)
        new = run.new
        run.new = lambda *sizes, **options: torch.view_as_real(new(*sizes, **options))
    else:
        run = Run(world, world.gloo, dtype, shape, held_as=wider)
    results = case(run) if op is None else case(run, ReduceOp.SUM if op == ReduceOp.AVG else op)
    if op == ReduceOp.AVG:
        rounding = "trunc" if dtype in INTEGERS else None
        results = [torch.div(total, world.size, rounding_mode=rounding) for total in results]
    return [torch.view_as_complex(r) if dtype.is_complex else r.to(dtype) for r in results]


def compare(world, case, dtype, shape, op=None):
    expected = gloo_results(world, case, dtype, shape, op)
    for options in ({}, {"strided": True, "wait": False}):
        run = Run(world, None, dtype, shape, **options)
        actual = [tensor.cpu() for tensor in (case(run) if op is None else case(run, op))]
        rounded = op == ReduceOp.AVG and dtype not in INTEGERS
        tolerance = 2 * torch.finfo(dtype).eps if rounded else 0
        label = f"{case.__name__} of {shape} {dtype}, {op}, {options}"
        torch.testing.assert_close(
            actual,
            expected,
            rtol=tolerance,
            atol=tolerance,
            msg=lambda difference, label=label: f"{label}: {difference}",
        )


def check_every_reduction(world):
    for case, dtype in itertools.product(REDUCTIONS, DTYPES):
        for op in operations(dtype):
            compare(world, case, dtype, SMALL, op)


def check_every_move(world):
    for case, dtype in itertools.product(MOVES, DTYPES):
        compare(world, case, dtype, SMALL)


def check_large_and_empty_tensors(world):
    for shape in (LARGE, (0, 3)):
        for case in REDUCTIONS:
            compare(world, case, torch.float32, shape, ReduceOp.SUM)
        for case in MOVES:
            compare(world, case, torch.float32, shape)


def check_random_floats_differ_only_by_rounding(world):
    values = torch.randn(100_000, generator=torch.Generator().manual_seed(world.rank))
    ours = values.to(world.device, copy=True)
    dist.all_reduce(ours)
    dist.all_reduce(values, group=world.gloo)
    torch.testing.assert_close(ours.cpu(), values, rtol=0, atol=2e-6)
    dist.broadcast(first := ours.cpu().clone(), 0, world.gloo)
    assert torch.equal(ours.cpu(), first)


def check_sparse_sum(world):
    dense = torch.zeros(6, 3)
    dense[: 2 * world.rank] = world.rank  # rank 0 has no entries
    ours, theirs = dense.to_sparse(1).to(world.device), dense.to_sparse(1)
    dist.all_reduce(ours)
    dist.all_reduce(theirs, group=world.gloo)
    assert torch.equal(ours.to_dense().cpu(), theirs.to_dense())


def check_undefined_operations_are_refused(world):
    for dtype, op in itertools.product(DTYPES, [ReduceOp.AVG, *ORDERING, *BITWISE]):
        if op not in operations(dtype):
            with raises(ValueError, "is not defined for|does not support"):
                dist.all_reduce(world.full(1, dtype=dtype), op)
    world.assert_works()
