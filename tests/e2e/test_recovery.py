# SPDX-License-Identifier: Apache-2.0
"""Going on after a failure."""

import errno
import signal

import pytest

from harness.binding import Client, error_of
from harness.faults import (
    DEFAULT_PEER_TIMEOUT,
    check_sum,
    drop_frames,
    leaving,
    reaching,
    start_summing,
    sum_until_it_fails,
)
from harness.ranks import RankJob


def shrink_after_failure(rank):
    sum_until_it_fails(rank)
    shrunk = rank.group.shrink()
    rank.group.leave()
    check_sum(shrunk, 300_000)
    return shrunk.rank, shrunk.size


def kill_rank_0(cluster, job):
    job.ranks[0].signal(signal.SIGKILL)


def kill_its_daemon(cluster, job):
    cluster.hosts[0].kill_daemon()


def cut_off_its_host(cluster, job):
    drop_frames(cluster, leaving(cluster.hosts[0]), reaching(cluster.hosts[0]))


@pytest.mark.parametrize("harm", [kill_rank_0, kill_its_daemon, cut_off_its_host])
def test_survivors_shrink_without_rank_0(make_cluster, harm):
    cluster = make_cluster(hosts=3, ranks=[1, 2, 1], settings=DEFAULT_PEER_TIMEOUT)
    job = start_summing(cluster, shrink_after_failure)
    harm(cluster, job)
    assert job.results([1, 2, 3]) == [(0, 3), (1, 3), (2, 3)]


def shrink_around_a_hung_rank(rank):
    rank.pause("started")
    group = rank.client.join(timeout_ms=5000)
    if rank.index == 1:
        rank.pause("hung")
    group.abort()
    error = error_of(group.shrink)
    shrunk = group.shrink([1])
    check_sum(shrunk)
    return error, shrunk.rank


def test_a_rank_that_never_asks_is_named_and_can_be_excluded(make_cluster):
    job = RankJob(make_cluster(ranks=[2, 1]), shrink_around_a_hung_rank)
    job.wait_for("started")
    job.resume("started")
    for expected_rank, (error, new_rank) in enumerate(job.results([0, 2])):
        assert error.code == errno.ETIMEDOUT
        assert "rank 1 on host host0" in error.text
        assert new_rank == expected_rank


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
