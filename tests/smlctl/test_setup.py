# SPDX-License-Identifier: Apache-2.0
"""smlctl setup, prepare and teardown: the modes, second runs, reboots and failures."""

import signal
from pathlib import Path

import pytest
from fake_host import CONFIG, POOL, SPARE, address

DROP_IN = "/etc/systemd/system/smld.service.d/50-setup.conf"
RECORD = "/var/lib/sml/smld.json"
NO_IOMMU = "/sys/module/vfio/parameters/enable_unsafe_noiommu_mode"


def refuse(*_):
    raise ValueError("it says no")


def test_setup_takes_over_and_teardown_restores(host, smlctl):
    host.interfaces["eth1"]["addr_info"] += [address("10.1.0.9/24"), address("fd00::1/64")]
    host.add_route("10.2.0.0/16", "eth1", gateway="10.1.0.254", metric=5, table="7")
    host.add_route("fd01::/64", "eth1", family=6, gateway="fd00::fe")
    before = host.snapshot()

    result = smlctl("setup", "eth1", "--json")

    assert (result["mode"], result["address"], result["mtu"]) == ("vfio", "10.1.0.1/24", 9000)
    assert host.driver(SPARE) == "vfio-pci"
    for setting in (f'device = "{SPARE}";', 'gateway = "10.1.0.254";', "cpus = [15];"):
        assert f"\n\t{setting}\n" in host.read(CONFIG)
    assert (host.hugepages(0), host.hugepages(1)) == (10, 106)
    assert (host.unit()["UnitFileState"], host.unit()["ActiveState"]) == ("enabled", "active")
    assert "DeviceAllow=char-vfio" in host.read(DROP_IN)
    assert "CAP_" not in host.read(DROP_IN)

    smlctl("teardown", "eth1")
    assert host.snapshot() == before
    assert "No NIC is set up" in smlctl("teardown")


def test_dry_runs_change_nothing(host, smlctl):
    before = host.snapshot()
    assert f"would run dpdk-devbind.py --force --bind=vfio-pci {SPARE}" in smlctl(
        "setup", "eth1", "--dry-run"
    )
    assert host.snapshot() == before
    assert not host.path("/run").exists()

    smlctl("setup", "eth1")
    before = host.snapshot()
    assert "would run ip address replace 10.1.0.1/24 dev eth1" in smlctl("teardown", "--dry-run")
    assert host.snapshot() == before


@pytest.mark.parametrize("name", ["eth1", SPARE, "81:00.0"])
def test_a_second_run_changes_nothing(smlctl, name):
    smlctl("setup", "eth1")
    assert smlctl("setup", name, "--json")["changes"] == []


def test_a_second_run_applies_new_options(host, smlctl):
    host.add_route("10.2.0.0/16", "eth1", gateway="10.1.0.254")
    before = host.snapshot()
    smlctl("setup", "eth1")

    result = smlctl("setup", "eth1", "--address", "10.5.0.1/24", "--lcores", "3", "--json")

    assert result["address"] == "10.5.0.1/24"
    assert "run systemctl restart smld.service" in result["changes"]
    assert "\tgateway" not in host.read(CONFIG)
    assert "cpus = [11, 13, 15];" in host.read(CONFIG)
    assert host.hugepages(1) == 10 + 224
    assert "teardown" in smlctl("setup", "eth1", "--shared", status=4)
    smlctl("teardown")
    assert host.snapshot() == before


def test_prepare_repeats_the_setup_after_a_reboot(host, smlctl):
    before = host.snapshot()
    smlctl("setup", "eth1")
    host.reboot()
    for _ in range(2):
        smlctl("prepare", "--instance=")
        assert (host.driver(SPARE), host.hugepages(1)) == ("vfio-pci", 106)
    smlctl("teardown")
    assert host.snapshot() == before


def test_a_card_that_took_the_address_is_left_alone(host, smlctl):
    smlctl("setup", "eth1")
    host.cards[SPARE]["mac"] = "3c:fd:fe:99:99:99"
    host.reboot()
    assert "no longer" in smlctl("prepare", status=4)
    smlctl("teardown")
    assert host.driver(SPARE) == "ice"
    assert host.interfaces["eth1"]["addr_info"] == []


