# SPDX-License-Identifier: Apache-2.0
"""Device memory and stream order. `make test-gpu` runs these on a real GPU."""

import ctypes
import errno
import queue
import resource
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from ctypes import byref, c_size_t, c_void_p
from operator import methodcaller

import numpy as np
import pytest

from harness.binding import Dtype, Op, Wire, call, error_of, load_library
from harness.clusters import checked_cluster
from harness.cuda import DEVICE_CUDA, DEVICE_ROCM, REAL_GPU, STAND_IN, Gpu, describe
from harness.ranks import RankJob, run_ranks
from harness.reference import STORAGE

MIB = 1 << 20
GUARD = 64
ELEMENT_BYTES = {dtype: np.dtype(storage).itemsize for dtype, storage in STORAGE.items()}
BEYOND_WINDOW = 10 * MIB + 3  # elements of 4 bytes
# Whether the input and the output hold a run for every rank.
SHAPES = {
    "allreduce": (False, False),
    "reduce": (False, False),
    "broadcast": (False, False),
    "reduce_scatter": (True, False),
    "scatter": (True, False),
    "allgather": (False, True),
    "gather": (False, True),
    "alltoall": (True, True),
}


@pytest.fixture(scope="module")
def cluster():
    with checked_cluster(hosts=2, ranks=[2, 1], lcores=2) as running:
        yield running


def run_pair(cluster, function, *arguments, **options):
    return run_ranks(cluster, function, *arguments, placement=[0, 1], **options)


