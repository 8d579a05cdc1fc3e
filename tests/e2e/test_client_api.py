# SPDX-License-Identifier: Apache-2.0
"""The library's own promises: arguments, memory, requests, threads and fork()."""

import contextlib
import errno
import os
import re
import select
import signal
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from ctypes import byref, c_size_t
from pathlib import Path

import numpy as np
import pytest

from harness import BUILD
from harness.binding import Client, Dtype, Op, call, error_of
from harness.clusters import checked_cluster, eventually
from harness.ranks import RankJob, run_ranks

MIB = 1 << 20


@pytest.fixture(scope="module")
def cluster():
    with checked_cluster(hosts=2) as running:
        yield running


def start_sum(group, data):
    return group.start("allreduce", data, data, len(data), Dtype.I32, Op.SUM)


def sum_of_ones(group, count=1):
    data = np.ones(count, np.int32)
    group.run("allreduce", data, data, count, Dtype.I32, Op.SUM)
    assert (data == data[0]).all()
    return data[0]


def test_the_example_prints_the_sum(cluster):
    outputs = cluster.run([BUILD / "examples" / "hello"]).outputs
    assert outputs == [f"rank {rank} of 2: the sum is 3\n" for rank in range(2)]


def connect_to_nothing(rank, folder):
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as stale:
        stale.bind(str(folder / "stale"))
    for name in ("missing", "stale"):
        error = error_of(Client, folder / name)
        assert error.code == errno.ECONNREFUSED
        assert str(folder / name) in error.text
    assert error_of(Client, "/" + "x" * 200).code == errno.EINVAL


def test_a_missing_daemon_is_named(cluster):
    run_ranks(cluster, connect_to_nothing, cluster.directory, placement=[0])


def pass_bad_arguments(rank):
    group, data, heap = rank.group, np.ones(64, np.int32), rank.client.alloc(64, np.int32)
    freed = rank.client.alloc(64, np.int32)
    rank.client.free(freed)
    i32 = Dtype.I32
    for cause, *arguments in (
        ("in is NULL", "allreduce", None, data, 1, i32, Op.SUM),
        ("out is NULL", "allgather", data, None, 1, i32),
        ("sml_dtype", "allreduce", data, data, 1, 256, Op.SUM),
        ("sml_op", "allreduce", data, data, 1, i32, -1),
        ("integer type", "allreduce", data, data, 1, Dtype.F32, Op.XOR),
        ("1 TiB", "allreduce", data, data, -1, i32, Op.SUM),
        ("not a rank", "broadcast", data, data, 1, i32, 2),
        ("not a rank", "send", data, 1, i32, -1, 0),
        ("overlap", "allreduce", data, data[1:], 8, i32, Op.SUM),
        ("overlap", "allgather", data[3:], data, 8, i32),
        ("past the end", "allreduce", heap[1:], data, 64, i32, Op.SUM),
        ("freed", "allreduce", data, freed, 1, i32, Op.SUM),
        ("counts", "alltoallv", data, None, None, heap, [1, 1], None, i32),
        ("own entry", "alltoallv", data, [1, 1], None, heap, [2, 2], None, i32),
        ("overlaps", "alltoallv", data, [2, 2], None, heap, [2, 2], [0, 1], i32),
        ("overlaps", "alltoallv", data, [2, 2], None, data[3:], [2, 2], None, i32),
        ("offset", "alltoallv", data, [2, 2], [0, 2**63], heap, [2, 2], None, i32),
    ):
        error = error_of(group.run, *arguments)
        assert (error.code, cause in error.text) == (errno.EINVAL, True), error.text
    for arguments in (
        ("barrier", None, None),
        ("post", group.handle, None, None),
        ("wait", None, 0),
        ("alloc", None, 1, byref(c_size_t())),
        ("alloc", rank.client.handle, 1, None),
        ("free", rank.client.handle, data),
        ("free", rank.client.handle, heap[1:]),
        ("free", rank.client.handle, freed),
        ("group_join", rank.client.handle, None, None),
        ("group_leave", None),
        ("token_create", rank.client.handle, None),
    ):
        assert error_of(call, *arguments).code == errno.EINVAL, arguments
    return sum_of_ones(group)