def test_teardown_keeps_a_lease_temporary_and_others_hugepages(host, smlctl):
    host.interfaces["eth1"]["addr_info"][0].update(dynamic=True, valid_life_time=600)
    before = host.snapshot()
    assert "DHCP" in smlctl("setup", "eth1")
    host.set_hugepages(1, host.hugepages(1) + 500)
    smlctl("teardown")
    assert host.snapshot() == {**before, "hugepages": [10, 510]}


@pytest.mark.parametrize(
    "step",
    [
        "smld --check",
        "modprobe vfio-pci",
        "dpdk-devbind.py",
        "systemctl daemon-reload",
        "systemctl enable",
        "systemctl restart",
    ],
)
def test_a_failed_step_is_rolled_back(host, smlctl, step):
    before = host.snapshot()
    smlctl.instead[step] = refuse
    error = smlctl("setup", "eth1", "--json", status=1)["error"]
    assert ("no receive queue" if "restart" in step else "it says no") in error
    assert host.snapshot() == before


def test_a_binding_that_only_claims_success_is_rolled_back(host, smlctl):
    before = host.snapshot()
    smlctl.instead["dpdk-devbind.py"] = lambda *_: host.bind(SPARE, None) or ""
    assert "did not move" in smlctl("setup", "eth1", status=1)
    assert host.snapshot() == before


def test_too_few_hugepages_are_rolled_back(host, smlctl):
    pool = host.path(f"/sys/devices/system/node/node1/{POOL}/nr_hugepages")
    pool.unlink()
    pool.symlink_to("/dev/null")
    before = host.snapshot()
    assert "only 0 of 96 hugepages" in smlctl("setup", "eth1", status=1)
    assert host.snapshot() == before


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_an_interrupted_setup_loses_nothing(host, smlctl, number):
    def bind_and_interrupt(*_):
        host.bind(SPARE, "vfio-pci")
        smlctl.process.send_signal(number)
        return ""

    before = host.snapshot()
    smlctl.instead["dpdk-devbind.py"] = bind_and_interrupt
    smlctl("setup", "eth1", status=1 if number == signal.SIGINT else -number)
    if number == signal.SIGKILL:
        assert smlctl("setup", "eth1", "--json")["address"] == "10.1.0.1/24"
        smlctl("teardown")
    assert host.snapshot() == before


def test_a_failed_second_run_returns_to_the_first(host, smlctl):
    smlctl("setup", "eth1")
    before = host.snapshot()
    smlctl.instead["systemctl restart"] = refuse
    smlctl("setup", "eth1", "--mtu", "4000", "--lcores", "2", status=1)
    assert host.snapshot() == before


def test_a_failed_teardown_can_be_repeated(host, smlctl):
    before = host.snapshot()
    smlctl("setup", "eth1")
    smlctl.instead["ip address replace"] = refuse
    assert "again" in smlctl("teardown", status=1)
    smlctl("teardown")
    assert host.snapshot() == before


def test_no_iommu_is_an_opt_in(host, smlctl):
    host.remove_iommu()
    host.add_card("0000:82:00.0", "eth2", "10.2.0.1/24")
    host.path("/sys/bus/pci/devices/0000:82:00.0/iommu_group").unlink()
    assert "--no-iommu" in smlctl("setup", "eth1", status=4)
    for name in ("eth1", "eth2"):
        assert "anywhere in memory" in smlctl("setup", name, "--no-iommu")
    assert "CAP_SYS_RAWIO" in host.read(DROP_IN)
    smlctl("teardown", "eth1")
    assert host.read(NO_IOMMU) == "Y\n"
    smlctl("teardown", "eth2")
    assert host.read(NO_IOMMU) == "N\n"


def test_no_iommu_falls_back_on_uio_where_the_kernel_lacks_the_mode(host, smlctl):
    host.remove_iommu()
    host.write("/sys/module/vfio/refcnt", 0)
    before = host.snapshot()
    smlctl("setup", "eth1", "--no-iommu")
    assert host.driver(SPARE) == "uio_pci_generic"
    assert "DeviceAllow=char-uio" in host.read(DROP_IN)
    smlctl("teardown")
    assert host.snapshot() == before


