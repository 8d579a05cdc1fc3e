# SPDX-License-Identifier: Apache-2.0
"""Joins that depend on real sockets, addresses and frames. tests/sim has the others."""

import errno
import signal

import pytest

from harness import peer
from harness.binding import error_of
from harness.clusters import eventually
from harness.faults import assert_serves_a_new_job, check_sum, drop_frames, reaching
from harness.programs import join_in_vain, sum_once
from harness.ranks import RankJob, run_ranks

SHORT_TIMEOUT = {"control.peer_timeout_ms": 3000}
ENROLMENT = {"type": "enrol", "id": 1, "name": "new", "secret": "", "user": 0, "rank": 0}
ENROLMENT |= {"size": 1, "offload": 2, "aggregators": []}


def test_a_later_release_is_met_at_the_highest_shared_version(make_cluster):
    with peer.connect(make_cluster(hosts=1, link="memif").hosts[0]) as connection:
        enrolment = {**ENROLMENT, "new_field": True}
        messages = (peer.hello(version_max=9), {"type": "new_message"}, enrolment)
        connection.sendall(b"".join(map(peer.frame, messages)))
        plan = next(message for message in peer.messages(connection) if message["type"] == "plan")
        assert plan["version"] == 1


def join_by_own_address(rank, port):
    check_sum(rank.client.join(rendezvous=f"127.0.0.{rank.index + 1}:{port}"))


def test_ranks_of_one_host_may_reach_the_rendezvous_at_different_addresses(make_cluster):
    cluster = make_cluster(hosts=1, ranks=2, link="veth", settings={"control.listen": ""})
    run_ranks(cluster, join_by_own_address, cluster.hosts[0].control_port)


def test_the_rendezvous_may_start_after_other_ranks(make_cluster):
    cluster = make_cluster(hosts=3)
    late = cluster.hosts[2]
    late.stop_daemon()
    job = RankJob(cluster, sum_once, placement=[0, 1], env=cluster.job_environment(late))
    eventually(
        lambda: all("keeps trying" in host.log.read_text() for host in cluster.hosts[:2]),
        "both ranks to find no rendezvous",
    )
    late.start_daemon()
    job.results()


def test_a_path_that_drops_large_frames_gives_the_size_that_passed(make_cluster):
    cluster = make_cluster(hosts=3, settings=SHORT_TIMEOUT)
    drop_frames(cluster, f"{reaching(cluster.hosts[2])} ip protocol udp ip length > 4321")
    for error in run_ranks(cluster, join_in_vain):
        assert error.code == errno.EHOSTUNREACH
        assert "an MTU of 4321 passed, but port.mtu is 9000" in error.text
        address = cluster.hosts[2].attachment.port_address
        assert f"to host host2 (rank 2) at UDP {address}:7740" in error.text
    drop_frames(cluster)
    assert_serves_a_new_job(cluster)


def wait_for_conflict(host):
    eventually(lambda: host.stats()["port"]["address_conflict"], "the other claim to be seen")


@pytest.mark.parametrize("placement", [[0, 1, 2], [0, 1]], ids=["in-the-group", "outside-it"])
def test_a_duplicate_address_gives_both_macs(make_cluster, placement):
    cluster = make_cluster(hosts=3, start=False, settings=SHORT_TIMEOUT)
    _, owner, intruder = cluster.hosts
    own_address = intruder.settings["port.address"]
    intruder.settings["port.address"] = owner.settings["port.address"]
    cluster.start()
    wait_for_conflict(owner)
    macs = [host.stats()["port"]["mac"] for host in (owner, intruder)]
    for error in run_ranks(cluster, join_in_vain, placement=placement):
        assert all(word in error.text for word in ("10.77.1.2", *macs)), error.text
    intruder.settings["port.address"] = own_address
    intruder.restart_daemon()
    assert_serves_a_new_job(cluster)


def fail_to_join_when_asked(rank):
    client = rank.client
    rank.pause("ready")
    return error_of(client.join)


def test_a_second_claim_that_answers_after_the_probes_still_fails_the_join(make_cluster):
    cluster = make_cluster(hosts=3, start=False)
    _, owner, intruder = cluster.hosts
    intruder.settings["port.address"] = owner.settings["port.address"]
    cluster.start()
    job = RankJob(cluster, fail_to_join_when_asked, placement=[0, 1])
    job.wait_for("ready")
    wait_for_conflict(owner)
    intruder.daemon.signal(signal.SIGSTOP)
    try:
        job.resume("ready")
        # An answer from just before the stop may end the join at once.
        eventually(
            lambda: owner.stats()["groups"] or "did not join" in owner.log.read_text(), "the plan"
        )
    finally:
        intruder.daemon.signal(signal.SIGCONT)
    for error in job.results():
        assert "both claim the address 10.77.1.2" in error.text


def test_a_host_without_a_port_is_named(make_cluster):
    no_port = dict.fromkeys(("port.device", "port.address", "port.mtu", "port.speed_mbps"))
    for error in run_ranks(make_cluster(host_settings={1: no_port}), join_in_vain):
        assert error.code == errno.ECONNREFUSED
        assert "The daemon on host1 has no port" in error.text


def join_at_loopback(rank):
    check_sum(rank.client.join(rendezvous="localhost"))


def test_loopback_means_this_daemon_wherever_it_listens(make_cluster):
    run_ranks(make_cluster(hosts=1, ranks=2, link="veth"), join_at_loopback)