def test_bad_arguments_are_named_and_harm_nothing(cluster):
    assert run_ranks(cluster, pass_bad_arguments) == [2, 2]


def share_the_first_row(rank, count):
    for data in (np.zeros(2 * count, np.int32), rank.client.alloc(2 * count, np.int32)):
        data[:count] = np.arange(count) + rank.index
        rank.group.run("allgather", data, data, count, Dtype.I32)
        assert np.array_equal(data, np.r_[:count, 1 : count + 1])
        rank.group.run("reduce_scatter", data, data, count, Dtype.I32, Op.SUM)
        assert np.array_equal(data[:count], 2 * (np.arange(count) + rank.index))


def test_equal_pointers_of_unequal_buffers_mean_what_they_say(cluster):
    run_ranks(cluster, share_the_first_row, 2 * MIB + 1)


def fill_the_heap(rank):
    def resident_mib():
        return int(re.search(r"RssShmem:\s*(\d+)", Path("/proc/self/status").read_text())[1]) >> 10

    for size in (1 << 62, 1 << 36, 300 * MIB):
        error = error_of(rank.client.alloc, size)
        assert error.code == errno.ENOMEM
        assert "heap" in error.text
    for _ in range(3):
        buffers = [rank.client.alloc(100 * MIB) for _ in range(2)]
        assert resident_mib() >= 200
        assert error_of(rank.client.alloc, 100 * MIB).code == errno.ENOMEM
        for buffer in buffers:
            rank.client.free(buffer)
        assert resident_mib() < 70
    small = [rank.client.alloc(size % 200) for size in range(20_000)]
    addresses = {buffer.ctypes.data for buffer in small}
    assert len(addresses) == len(small)
    assert all(address % 64 == 0 for address in addresses)
    return sum_of_ones(rank.group, MIB)


def test_a_full_heap_is_an_error_and_freed_memory_returns(make_cluster):
    cluster = make_cluster(hosts=1, settings={"limits.heap_mib_per_client": 256})
    assert run_ranks(cluster, fill_the_heap) == [1]


def free_while_in_use(rank):
    data = rank.client.alloc(4, np.int32)
    if rank.index == 0:
        request = start_sum(rank.group, data)
        assert not request.wait(0)
        assert not request.wait(20)
        assert error_of(rank.client.free, data).code == errno.EBUSY
        rank.group.run("send", None, 0, Dtype.U8, 1, 0)
    else:
        rank.group.run("recv", None, 0, Dtype.U8, 0, 0, None)
        request = start_sum(rank.group, data)
    rank.group.leave()
    rank.client.free(data)
    assert request.wait(0)


def test_a_busy_buffer_is_kept_and_a_request_outlives_its_group(cluster):
    run_ranks(cluster, free_while_in_use)


def sum_beyond_2_to_the_31(rank):
    count = 2**31 + 4097
    data = np.zeros(count, np.uint8) if rank.index else rank.client.alloc(count)
    places = np.r_[0:count:1_000_003, 2**31 - 1, 2**31, count - 1]
    data[places] = places % 100 + 1
    rank.group.run("allreduce", data, data, count, Dtype.U8, Op.SUM)
    assert np.array_equal(data[places], 2 * (places % 100 + 1))
    assert np.count_nonzero(data) == len(places)


def test_a_staged_count_beyond_2_to_the_31(cluster):
    run_ranks(cluster, sum_beyond_2_to_the_31, placement=[0, 0])


def keep_thousands_in_flight(rank, calls):
    group, peer = rank.group, 1 - rank.index
    arrays = [
        rank.client.alloc(size, np.int32) if index % 3 == 0 else np.empty(size, np.int32)
        for index in range(calls)
        for size in [400_000 if index % 500 == 1 else index % 700]
    ]
    for index, array in enumerate(arrays):
        array[:] = index
    sent, received = np.arange(calls, dtype=np.int32), np.zeros(calls, np.int32)
    requests = [start_sum(group, array) for array in arrays]
    requests += [group.start("send", sent[i:], 1, Dtype.I32, peer, 7) for i in range(calls)]
    requests += [
        group.start("recv", received[i:], 1, Dtype.I32, peer, 7, None) for i in range(calls)
    ]
    assert all(request.wait() for request in reversed(requests))
    assert all((array == 2 * index).all() for index, array in enumerate(arrays))
    assert np.array_equal(received, sent)


