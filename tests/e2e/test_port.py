# SPDX-License-Identifier: Apache-2.0
"""The port on a network, with the kernel's own stack as the witness."""

import json
import re
import socket
import struct
from pathlib import Path

import pytest

from harness.cases import Case, check_cases
from harness.clusters import counter, eventually
from harness.nics import (
    allreduce,
    mac_of,
    port,
    share_kernel_address,
    shell,
    start_on_double,
    wait_for_link,
)
from harness.ranks import RankJob, run_ranks
from sml_local import ClusterError

SOL_PACKET, PACKET_AUXDATA, ETH_P_ALL = 263, 8, 3
UDP_SEGMENT = 103
FIRST_LANE_PORT = 7740
SINGLE_FRAMES = {"port.device": "net_af_packet0,iface=eth0,gso=0"}


def word_sum(data):
    return int.from_bytes(data + bytes(len(data) % 2), "big") % 0xFFFF


def ping(_rank, address, payload):
    request = struct.pack("!BxxxHH", 8, 1, 1) + payload
    request = request[:2] + struct.pack("!H", 0xFFFF - word_sum(request)) + request[4:]
    with socket.socket(socket.AF_INET, socket.SOCK_RAW, socket.IPPROTO_ICMP) as icmp:
        icmp.settimeout(60)
        icmp.sendto(request, (address, 0))
        return icmp.recv(65536)[20:]


def sniff_datagram(rank, source):
    """The VLAN tag and IP packet of the first large datagram from the source."""
    with socket.socket(socket.AF_PACKET, socket.SOCK_DGRAM, socket.htons(ETH_P_ALL)) as tap:
        tap.setsockopt(SOL_PACKET, PACKET_AUXDATA, 1)
        rank.reach("listening")
        while True:
            packet, about, _, _ = tap.recvmsg(65536, 64)
            if len(packet) > 1000 and packet[12:16] == socket.inet_aton(source):
                return struct.unpack_from("=H", about[0][2], 16)[0], packet


def send_datagram(_rank, address, udp_port):
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as udp:
        udp.sendto(b"x" * 100, (address, udp_port))


def unreachables_sent(host):
    names, values = (line.split() for line in shell(host, "grep Icmp: /proc/net/snmp").splitlines())
    return int(values[names.index("OutDestUnreachs")])


def test_the_port_answers_arp_and_a_full_size_ping(make_cluster):
    cluster = make_cluster(link="veth", lcores=2)
    payload = bytes(range(256)) * 35 + b"odd"
    [reply] = run_ranks(cluster, ping, "10.77.1.1", payload, placement=[1])
    assert (reply[0], reply[8:], word_sum(reply)) == (0, payload, 0)


@pytest.mark.parametrize("model", [None, "mlx5"])
def test_frames_carry_the_vlan_the_dscp_and_a_checksum(make_cluster, model):
    cluster = make_cluster(link="veth", settings={"port.vlan": 42, "port.dscp": 26}, start=False)
    if model:
        start_on_double(cluster.hosts[0], model)
    cluster.start()
    sniffer = RankJob(cluster, sniff_datagram, "10.77.1.1", placement=[1])
    sniffer.wait_for("listening")
    allreduce(cluster)
    [(tag, packet)] = sniffer.results()
    assert (tag & 0xFFF, tag >> 13, packet[1] >> 2) == (42, 3, 26)
    pseudo_header = packet[12:20] + bytes([0, socket.IPPROTO_UDP]) + packet[24:26]
    assert word_sum(pseudo_header + packet[20:]) == 0


def test_hosts_in_two_subnets_meet_through_a_gateway(make_cluster):
    cluster = make_cluster(hosts=3, start=False)
    *hosts, router = cluster.hosts
    for subnet, host in enumerate(hosts):
        shell(router, f"ip address add 10.78.{subnet}.254/24 dev eth0")
        host.settings["port.address"] = f"10.78.{subnet}.1/24"
        host.start_daemon()
    shell(router, "echo 1 >/proc/sys/net/ipv4/ip_forward")
    with pytest.raises(ClusterError, match=r"set port\.gateway"):
        allreduce(cluster, placement=[0, 1])
    for subnet, host in enumerate(hosts):
        host.settings["port.gateway"] = f"10.78.{subnet}.254"
        host.restart_daemon()
    allreduce(cluster, placement=[0, 1])


def test_a_shared_address_draws_no_port_unreachable(make_cluster):
    cluster = make_cluster(link="veth", start=False)
    for host in cluster.hosts:
        share_kernel_address(host)
    cluster.start()
    allreduce(cluster)
    assert [unreachables_sent(host) for host in cluster.hosts] == [0, 0]
    run_ranks(cluster, send_datagram, "10.77.0.1", FIRST_LANE_PORT + 16, placement=[1])
    eventually(lambda: unreachables_sent(cluster.hosts[0]) == 1, "the kernel to refuse its own")


def test_the_link_is_followed_down_and_up(make_cluster):
    cluster = make_cluster(link="veth")
    host = cluster.hosts[0]
    for state in ("down", "up"):
        shell(host, f"ip link set eth0 {state}")
        wait_for_link(host, state == "up")
    allreduce(cluster)


@pytest.mark.parametrize("settings", [{}, SINGLE_FRAMES], ids=["gso", "single"])
def test_a_shaped_link_is_not_overrun(make_cluster, settings):
    cluster = make_cluster(rate="200mbit", settings=settings)
    allreduce(cluster)
    assert counter(cluster.hosts[0], "tx_dropped") < 50  # before ARP was answered