def random_bytes(seed, size):
    return np.random.default_rng(seed).bit_generator.random_raw(size // 8 + 1).view(np.uint8)[:size]


def start_sum(group, address, count, stream):
    return group.start(
        "post",
        describe("allreduce", address, address, count=count, dtype=Dtype.I32, stream=stream),
    )


def compare_with_host(rank, gpu, collective, size, source_at, result_at, **fields):
    """Runs a call on equal memory of both kinds. The last rank keeps to the host."""
    memory = random_bytes([rank.index, size], size + 2 * GUARD)
    on_device = rank.index < rank.size - 1
    other = gpu.upload(memory) if on_device else memory.copy()
    for base in (memory.ctypes.data, other if on_device else other.ctypes.data):
        places = (base + GUARD + source_at, base + GUARD + result_at)
        rank.group.run("post", describe(collective, *places, **fields))
    result = gpu.download(other, len(memory)) if on_device else other
    assert np.array_equal(result, memory), (collective, size, source_at, result_at, fields)
    if on_device:
        gpu.free(other)


def compare_even(rank, gpu, collective, count, in_place, dtype, **fields):
    row = count * ELEMENT_BYTES[dtype]
    sizes = [row * rank.size if per_rank else row for per_rank in SHAPES[collective]]
    places = [0, sizes[0]]
    if in_place:
        places = [rank.index * row if size < max(sizes) else 0 for size in sizes]
    compare_with_host(
        rank, gpu, collective, sum(sizes), *places, count=count, dtype=dtype, root=1, **fields
    )


def compare_uneven(rank, gpu, count, dtype):
    def counts(sender, receiver):
        return count * ((2 * sender + receiver) % 4) // 3

    sent = [counts(rank.index, peer) for peer in range(rank.size)]
    received = [counts(peer, rank.index) for peer in range(rank.size)]
    source_bytes, result_bytes = (sum(side) * ELEMENT_BYTES[dtype] for side in (sent, received))
    fields = {"in_counts": sent, "out_counts": received, "dtype": dtype}
    compare_with_host(
        rank, gpu, "alltoallv", source_bytes + result_bytes, 0, source_bytes, **fields
    )


def compare_transfer(rank, gpu, count, dtype):
    for sender, receiver in ((0, 1), (2, 0), (1, 2)):
        if rank.index in (sender, receiver):
            kind, peer = ("send", receiver) if rank.index == sender else ("recv", sender)
            size = count * ELEMENT_BYTES[dtype]
            compare_with_host(rank, gpu, kind, size, 0, 0, count=count, dtype=dtype, root=peer)


def compare_all(rank, cases):
    gpu = Gpu()
    for dtype, count in cases:
        for collective in SHAPES:
            for in_place in (False, True):
                compare_even(rank, gpu, collective, count, in_place, dtype)
        compare_uneven(rank, gpu, count, dtype)
        compare_transfer(rank, gpu, count, dtype)


def test_every_collective_and_type_matches_the_host(cluster):
    counts = (0, 1, 100_003, 3_000_001) if REAL_GPU else (0, 1, 20_011)
    run_ranks(cluster, compare_all, [(dtype, count) for dtype in Dtype for count in counts])


def test_buffers_beyond_the_window_match_the_host(cluster):
    count = 20 * MIB + 3 if REAL_GPU else 3 * MIB + 3
    run_ranks(cluster, compare_all, [(Dtype.F32, count)])


def compare_reductions(rank):
    gpu = Gpu()
    for dtype in Dtype:
        for op in list(Op)[: Op.AND if dtype <= Dtype.BF16 else None]:
            compare_even(rank, gpu, "allreduce", 5003, False, dtype, op=op)
    compare_even(rank, gpu, "allreduce", BEYOND_WINDOW, True, Dtype.F32, wire=Wire.BF16)


def test_every_operation_and_the_bf16_wire_match_the_host(cluster):
    run_ranks(cluster, compare_reductions)


def sum_between_kernels(rank, count):
    gpu = Gpu()
    stream = gpu.create_stream()
    values = np.arange(count, dtype=np.int32)
    source, data, after = map(gpu.upload, (values * (rank.index + 1), values * 0, values * 0))
    start_sum(rank.group, data, count, stream).wait()
    gpu.slow_copy(stream, data, source, 4 * count, seconds=0.3)
    request = start_sum(rank.group, data, count, stream)
    gpu.slow_copy(stream, after, data, 4 * count)
    gpu.synchronize(stream)
    assert np.array_equal(gpu.download(after, count, np.int32), 3 * values)
    assert request.wait()


@pytest.mark.parametrize("count", [1, BEYOND_WINDOW])
def test_a_call_follows_a_slow_kernel_and_precedes_the_next(cluster, count):
    run_pair(cluster, sum_between_kernels, count)


def post_before_the_peer(rank, collective):
    gpu, group = Gpu(), rank.group
    stream = gpu.create_stream()
    data = gpu.upload(np.ones(BEYOND_WINDOW, np.int32))
    fields = {"count": BEYOND_WINDOW, "dtype": Dtype.I32, "device": DEVICE_CUDA, "stream": stream}
    if rank.index == 1:
        rank.pause("late")
    requests = [group.start("post", describe(collective, data, data, **fields)) for _ in range(3)]
    if rank.index == 0:
        assert not requests[0].wait(200)
        assert gpu.is_busy(stream)
        rank.reach("late")
    # Each of these may lock the driver until the stream has moved on.
    gpu.load_kernel()
    gpu.free(gpu.upload(np.ones(1)))
    gpu.synchronize(stream)
    assert all(request.wait() for request in requests)
    return set(np.unique(gpu.download(data, BEYOND_WINDOW, np.int32)))


@pytest.mark.parametrize(("collective", "value"), [("allreduce", 8), ("barrier", 1)])
def test_the_caller_does_not_wait_and_may_block_the_driver(cluster, collective, value):
    job = RankJob(cluster, post_before_the_peer, collective, placement=[0, 1])
    job.wait_for("late")
    job.resume("late")
    assert job.results() == [{value}] * 2


def pass_a_stalled_group(rank):
    gpu, stalled = Gpu(), rank.group
    held, free = gpu.create_stream(), gpu.create_stream()
    first, second = (gpu.upload(np.ones(1, np.int32)) for _ in range(2))
    if rank.index == 0:
        request = start_sum(stalled, first, 1, held)
    for _ in range(3):  # enough groups that more memory has to be pinned
        start_sum(rank.client.join(), second, 1, free).wait()
    if rank.index == 1:
        request = start_sum(stalled, first, 1, held)
    assert request.wait()
    return [gpu.download(address, 1, np.int32)[0] for address in (first, second)]


def test_a_stalled_group_holds_up_no_other(cluster):
    assert run_pair(cluster, pass_a_stalled_group, timeout=30 if REAL_GPU else 200) == [[2, 8]] * 2


def post_on_many_streams(rank, calls):
    gpu = Gpu()
    streams = [None, *(gpu.create_stream() for _ in range(11))]
    values = np.arange(calls * 100, dtype=np.int32)
    data, on_host = gpu.upload(values), values.copy()
    requests = []
    for index in range(calls):
        requests.append(start_sum(rank.group, data + 400 * index, 100, streams[index % 12]))
        requests.append(start_sum(rank.group, on_host.ctypes.data + 400 * index, 100, None))
    assert all(request.wait() for request in reversed(requests))
    assert np.array_equal(gpu.download(data, len(values), np.int32), 2 * values)
    assert np.array_equal(on_host, 2 * values)


@pytest.mark.parametrize("queues", ["1", "8"])
def test_many_calls_on_streams_that_share_queues(cluster, queues):
    run_pair(cluster, post_on_many_streams, 600, env={"CUDA_DEVICE_MAX_CONNECTIONS": queues})


def exchange_on_one_stream(rank, count, room):
    gpu = Gpu()
    stream, received = gpu.create_stream(), c_size_t()
    sent = gpu.upload(np.full(count, rank.index, np.int32))
    buffer = gpu.upload(np.arange(room, dtype=np.int32))
    fields = {"dtype": Dtype.I32, "root": 1 - rank.index, "stream": stream}
    send = rank.group.start("post", describe("send", sent, count=count, **fields))
    rank.group.run(
        "post",
        describe("recv", None, buffer, count=room, received=ctypes.pointer(received), **fields),
    )
    assert send.wait()
    assert received.value == count
    result = gpu.download(buffer, room, np.int32)
    assert (result[:count] == 1 - rank.index).all()
    assert np.array_equal(result[count:], np.arange(count, room))


@pytest.mark.parametrize(("count", "room"), [(5, 9), (5, BEYOND_WINDOW), (16 * MIB, 16 * MIB)])
def test_both_ranks_send_first_and_a_short_message_spares_the_rest(cluster, count, room):
    run_pair(cluster, exchange_on_one_stream, count, room)


def receive_out_of_order(rank):
    gpu, group = Gpu(), rank.group
    stream, data = gpu.create_stream(), gpu.upload(np.arange(3, dtype=np.int32) * (1 - rank.index))
    fields = {"count": 1, "dtype": Dtype.I32, "root": 1 - rank.index, "stream": stream}
    if rank.index == 0:
        for tag in (2, 1):
            group.run("post", describe("send", data + 4 * tag, tag=tag, **fields))
    else:
        calls = [describe("recv", None, data + 4 * tag, tag=tag, **fields) for tag in (1, 2)]
        assert all(request.wait() for request in [group.start("post", one) for one in calls])
    return list(gpu.download(data, 3, np.int32))


def test_a_message_arrives_before_the_stream_reaches_its_receive(cluster):
    assert run_pair(cluster, receive_out_of_order) == [[0, 1, 2]] * 2


def sum_until_failure(rank):
    gpu, group = Gpu(), rank.group
    stream, data = gpu.create_stream(), gpu.upload(np.ones(BEYOND_WINDOW, np.int32))

    def run():
        request = start_sum(group, data, BEYOND_WINDOW, stream)
        while True:
            request, previous = start_sum(group, data, BEYOND_WINDOW, stream), request
            rank.reach("running")
            gpu.synchronize(stream)  # no call into sml may be needed to release it
            previous.wait()

    error = error_of(run)
    gpu.synchronize(stream)
    assert gpu.download(gpu.upload(np.full(1, 7, np.uint8)), 1) == 7
    return error.code, error.text


def test_a_killed_peer_releases_the_stream(cluster):
    job = RankJob(cluster, sum_until_failure, placement=[0, 1])
    job.wait_for("running")
    job.ranks[1].signal(signal.SIGKILL)
    [(code, text)] = job.results([0])
    assert code == errno.ECONNRESET
    assert "rank 1" in text.lower()


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGSTOP])
def test_a_dead_or_hung_daemon_releases_the_stream(make_cluster, number):
    own = make_cluster(hosts=1, ranks=2, settings={"control.peer_timeout_ms": 5000})
    job = RankJob(own, sum_until_failure)
    job.wait_for("running")
    own.hosts[0].daemon.signal(number)
    assert [code for code, _ in job.results()] == [errno.ECONNRESET] * 2
    own.hosts[0].kill_daemon()


