# SPDX-License-Identifier: Apache-2.0
"""Joins that must be refused, and the running jobs that must not notice."""

import errno
import itertools
import signal
import socket

import pytest

from harness import peer
from harness.binding import error_of
from harness.clusters import checked_cluster, eventually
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


@pytest.fixture
def server():
    """For a test that plays the rendezvous."""
    with socket.create_server(("127.0.0.1", 0)) as listening:
        listening.settimeout(peer.TIMEOUT_SECONDS)
        yield listening


def meeting_at(server):
    return {"rendezvous": f"127.0.0.1:{server.getsockname()[1]}", "rank": 0, "size": 2}


def test_no_protocol_version_is_shared(cluster, server):
    job = RankJob(cluster, fail_to_join, [meeting_at(server)], placement=[0])
    with server.accept()[0] as connection:
        connection.sendall(peer.frame(peer.hello(version_min=8, version_max=9)))
        [error] = job.results()
    assert error.code == errno.ECONNREFUSED
    assert "no protocol version is shared: stranger speaks 8 to 9, and host0" in error.text


ENROLMENT = {"type": "enrol", "id": 1, "name": "new", "secret": "", "user": 0, "rank": 0}
ENROLMENT |= {"size": 1, "offload": 2, "aggregators": []}


def send(connection, *messages):
    connection.sendall(b"".join(map(peer.frame, messages)))


def first_of(messages, *types):
    return next(message for message in messages if message["type"] in types)


def let_two_seconds_pass(messages):
    """By the daemon's own clock, which its heartbeats give."""
    for _ in range(4):
        assert first_of(messages, "alive", "enrol", "refuse")["type"] == "alive"


def test_a_later_release_is_met_at_the_highest_shared_version(cluster):
    with peer.connect(cluster.hosts[0]) as connection:
        enrolment = {**ENROLMENT, "new_field": True}
        send(connection, peer.hello(version_max=9), {"type": "new_message"}, enrolment)
        assert first_of(peer.messages(connection), "plan")["version"] == 1


def join_twice(rank, opts):
    first = error_of(rank.client.join, **opts)
    rank.pause("refused")
    return first.text, error_of(rank.client.join, **opts).text


def refuse_a_join(server, text):
    """On a new connection, which is returned with its further messages and then stays silent."""
    connection = server.accept()[0]
    connection.settimeout(peer.TIMEOUT_SECONDS)
    messages = peer.messages(connection)
    send(connection, peer.hello())
    ticket = first_of(messages, "enrol")["id"]
    send(connection, {"type": "refuse", "id": ticket, "code": errno.EPERM, "text": text})
    return connection, messages


def close_under_the_second_join(cluster, server):
    job = RankJob(cluster, join_twice, meeting_at(server), placement=[0])
    job.resume("refused")
    old, messages = refuse_a_join(server, "First.")
    with old:
        assert "enrol" in (message["type"] for message in itertools.islice(messages, 10))
        old.shutdown(socket.SHUT_RDWR)
    return job


def test_a_join_on_a_dead_connection_is_repeated_on_a_fresh_one(cluster, server):
    job = close_under_the_second_join(cluster, server)
    with refuse_a_join(server, "Second.")[0]:
        assert job.results() == [("First.", "Second.")]


def test_a_join_is_repeated_only_once_for_a_rendezvous_that_died(cluster, server):
    job = close_under_the_second_join(cluster, server)
    server.close()
    [(_, text)] = job.results()
    assert "The rendezvous at TCP 127.0.0.1" in text
    assert "in time" not in text


def test_a_join_avoids_a_connection_that_has_missed_heartbeats(cluster, server):
    job = RankJob(cluster, join_twice, meeting_at(server), placement=[0])
    old, messages = refuse_a_join(server, "First.")
    with old:
        let_two_seconds_pass(messages)
        job.resume("refused")
        with refuse_a_join(server, "Second.")[0]:
            assert job.results() == [("First.", "Second.")]
        let_two_seconds_pass(messages)


def test_a_name_held_over_a_silent_connection_is_waited_for(cluster):
    with peer.connect(cluster.hosts[0]) as old, peer.connect(cluster.hosts[0]) as fresh:
        old_messages, messages = peer.messages(old), peer.messages(fresh)
        send(old, peer.hello(), ENROLMENT)
        send(old, {"type": "plan_ready", "id": first_of(old_messages, "plan")["id"]})
        let_two_seconds_pass(old_messages)
        send(fresh, peer.hello(), ENROLMENT)
        let_two_seconds_pass(messages)
        old.shutdown(socket.SHUT_RDWR)
        assert first_of(messages, "plan", "refuse")["type"] == "plan"


def join_by_own_address(rank, port):
    check_sum(rank.client.join(rendezvous=f"127.0.0.{rank.index + 1}:{port}"))


def test_ranks_of_one_host_may_reach_the_rendezvous_at_different_addresses(make_cluster):
    cluster = make_cluster(hosts=1, ranks=2, link="veth", settings={"control.listen": ""})
    run_ranks(cluster, join_by_own_address, cluster.hosts[0].control_port)


def join_late(rank):
    check_sum(rank.group)


def test_the_rendezvous_may_start_after_other_ranks(make_cluster):
    cluster = make_cluster(hosts=3)
    late = cluster.hosts[2]
    late.stop_daemon()
    job = RankJob(cluster, join_late, placement=[0, 1], env=cluster.job_environment(late))
    eventually(
        lambda: all("keeps trying" in host.log.read_text() for host in cluster.hosts[:2]),
        "both ranks to find no rendezvous",
    )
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


def fail_to_join_when_asked(rank):
    client = rank.client
    rank.pause("ready")
    return error_of(client.join)


def test_a_rival_that_answers_after_the_probes_still_fails_the_join(make_cluster):
    cluster = make_cluster(hosts=3, start=False)
    _, owner, intruder = cluster.hosts
    intruder.settings["port.address"] = owner.settings["port.address"]
    cluster.start()
    job = RankJob(cluster, fail_to_join_when_asked, placement=[0, 1])
    job.wait_for("ready")
    eventually(lambda: owner.stats()["port"]["address_conflict"], "the owner to see its rival")
    intruder.daemon.signal(signal.SIGSTOP)
    try:
        job.resume("ready")
        eventually(lambda: owner.stats()["groups"], "the plan")
    finally:
        intruder.daemon.signal(signal.SIGCONT)
    for error in job.results():
        assert "both claim the address 10.77.1.2" in error.text


def test_a_host_without_a_port_is_named(make_cluster):
    no_port = dict.fromkeys(("port.device", "port.address", "port.mtu", "port.speed_mbps"))
    for error in run_ranks(make_cluster(host_settings={1: no_port}), fail_to_join):
        assert error.code == errno.ECONNREFUSED
        assert "The daemon on host1 has no port" in error.text


def join_at_loopback(rank):
    check_sum(rank.client.join(rendezvous="localhost"))


def test_loopback_means_this_daemon_wherever_it_listens(make_cluster):
    run_ranks(make_cluster(hosts=1, ranks=2, link="veth"), join_at_loopback)
