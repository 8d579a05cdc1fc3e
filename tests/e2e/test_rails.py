# SPDX-License-Identifier: Apache-2.0
"""Daemons with several NICs. tests/sim has the deadlines, and every other way for one to die."""

import pytest

from harness.clusters import eventually
from harness.faults import assert_serves_a_new_job, start_summing, sum_until_asked
from harness.nccl import Net
from harness.observing import smlctl
from harness.ranks import run_ranks


def moved_links(cluster):
    return [host.stats()["groups"][0]["moved_links"] for host in cluster.hosts]


@pytest.mark.parametrize(("link", "cut"), [("veth", 0), ("udp", 1)])
def test_a_job_outlives_a_nic_and_uses_it_again(make_cluster, link, cut):
    """One host has an lcore for each NIC, and the other one lcore for three."""
    cluster = make_cluster(link=link, nics=[2, 3], lcores=[2, 1], settings={"log_level": "info"})
    host = cluster.hosts[0]
    port = [host.attachment, *host.attachment.more_links][cut].bridge_port
    job = start_summing(cluster, sum_until_asked)

    status = host.stats()
    assert status["groups"][0]["rails"] == 2
    assert [rail["first_lcore"] for rail in status["rails"]] == [0, 1]
    assert all(rail["tx_bytes"] > 0 for rail in status["rails"])
    assert status["port"]["address"] == status["rails"][0]["address"]
    assert status["counters"]["tx_bytes"] == sum(rail["tx_bytes"] for rail in status["rails"])

    cluster.network.hub.configure("ip", f"link set {port} down")
    eventually(lambda: all(moved_links(cluster)), "the links to move")
    for each in cluster.hosts:
        eventually(lambda log=each.log: f"rail {cut} at" in log.read_text(), "a warning")
    shown = smlctl(host, "status")
    assert all(words in shown for words in ("Rail 1 ", "HAVE LEFT A RAIL", "rail_moves="))
    assert_serves_a_new_job(cluster)

    cluster.network.hub.configure("ip", f"link set {port} up")
    eventually(lambda: f"rail {cut} works again" in host.log.read_text(), "the links to return")
    job.resume("summing")
    job.results()


def test_a_job_uses_udp_and_packet_sockets_together(make_cluster):
    """As `smlctl setup --shared` sets up a first NIC and a further one."""
    further = {"port1.device": "net_af_packet1,iface=eth1", "port1.kernel_interface": "eth1"}
    cluster = make_cluster(link="udp", nics=2, lcores=2, settings=further)
    job = start_summing(cluster, sum_until_asked)
    status = cluster.hosts[0].stats()
    assert status["groups"][0]["rails"] == 2
    assert [rail["driver"] for rail in status["rails"]] == ["udp", "net_af_packet"]
    assert all(rail["tx_bytes"] > 0 for rail in status["rails"])
    job.resume("summing")
    job.results()


def list_nccl_devices(rank):
    nets = (Net(6), Net(8))
    found = [[net.properties(device) for device in range(net.devices())] for net in nets]
    return [[(each["name"], each["speed"], each["guid"]) for each in listed] for listed in found]


def test_nccl_is_told_of_each_rail(make_cluster):
    cluster = make_cluster(hosts=1, nics=2, settings={"port1.speed_mbps": 25_000})
    [by_version] = run_ranks(cluster, list_nccl_devices)
    assert by_version == 2 * [[(b"sml", 10_000, 0), (b"sml1", 25_000, 1)]]
