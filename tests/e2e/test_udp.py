# SPDX-License-Identifier: Apache-2.0
"""Daemons on ordinary UDP sockets. `make test-udp` runs other files' tests on them too."""

import re

import pytest

from harness.cases import Case, check_cases
from harness.clusters import commands_prefixed, counter
from harness.nics import allreduce, port, shell, start_on_double, wait_for_link
from sml_local import ClusterError


def test_sockets_share_a_group_with_packet_sockets_and_a_dpdk_port(make_cluster):
    devices = ["udp", "udp,gso=0", "net_af_packet0,iface=eth0", "net_af_packet0,iface=eth0,gso=0"]
    cluster = make_cluster(hosts=5, lcores=[2, 1, 1, 1, 1], link="veth", mtu=1500, start=False)
    for host, device in zip(cluster.hosts, devices, strict=False):
        host.settings["port.device"] = device
        if device.startswith("udp"):
            host.settings["port.address"] = f"{host.attachment.address}/16"
    start_on_double(cluster.hosts[4], "ena")
    cluster.start()
    check_cases(cluster, [Case(count=300_003, in_place=in_place) for in_place in (False, True)])
    assert [counter(host, "rx_malformed") for host in cluster.hosts] == [0] * 5


def test_it_needs_no_capability_port_or_mtu_and_follows_its_link(make_cluster):
    settings = {"port.udp_port": 0, "port.mtu": None, "port.speed_mbps": None}
    cluster = make_cluster(link="udp", mtu=4000, loss=1, settings=settings, start=False)
    host = cluster.hosts[0]
    with commands_prefixed(host, "setpriv", "--bounding-set=-all", "--inh-caps=-all"):
        cluster.start()
    assert "CapEff:\t0000000000000000" in shell(host, f"cat /proc/{host.daemon.pid}/status")
    assert port(host)["mtu"] == 4000
    assert port(host)["udp_port"] >= 32768
    for state in ("down", "up"):
        shell(host, f"ip link set eth0 {state}")
        wait_for_link(host, state == "up")
    allreduce(cluster)


def test_a_host_stays_one_peer_when_its_port_changes(make_cluster):
    """Two entries would be two Prometheus series with the same labels."""
    cluster = make_cluster(link="udp", settings={"port.udp_port": 0})
    allreduce(cluster, "4K")
    cluster.hosts[1].restart_daemon()
    allreduce(cluster, "4K")
    assert [peer["host"] for peer in cluster.hosts[0].stats()["peers"]] == ["host1"]


def test_a_port_that_cannot_open_names_the_fix(make_cluster):
    first, second = make_cluster(link="udp", start=False).hosts
    first.start_daemon()
    second.attachment = first.attachment
    plain = {**second.settings, "port.address": first.settings["port.address"]}
    for settings, message in [
        ({"port.udp_port": 7730}, "cannot take UDP port 7740"),
        ({"port.udp_port": 0, "port.mtu": 9600}, "eth0 has an MTU of 9000"),
        ({"port.address": "10.9.9.9/8"}, "does not have the address 10.9.9.9"),
        ({"port.device": "udp,iface=eth0"}, 'write "udp", then any of'),
        ({"port.vlan": 5}, 'port.vlan has no effect with port.device = "udp"'),
    ]:
        second.settings = {**plain, **settings}
        with pytest.raises(ClusterError, match=f"(?s)exited with status.*{re.escape(message)}"):
            second.start_daemon()
