# SPDX-License-Identifier: Apache-2.0
"""smlctl doctor names each fault of a host that was healthy, and nothing else."""

import os

import pytest
from fake_host import CONFIG, ICE_PACKAGE, POOL, SPARE, address

CARD = f"/sys/bus/pci/devices/{SPARE}"
PORT = f'device = "{SPARE}"; address = "10.1.0.1/24"; mtu = 9000;'
SHARED = PORT.replace(SPARE, "net_af_packet0,iface=eth1") + ' kernel_interface = "eth1";'
UDP = PORT.replace(SPARE, "udp")


def configure(host, port=PORT, rest="lcores: { cpus = [15]; };"):
    host.write(CONFIG, f"port: {{ {port} }}; {rest}\n")


def set_free_hugepages(host, near, far):
    host.set_hugepages(1, near)
    host.write(f"/sys/kernel/mm/{POOL}/free_hugepages", near + far)


@pytest.fixture(autouse=True)
def _healthy(host):
    configure(host)
    host.bind(SPARE, "vfio-pci")
    host.write("/dev/vfio/1", "")
    host.path("/dev/vfio/1").chmod(0o660)
    set_free_hugepages(host, 96, 0)
    host.unit().update(DevicePolicy="closed", DeviceAllow="/dev/vfio/vfio rw\nchar-vfio rw")


def share(host, attribute, value, port=SHARED):
    host.bind(SPARE, "ice")
    host.interfaces["eth1"]["addr_info"] = [address("10.1.0.1/24")]
    configure(host, port)
    host.write("/sys/class/net/eth1/mtu", 9000)
    host.write(f"/sys/class/net/eth1/{attribute}", value)


def make_mellanox(host, driver):
    host.write(f"{CARD}/vendor", "0x15b3")
    host.bind(SPARE, driver)


def make_azure(host):
    make_mellanox(host, "mlx5_core")
    host.add_synthetic_interface("eth2", "eth1")


def share_with_own_address(host):
    share(host, "mtu", 1500)
    configure(host, PORT.replace(SPARE, "net_af_packet0,iface=eth1,gso=0"))


def make_ena(host):
    host.write(f"{CARD}/vendor", "0x1d0f")
    host.write(f"{CARD}/resource2_wc", "")
    host.write(f"{CARD}/resource", "0x1000 0x1fff 0x0\n0x0 0x0 0x0\n0x00fe900000 0x00fe9fffff 0x0")


FAULTS = {
    "few hugepages": (lambda h: set_free_hugepages(h, 6, 0), "hugepages", "echo 96 | sudo tee"),
    "far hugepages": (lambda h: set_free_hugepages(h, 0, 512), "numa", "node1/hugepages"),
    "no iommu": (lambda h: h.remove_iommu(), "iommu", "intel_iommu=on"),
    "shared group": (
        lambda h: h.write(f"{CARD}/iommu_group/devices/0000:01:00.0", ""),
        "iommu",
        "--unbind 0000:01:00.0",
    ),
    "kernel driver": (lambda h: h.bind(SPARE, "ice"), "driver", f"smlctl setup {SPARE}"),
    "mellanox on vfio": (lambda h: make_mellanox(h, "vfio-pci"), "driver", "--bind mlx5_core"),
    "no verbs": (lambda h: make_mellanox(h, "mlx5_core"), "driver", "ib_uverbs mlx5_ib"),
    "no card": (lambda h: configure(h, PORT.replace("81", "82"), ""), "device", "0000:82:00.0"),
    "device's mode": (lambda h: h.path("/dev/vfio/1").chmod(0o600), "permissions", "chown smld"),
    "sandbox": (lambda h: h.unit().update(DeviceAllow=""), "permissions", "sandbox"),
    "memlock": (lambda h: h.unit().update(LimitMEMLOCKSoft="8388608"), "memlock", "8 MiB"),
    "cpuset": (lambda h: h.unit().update(AllowedCPUs="0-3 8-9"), "cpuset", "from 0-3,8-9"),
    "far cpu": (lambda h: configure(h, rest="lcores: { cpus = [2]; };"), "numa", "from 8-15"),
    "interface down": (lambda h: share(h, "flags", "0x1002"), "link", "ip link set eth1 up"),
    "no carrier": (lambda h: share(h, "carrier", 0), "link", "carrier"),
    "small mtu": (lambda h: share(h, "mtu", 1500), "mtu", "ip link set eth1 mtu 9000"),
    "own address": (share_with_own_address, "mtu", "ip link set eth1 mtu 9000"),
    "udp, no carrier": (lambda h: share(h, "carrier", 0, UDP), "link", "eth1 has no carrier"),
    "udp, small mtu": (lambda h: share(h, "mtu", 1500, UDP), "mtu", "ip link set eth1 mtu 9000"),
    "udp, address gone": (lambda h: configure(h, UDP), "device", "has the address 10.1.0.1"),
    "azure": (make_azure, "device", "smlctl setup eth2 --shared"),
    "no ice.pkg": (lambda h: h.path(ICE_PACKAGE).unlink(), "firmware", ICE_PACKAGE),
    "dead ice.pkg link": (lambda h: h.link(ICE_PACKAGE, "/gone"), "firmware", ICE_PACKAGE),
    "ena": (make_ena, "write-combining", "get-vfio-with-wc.sh"),
    "loopback": (lambda h: setattr(h, "host_address", "127.0.1.1"), "hostname", "/etc/hosts"),
    "unknown key": (lambda h: configure(h, PORT + " dcsp = 1;"), "config", "port.dscp"),
}