def test_no_iommu_uses_an_iommu_that_is_there(host, smlctl):
    smlctl("setup", "eth1", "--no-iommu")
    assert "CAP_" not in host.read(DROP_IN)


def test_shared_leaves_even_the_login_interface_with_the_kernel(host, smlctl):
    before = host.snapshot()
    assert "slower than TCP" in smlctl("setup", "eth0", "--shared")
    for part in ("drivers", "interfaces", "routes", "hugepages"):
        assert host.snapshot()[part] == before[part]
    assert '\tdevice = "udp";\n\taddress = "10.0.0.1/24";\n' in host.read(CONFIG)
    assert "AmbientCapabilities=CAP_NET_ADMIN\n" in host.read(DROP_IN)
    assert smlctl("setup", "eth0", "--json")["changes"] == []
    smlctl("teardown")
    assert host.snapshot() == before
    assert "slower" not in smlctl("setup", "eth1", "--shared")


def append(host, text):
    host.write(CONFIG, host.read(CONFIG) + text)


BEYOND_UDP = {
    "own address": (lambda h: None, ["--address", "10.0.0.7/24"]),
    "own gateway": (lambda h: None, ["--gateway", "10.0.0.254"]),
    "switch": (lambda h: append(h, 'switchml: { controller = "tofino"; };\n'), []),
    "twin": (lambda h: h.add_card("0000:82:00.0", "eth2", "10.0.0.2/24"), []),
}


@pytest.mark.parametrize("was_udp", [False, True], ids=["new", "was udp"])
@pytest.mark.parametrize("need", BEYOND_UDP)
def test_shared_takes_packet_sockets_for_what_udp_cannot_do(host, smlctl, need, was_udp):
    make, options = BEYOND_UDP[need]
    host.write(CONFIG, "version = 1;\n")
    if was_udp:
        assert smlctl("setup", "eth0", "--shared", "--json")["device"] == "udp"
    make(host)
    result = smlctl("setup", "eth0", "--shared", *options, "--json")
    assert result["device"] == "net_af_packet0,iface=eth0"
    assert 'gateway = "10.0.0.254";' in host.read(CONFIG)
    assert "AmbientCapabilities=CAP_NET_RAW CAP_NET_ADMIN\n" in host.read(DROP_IN)
    assert smlctl("setup", "eth0", "--json")["changes"] == []
    smlctl("teardown")
    assert "device" not in host.read(CONFIG)


@pytest.mark.parametrize("device", ["net_af_packet0,iface=eth1", "udp,gso=0"])
def test_shared_keeps_the_device_that_the_file_has_for_the_nic(host, smlctl, device):
    host.write(CONFIG, f'port: {{ device = "{device}"; address = "10.1.0.1/24"; }};\n')
    assert "--force" in smlctl("setup", "eth0", "--shared", status=4)
    assert smlctl("setup", "eth1", "--shared", "--json")["device"] == device


def test_mellanox_keeps_its_driver(host, smlctl):
    pci = "0000:82:00.0"
    host.add_card(pci, "eth2", "10.2.0.1/24", driver="mlx5_core", vendor="0x15b3")
    assert smlctl("setup", "eth2", "--json")["mode"] == "bifurcated"
    assert host.driver(pci) == "mlx5_core"
    assert "modprobe mlx5_ib" in smlctl.calls
    assert 'kernel_interface = "eth2";' in host.read(CONFIG)
    smlctl("teardown")
    host.bind(pci, "igb_uio")
    assert f"--bind mlx5_core {pci}" in smlctl("setup", pci, status=1)


@pytest.mark.parametrize("options", [(), ("--shared",)], ids=["ConnectX", "shared"])
def test_the_kernels_interface_is_named_only_while_it_has_the_address(host, smlctl, options):
    card = {} if options else {"driver": "mlx5_core", "vendor": "0x15b3"}
    host.add_card("0000:82:00.0", "eth2", "10.2.0.1/24", **card)
    before = host.snapshot()
    for last, shared in [(7, False), (1, True), (8, False)]:
        smlctl("setup", "eth2", *options, "--address", f"10.2.0.{last}/24")
        assert ('kernel_interface = "eth2";' in host.read(CONFIG)) == shared
    smlctl("teardown")
    assert host.snapshot() == before


