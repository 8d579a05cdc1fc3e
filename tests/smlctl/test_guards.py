# SPDX-License-Identifier: Apache-2.0
"""What set-up and teardown refuse, and that a refusal changes nothing."""

import pytest
from fake_host import SPARE


def session(local, peer, program="sshd"):
    return f'0 0 {local} {peer} users:(("{program}",pid=7,fd=4))\n'


def default_route(host):
    host.add_route("default", "eth1", gateway="10.1.0.254", metric=200)
    return "IPv4 default route"


def ipv6_default_route_in_another_table(host):
    host.add_route("default", "eth1", family=6, gateway="fe80::1", table="100")
    return "IPv6 default route"


def one_hop_of_a_default_route(host):
    host.routes.append([4, {"dst": "default", "nexthops": [{"dev": "eth0"}, {"dev": "eth1"}]}])
    return "default route"


def default_route_on_a_bridge_on_a_vlan_on_a_bond(host):
    for name, lower in (("bond0", "eth1"), ("bond0.7", "bond0"), ("br0", "bond0.7")):
        host.add_interface(name, lower=lower)
    host.add_route("default", "br0")
    return "default route (dev br0)"


def idle_vlan(host):
    host.add_interface("eth1.7", lower="eth1")
    return "eth1.7"


def login_on_another_port(host):
    host.sockets = session("[::ffff:10.1.0.1]:2222", "[::ffff:10.9.0.5]:50000")
    return "login from 10.9.0.5"


def ipv6_login_on_a_bond(host):
    host.add_interface("bond0", lower="eth1", ip="fe80::1/64")
    host.sockets = "0 0 [fe80::1]%bond0:22 [fe80::5]:50000\n"
    return "login from fe80::5"


def login_whose_replies_leave_by_it(host):
    host.add_route("10.9.0.0/16", "eth1", gateway="10.1.0.254")
    host.sockets = session("10.0.0.1:22", "10.9.0.5:50000")
    return "login from 10.9.0.5"


def logins_cannot_be_listed(host):
    host.path("/bin/ss").unlink()
    return "may carry a login"


def other_card_is_down(host):
    host.interfaces["eth0"]["flags"] = ["UP"]
    return "no interface that is up"


def virtual_functions(host):
    host.offer_vfs(SPARE)
    host.write(f"/sys/bus/pci/devices/{SPARE}/sriov_numvfs", "1\n")
    host.follow_vf_counts()
    return "virtual functions"


@pytest.mark.parametrize(
    "use",
    [
        default_route,
        ipv6_default_route_in_another_table,
        one_hop_of_a_default_route,
        default_route_on_a_bridge_on_a_vlan_on_a_bond,
        idle_vlan,
        login_on_another_port,
        ipv6_login_on_a_bond,
        login_whose_replies_leave_by_it,
        logins_cannot_be_listed,
        other_card_is_down,
        virtual_functions,
    ],
)
def test_a_nic_in_use_needs_force(host, smlctl, use):
    cause = use(host)
    before = host.snapshot()
    assert cause in smlctl("setup", "eth1", status=4)
    assert host.snapshot() == before
    assert cause in smlctl("setup", "eth1", "--force")
    assert host.driver(SPARE) == "vfio-pci"


def test_the_callers_own_login_counts(smlctl):
    connection = "10.9.0.5 50000 10.1.0.1 3022"
    assert "login" in smlctl("setup", "eth1", status=4, SSH_CONNECTION=connection)


def test_other_connections_do_not_count(host, smlctl):
    host.sockets = session("10.0.0.1:22", "10.0.0.5:50000")
    host.sockets += session("10.1.0.1:50000", "10.1.0.5:22", "ssh")
    smlctl("setup", "eth1")


def test_the_last_interface_is_never_bound(host, smlctl):
    smlctl("setup", "eth1")
    host.add_interface("docker0", ip="172.17.0.1/16")
    assert "last kernel interface" in smlctl("setup", "eth0", "--force", status=4)

    host.bind(SPARE, "ice")
    host.bind("0000:01:00.0", None)
    assert "last kernel interface" in smlctl("prepare", status=4)
    assert host.driver(SPARE) == "ice"


def test_a_shared_iommu_group_is_refused(host, smlctl):
    host.write(f"/sys/bus/pci/devices/{SPARE}/iommu_group/devices/0000:01:00.0", "")
    assert "IOMMU group with 0000:01:00.0" in smlctl("setup", "eth1", "--force", status=4)


def test_running_groups_need_force(host, smlctl, daemon):
    smlctl("setup", "eth1")
    daemon()["groups"].append({"name": "job"})
    before = host.snapshot()
    smlctl("setup", "eth1")
    assert "1 running group" in smlctl("setup", "eth1", "--mtu", "1500", status=4)
    assert "1 running group" in smlctl("teardown", status=4)
    assert host.snapshot() == before
    smlctl("teardown", "--force")
    assert host.driver(SPARE) == "ice"


@pytest.mark.parametrize(
    ("arguments", "status", "cause"),
    [
        ([], 2, "takes NIC"),
        (["eth1", "--address"], 2, "needs a value"),
        (["eth1", "--colour"], 2, "--colour is not an option"),
        (["eth1", "--address", "10.1.0.1"], 2, "prefix"),
        (["eth1", "--address", '10.1.0.1/24"; x="'], 2, "prefix"),
        (["eth1", "--gateway", "router"], 2, "IPv4 address"),
        (["eth1", "--mtu", "9k"], 2, "576 to 9600"),
        (["eth1", "--instance", "../x"], 2, "letters"),
        (["eth1", "--shared", "--vf"], 2, "--shared"),
        (["eth1", "--shared", "--mtu", "9600"], 4, "raise it first"),
        (["eth1", "--gateway", "10.9.0.1"], 1, "outside the subnet"),
        (["../eth1; reboot\x1b[2J"], 1, "neither an interface"),
    ],
)
def test_bad_input_changes_nothing(host, smlctl, arguments, status, cause):
    before = host.snapshot()
    assert cause in smlctl("setup", "--json", *arguments, status=status)["error"]
    assert "\x1b" not in smlctl("setup", *arguments, status=status)
    assert host.snapshot() == before


def test_help_may_follow_the_common_options(smlctl):
    assert smlctl("--socket", "s", "help") == smlctl("--help")
    assert smlctl("--socket", "s", "help", "setup") == smlctl("setup", "--help")


def test_a_missing_unit_is_named(host, smlctl):
    host.unit()["LoadState"] = "not-found"
    assert "make install" in smlctl("setup", "eth1", status=1)
    assert host.driver(SPARE) == "ice"
