# SPDX-License-Identifier: Apache-2.0
"""Joins that must be refused, and the running jobs that must not notice."""

import errno
import socket
import time

import pytest

from harness import peer
from harness.binding import error_of
from harness.clusters import checked_cluster
from harness.faults import (
    DEFAULT_PEER_TIMEOUT,
    assert_serves_a_new_job,
    check_sum,
    drop_frames,
    reaching,
)
from harness.ranks import RankJob, run_ranks


def run_a_job(rank):
    group = rank.client.join(name="running")
    rank.pause("running")
    check_sum(group)


@pytest.fixture(scope="module")
def daemons():
    with checked_cluster() as cluster:
        yield cluster


@pytest.fixture
def cluster(daemons):
    """Has a job running throughout, which must then finish."""
    job = RankJob(daemons, run_a_job)
    job.wait_for("running")
    yield daemons
    job.resume("running")
    job.results()
    assert_serves_a_new_job(daemons)


def fail_to_join(rank, opts_by_rank=({},) * 3):
    return error_of(rank.client.join, **opts_by_rank[rank.index])


def test_two_processes_claim_one_rank(cluster):
    for error in run_ranks(cluster, fail_to_join, [{"rank": 1, "size": 3}] * 2):
        assert error.code == errno.EEXIST
        assert all(word in error.text for word in ("rank 1", "host0", "host1"))


def test_sizes_differ(cluster):
    opts = [{"rank": 0, "size": 2}, {"rank": 1, "size": 3}]
    for error in run_ranks(cluster, fail_to_join, opts):
        assert error.code == errno.EPROTO
        assert "rank 0 on host host0 says 2" in error.text
        assert "rank 1 on host host1 says 3" in error.text


@pytest.mark.parametrize("placement", [[0, 1], [0, 1, 1]], ids=["same-size", "larger"])
def test_two_jobs_reuse_a_name(cluster, placement):
    for error in run_ranks(cluster, fail_to_join, [{"name": "running"}] * 3, placement=placement):
        assert error.code == errno.EEXIST
        assert 'group "running": a running job has that name' in error.text


def rejoin_at_once(rank):
    for _ in range(30):
        group = rank.client.join(name="again")
        check_sum(group, 10)
        group.leave()


def test_a_name_is_free_as_soon_as_a_rank_has_left(cluster):
    run_ranks(cluster, rejoin_at_once)


def test_no_protocol_version_is_shared(cluster):
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.settimeout(peer.TIMEOUT_SECONDS)
        opts = [{"rendezvous": f"127.0.0.1:{server.getsockname()[1]}", "rank": 0, "size": 2}]
        job = RankJob(cluster, fail_to_join, opts, placement=[0])
        with server.accept()[0] as connection:
            connection.sendall(peer.frame(peer.hello(version_min=8, version_max=9)))
            [error] = job.results()
    assert error.code == errno.ECONNREFUSED
    assert "no protocol version is shared: stranger speaks 8 to 9, and host0" in error.text


def test_a_later_release_is_met_at_the_highest_shared_version(cluster):
    enrolment = {"type": "enrol", "id": 1, "name": "new", "secret": "", "user": 0, "rank": 0}
    enrolment |= {"size": 1, "offload": 2, "aggregators": [], "new_field": True}
    with peer.connect(cluster.hosts[0]) as connection:
        for message in (peer.hello(version_max=9), {"type": "new_message"}, enrolment):
            connection.sendall(peer.frame(message))
        plan = next(message for message in peer.messages(connection) if message["type"] == "plan")
    assert plan["version"] == 1


def join_late(rank):
    rank.reach("joining")
    check_sum(rank.group)


def test_the_rendezvous_may_start_after_other_ranks(make_cluster):
    cluster = make_cluster(hosts=3)
    late = cluster.hosts[2]
    late.stop_daemon()
    job = RankJob(cluster, join_late, placement=[0, 1], env=cluster.job_environment(late))
    job.wait_for("joining")
    time.sleep(0.5)
    late.start_daemon()
    job.results()


def test_a_path_that_drops_large_frames_gives_the_size_that_passed(make_cluster):
    cluster = make_cluster(hosts=3, settings=DEFAULT_PEER_TIMEOUT)
    drop_frames(cluster, f"{reaching(cluster.hosts[2])} ip protocol udp ip length > 4321")
    for error in run_ranks(cluster, fail_to_join):
        assert error.code == errno.EHOSTUNREACH
        assert "an MTU of 4321 passed, but port.mtu is 9000" in error.text
        assert "to host host2 (rank 2) at UDP 10.77.1.3:7740" in error.text
    drop_frames(cluster)
    assert_serves_a_new_job(cluster)


def test_a_firewall_is_named_by_protocol_address_and_port(make_cluster):
    cluster = make_cluster(hosts=2, link="veth", lcores=2, settings=DEFAULT_PEER_TIMEOUT)
    drop_frames(cluster, "udp dport 7741")
    for error in run_ranks(cluster, fail_to_join):
        assert error.code == errno.EHOSTUNREACH
        assert "UDP 10.77.1.1:7741" in error.text or "UDP 10.77.1.2:7741" in error.text
    drop_frames(cluster)
    assert_serves_a_new_job(cluster)


@pytest.mark.parametrize("placement", [[0, 1, 2], [0, 1]], ids=["in-the-group", "outside-it"])
def test_a_duplicate_address_gives_both_macs(make_cluster, placement):
    cluster = make_cluster(hosts=3, start=False, settings=DEFAULT_PEER_TIMEOUT)
    _, owner, intruder = cluster.hosts
    own_address = intruder.settings["port.address"]
    intruder.settings["port.address"] = owner.settings["port.address"]
    cluster.start()
    macs = [host.stats()["port"]["mac"] for host in (owner, intruder)]
    for error in run_ranks(cluster, fail_to_join, placement=placement):
        assert all(word in error.text for word in ("10.77.1.2", *macs)), error.text
    intruder.settings["port.address"] = own_address
    intruder.restart_daemon()
    assert_serves_a_new_job(cluster)


def test_a_host_without_a_port_is_named(make_cluster):
    no_port = dict.fromkeys(("port.device", "port.address", "port.mtu", "port.speed_mbps"))
    for error in run_ranks(make_cluster(host_settings={1: no_port}), fail_to_join):
        assert error.code == errno.ECONNREFUSED
        assert "The daemon on host1 has no port" in error.text


def join_at_loopback(rank):
    check_sum(rank.client.join(rendezvous="localhost"))


def test_loopback_means_this_daemon_wherever_it_listens(make_cluster):
    run_ranks(make_cluster(hosts=1, ranks=2, link="veth"), join_at_loopback)