def abort_while_blocked(rank):
    gpu, group = Gpu(), rank.group
    stream, data = gpu.create_stream(), gpu.upload(np.ones(BEYOND_WINDOW, np.int32))
    if rank.index == 0:
        requests = [start_sum(group, data, BEYOND_WINDOW, stream) for _ in range(3)]
        threading.Timer(0.2, group.abort, ["enough"]).start()
        gpu.synchronize(stream)
        assert {error_of(request.wait).code for request in requests} == {errno.ECANCELED}
    else:
        assert error_of(group.run, "recv", None, 0, Dtype.U8, 0, 0, None).code == errno.ECANCELED
    start_sum(rank.client.join(), data := gpu.upload(np.ones(1, np.int32)), 1, stream).wait()
    return gpu.download(data, 1, np.int32)[0]


def test_an_abort_releases_the_stream_for_a_new_group(cluster):
    assert run_pair(cluster, abort_while_blocked) == [2, 2]


def step_after_a_failure(rank, grace_ms, give_up):
    """An optimizer's step, which copies the sum over the weights, follows a sum that fails."""
    if rank.index == 1:
        group = rank.group
        rank.pause("queued")
        return group.abort("enough")
    gpu, group, errors = Gpu(), rank.group, queue.Queue()
    stream = gpu.create_stream()
    data, weights = (gpu.upload(np.full(4, value, np.uint8)) for value in (1, 7))
    gpu.slow_copy(stream, data, data, 4)  # a first launch would wait for the stream
    expired = ctypes.CFUNCTYPE(None, ctypes.c_char_p)(errors.put)
    call("group_set_watchdog", group.handle, grace_ms, expired)
    request = start_sum(group, data, 1, stream)
    gpu.slow_copy(stream, weights, data, 4)
    rank.reach("queued")
    error = errors.get() if grace_ms < 1000 else None
    assert error_of(request.wait).code == errno.ECANCELED
    time.sleep(0.1)
    assert gpu.is_busy(stream)
    if not REAL_GPU:  # there the copy would wait for the held stream too
        assert list(gpu.download(weights, 4)) == [7] * 4
    give_up(group)
    gpu.synchronize(stream)
    assert errors.empty()
    return error


