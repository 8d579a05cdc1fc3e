# SPDX-License-Identifier: Apache-2.0
"""Real daemons and links that die under a running job. tests/sim has every other combination."""

import errno
import signal
import time

import pytest

from harness.faults import (
    assert_errors,
    assert_serves_a_new_job,
    drop_frames,
    drop_tcp_for,
    leaving,
    start_summing,
    sum_until_asked,
)

LOST = [errno.EHOSTUNREACH, errno.ECONNRESET]
SHORT_TIMEOUT = {"control.peer_timeout_ms": 3000}


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGSTOP], ids=["killed", "frozen"])
def test_a_dead_daemon_is_named_also_to_its_own_rank(make_cluster, number):
    cluster = make_cluster(settings=SHORT_TIMEOUT)
    victim = cluster.hosts[1]
    job = start_summing(cluster)
    victim.daemon.signal(number)
    assert_errors(job.results([0]), codes=LOST, words=["host1"])
    assert_errors(job.results([1]), codes=LOST, words=["smld"])
    if number == signal.SIGSTOP:
        victim.daemon.signal(signal.SIGCONT)
    else:
        victim.kill_daemon()
        victim.start_daemon()
    assert_serves_a_new_job(cluster)


def test_a_path_that_stops_carrying_data_is_named(make_cluster):
    cluster = make_cluster(link="veth", settings=SHORT_TIMEOUT)
    job = start_summing(cluster)
    drop_frames(cluster, f"{leaving(cluster.hosts[1])} ip protocol udp")
    assert_errors(job.results(), codes=LOST, words=["host1", "udp"])
    drop_frames(cluster)
    assert_serves_a_new_job(cluster)


def test_a_job_outlasts_the_backoff_of_real_tcp(make_cluster):
    """Linux resends after about 6 s and then not before 12 s, which is past the timeout."""
    cluster = make_cluster(link="veth", settings={"control.peer_timeout_ms": 11_000})
    job = start_summing(cluster, sum_until_asked)
    drop_tcp_for(cluster, 8)
    time.sleep(12)
    job.resume("summing")
    job.results()


def test_a_link_that_goes_down_is_named(make_cluster):
    cluster = make_cluster(link="veth", settings=SHORT_TIMEOUT)
    bridge_port = cluster.hosts[1].attachment.bridge_port
    job = start_summing(cluster)
    cluster.network.hub.configure("ip", f"link set {bridge_port} down")
    assert_errors(job.results(), codes=LOST, words=["host1"])
    cluster.network.hub.configure("ip", f"link set {bridge_port} up")
    assert_serves_a_new_job(cluster)
