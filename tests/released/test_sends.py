# SPDX-License-Identifier: Apache-2.0
"""Striped messages and receives from any rank, beside parts that know neither."""

import ctypes
import errno

import numpy as np
import pytest
from trees import NEW, cluster_of

from harness import binding
from harness.binding import Dtype, error_of
from harness.faults import check_sum
from harness.ranks import run_ranks

COUNTS = [1_000_003, 1, 65_536, 0, 300_001]


@pytest.fixture(scope="module")
def cluster(old):
    with cluster_of([old, NEW, NEW], lcores=3) as running:
        yield running


def exchange(rank, libraries):
    binding.LIBRARY = libraries[rank.index]
    group, peer = rank.group, 1 - rank.index
    for tag, count in enumerate(COUNTS):
        sent = np.arange(count, dtype=np.int32) + rank.index
        out, received = np.empty(max(COUNTS), np.int32), ctypes.c_size_t()
        request = group.start("send", sent, count, Dtype.I32, peer, tag)
        group.run("recv", out, out.size, Dtype.I32, peer, tag, ctypes.byref(received))
        assert np.array_equal(out[: received.value], np.arange(count) + peer)
        request.wait()
    error = None
    if libraries[rank.index] == NEW.library:
        error = error_of(group.run, "recv_any", out, 1, Dtype.I32, 0, None, None)
    check_sum(group)
    return error


def packets_by_lcore(host):
    return np.array([lcore["tx_packets"] for lcore in host.stats()["lcores"]])


@pytest.mark.parametrize(
    ("placement", "old_libraries"),
    [([0, 1], []), ([1, 0], []), ([0, 0], []), ([1, 2], [0]), ([1, 2], [1]), ([1, 1], [0])],
    ids=str,
)
def test_messages_arrive_and_a_receive_from_any_rank_is_refused(
    cluster, old, placement, old_libraries
):
    libraries = [old.library if rank in old_libraries else NEW.library for rank in range(2)]
    errors = run_ranks(cluster, exchange, libraries, placement=placement)
    for rank in {0, 1} - set(old_libraries):
        assert (errors[rank].code, "too old" in errors[rank].text) == (errno.ENOTSUP, True)


def test_todays_daemons_stripe_the_messages_of_old_libraries(cluster, old):
    before = packets_by_lcore(cluster.hosts[1])
    run_ranks(cluster, exchange, [old.library] * 2, placement=[1, 2])
    packets = packets_by_lcore(cluster.hosts[1]) - before
    assert packets.min() > packets.sum() / 6, packets