def test_thousands_of_operations_in_flight(cluster):
    run_ranks(cluster, keep_thousands_in_flight, 3000)


def post_in_opposite_orders(rank):
    groups = [rank.group, rank.client.join()]
    arrays = [np.full(4 * MIB, index + 1, np.int32) for index in range(2)]
    order = (rank.index, 1 - rank.index)
    requests = [start_sum(groups[index], arrays[index]) for index in order]
    # Nobody waits, so only the library's threads can move the data.
    eventually(lambda: [array[-1] for array in arrays] == [2, 4], "both sums")
    assert all(request.wait() for request in requests)
    return [set(np.unique(array)) for array in arrays]


def test_groups_move_on_their_own_in_any_order(cluster):
    assert run_ranks(cluster, post_in_opposite_orders) == [[{2}, {4}]] * 2


def poll_the_descriptor(rank):
    group, data = rank.group, np.ones(10, np.int32)
    descriptor = call("group_fd", group.handle)
    for _ in range(3):
        if rank.index == 0:
            request = start_sum(group, data)
            assert not select.select([descriptor], [], [], 0.1)[0]
            group.run("send", None, 0, Dtype.U8, 1, 0)
        else:
            group.run("recv", None, 0, Dtype.U8, 0, 0, None)
            request = start_sum(group, data)
        assert select.select([descriptor], [], [], 60)[0]
        os.read(descriptor, 8)
        assert request.wait(0)
    return data[0]


def test_the_descriptor_is_readable_only_once_a_request_finishes(cluster):
    assert run_ranks(cluster, poll_the_descriptor) == [8, 8]


def work_on_many_threads(rank):
    client, shared, peer = rank.client, rank.group, 1 - rank.index

    def work(thread):
        own = client.join(name=f"thread {thread} of {os.environ['MASTER_PORT']}")
        for turn in range(30):
            count = 1 + (turn * 37_003 + thread) % 500_000
            sent, received = np.full(count, turn, np.int32), client.alloc(count, np.int32)
            request = shared.start("send", sent, count, Dtype.I32, peer, thread)
            shared.run("recv", received, count, Dtype.I32, peer, thread, None)
            assert request.wait()
            assert start_sum(own, received).wait()
            assert (received == 2 * turn).all()
            assert sum_of_ones(shared, 3) == 2
            client.free(received)
        own.leave()

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))


def test_threads_share_a_client_and_a_group(cluster):
    run_ranks(cluster, work_on_many_threads)


def fork_in_mid_operation(rank):
    data = rank.client.alloc(1000, np.int32)
    data[:] = 1
    # Starts the group's thread. AddressSanitizer holds locks then, which a child would inherit.
    assert start_sum(rank.group, np.ones(4 * MIB, np.int32)).wait()
    request = start_sum(rank.group, np.ones(4 * MIB, np.int32))
    if (child := os.fork()) == 0:
        status = 1
        try:
            assert data[0] == 1
            data[:] = 99
            assert "fork" in error_of(rank.group.run, "barrier").text
            assert "fork" in error_of(request.wait).text
            assert "fork" in error_of(rank.client.free, data).text
            rank.client.disconnect()
            status = sum_of_ones(Client().join(name=f"child {os.getpid()}", size=1)) - 1
        finally:
            os._exit(status)
    assert os.waitpid(child, 0)[1] == 0
    assert request.wait()
    assert start_sum(rank.group, data).wait()
    return set(data)


def test_a_forked_child_cannot_disturb_its_parent(cluster):
    assert run_ranks(cluster, fork_in_mid_operation) == [{2}, {2}]


def die_before_a_child(rank):
    rank.group.run("barrier")
    if rank.index == 0:
        return error_of(rank.group.run, "barrier").code
    if os.fork() == 0:
        rank.pause("orphaned")
        os._exit(0)
    return os.kill(os.getpid(), signal.SIGKILL)


def test_a_forked_child_does_not_hide_its_parents_death(cluster):
    job = RankJob(cluster, die_before_a_child)
    assert job.results([0]) == [errno.ECONNRESET]
    job.resume("orphaned")