@pytest.mark.parametrize(("driver", "vendor"), [("mlx5_core", "0x15b3"), ("mana", "0x1414")])
def test_azure_is_sent_to_its_synthetic_interface(host, smlctl, driver, vendor):
    pci = "7870:00:00.0"
    host.add_card(pci, "enP1s1", driver=driver, vendor=vendor)
    host.add_synthetic_interface("eth2", "enP1s1", "10.2.0.1/24")
    before = host.snapshot()
    for words in (["eth2"], ["enP1s1"], ["enP1s1", "--shared"], [pci, "--force", "--no-iommu"]):
        assert "'smlctl setup eth2 --shared'" in smlctl("setup", *words, status=4)
    assert host.snapshot() == before
    assert smlctl("setup", "eth2", "--shared", "--json")["device"] == "udp"


def test_mana_never_goes_to_vfio(host, smlctl):
    pci = "7870:00:00.0"
    host.add_card(pci, "eth2", "10.2.0.1/24", driver="mana", vendor="0x1414")
    assert smlctl("setup", "eth2", "--json")["mode"] == "bifurcated"
    assert (host.driver(pci), "modprobe mana_ib" in smlctl.calls) == ("mana", True)


def test_a_virtual_function_leaves_its_card_alone(host, smlctl):
    options = ("--vf", "--address", "10.0.0.7/24")
    assert "no virtual functions" in smlctl("setup", "eth0", *options, status=1)
    host.offer_vfs("0000:01:00.0")
    before = host.snapshot()
    assert "--address" in smlctl("setup", "eth0", "--vf", status=2)
    assert "already" in smlctl("setup", "eth0", "--vf", "--address", "10.0.0.1/24", status=4)
    smlctl("setup", "eth0", *options, "--dry-run")
    assert host.snapshot() == before

    assert smlctl("setup", "eth0", *options, "--json")["device"] == "0000:01:02.0"
    assert 'gateway = "10.0.0.254";' in host.read(CONFIG)
    host.write("/sys/bus/pci/devices/0000:01:00.0/sriov_numvfs", "0\n")
    smlctl("prepare")
    assert (host.driver("0000:01:00.0"), host.driver("0000:01:02.0")) == ("ice", "vfio-pci")
    smlctl("teardown", "eth0")
    assert host.snapshot() == before

    host.write("/sys/bus/pci/devices/0000:01:00.0/sriov_numvfs", "2\n")
    assert "would destroy" in smlctl("setup", "eth0", *options, status=4)


def test_a_card_that_was_bound_by_hand_stays_bound(host, smlctl):
    host.bind(SPARE, "vfio-pci")
    before = host.snapshot()
    assert "--address" in smlctl("setup", SPARE, status=2)
    smlctl("setup", SPARE, "--address", "10.1.0.1/24")
    smlctl("teardown", SPARE)
    assert host.snapshot() == before


def test_a_second_nic_gets_its_own_daemon(host, smlctl):
    host.write(CONFIG, 'control: { key_file = "/etc/sml/cluster.key"; seal = true; };\n')
    host.add_card("0000:82:00.0", "eth2", "10.2.0.1/24")
    host.write("/sys/class/net/eth2/speed", 50000)
    before = host.snapshot()
    smlctl("setup", "eth1")

    result = smlctl("setup", "eth2", "--json")

    assert (result["unit"], result["socket"]) == ("smld@eth2.service", "/run/sml/smld@eth2.sock")
    for setting in ("port = 7731;", "udp_port = 7756;", "cpus = [11, 13];", "cluster.key"):
        assert setting in host.read(result["config"])
    assert "seal = true;" in host.read(result["config"])
    assert "--all" in smlctl("teardown", status=2)
    smlctl("teardown", "--all")
    assert host.snapshot() == before


def add_cards(host):
    host.add_card("0000:02:00.0", "eth2", "10.2.0.1/24", node=0, mtu=9000)
    host.add_card("0000:83:00.0", "eth3", "10.3.0.1/24")


