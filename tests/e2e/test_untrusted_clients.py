# SPDX-License-Identifier: Apache-2.0
"""A client that breaks the rules hurts only itself. Another job sums throughout."""

import contextlib
import ctypes
import errno
import os
import random
import re
import struct
import subprocess
import time
from pathlib import Path

import numpy as np
import pytest

from harness import raw_client
from harness.binding import Dtype, Op, SmlError, error_of
from harness.clusters import checked_cluster, eventually
from harness.faults import check_sum, start_summing, sum_until_asked
from harness.programs import create_token
from harness.ranks import RankJob, run_ranks
from harness.raw_client import RawClient, RawRings
from harness.users import connect_as_nobody, needs_root, open_to_other_users

LIMITS = {
    "limits.connections_per_user": 20,
    "limits.groups_per_user": 30,
    "limits.heap_mib_per_user": 1024,
}


@pytest.fixture(scope="module")
def daemons():
    with checked_cluster(settings={**LIMITS, "socket_group": "*"}) as cluster:
        yield cluster


@pytest.fixture
def cluster(daemons):
    job = start_summing(daemons, sum_until_asked)
    yield daemons
    job.resume("summing")
    job.results()
    eventually(lambda: not daemons.hosts[0].stats()["clients"], "the clients to be forgotten")


@pytest.fixture
def client(cluster):
    with RawClient(cluster.hosts[0]) as client:
        client.heap_fd = client.hello().fds[0]
        yield client


def scribble(rank):
    generator = random.Random(rank.index)
    data = rank.client.alloc(1 << 20, np.int32)
    for _ in range(20):
        group = rank.client.join()
        group.start("allreduce", data, data, data.size, Dtype.I32, Op.SUM)
        for start, end in re.findall(
            r"(\w+)-(\w+) .*sml-rings", Path("/proc/self/maps").read_text()
        ):
            size = int(end, 16) - int(start, 16)
            ctypes.memmove(int(start, 16), generator.randbytes(size), size)
        time.sleep(0.02)
    rank.reach("scribbled")
    os._exit(0)


def test_scribbled_rings(cluster):
    RankJob(cluster, scribble).wait_for("scribbled")


@pytest.mark.parametrize(
    ("count", "in_offset", "out_offset"),
    [(2000, 0, 0), (1, 4096, 0), (1, 0, 4093), (1, 2**64 - 2, 0), (1, 0, 2**40)],
)
def test_offsets_outside_the_heap(client, count, in_offset, out_offset):
    client.commit(4096)
    rings = RawRings(client.join_alone())
    rings.post_allreduce(count, in_offset, out_offset)
    eventually(lambda: rings.error, "the group to fail")
    assert "Rank 0 on host host0 posted an invalid operation: a buffer lies outside" in rings.error
    assert not rings.finished


def test_memory_freed_in_flight(client):
    size = 512 << 20
    client.commit(size)
    with pytest.raises(PermissionError):
        os.ftruncate(client.heap_fd, 0)
    rings = RawRings(client.join_alone())
    rings.post_allreduce(size // 4, 0, 0)
    subprocess.run(
        [
            "fallocate",
            "--punch-hole",
            f"--length={size}",
            f"/proc/{os.getpid()}/fd/{client.heap_fd}",
        ],
        check=True,
    )
    client.call(raw_client.TRIM)
    eventually(lambda: rings.error or rings.finished, "the operation to end")


def test_a_flood_from_a_client_that_never_reads(client):
    client.socket.settimeout(2)
    with pytest.raises(TimeoutError):  # noqa: PT012
        for _ in range(1_000_000):
            client.socket.send(raw_client.request(raw_client.COMMIT))
    assert client.receive().code == 0


def test_random_requests(client):
    generator = random.Random(1)
    for _ in range(2000):
        kind = generator.choice([0, 1, 2, 4, 5, 6, 7, 9, 2**31])
        reply = client.call(kind, generator.randbytes(1024), member=generator.randrange(3))
        assert reply.code != 0 or kind in (raw_client.LEAVE, raw_client.ABORT)
    client.socket.send(b"short")
    assert client.socket.recv(1) == b""


def test_a_newer_library_gets_the_highest_shared_version(cluster):
    with RawClient(cluster.hosts[0]) as client:
        refusal = client.hello(8, 9)
        assert refusal.code == errno.EPROTONOSUPPORT
        assert "8 to 9" in refusal.text
        assert struct.unpack_from("<I", client.hello(1, 9).data) == (1,)


def test_the_limits_for_each_user(cluster, client):
    refusal = client.commit(1025 << 20)
    assert (refusal.code, "limits.heap_mib_per_user" in refusal.text) == (errno.ENOMEM, True)

    replies = [client.join_alone(member) for member in range(30)]
    assert [reply.code for reply in replies] == [0] * 29 + [errno.ENOMEM]  # the other job has one
    assert "limits.groups_per_user" in replies[-1].text

    with contextlib.ExitStack() as stack:
        for _ in range(18):
            assert stack.enter_context(RawClient(cluster.hosts[0])).hello().code == 0
        with RawClient(cluster.hosts[0]) as extra:
            assert "limits.connections_per_user" in extra.receive().text


def join_as_another_user(rank, token):
    client = connect_as_nobody(rank) if rank.index == 1 else rank.client
    rank.pause("connected")
    try:
        check_sum(client.join(name="ours", timeout_ms=3000, **({"token": token} if token else {})))
    except SmlError as error:
        return error
    return None


@needs_root
def test_another_user_joins_only_with_the_token(cluster):
    def join(token):
        job = RankJob(cluster, join_as_another_user, token)
        job.wait_for("connected")
        job.resume("connected")
        return job.results()

    open_to_other_users(cluster)
    errors = join(None)
    assert [error.code for error in errors] == [errno.ETIMEDOUT] * 2
    assert any("different user ids need a token" in error.text for error in errors)
    assert join(run_ranks(cluster, create_token, placement=[0])[0]) == [None, None]


def join_with_own_token(rank):
    token = rank.client.create_token()
    return error_of(rank.client.join, token=token, timeout_ms=1000)


def test_another_token_is_another_group(cluster):
    for error in run_ranks(cluster, join_with_own_token, placement=[0, 0]):
        assert error.code == errno.ETIMEDOUT


def test_a_client_cannot_reach_another_clients_groups(client):
    for member in range(4):
        assert client.call(raw_client.ABORT, member=member).code == 0
        assert client.call(raw_client.LEAVE, member=member).code == 0


def use_many_groups(rank):
    groups = [rank.client.join() for _ in range(100)]
    for group in groups:
        check_sum(group, 100_000)
    rank.pause("used")
    for group in reversed(groups):
        check_sum(group, 100_000)


def test_groups_only_borrow_packet_buffers(make_cluster):
    cluster = make_cluster(settings={"memory.buffers_mib": 8})
    job = RankJob(cluster, use_many_groups)
    job.wait_for("used")
    [pool] = cluster.hosts[0].stats()["pools"]
    assert pool["lent"] <= pool["lendable"] * 0.75
    eventually(lambda: cluster.hosts[0].stats()["pools"][0]["lent"] == 0, "the buffers' return")
    job.resume("used")
    job.results()