@pytest.mark.parametrize(
    ("grace_ms", "give_up"), [(50, methodcaller("abort", "")), (600_000, methodcaller("leave"))]
)
def test_with_a_watchdog_a_failure_holds_the_stream(cluster, grace_ms, give_up):
    job = RankJob(cluster, step_after_a_failure, grace_ms, give_up, placement=[0, 1])
    job.wait_for("queued")
    job.resume("queued")
    error = job.results()[0]
    assert grace_ms > 1000 or (b"must not run" in error and b"enough" in error)


def synchronize_after_a_failure(rank):
    gpu, group = Gpu(), rank.group
    stream, data = gpu.create_stream(), gpu.upload(np.ones(1, np.int32))
    if rank.index == 1:
        rank.pause("queued")
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    call("group_set_watchdog", group.handle, 0, load_library().sml_watchdog_abort)
    start_sum(group, data, 1, stream)
    rank.reach("queued")
    gpu.synchronize(stream)


def test_the_watchdog_ends_a_process_that_waits_for_a_failed_sum(cluster):
    job = RankJob(cluster, synchronize_after_a_failure, placement=[0, 1])
    job.wait_for("queued")
    job.ranks[1].signal(signal.SIGKILL)
    assert job.ranks[0].wait(60) == -signal.SIGABRT
    assert "Rank 1 on host host1" in job.ranks[0].output


def compare_vendors(rank, rocm):
    gpu = Gpu(rocm if rank.index == 0 else None)
    for collective in SHAPES:
        compare_even(rank, gpu, collective, 70_001, False, Dtype.BF16)
    compare_even(rank, gpu, "allreduce", BEYOND_WINDOW, True, Dtype.F32)
    compare_uneven(rank, gpu, 1001, Dtype.F32)
    compare_transfer(rank, gpu, 1001, Dtype.F32)
    rank.group.run("post", describe("barrier", device=DEVICE_CUDA if rank.index else DEVICE_ROCM))
    return rank.index or gpu.driver.hipGetLastError()


