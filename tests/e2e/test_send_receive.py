# SPDX-License-Identifier: Apache-2.0
"""Send and receive: matching, order and lengths, within a host and between hosts."""

import ctypes

import numpy as np
import pytest

from harness.binding import Dtype, Op, error_of
from harness.cases import GUARD, GuardedBuffer
from harness.clusters import checked_cluster, counter
from harness.ranks import RankJob, run_ranks

PAIRS = {"one-host": [0, 0], "two-hosts": [0, 1]}


@pytest.fixture(scope="module", params=[0, 5], ids=["lossless", "lossy"])
def cluster(request):
    with checked_cluster(hosts=3, ranks=[2, 1, 1], lcores=[2, 1, 2], loss=request.param) as cluster:
        yield cluster


def message(source, target, number, count):
    return np.random.default_rng([source, target, number]).integers(0, 2**31, count, np.int32)


def exchange_with_everyone(rank, counts):
    """Itself included, with all sends posted before any receive."""
    me, group = rank.index, rank.group
    requests, buffers, expected = [], [], []
    messages = [(peer, *pair) for pair in enumerate(counts) for peer in range(rank.size)]
    for collective in ("send", "recv"):
        for peer, number, count in messages:
            heap = (me + number + len(buffers)) % 2
            buffer = GuardedBuffer(rank.client, count, np.int32, heap=heap, skew=number)
            arguments = [buffer.array, count, Dtype.I32, peer, 7]
            if collective == "send":
                buffer.array[:] = message(me, peer, number, count)
                expected.append(buffer.array.copy())
            else:
                arguments.append(None)
                expected.append(message(peer, me, number, count))
            buffers.append(buffer)
            requests.append(group.start(collective, *arguments))
    for request in requests:
        request.wait()
    for buffer, content in zip(buffers, expected, strict=True):
        assert np.array_equal(buffer.array, content)
        buffer.release()


def test_messages_of_one_tag_arrive_in_order(cluster):
    run_ranks(cluster, exchange_with_everyone, [300_001, 1, 0, 1, 5000, 5000, 3, 70_000])


def receive_tags_in_reverse(rank):
    tags = [0, 1, 2**31 - 1, 5]
    if rank.index == 0:
        sends = [
            rank.group.start("send", message(0, 1, tag, 50_000), 50_000, Dtype.I32, 1, tag)
            for tag in tags
        ]
        for request in sends:
            request.wait()
        return
    for tag in reversed(tags):
        out = np.empty(50_000, np.int32)
        rank.group.run("recv", out, out.size, Dtype.I32, 0, tag, None)
        assert np.array_equal(out, message(0, 1, tag, out.size))


@pytest.mark.parametrize("pair", PAIRS)
def test_tags_match_in_any_order(cluster, pair):
    run_ranks(cluster, receive_tags_in_reverse, placement=PAIRS[pair])


def receive_less_than_fits(rank):
    for heap in (True, False):
        for count in (0, 1, 30_001):
            data = message(0, 1, 0, count)
            if rank.index == 0:
                rank.group.run("send", data, count, Dtype.I32, 1, 0)
                continue
            out = GuardedBuffer(rank.client, 40_000, np.int32, heap=heap)
            received = ctypes.c_size_t(99)
            rank.group.run("recv", out.array, 40_000, Dtype.I32, 0, 0, ctypes.byref(received))
            assert received.value == count
            assert np.array_equal(out.array[:count], data)
            assert (out.array[count:].view(np.uint8) == GUARD).all()
            out.release()


@pytest.mark.parametrize("pair", PAIRS)
def test_a_short_message_reports_its_length(cluster, pair):
    run_ranks(cluster, receive_less_than_fits, placement=PAIRS[pair])


def receive_another_length(rank, sent, room):
    def send_and_meet():
        rank.group.run("send", message(0, 1, 0, sent), sent, Dtype.I32, 1, 0)
        rank.group.run("barrier")

    if rank.index == 0:
        return error_of(send_and_meet)
    out = GuardedBuffer(rank.client, room, np.int32, heap=True)
    error = error_of(rank.group.run, "recv", out.array, room, Dtype.I32, 0, 0, None)
    out.release()
    return error


@pytest.mark.parametrize("pair", PAIRS)
@pytest.mark.parametrize(("sent", "room"), [(30_000, 20_000), (20_000, 30_000)])
def test_an_unexpected_length_is_an_error(cluster, pair, sent, room):
    _, error = run_ranks(cluster, receive_another_length, sent, room, placement=PAIRS[pair])
    # Both lengths are named, in elements or in bytes.
    assert any(f"{sent * unit}" in error.text and f"{room * unit}" in error.text for unit in (1, 4))


def pass_a_collective(rank):
    data = message(0, 1, 0, 100_000)
    out = np.empty_like(data)
    total = np.ones(1, np.int32)
    if rank.index == 0:
        send = rank.group.start("send", data, data.size, Dtype.I32, 1, 0)
    rank.group.run("allreduce", total, total, 1, Dtype.I32, Op.SUM)
    if rank.index == 0:
        assert not send.wait(0), "the send finished before its receive was posted"
    rank.group.run("barrier")
    if rank.index == 0:
        send.wait()
    else:
        rank.group.run("recv", out, out.size, Dtype.I32, 0, 0, None)
        assert np.array_equal(out, data)
    return total[0]


@pytest.mark.parametrize("pair", PAIRS)
def test_a_pending_send_holds_up_no_collective(cluster, pair):
    assert run_ranks(cluster, pass_a_collective, placement=PAIRS[pair]) == [2, 2]


def receive_late(rank, size):
    data = rank.client.alloc(size)
    data[:] = 1 - rank.index
    request = rank.index == 0 and rank.group.start("send", data, size, Dtype.U8, 1, 0)
    for _ in range(20):
        rank.group.run("barrier")
    rank.pause("sent")
    if request:
        request.wait()
    else:
        rank.group.run("recv", data, size, Dtype.U8, 0, 0, None)
    return data.all()


def test_bulk_data_waits_for_its_receive(make_cluster):
    cluster = make_cluster()
    size = 8 << 20
    job = RankJob(cluster, receive_late, size)
    job.wait_for("sent")
    assert counter(cluster.hosts[0], "tx_bytes") < size / 50
    job.resume("sent")
    assert job.results() == [True, True]
    assert counter(cluster.hosts[0], "tx_bytes") > size