def test_further_nics_join_the_daemon_and_leave_it(host, smlctl):
    add_cards(host)
    bare = host.snapshot()
    assert "without --add" in smlctl("setup", "eth2", "--add", status=4)
    smlctl("setup", "eth1")
    with_one = host.snapshot()
    assert "set port1.device" in smlctl("setup", "eth2", "--add", "--dry-run")
    assert host.snapshot() == with_one

    result = smlctl("setup", "eth2", "--add", "--json")
    assert (result["unit"], result["address"]) == ("smld.service", "10.2.0.1/24")
    assert host.driver("0000:02:00.0") == "vfio-pci"
    assert (host.hugepages(0), host.hugepages(1)) == (106, 106)
    smlctl("setup", "eth3", "--add", "--shared")
    assert 'port2: {\n\tdevice = "net_af_packet2,iface=eth3";' in host.read(CONFIG)
    assert "cpus = [15, 7, 13];" in host.read(CONFIG)
    assert all(word in host.read(DROP_IN) for word in ("char-vfio", "CAP_NET_RAW"))
    for name in ("eth1", "eth2", "eth3"):
        assert smlctl("setup", name, "--json")["changes"] == []

    assert "--all" in smlctl("teardown", status=2)
    assert "its others first" in smlctl("teardown", "eth1", status=4)
    smlctl("teardown", "eth2")
    assert "cpus = [15, 13];" in host.read(CONFIG)
    assert (host.driver("0000:02:00.0"), host.hugepages(0)) == ("ice", 10)
    assert host.unit()["ActiveState"] == "active"
    smlctl("teardown", "eth3")
    assert host.snapshot() == with_one
    smlctl("teardown")
    assert host.snapshot() == bare


def test_every_nic_of_a_daemon_is_prepared_and_torn_down(host, smlctl):
    add_cards(host)
    before = host.snapshot()
    smlctl("setup", "eth1")
    smlctl("setup", "eth2", "--add", "--lcores", "2")
    assert "cpus = [13, 15, 5, 7];" in host.read(CONFIG)
    host.reboot()
    host.set_hugepages(0, 10)
    host.bind("0000:02:00.0", "ice")
    smlctl("prepare")
    assert (host.driver(SPARE), host.driver("0000:02:00.0")) == ("vfio-pci", "vfio-pci")
    assert (host.hugepages(0), host.hugepages(1)) == (170, 170)
    smlctl("teardown", "--all")
    assert host.snapshot() == before


@pytest.mark.parametrize("step", ["dpdk-devbind.py", "systemctl restart"])
def test_a_nic_that_cannot_be_added_leaves_the_daemon_as_it_was(host, smlctl, step):
    add_cards(host)
    smlctl("setup", "eth1")
    before = host.snapshot()
    smlctl.instead[step] = refuse
    smlctl("setup", "eth2", "--add", status=1)
    assert host.snapshot() == before


def test_the_first_daemon_keeps_the_usual_ports(host, smlctl):
    host.write("/etc/sml/smld@eth2.conf", "# not yet set up\n")
    smlctl("setup", "eth1")
    assert "7731" not in host.read(CONFIG)


def test_a_version_1_record_is_still_understood(host, smlctl):
    """record-v1.json is frozen: hosts have such files."""
    host.add_route("10.2.0.0/16", "eth1", gateway="10.1.0.254", metric=5)
    host.write(CONFIG, "port: { mtu = 4000; };\n")
    before = host.snapshot()
    host.write(CONFIG, f'port: {{ mtu = 9000; device = "{SPARE}"; address = "10.1.0.1/24"; }};\n')
    host.write(RECORD, Path(__file__).with_name("record-v1.json").read_text())
    smlctl("prepare")
    assert host.driver(SPARE) == "vfio-pci"
    smlctl("teardown")
    assert host.snapshot() == before


@pytest.mark.parametrize(("text", "cause"), [('{"version": 3}', "newer"), ('{"vers', "damaged")])
def test_a_record_that_is_not_understood_is_kept(host, smlctl, text, cause):
    host.write(RECORD, text)
    before = host.snapshot()
    for command in (["setup", "eth1"], ["teardown"], ["prepare"]):
        assert cause in smlctl(*command, status=1)
    assert host.snapshot() == before