@pytest.mark.parametrize("rocm", [5, 6])
def test_rocm_cuda_and_host_ranks_get_the_same_bits(cluster, rocm):
    assert run_ranks(cluster, compare_vendors, rocm) == [0, 1, 2]


def use_rocm_without_a_gpu(rank):
    barrier = describe("barrier", device=DEVICE_ROCM)
    assert "libamdhip64" in error_of(rank.group.run, "post", barrier).text
    ctypes.CDLL("libamdhip64.so.5")
    refusal = error_of(rank.group.run, "post", barrier)
    data = np.ones(4, np.int32)
    rank.group.run("allreduce", data, data, 4, Dtype.I32, Op.SUM)
    return refusal.code, refusal.text, data[0]


@pytest.mark.skipif(REAL_GPU, reason="it needs Debian's HIP runtime")
def test_the_real_hip_runtime_has_every_function_and_spares_host_memory(cluster):
    for code, text, total in run_pair(cluster, use_rocm_without_a_gpu):
        assert (code, total) == (errno.EIO, 2)
        assert text.startswith("HIP's hip")


def fault_before_a_sum(rank):
    gpu = Gpu()
    stream, data = gpu.create_stream(), gpu.upload(np.ones(1, np.int32))
    start_sum(rank.group, data, 1, stream).wait()
    if rank.index == 0:
        gpu.slow_copy(stream, 0, data, 4, seconds=2)
    return error_of(lambda: start_sum(rank.group, data, 1, stream).wait()).text


def test_a_faulty_kernel_fails_the_group(cluster):
    for text in run_pair(cluster, fault_before_a_sum):
        assert "illegal memory access" in text


def misuse_device(rank):
    host = np.ones(4, np.int32)
    barrier = describe("barrier", device=DEVICE_CUDA)
    assert "libcuda" in error_of(rank.group.run, "post", barrier).text
    gpu = Gpu()
    stream, data = gpu.create_stream(), gpu.upload(host)

    def refusal(source, result, count=4, **fields):
        sum_call = describe("allreduce", source, result, count=count, dtype=Dtype.I32, **fields)
        error = error_of(rank.group.run, "post", sum_call)
        assert error.code == errno.EINVAL
        return error.text

    assert "out is host memory" in refusal(data, host.ctypes.data)
    assert "in is host memory" in refusal(host.ctypes.data, data)
    assert "host memory" in refusal(host.ctypes.data, host.ctypes.data, device=DEVICE_CUDA)
    assert "past the end" in refusal(data, data, count=1 << 34)
    assert "sml_device" in refusal(data, data, device=9)
    gpu.call("cuStreamBeginCapture_v2", c_void_p(stream), 2)
    assert "graph" in refusal(data, data, stream=stream)
    gpu.call("cuStreamEndCapture", c_void_p(stream), byref(c_void_p()))
    # The short form, on a thread that has no context.
    with ThreadPoolExecutor() as pool:
        pool.submit(
            call, "allreduce", rank.group.handle, data, data, 4, Dtype.I32, 0, None
        ).result()
    result = list(gpu.download(data, 4, np.int32))
    rank.client.disconnect()
    gpu.call("cuDevicePrimaryCtxRelease_v2", 0)
    gpu.call("cuDevicePrimaryCtxGetState", 0, byref(ctypes.c_uint()), byref(kept := ctypes.c_int()))
    assert not kept, "sml holds a reference to the primary context"
    return result


def test_misuse_is_refused_and_leaves_the_group_working(cluster):
    assert run_pair(cluster, misuse_device) == [[2] * 4] * 2


@pytest.mark.parametrize("collective", ["all_reduce", "alltoallv", "sendrecv"])
def test_sml_perf_checks_device_results(cluster, collective):
    command = ["sml-perf", collective, "--device", "cuda", "-b", "4", "-e", "4M", "-f", "32"]
    env = {} if REAL_GPU else {"LD_LIBRARY_PATH": str(STAND_IN.parent)}
    cluster.run([*command, "-n", "2", "-w", "1"], env=env)