def checks(smlctl, *options):
    findings = smlctl("doctor", "--json", *options, status=1)["findings"]
    return [finding["check"] for finding in findings]


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_is_named_with_the_daemon_down(host, smlctl, fault):
    make, check, words = FAULTS[fault]
    make(host)
    before = host.snapshot()
    assert checks(smlctl) == [check, "daemon"]
    assert words in smlctl("doctor", status=1)
    assert host.snapshot() == before


def test_a_healthy_host_is_quiet(host, smlctl, daemon):
    assert checks(smlctl) == ["daemon"]
    daemon()
    set_free_hugepages(host, 0, 0)
    assert smlctl("doctor") == "No problems found.\n"
    assert smlctl("doctor", "--json") == {"healthy": True, "findings": []}


def test_udp_sockets_follow_a_small_mtu(host, smlctl):
    share(host, "mtu", 1460, UDP.replace("mtu = 9000;", ""))
    assert checks(smlctl) == ["daemon"]


def test_a_host_whose_addresses_cannot_be_read_is_not_healthy(host, smlctl, daemon):
    share(host, "mtu", 9000, UDP)
    daemon()
    smlctl("doctor")
    smlctl.instead["ip -json address"] = lambda *_: "1: lo: <LOOPBACK>"
    assert checks(smlctl) == ["device"]


@pytest.mark.parametrize("name", ["ice.pkg.xz", "ice.pkg.zst", "ice-0123456789abcdef.pkg"])
def test_ice_takes_its_package_under_other_names(host, smlctl, name):
    host.path(ICE_PACKAGE).unlink()
    host.write(f"/lib/firmware/updates/intel/ice/ddp/{name}", "")
    assert checks(smlctl) == ["daemon"]


def test_a_host_without_a_nic_needs_nothing(host, smlctl, daemon):
    host.path(CONFIG).unlink()
    host.host_address = "127.0.1.1"
    set_free_hugepages(host, 0, 0)
    daemon()
    smlctl("doctor")


def test_the_daemon_tells_of_its_port(smlctl, daemon):
    daemon()["port"].update(link_up=False, mtu=1500)
    assert checks(smlctl) == ["link", "mtu"]


def test_each_further_nic_is_checked_with_its_own_lcores(host, smlctl, daemon):
    second = "0000:82:00.0"
    host.add_card(second, "eth2")
    port1 = f'port1: {{ device = "{second}"; address = "10.2.0.1/24"; }};'
    configure(host, rest=f"{port1} lcores: {{ cpus = [15, 3]; }};")
    assert checks(smlctl) == ["driver", "hugepages", "numa", "daemon"]
    output = smlctl("doctor", status=1)
    assert all(words in output for words in (f"{second} is bound", "384 MiB", "CPU 3 "))

    host.bind(second, "vfio-pci")
    host.write("/dev/vfio/2", "")
    host.path("/dev/vfio/2").chmod(0o660)
    configure(host, rest=f"{port1} lcores: {{ cpus = [15, 13]; }};")
    status = daemon()
    status["rails"] = [status["port"], {"link_up": False, "mtu": 9000}]
    assert f"The link of {second} is down" in smlctl("doctor", status=1)
    status["rails"][1]["link_up"] = True
    smlctl("doctor")


def test_sockets_may_take_the_interfaces_mtu(host, smlctl, daemon):
    configure(host, 'device = "udp";')
    daemon()
    smlctl("doctor")


@pytest.mark.parametrize(("mapping", "status"), [("write-combining", 0), ("uncached-minus", 1)])
def test_the_kernels_mapping_decides_write_combining(host, smlctl, daemon, mapping, status):
    make_ena(host)
    daemon()
    host.write("/sys/module/vfio_pci/taint", "OE" if status else "")
    host.write(
        "/sys/kernel/debug/x86/pat_memtype_list",
        f"PAT memtype list:\nPAT: [mem 0x00000000fe900000-0x00000000fea00000] {mapping}\n",
    )
    smlctl("doctor", status=status)


def test_two_daemons_on_one_cpu(host, smlctl):
    host.write("/etc/sml/smld@b.conf", 'socket = "/run/sml/b.sock"; lcores: { cpus = [15]; };')
    assert checks(smlctl, "--instance", "b") == ["cpuset", "daemon"]
    assert checks(smlctl, "--socket", "/run/sml/b.sock") == ["cpuset", "daemon"]
    assert checks(smlctl) == ["cpuset", "daemon"] * 2


def test_a_daemon_run_by_hand_has_the_callers_limits(host, smlctl):
    host.write("/proc/self/status", "Cpus_allowed_list:\t8-9\n")
    host.write("/proc/self/limits", "Max locked memory  65536  65536  bytes\n")
    memlock = [] if os.geteuid() == 0 else ["memlock"]
    assert checks(smlctl, "-c", CONFIG) == [*memlock, "cpuset", "daemon"]
