# SPDX-License-Identifier: Apache-2.0
"""Send and receive: matching, order and lengths, within a host and between hosts."""

import ctypes
import errno
import signal

import numpy as np
import pytest

from harness.binding import Dtype, Op, declarations, error_of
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


ANY_SOURCE = declarations.ANY_SOURCE
LARGE = 1_000_003  # elements: many stripes for each lane, the last of them short


@pytest.fixture(scope="module")
def four_lcores():
    with checked_cluster(hosts=2, ranks=[2, 1], lcores=4) as cluster:
        yield cluster


def packets_by_lcore(cluster, function, *arguments):
    """What each lcore of the first host sends while ranks on two hosts run the function."""

    def sent():
        return np.array([lcore["tx_packets"] for lcore in cluster.hosts[0].stats()["lcores"]])

    before = sent()
    run_ranks(cluster, function, *arguments, placement=[0, 1])
    return sent() - before


def send_to_rank_1(rank, groups, tags, count):
    for _ in range(groups):
        group = rank.group.split(0, 0)
        for tag in tags:
            data = message(0, 1, tag, count)
            if rank.index == 0:
                group.run("send", data, count, Dtype.I32, 1, tag)
            else:
                out = np.empty(count, np.int32)
                group.run("recv", out, count, Dtype.I32, 0, tag, None)
                assert np.array_equal(out, data)
        group.leave()


@pytest.mark.parametrize(
    ("groups", "tags", "count"),
    [(1, [0], 2 * LARGE), (1, range(64), 50_000), (64, [0], 60_000)],
    ids=["one large message", "many tags", "many groups"],
)
def test_sends_between_neighbours_use_every_lcore(four_lcores, groups, tags, count):
    packets = packets_by_lcore(four_lcores, send_to_rank_1, groups, list(tags), count)
    assert packets.min() > packets.sum() / 20, packets


def receive_large_messages(rank):
    """Either side staged or not, and lengths around the stripes' limits, into a larger buffer."""
    for number, count in enumerate([65_535, 65_536, 5, 65_537, 4 * 13_344, 8 * 13_344, LARGE] * 2):
        buffer = GuardedBuffer(rank.client, LARGE, np.int32, heap=number >> rank.index & 1)
        data = message(0, 1, number, count)
        if rank.index == 0:
            buffer.array[:count] = data
            rank.group.run("send", buffer.array, count, Dtype.I32, 1, 0)
        else:
            received = ctypes.c_size_t()
            rank.group.run("recv", buffer.array, LARGE, Dtype.I32, 0, 0, ctypes.byref(received))
            assert received.value == count
            assert np.array_equal(buffer.array[:count], data)
            assert (buffer.array[count:].view(np.uint8) == GUARD).all()
        buffer.release()


@pytest.mark.parametrize("pair", PAIRS)
def test_striped_messages_keep_their_length_and_order(four_lcores, pair):
    run_ranks(four_lcores, receive_large_messages, placement=PAIRS[pair])


class AnyReceive:
    def __init__(self, group, count, tag):
        self.out = np.full(count, -1, np.int32)
        self.source, self.received = ctypes.c_int(-1), ctypes.c_size_t()
        results = ctypes.byref(self.source), ctypes.byref(self.received)
        self.request = group.start("recv_any", self.out, count, Dtype.I32, tag, *results)

    def wait(self):
        self.request.wait()
        return self.source.value, self.out[: self.received.value]


def collect_from_anyone(rank, counts):
    """Every rank sends to every rank, itself included."""
    me, group = rank.index, rank.group
    early = [AnyReceive(group, max(counts), 3) for _ in range(rank.size)]
    sends = [
        group.start("send", message(me, peer, number, count), count, Dtype.I32, peer, 3)
        for number, count in enumerate(counts)
        for peer in range(rank.size)
    ]
    numbers = [0] * rank.size
    for turn in range(len(sends)):
        source, data = (
            early[turn] if turn < rank.size else AnyReceive(group, max(counts), 3)
        ).wait()
        assert np.array_equal(data, message(source, me, numbers[source], counts[numbers[source]]))
        numbers[source] += 1
    assert all(request.wait() for request in sends)
    return numbers


def test_a_receive_from_any_rank_names_its_sender_and_keeps_each_ranks_order(cluster):
    counts = [1, 0, 200_001, 7, 7]
    assert run_ranks(cluster, collect_from_anyone, counts) == [[len(counts)] * 4] * 4


def mix_named_and_any_sources(rank):
    group = rank.group
    if rank.index == 1:
        group.run("barrier")
        for number, tag in enumerate([9, 4, 4, 4, 4]):
            group.run("send", np.array([number], np.int32), 1, Dtype.I32, 0, tag)
        return None
    named = np.empty((3, 1), np.int32)
    first = group.start("recv", named[0], 1, Dtype.I32, 1, 4, None)
    second = AnyReceive(group, 1, 4)
    third = group.start("recv", named[1], 1, Dtype.I32, 1, 4, None)
    fourth = group.start("recv", named[2], 1, Dtype.I32, ANY_SOURCE, 4, None)
    other_tag = AnyReceive(group, 1, 9)
    group.run("barrier")
    assert all(request.wait() for request in (first, third, fourth))
    return [named[0, 0], second.wait()[1][0], named[1, 0], named[2, 0], other_tag.wait()[1][0]]


@pytest.mark.parametrize("pair", PAIRS)
def test_a_message_goes_to_the_earliest_receive_that_fits(cluster, pair):
    received, _ = run_ranks(cluster, mix_named_and_any_sources, placement=PAIRS[pair])
    assert received == [1, 2, 3, 4, 0]


def outlive_the_senders(rank):
    group = rank.group
    if rank.index == 1:
        rank.pause("idle")
    if rank.index == 2:
        rank.pause("last")
        group.run("send", np.ones(1, np.int32), 1, Dtype.I32, 0, 0)
    if rank.index > 0:
        return None
    receive = AnyReceive(group, 1, 0)
    rank.reach("posted")
    return receive.wait()[0], error_of(lambda: AnyReceive(group, 1, 0).wait())


def test_a_receive_from_any_rank_fails_only_when_no_rank_is_left(cluster):
    job = RankJob(cluster, outlive_the_senders, placement=[0, 1, 2])
    job.wait_for("posted", [0])
    job.wait_for("idle", [1])
    job.ranks[1].signal(signal.SIGKILL)
    job.ranks[1].wait()
    job.resume("last")
    [(source, error)] = job.results([0])
    assert (source, error.code) == (2, errno.ECONNRESET), error.text
    assert "any source" in error.text


def wait_for_nobody(rank):
    rank.group.run("barrier")  # the timeout covers the join too
    group = rank.client.join(timeout_ms=2000)
    one = np.ones(1, np.int32)
    assert error_of(group.run, "send", one, 1, Dtype.I32, ANY_SOURCE, 0).code == errno.EINVAL
    assert error_of(group.run, "recv", one, 1, Dtype.I32, -1, 0, None).code == errno.EINVAL
    return error_of(lambda: AnyReceive(group, 1, 5).wait())


def test_a_receive_from_any_rank_times_out(four_lcores):
    for error in run_ranks(four_lcores, wait_for_nobody, placement=[0, 1]):
        assert error.code == errno.ETIMEDOUT
        assert "recv(1 i32, any source) with tag 5" in error.text