def test_a_duplicate_address_is_named_with_both_macs(make_cluster):
    cluster = make_cluster(hosts=3, start=False)
    first, second, squatter = cluster.hosts
    shell(squatter, f"ip address add {first.attachment.port_address}/16 dev eth0")
    first.start_daemon()
    second.start_daemon()
    macs = [mac_of(first), mac_of(squatter)]
    eventually(lambda: all(mac in first.log.read_text() for mac in macs), "the conflict's report")
    with pytest.raises(ClusterError) as failure:
        allreduce(cluster, placement=[0, 1])
    assert all(mac in str(failure.value) for mac in macs)

    shell(squatter, f"ip address del {first.attachment.port_address}/16 dev eth0")
    eventually(lambda: not port(first)["address_conflict"], "the conflict to end")
    allreduce(cluster, placement=[0, 1])


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"port.device": "net_af_packet0,iface=eth9"}, "no interface eth9; correct port.device"),
        ({"port.device": "ffff:ff:1f.7"}, "no PCI device ffff:ff:1f.7; correct port.device"),
        ({"port.device": "eth0"}, "smlctl setup eth0"),
        ({"port.device": "net_nonesuch0"}, "driver for it is installed"),
        ({"port.mtu": 9600}, "ip link set eth0 mtu 9600"),
        ({"port.kernel_interface": "eth0"}, "does not have the address 10.77.1.1"),
    ],
)
def test_a_port_that_cannot_open_names_the_fix(make_cluster, settings, message):
    host = make_cluster(link="veth", host_settings={0: settings}, start=False).hosts[0]
    with pytest.raises(ClusterError, match=f"(?s)exited with status.*{re.escape(message)}"):
        host.start_daemon()


def test_a_second_daemon_is_told_who_holds_the_port(make_cluster):
    host = make_cluster(link="veth").hosts[0]
    config = host.directory / "second.conf"
    text = (host.directory / "smld.conf").read_text()
    config.write_text(
        text.replace("smld.sock", "second.sock").replace(f"= {host.control_port};", "= 19999;")
    )
    second = host.run(["smld", "-c", config])
    assert second.poll() != 0
    assert f"held by another smld (pid {host.daemon.pid})" in second.output


def test_dpdk_leaves_no_files(make_cluster):
    cluster = make_cluster()
    allreduce(cluster)
    assert cluster.stop() == {}
    left = {path.name for path in Path(cluster.directory).rglob("*")}
    assert not left & {"dpdk", "memif.sock"}


def sniff_large_frame(rank, mtu):
    with socket.socket(socket.AF_PACKET, socket.SOCK_DGRAM, socket.htons(ETH_P_ALL)) as tap:
        tap.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4 << 20)
        rank.reach("listening")
        while True:
            packet = tap.recv(65536)
            if len(packet) > mtu and packet[9] == socket.IPPROTO_UDP:
                return len(packet)


@pytest.mark.parametrize("mtu", [1500, 9000])
def test_gso_joins_datagrams_and_cuts_them_up_again(make_cluster, mtu):
    cluster = make_cluster(hosts=3, lcores=[1, 2, 3], mtu=mtu)
    sniffer = RankJob(cluster, sniff_large_frame, mtu, placement=[1])
    sniffer.wait_for("listening")
    # Sizes whose datagrams differ in length, which the receiver must follow.
    cluster.run(["sml-perf", "-b", "4", "-e", "4M", "-f", "7", "-n", "2", "-w", "0"])
    assert sniffer.results(timeout=30)[0] > mtu
    for host in cluster.hosts:
        assert (counter(host, "rx_malformed"), counter(host, "rx_handed_over")) == (0, 0)
    [reply] = run_ranks(cluster, ping, "10.77.1.1", b"x" * 1400, placement=[1])
    assert reply[8:] == b"x" * 1400


def test_gso_is_ordinary_datagrams_once_the_kernel_has_cut_it_up(make_cluster):
    """As on a real wire."""
    cluster = make_cluster(link="veth")
    shell(cluster.hosts[0], "ip link set eth0 gso_max_segs 1")
    allreduce(cluster)
    assert [counter(host, "rx_malformed") for host in cluster.hosts] == [0, 0]


def send_train(_rank, address, port_number, datagram_bytes):
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as udp:
        udp.setsockopt(socket.SOL_UDP, UDP_SEGMENT, datagram_bytes)
        udp.sendto(bytes(3 * datagram_bytes), (address, port_number))


def test_a_train_of_datagrams_above_the_mtu_is_counted(make_cluster):
    cluster = make_cluster(link="veth", mtu=9000, host_settings={1: {"port.mtu": 1500}})
    host = cluster.hosts[1]
    address = host.attachment.port_address
    run_ranks(cluster, send_train, address, FIRST_LANE_PORT, 3000, placement=[0])
    eventually(lambda: counter(host, "rx_malformed") == 1, "the train to be counted")


def test_a_host_without_gso_is_sent_single_frames(make_cluster):
    cluster = make_cluster(hosts=3, lcores=[1, 2, 1], host_settings={1: SINGLE_FRAMES})
    check_cases(cluster, [Case(count=1_000_003, in_place=in_place) for in_place in (False, True)])
    assert [counter(host, "rx_malformed") for host in cluster.hosts] == [0, 0, 0]


def test_frames_that_the_kernel_pushes_back_keep_their_bytes(make_cluster):
    """They leave a rank's buffer for the port's own memory while they wait."""
    cluster = make_cluster(link="veth", loss=1)
    for host in cluster.hosts:
        shell(host, "tc qdisc add dev eth0 root tbf rate 400mbit burst 96k limit 128k")
    cases = [Case(count=2_000_003, in_place=True, memory=memory) for memory in ("heap", "malloc")]
    check_cases(cluster, cases, in_flight=2)
    for host in cluster.hosts:
        assert json.loads(shell(host, "tc -json -stats qdisc show dev eth0"))[0]["drops"] > 0
