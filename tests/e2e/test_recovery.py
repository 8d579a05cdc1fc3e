# SPDX-License-Identifier: Apache-2.0
"""Going on after a failure."""

import signal

import pytest

from harness.binding import Client
from harness.faults import check_sum, start_summing, sum_until_it_fails
from harness.ranks import RankJob


def shrink_after_failure(rank):
    sum_until_it_fails(rank)
    shrunk = rank.group.shrink()
    rank.group.leave()
    check_sum(shrunk, 300_000)
    return shrunk.rank, shrunk.size


def test_survivors_shrink_without_rank_0(make_cluster):
    cluster = make_cluster(hosts=3, ranks=[1, 2, 1])
    job = start_summing(cluster, shrink_after_failure)
    cluster.hosts[0].kill_daemon()
    assert job.results([1, 2, 3]) == [(0, 3), (1, 3), (2, 3)]


def shrink_around_a_hung_rank(rank):
    group = rank.group
    if rank.index == 1:
        rank.pause("hung")
    rank.pause("joined")
    group.abort()
    shrunk = group.shrink([1])
    check_sum(shrunk)
    return shrunk.rank


def test_a_hung_rank_can_be_excluded(make_cluster):
    job = RankJob(make_cluster(ranks=[2, 1]), shrink_around_a_hung_rank)
    job.wait_for("hung", [1])
    job.wait_for("joined", [0, 2])
    job.resume("joined")
    assert job.results([0, 2]) == [0, 1]


def reconnect_after_failure(rank):
    sum_until_it_fails(rank)
    rank.client.disconnect()
    rank.pause("disconnected")
    client = Client()
    check_sum(client.join(), 300_000)
    client.disconnect()


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL], ids=["stopped", "killed"])
def test_clients_reconnect_after_a_daemon_restart(make_cluster, number):
    cluster = make_cluster()
    job = start_summing(cluster, reconnect_after_failure)
    cluster.hosts[0].stop_daemon(number)
    job.wait_for("disconnected")
    cluster.hosts[0].start_daemon()
    job.resume("disconnected")
    job.results()
