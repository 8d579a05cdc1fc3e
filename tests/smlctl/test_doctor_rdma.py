# SPDX-License-Identifier: Apache-2.0
"""smlctl doctor names each fault of a host whose RDMA was healthy, and nothing else."""

import os
import shutil

import pytest
from fake_host import CONFIG

DEVICES = "/sys/class/infiniband"
PORT = f"{DEVICES}/mlx5_1/ports/1"
LINK_LOCAL = "fe80:0000:0000:0000:3efd:feff:fe00:0001"
IPV4 = "0000:0000:0000:0000:0000:ffff:0a01:0001"  # eth1's 10.1.0.1
EMPTY = ":".join(["0000"] * 8)


def add_device(host, number, rate, gids):
    port = f"{DEVICES}/mlx5_{number}/ports/1"
    host.write(f"{DEVICES}/mlx5_{number}/node_type", "1: CA\n")
    for name, text in {"state": "4: ACTIVE", "rate": rate, "link_layer": "Ethernet"}.items():
        host.write(f"{port}/{name}", f"{text}\n")
    for index, gid in enumerate(gid for gid in gids for _ in range(2)):
        host.write(f"{port}/gids/{index}", f"{gid}\n")
        if gid != EMPTY:
            host.write(f"{port}/gid_attrs/types/{index}", ["IB/RoCE v1\n", "RoCE v2\n"][index % 2])
            host.write(f"{port}/gid_attrs/ndevs/{index}", f"eth{number}\n")
    host.write(f"/sys/class/infiniband_verbs/uverbs{number}/ibdev", f"mlx5_{number}\n")
    host.write(f"/dev/infiniband/uverbs{number}", "")
    host.path(f"/dev/infiniband/uverbs{number}").chmod(0o666)


def configure(host, device, rest=""):
    host.write(CONFIG, f'port: {{ device = "{device}"; {rest} }};\n')


@pytest.fixture(autouse=True)
def _healthy(host):
    """The slower port would be at fault, if the daemon chose it."""
    configure(host, "verbs")
    add_device(host, 0, "25 Gb/sec (1X EDR)", [LINK_LOCAL])
    add_device(host, 1, "400 Gb/sec (4X NDR)", [LINK_LOCAL, EMPTY, IPV4])
    host.write("/etc/libibverbs.d/mlx5.driver", "driver mlx5\n")
    host.unit().update(DevicePolicy="closed", DeviceAllow="char-infiniband_verbs rw")


def remove(path):
    return lambda host: shutil.rmtree(host.path(path))


def pinned(path, text):
    def change(host):
        configure(host, "verbs,device=mlx5_1,port=1")
        host.write(path, text)

    return change


def share_subnet(host):
    host.add_card("0000:82:00.0", "eth2", "10.1.0.2/24")


FAULTS = {
    "no device": (remove(DEVICES), "device", "mlx5_ib"),
    "wrong name": (lambda h: configure(h, "verbs,device=mlx5_2"), "device", "device=mlx5_2"),
    "wrong port": (lambda h: configure(h, "verbs,port=2"), "device", "port=2"),
    "no uverbs": (remove("/sys/class/infiniband_verbs"), "driver", "modprobe ib_uverbs"),
    "no providers": (remove("/etc/libibverbs.d"), "driver", "ibverbs-providers"),
    "container": (remove("/dev/infiniband"), "permissions", "--device /dev/infiniband"),
    "mode": (lambda h: h.path("/dev/infiniband/uverbs1").chmod(0o600), "permissions", "uverbs1"),
    "sandbox": (lambda h: h.unit().update(DeviceAllow=""), "permissions", "DeviceAllow=char-inf"),
    "memlock": (lambda h: h.unit().update(LimitMEMLOCK="8388608"), "memlock", "needs 128 MiB"),
    "iwarp": (pinned(f"{DEVICES}/mlx5_1/node_type", "4: RNIC\n"), "driver", "iWARP"),
    "down": (pinned(f"{PORT}/state", "1: DOWN\n"), "link", "Port 1 of mlx5_1 is down"),
    "no subnet manager": (pinned(f"{PORT}/state", "2: INIT\n"), "link", "opensm"),
    "link-local": (lambda h: h.write(f"{PORT}/gids/5", LINK_LOCAL), "gid", "dev eth1"),
    "roce v1": (lambda h: h.write(f"{PORT}/gid_attrs/types/5", "IB/RoCE v1"), "gid", "no router"),
    "address": (lambda h: configure(h, "verbs", 'address = "10.1.0.9/24";'), "gid", "10.1.0.9"),
    "one subnet": (share_subnet, "subnet", "arp_ignore=1"),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_each_fault_has_its_finding(host, smlctl, fault):
    cause, check, words = FAULTS[fault]
    cause(host)
    finding, no_daemon = smlctl("doctor", "--json", status=1)["findings"]
    assert (finding["check"], no_daemon["check"]) == (check, "daemon")
    assert words in finding["cause"] + finding["fix"]


def test_healthy_hosts(host, smlctl, daemon):
    daemon()["port"]["mtu"] = 4122
    smlctl("doctor")
    share_subnet(host)
    host.write("/proc/sys/net/ipv4/conf/all/arp_ignore", "1\n")
    configure(host, "verbs", 'address = "10.1.0.1/24";')
    smlctl("doctor")
    configure(host, "verbs")
    host.write(f"{PORT}/gids/5", "fd00:0000:0000:0000:0000:0000:0000:0001\n")
    smlctl("doctor")
    shutil.rmtree(host.path(f"{PORT}/gid_attrs"))
    host.write(f"{PORT}/link_layer", "InfiniBand\n")
    smlctl("doctor")


def test_a_private_daemon_has_the_callers_limits_and_variable(host, smlctl):
    host.write("/proc/self/limits", "Max locked memory  65536  unlimited  bytes\n")
    assert smlctl("doctor", "--rdma") == "No problems found.\n"
    assert "Port 1 of mlx5_0" in smlctl("doctor", "--rdma", status=1, SML_RDMA="device=mlx5_0")
    assert "turns RDMA off" in smlctl("doctor", "--rdma", status=1, SML_RDMA="0")
    host.write("/proc/self/limits", "Max locked memory  65536  8388608  bytes\n")
    smlctl("doctor", "--rdma", status=int(os.geteuid() != 0))
