# SPDX-License-Identifier: Apache-2.0
"""The NumPy and buffer-protocol API, which needs no PyTorch."""

import array
import contextlib
import errno
import gc
import itertools
import math
import os
import select
import sys
import threading

import ml_dtypes
import numpy as np

import smlclient
from expect import LIMIT_SECONDS, interrupted, is_shared, raises

DTYPES = ["float32", "float64", "float16", "int8", "uint8", "int32", "int64"]
UNUSUAL = [ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn, "datetime64[s]"]
OPS = {"sum": np.add, "prod": np.multiply, "min": np.minimum, "max": np.maximum}
BITWISE = {"and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor}


@contextlib.contextmanager
def setting(_device):
    with smlclient.connect() as client, client.join() as group, client.join() as spare:
        group.client, group.spare = client, spare
        yield group
        spare.barrier()
    assert "torch" not in sys.modules


def inputs(group, dtype="float32", count=1001):
    """Every rank's input, in a row each."""
    return np.random.default_rng(0).integers(0, 4, (group.size, count)).astype(dtype)


def assert_works(group):
    group.allreduce(ones := np.ones(3))
    assert ones.tolist() == [group.size] * 3


def check_reductions(group):
    for dtype, (op, combine) in itertools.product(DTYPES, (OPS | BITWISE).items()):
        if op in BITWISE and "float" in dtype:
            continue
        rows = inputs(group, dtype, 7 * group.size)
        expected = combine.reduce(rows, dtype=dtype)
        group.allreduce(rows[group.rank], out := np.empty_like(expected), op=op)
        assert np.array_equal(out, expected)
        group.reduce_scatter(rows[group.rank], out := np.empty(7, dtype), op=op)
        assert np.array_equal(out, expected.reshape(-1, 7)[group.rank])
        group.reduce(own := rows[group.rank].copy(), root=1, op=op)
        assert np.array_equal(own, expected if group.rank == 1 else rows[group.rank])


def check_bf16(group):
    bits = np.full(5, 0x3F80, np.uint16)  # 1.0
    group.allreduce(bits, dtype="bf16")
    assert (bits.astype(np.uint32) << 16).view(np.float32).tolist() == [group.size] * 5
    group.allreduce(fine := np.full(100_000, 1 + 2**-12, np.float32), op="avg", wire="bf16")
    assert (fine == 1).all()


def check_the_int8_wire(group):
    values = np.array([126, 0.4, -5.6, np.inf], np.float32)  # the scale is 1 for each rank
    group.allreduce(values, op="avg", wire="int8")
    assert values.tolist() == [126, 0, -6, np.inf]


def check_types_that_the_buffer_protocol_lacks(group):
    rows = inputs(group, ml_dtypes.bfloat16, 3 * group.size)
    total = rows.astype("float32").sum(0)
    group.allreduce(own := rows[group.rank].copy())
    assert np.array_equal(own, total)
    group.reduce_scatter(rows[group.rank], out := group.client.empty(3, ml_dtypes.bfloat16))
    assert np.array_equal(out, total.reshape(-1, 3)[group.rank])
    group.allreduce(scalar := np.array(group.rank, ml_dtypes.bfloat16), op="max")
    assert scalar == group.size - 1
    with raises(TypeError, "'bfloat16', but out has"):
        group.allreduce(own, own.astype("float16"))
    with raises(ValueError, "not contiguous"):
        group.allreduce(own[::2])
    for dtype in (ml_dtypes.float8_e4m3fn, "datetime64[s]"):
        with raises(TypeError, "cannot be reduced"):
            group.allreduce(np.zeros(4, dtype))


def check_a_read_only_root_broadcasts_its_own_type(group):
    for dtype in ("float32", ml_dtypes.bfloat16):
        data = np.full(5, group.rank + 1, dtype)
        data.flags.writeable = group.rank != 0
        group.broadcast(data)
        assert (data == 1).all()


def check_moves_of_any_type(group):
    rank, size = group.rank, group.size
    for dtype in ("float32", "int16", "bool", "complex128", ">f4", "S3", *UNUSUAL):
        rows = inputs(group, dtype, 5 * size)
        group.broadcast(out := rows[rank].copy(), root=1)
        assert np.array_equal(out, rows[1])
        group.allgather(rows[rank], out := np.zeros_like(rows))
        assert np.array_equal(out, rows)
        group.gather(rows[rank], out := np.zeros_like(rows) if rank == 1 else None, root=1)
        assert rank != 1 or np.array_equal(out, rows)
        group.scatter(rows if rank == 1 else None, out := np.zeros_like(rows[0]), root=1)
        assert np.array_equal(out, rows[rank])
        group.alltoall(out)
        assert np.array_equal(out, rows[:, 5 * rank : 5 * rank + 5].ravel())
        out = np.zeros(size * (size - 1) // 2, dtype)  # rank r sends r elements to each rank
        group.alltoallv(np.tile(rows[rank, :rank], size), [rank] * size, out, range(size))
        assert np.array_equal(out, np.concatenate([rows[r, :r] for r in range(size)]))


def check_plain_buffers_and_shorter_messages(group):
    group.allreduce(numbers := array.array("d", [1, 2]))
    assert list(numbers) == [group.size, 2 * group.size]
    group.broadcast(text := b"hello" if group.rank == 0 else bytearray(5))
    assert text == b"hello"
    group.allreduce(np.empty(0))

    sent = group.send(np.arange(3, dtype="int16"), (group.rank + 1) % group.size, wait=False)
    request = group.recv(out := np.full(5, -1, "int16"), (group.rank - 1) % group.size)
    assert (request.received, out.tolist()) == (3, [0, 1, 2, -1, -1])
    assert sent.wait()


def check_a_receive_from_any_source(group):
    if group.rank != 0:
        group.send(np.full(group.rank, group.rank), 0, tag=5)
        return
    outs = [np.zeros(group.size, int) for _ in range(1, group.size)]
    requests = [group.recv(out, tag=5) for out in outs]
    assert sorted(request.source for request in requests) == list(range(1, group.size))
    for request, out in zip(requests, outs, strict=True):
        assert request.source == request.received == out[0]


def check_requests_and_the_descriptor(group):
    data = np.ones(1 << 20, np.float32)
    if group.rank != 0:
        group.spare.barrier()
        group.allreduce(data)
        return
    descriptor = group.fileno()
    request = group.allreduce(data, wait=False)
    assert not request.test()
    assert not request.wait(0.05)
    with interrupted():
        request.wait()
    waiters = [threading.Thread(target=request.wait) for _ in range(3)]
    for waiter in waiters:
        waiter.start()
    group.spare.barrier()
    assert select.select([descriptor], [], [], LIMIT_SECONDS)[0]
    for waiter in waiters:
        waiter.join()
    assert request.test()
    assert (data == group.size).all()


def check_a_request_keeps_its_buffers(group):
    data = bytearray(1000)
    if group.rank == 0:
        request = group.allreduce(data, wait=False)
        with raises(BufferError):
            data.clear()
    group.spare.barrier()
    (request if group.rank == 0 else group.allreduce(data)).wait()
    data.clear()


def check_shared_arrays_outlive_their_client_and_are_freed(group):
    shared = group.client.empty((2, 1000), "int64")
    assert is_shared(shared.ctypes.data)
    shared[:] = 1
    group.allreduce(shared)
    assert (shared == group.size).all()
    assert len({group.client.empty(1 << 18).ctypes.data for _ in range(20)}) < 5
    assert group.client.empty((0, 3)).shape == (0, 3)

    with smlclient.connect(os.environ["SML_SOCKET"]) as client:
        row = client.empty((2, 1000))[1]
    address, row[:] = row.ctypes.data, 5
    assert is_shared(address)
    with raises(smlclient.Error, "closed"):
        client.alloc(1)
    del row
    gc.collect()
    assert not is_shared(address)


def check_tokens(group):
    token = bytearray(group.client.create_token().encode().ljust(128))
    group.broadcast(token, root=1)
    rank = group.size - 1 - group.rank
    options = {"rank": rank, "size": group.size, "timeout": math.inf}
    with group.client.join(token=token.decode().strip(), **options) as joined:
        assert (joined.rank, joined.hosts) == (rank, group.hosts)
        assert_works(joined)


def check_split(group):
    with group.split(group.rank % 2, key=-group.rank) as half:
        half.allgather(np.array([group.rank]), members := np.empty(half.size, int))
        assert members.tolist() == list(range(group.rank % 2, group.size, 2))[::-1]
    rest = group.split(None if group.rank == 0 else 0)
    assert rest is None if group.rank == 0 else rest.size == group.size - 1


def check_abort_and_shrink(group):
    group.spare.barrier()
    if group.rank == 0:
        group.abort("out of coffee")
        return
    try:
        group.barrier()
    except smlclient.Error as error:
        assert error.errno == errno.ECANCELED
    with raises(smlclient.Error, "out of coffee"):
        group.check()
    with group.shrink(exclude=[0]) as survivors:
        assert (survivors.rank, survivors.size) == (group.rank - 1, group.size - 1)
        assert_works(survivors)


def check_ctrl_c_interrupts_a_join_and_a_split(group):
    group.spare.barrier()
    if group.rank == 0:
        with interrupted():
            group.client.join(token=group.client.create_token(), rank=0, size=2)
        with interrupted():
            group.split(0)


def check_close_raises_a_failure_that_nobody_waited_for(group):
    if group.rank != 0:
        group.barrier(wait=False)
    group.spare.barrier()
    if group.rank == 0:
        group.abort("unnoticed")
    else:
        with raises(smlclient.Error, "unnoticed"):
            group.close()


def check_a_forked_child_cannot_harm_the_parent(group):
    shared = group.client.empty(4)
    if (child := os.fork()) == 0:
        status = 1
        try:
            for call in (group.barrier, group.client.create_token):
                with raises(smlclient.Error, "fork"):
                    call()
            del shared
            group.client.close()
            status = 0
        finally:
            os._exit(status)
    assert os.waitpid(child, 0)[1] == 0
    assert_works(group)


def check_bad_arguments_leave_the_group_working(group):
    data = np.ones(6, np.float32)
    for kind, pattern, call in [
        (ValueError, "not contiguous", lambda: group.allreduce(data[::2])),
        (ValueError, "read-only", lambda: group.allreduce(b"1234")),
        (ValueError, "equal runs", lambda: group.allgather(data, data.copy())),
        (ValueError, "op is 'mean'", lambda: group.allreduce(data, op="mean")),
        (ValueError, "not whole f64", lambda: group.allreduce(data[:1], dtype="f64")),
        (ValueError, "root is 99", lambda: group.broadcast(data, root=99)),
        (ValueError, "32 bits", lambda: group.send(data, 2**32 + 1)),
        (ValueError, "at most", lambda: group.alltoallv(data, [9] * group.size, data, [])),
        (ValueError, "Give both", lambda: group.client.join(rank=1)),
        (ValueError, "positive", lambda: group.client.join(timeout=0)),
        (ValueError, "too long", lambda: group.client.join(token="x" * 200)),
        (ValueError, "Cannot allocate", lambda: group.client.alloc(-1)),
        (TypeError, "format 'f'", lambda: group.allreduce(data, data.astype("int32"))),
        (TypeError, "cannot be reduced", lambda: group.allreduce(data.astype(">f4"))),
        (TypeError, "Python objects", lambda: group.broadcast(np.array([None]))),
        (TypeError, "bytes-like", lambda: group.allreduce([1.0])),
        (smlclient.Error, "", lambda: group.allreduce(data, op="xor")),
        (smlclient.Error, "", lambda: group.client.alloc(1 << 60)),
        (smlclient.Error, "/nonexistent", lambda: smlclient.connect("/nonexistent")),
    ]:
        with raises(kind, pattern):
            call()
    assert_works(group)
    group.close()
    with raises(smlclient.Error, "closed"):
        group.barrier()
