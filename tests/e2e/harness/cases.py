# SPDX-License-Identifier: Apache-2.0
"""Collective calls described as data, run by real ranks and compared bit for bit with NumPy."""

import itertools
import zlib
from dataclasses import dataclass

import numpy as np

from . import reference
from .binding import Dtype, Op, Wire
from .ranks import RankJob

REDUCING = ("allreduce", "reduce", "reduce_scatter")
MOVING = ("broadcast", "allgather", "gather", "scatter", "alltoall", "alltoallv")
COLLECTIVES = REDUCING + MOVING
ROOTED = ("reduce", "broadcast", "gather", "scatter")

# Whether a rank's input and output are in the heap.
MEMORIES = {
    "heap": lambda rank: (True, True),
    "malloc": lambda rank: (False, False),
    "mixed": lambda rank: [(True, True), (False, False), (True, False), (False, True)][rank % 4],
}

GUARD_BYTES = 128
GUARD = 0xA5
ZERO_RUN = 10_007  # elements: several blocks, and no multiple of one


@dataclass(frozen=True)
class Case:
    collective: str = "allreduce"
    count: int = 1
    dtype: Dtype = Dtype.F32
    op: Op = Op.SUM
    root: int = 0  # modulo the group's size
    memory: str = "heap"
    in_place: bool = False
    misaligned: bool = False  # buffers start at odd elements, which differ by rank
    zeros: str | None = None  # long runs, at the "same" places on each rank or at its "own"
    gradients: bool = False  # floats that can be packed
    seed: int = 0

    def pair_count(self, source, target):
        """Elements that go from one rank to another. Some pairs of an alltoallv have none."""
        if self.collective != "alltoallv":
            return self.count
        return self.count * ((3 * source + 5 * target + self.seed + 1) % 4) // 2

    def input_of(self, rank, size):
        """None on a rank that has none."""
        if self.collective in ("broadcast", "scatter") and rank != self.root % size:
            return None
        count = self.count
        if self.collective in ("reduce_scatter", "scatter", "alltoall", "alltoallv"):
            count = sum(self.pair_count(rank, target) for target in range(size))
        make = reference.gradient_array if self.gradients else reference.random_array
        array = make([zlib.crc32(repr(self).encode()), rank], count, self.dtype)
        if self.zeros:
            run = np.arange(count) // ZERO_RUN + (rank if self.zeros == "own" else 0)
            array[run % 4 != 1] = 0
            if self.dtype in reference.FLOATS:  # these look like zero to a careless test
                reference.bits_of(array)[run % 8 == 3] = 1 << 8 * array.itemsize - 1
        return array

    def output_count(self, rank, size):
        """None on a rank that has no output."""
        if self.collective in ("reduce", "gather") and rank != self.root % size:
            return None
        if self.collective in ("allgather", "gather", "alltoall", "alltoallv"):
            return sum(self.pair_count(source, rank) for source in range(size))
        return self.count

    def expected(self, placement, wire):
        """Each rank's output, or None."""
        size = len(placement)
        inputs = [self.input_of(rank, size) for rank in range(size)]
        if self.collective in REDUCING:
            # The int8 wire's runs start anew in each rank's part.
            parts = size if self.collective == "reduce_scatter" else 1
            whole = np.concatenate(
                [
                    reference.reduce(part, placement, self.dtype, self.op, wire)
                    for part in zip(*(np.split(each, parts) for each in inputs), strict=True)
                ]
            )
        elif self.collective in ("broadcast", "scatter"):
            whole = inputs[self.root % size]
        else:
            whole = np.concatenate(inputs)

        def run_for(target, source, array):
            start = sum(self.pair_count(source, earlier) for earlier in range(target))
            return array[start : start + self.pair_count(source, target)]

        def output(rank):
            if self.output_count(rank, size) is None:
                return None
            if self.collective in ("alltoall", "alltoallv"):
                return np.concatenate([run_for(rank, *pair) for pair in enumerate(inputs)])
            if self.collective in ("reduce_scatter", "scatter"):
                return run_for(rank, 0, whole)
            return whole

        return [output(rank) for rank in range(size)]


def varied(calls):
    """Cases from dicts of fields, which take turns at each kind of buffer and root."""
    buffers = itertools.cycle(itertools.product(MEMORIES, [False, True], [False, True]))
    return [
        Case(
            **call,
            root=index,
            seed=index,
            memory=memory,
            in_place=in_place and call["collective"] != "alltoallv",
            misaligned=misaligned,
        )
        for index, (call, (memory, in_place, misaligned)) in enumerate(
            zip(calls, buffers, strict=False)
        )
    ]


def every_reduction(count, collectives=("allreduce",)):
    pairs = itertools.product(collectives, reference.REDUCTIONS)
    return varied(
        {"collective": collective, "dtype": dtype, "op": op, "count": count + index}
        for index, (collective, (dtype, op)) in enumerate(pairs)
    )


def every_collective(*counts):
    pairs = itertools.product(counts, COLLECTIVES)
    return varied(
        {"collective": collective, "count": count, "dtype": dtype}
        for (count, collective), dtype in zip(pairs, itertools.cycle(Dtype))
    )