def abort_under_a_stopped_daemon(rank):
    group, data = rank.group, rank.client.alloc(MIB, np.int32)
    data[:] = 1
    rank.pause("joined")
    request = start_sum(group, data)
    if rank.index == 1:
        rank.reach("aborted")
        return error_of(lambda: (request.wait(), group.run("barrier"))).code
    group.abort("no answer")
    assert "not responded" in error_of(request.wait, 0).text
    rank.pause("aborted")
    return set(np.unique(data))


def test_after_an_abort_a_daemon_that_wakes_cannot_write(make_cluster):
    cluster = make_cluster(hosts=1, ranks=2)
    job = RankJob(cluster, abort_under_a_stopped_daemon)
    job.wait_for("joined")
    cluster.hosts[0].daemon.signal(signal.SIGSTOP)
    os.waitid(os.P_PID, cluster.hosts[0].daemon.pid, os.WSTOPPED)  # its lcore too
    job.resume("joined")
    job.wait_for("aborted")
    cluster.hosts[0].daemon.signal(signal.SIGCONT)
    assert job.results([1])[0] in (errno.ECONNRESET, errno.ECANCELED)
    job.resume("aborted")
    assert job.results([0]) == [{1}]


def wait_for_nobody(rank, joining):
    client = rank.client
    if joining:
        rank.reach("waiting")
        error = error_of(client.join, size=2)
    else:
        request = rank.group.start("recv", None, 0, Dtype.U8, 1 - rank.index, 0, None)
        rank.reach("waiting")
        error = error_of(request.wait)
    assert error_of(client.alloc, 1).code == errno.ECONNRESET
    rank.pause("failed")
    assert sum_of_ones(Client().join(name=f"again {rank.index}", size=1)) == 1
    return error.code, error.text


@pytest.mark.parametrize("joining", [False, True])
@pytest.mark.parametrize(
    ("number", "cause"), [(signal.SIGKILL, "died"), (signal.SIGSTOP, "not responded")]
)
def test_a_lost_daemon_is_noticed_and_its_successor_serves(make_cluster, joining, number, cause):
    cluster = make_cluster(
        hosts=1, ranks=1 if joining else 2, settings={"control.peer_timeout_ms": 3000}
    )
    job = RankJob(cluster, wait_for_nobody, joining)
    job.wait_for("waiting")
    cluster.hosts[0].daemon.signal(number)
    job.wait_for("failed")
    cluster.hosts[0].kill_daemon()
    cluster.hosts[0].start_daemon()
    job.resume("failed")
    for code, text in job.results():
        assert (code, cause in text) == (errno.ECONNRESET, True), text


def sum_after_a_pause(rank):
    group = rank.group
    if rank.index == 1:
        rank.pause("waiting")
    request = start_sum(group, np.ones(1, np.int32))
    rank.reach("waiting")
    return request.wait()


def test_a_pause_of_the_whole_machine_is_no_failure(make_cluster):
    cluster = make_cluster(hosts=1, ranks=2, settings={"control.peer_timeout_ms": 3000})
    job = RankJob(cluster, sum_after_a_pause)
    job.wait_for("waiting")
    processes = (job.ranks[0], cluster.hosts[0].daemon)
    for number, seconds in ((signal.SIGSTOP, 4), (signal.SIGCONT, 0)):
        for process in processes:
            process.signal(number)
            time.sleep(0.1)
        time.sleep(seconds)
    job.resume("waiting")
    assert job.results() == [True, True]


def list_thread_masks(rank):
    start_sum(rank.group, np.ones(1, np.int32)).wait()

    def masks():
        found = []
        for task in Path("/proc/self/task").iterdir():
            with contextlib.suppress(OSError):  # it has just ended
                found += re.findall(
                    r"sml-progress.*SigBlk:\s(\w+)", (task / "status").read_text(), re.S
                )
        return [int(mask, 16) for mask in found]

    eventually(masks, "the group's thread")
    assert all(masks()[0] >> (number - 1) & 1 for number in (signal.SIGINT, signal.SIGTERM))
    rank.group.leave()
    eventually(lambda: not masks(), "the thread's end")


def test_the_groups_thread_takes_no_signals_and_ends_with_it(cluster):
    run_ranks(cluster, list_thread_masks)
