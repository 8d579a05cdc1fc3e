# SPDX-License-Identifier: Apache-2.0
"""Daemons, hosts and links that die under a running job."""

import errno
import signal
import time

import pytest

from harness.clusters import eventually
from harness.faults import (
    DEFAULT_PEER_TIMEOUT,
    PEER_TIMEOUT_SECONDS,
    assert_errors,
    assert_serves_a_new_job,
    drop_frames,
    leaving,
    reaching,
    start_summing,
    timed_error_of,
)
from harness.ranks import RankJob

LOST = [errno.EHOSTUNREACH, errno.ECONNRESET]


def assert_all_name(job, name, since, ranks=None, within=PEER_TIMEOUT_SECONDS):
    assert_errors(job.results(ranks), since=since, within=within, codes=LOST, words=[name])


@pytest.mark.parametrize("victim", ["host0", "host2", "aggregator0"])
@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGSTOP], ids=["killed", "frozen"])
def test_a_dead_daemon_is_named(make_cluster, victim, number):
    cluster = make_cluster(hosts=3, aggregators=1, settings=DEFAULT_PEER_TIMEOUT)
    [host] = (host for host in cluster.daemon_hosts if host.name == victim)
    own_ranks = [rank for rank in range(3) if cluster.hosts[rank] is host]
    job = start_summing(cluster)
    since = time.monotonic()
    host.daemon.signal(number)
    assert_all_name(job, victim, since, [rank for rank in range(3) if rank not in own_ranks])
    if own_ranks:
        assert_all_name(job, "smld", since, own_ranks)
    if number == signal.SIGSTOP:
        host.daemon.signal(signal.SIGCONT)
    else:
        host.kill_daemon()
        host.start_daemon()
    assert_serves_a_new_job(cluster)


CUTS = {
    "host": lambda hosts: [leaving(hosts[2]), reaching(hosts[2])],
    "one-way": lambda hosts: [reaching(hosts[2])],
    "one-pair": lambda hosts: [f"{leaving(hosts[2])} {reaching(hosts[1])}"],
    "data-only": lambda hosts: [f"{leaving(hosts[2])} ip protocol udp"],
    "data-of-one-pair": lambda hosts: [f"{leaving(hosts[1])} {reaching(hosts[2])} ip protocol udp"],
}


@pytest.mark.parametrize("cut", CUTS)
def test_a_partition_is_named(make_cluster, cut):
    cluster = make_cluster(hosts=3, settings=DEFAULT_PEER_TIMEOUT)
    job = start_summing(cluster)
    drop_frames(cluster, *CUTS[cut](cluster.hosts))
    assert_all_name(job, "host2", time.monotonic())
    drop_frames(cluster)
    assert_serves_a_new_job(cluster)


def test_a_link_that_goes_down_is_named_within_the_configured_time(make_cluster):
    cluster = make_cluster(hosts=2, link="veth", settings={"control.peer_timeout_ms": 3000})
    bridge_port = cluster.hosts[1].attachment.bridge_port
    job = start_summing(cluster)
    cluster.network.hub.configure("ip", f"link set {bridge_port} down")
    assert_all_name(job, "host1", time.monotonic(), within=3)
    cluster.network.hub.configure("ip", f"link set {bridge_port} up")
    assert_serves_a_new_job(cluster)


def wait_for_rank_1(rank):
    group = rank.group
    if rank.index == 1:
        rank.pause("late")
    return timed_error_of(group.run, "barrier")


def test_losing_one_direction_of_control_ends_a_quiet_wait(make_cluster):
    cluster = make_cluster(link="veth", settings=DEFAULT_PEER_TIMEOUT)
    first = cluster.hosts[0]
    job = RankJob(cluster, wait_for_rank_1)
    job.wait_for("late", [1])
    eventually(lambda: first.stats()["groups"][0]["ranks"][0]["pending"], "rank 0 to wait")
    time.sleep(0.2)  # for its packets to be acknowledged, after which the data path is silent
    drop_frames(cluster, f"tcp dport {first.control_port}")
    assert_all_name(job, "host1", time.monotonic(), [0])
    job.job.close()
    drop_frames(cluster)
    assert_serves_a_new_job(cluster)