def packable(count, dtypes=(Dtype.F32, Dtype.BF16, Dtype.F16), collectives=COLLECTIVES):
    return varied(
        {"collective": collective, "dtype": dtype, "count": count, "gradients": True}
        for collective, dtype in itertools.product(collectives, dtypes)
    )


class GuardedBuffer:
    """An array between bytes that nothing may write."""

    def __init__(self, client, count, storage, *, heap, skew=0):
        self._client = client if heap else None
        item = np.dtype(storage).itemsize
        self._start = GUARD_BYTES + skew * item
        self._end = self._start + count * item
        total = self._end + GUARD_BYTES
        self._bytes = client.alloc(total) if heap else np.empty(total, np.uint8)
        self._bytes[:] = GUARD
        self.array = self._bytes[self._start : self._end].view(storage)

    def release(self):
        assert (self._bytes[: self._start] == GUARD).all(), "bytes before a buffer were written"
        assert (self._bytes[self._end :] == GUARD).all(), "bytes after a buffer were written"
        if self._client:
            self._client.free(self._bytes)


class Call:
    """One rank's part in a case."""

    def __init__(self, client, group, case):
        self._case = case
        self._group = group
        rank = group.rank
        data = case.input_of(rank, group.size)
        counts = [None if data is None else data.size, case.output_count(rank, group.size)]
        heaps = MEMORIES[case.memory](rank)

        def allocate(count, side):
            skew = 1 + 2 * (rank + side) if case.misaligned else 0
            storage = reference.STORAGE[case.dtype]
            return GuardedBuffer(client, count, storage, heap=heaps[side], skew=skew)

        if case.in_place and None not in counts:
            self._buffers = [allocate(max(counts), 0)]
            whole = self._buffers[0].array
            self._in, self._out = (
                whole if count == whole.size else whole[rank * count : (rank + 1) * count]
                for count in counts
            )
        else:
            pair = [None if n is None else allocate(n, side) for side, n in enumerate(counts)]
            self._buffers = [buffer for buffer in pair if buffer]
            self._in, self._out = (buffer and buffer.array for buffer in pair)
        if data is not None:
            self._in[:] = data
        self._constant_input = None if case.in_place else data

    @property
    def arguments(self):
        case, rank, size = self._case, self._group.rank, self._group.size
        if case.collective == "alltoallv":
            sent = [case.pair_count(rank, other) for other in range(size)]
            received = [case.pair_count(other, rank) for other in range(size)]
            return ["alltoallv", self._in, sent, None, self._out, received, None, case.dtype]
        return [
            *(case.collective, self._in, self._out, case.count, case.dtype),
            *([case.op] if case.collective in REDUCING else []),
            *([case.root % size] if case.collective in ROOTED else []),
        ]

    def finish(self):
        """Returns the output."""
        try:
            if self._constant_input is not None:
                assert self._in.tobytes() == self._constant_input.tobytes(), "the input was written"
            output = None if self._out is None else self._out.copy()
            for buffer in self._buffers:
                buffer.release()
        except AssertionError as error:
            raise AssertionError(f"{error}: {self._case}") from None
        return output


def run_cases(client, group, cases, in_flight=1):
    """Returns this rank's outputs. With one in flight, the calls are the blocking ones."""
    outputs = []
    for first in range(0, len(cases), in_flight):
        print("running", cases[first])  # shown if the job fails or hangs
        calls = [Call(client, group, case) for case in cases[first : first + in_flight]]
        if in_flight == 1:
            group.run(*calls[0].arguments)
        else:
            for request in reversed([group.start(*call.arguments) for call in calls]):
                request.wait()
        outputs += [call.finish() for call in calls]
    return outputs


def assert_outputs(cases, outputs_by_rank, placement, wire=Wire.EXACT):
    for index, case in enumerate(cases):
        for rank, expected in enumerate(case.expected(placement, wire)):
            actual = outputs_by_rank[rank][index]
            if expected is None:
                continue
            wrong = np.flatnonzero(reference.bits_of(actual) != reference.bits_of(expected))
            assert wrong.size == 0, (
                f"{case}: rank {rank} has {wrong.size} wrong elements in {wrong[0]}..{wrong[-1]}; "
                f"the first is {actual[wrong[0]]!r} instead of {expected[wrong[0]]!r}"
            )


def _rank_main(rank, cases, in_flight, opts):
    group = rank.client.join(**opts)
    rank.pause("joined")
    return run_cases(rank.client, group, cases, in_flight)


class CaseJob:
    """Joins a group, and runs the cases when told. opts are fields of struct sml_group_opts."""

    def __init__(self, cluster, cases, *, placement=None, in_flight=1, **opts):
        self._cases = cases
        self._placement = placement or cluster.placement
        self._wire = opts.get("wire", Wire.EXACT)
        self._job = RankJob(cluster, _rank_main, cases, in_flight, opts, placement=placement)
        self._job.wait_for("joined")

    def start(self):
        self._job.resume("joined")

    def outputs(self):
        """Each rank's, unchecked."""
        self.start()
        outputs = self._job.results()
        self._job.job.close()
        return outputs

    def check(self):
        assert_outputs(self._cases, self.outputs(), self._placement, self._wire)


def check_cases(cluster, cases, **options):
    CaseJob(cluster, cases, **options).check()
