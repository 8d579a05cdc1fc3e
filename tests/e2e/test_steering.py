# SPDX-License-Identifier: Apache-2.0
"""The choice of a steering mode, with the real daemon on doubles of real NICs."""

import json

import pytest

from harness.clusters import checked_cluster, counter, eventually
from harness.nics import (
    allreduce,
    port,
    share_kernel_address,
    shell,
    start_on_double,
    wait_for_link,
)
from sml_local import ClusterError

LCORES = 3
MODES = ["isolated", "rules", "reduced", "rss", "single"]
WITHOUT_INTERRUPTS = {"bnxt", "bnxt-vf", "em", "gve", "i40e", "iavf", "ixgbe-vf"}


@pytest.fixture(scope="module")
def cluster():
    with checked_cluster(link="veth", mtu=1500, lcores=LCORES, start=False) as cluster:
        cluster.hosts[1].start_daemon()
        yield cluster


@pytest.fixture
def host(cluster):
    """Not started yet. It must end cleanly: the double aborts if anything was left undone."""
    host = cluster.hosts[0]
    settings = dict(host.settings)
    host.log.unlink(missing_ok=True)
    yield host
    host.settings = settings
    if host.daemon:
        assert host.stop_daemon() == 0, host.log.read_text()


def assert_lanes_arrive(host, *, steered, handed_over=0):
    assert all(lcore["rx_packets"] > 0 for lcore in host.stats()["lcores"])
    assert (counter(host, "rx_handed_over") == handed_over) == steered
    assert counter(host, "rx_malformed") == 0


@pytest.mark.parametrize(
    ("model", "mode"),
    [
        ("mlx5", "isolated"),
        ("mlx5-failing", "rss"),
        ("i40e", "reduced"),
        ("iavf", "rss"),
        ("iavf-director", "reduced"),
        ("ice", "rules"),
        ("ixgbe-82599", "rules"),
        ("ixgbe-x550", "reduced"),
        ("ixgbe-vf", "rss"),
        ("igb-82576", "reduced"),
        ("igb-i350", "reduced"),
        ("bnxt", "reduced"),
        ("bnxt-vf", "rss"),
        ("ena", "rss"),
        ("gve", "rss"),
        ("virtio", "single"),
        ("virtio-multiqueue", "rss"),
        ("em", "single"),
    ],
)
def test_each_driver_lands_on_its_mode_and_sums(cluster, host, model, mode):
    if model == "gve":
        host.settings["port.mtu"] = 1460
    start_on_double(host, model)
    status = port(host)
    assert status["steering"] == mode
    for better in MODES[: MODES.index(mode)]:
        assert f"{better}: " in status["steering_notes"]
    assert status["steering_notes"] in host.log.read_text()
    assert status["sleeps_on_interrupts"] == (model not in WITHOUT_INTERRUPTS)
    allreduce(cluster)
    assert_lanes_arrive(host, steered=mode in MODES[:3])


@pytest.mark.parametrize("mode", MODES[1:])
def test_a_worse_mode_can_be_pinned(cluster, host, mode):
    host.settings["port.steering"] = mode
    start_on_double(host, "mlx5")
    assert port(host)["steering"] == mode
    allreduce(cluster)
    assert_lanes_arrive(host, steered=mode in MODES[:3])


@pytest.mark.parametrize(
    ("model", "settings", "message"),
    [
        ("i40e", {"port.steering": "rules"}, r"Invalid IPv4 item.*\"auto\""),
        ("em", {"port.mtu": 9000}, r"at most 1500; lower port\.mtu"),
        ("gve", {}, r"at most 1460; lower port\.mtu"),
    ],
)
def test_what_the_nic_cannot_do_is_refused_with_the_fix(host, model, settings, message):
    host.settings |= settings
    with pytest.raises(ClusterError, match=message):
        start_on_double(host, model)


def test_an_isolated_port_finds_neighbours_through_the_kernel(cluster, host):
    """No rule brings ARP to this port, so only the kernel can have resolved the peer."""
    share_kernel_address(host)
    start_on_double(host, "mlx5")
    assert port(host)["steering"] == "isolated"
    allreduce(cluster)


def test_a_port_that_cannot_isolate_does_not_take_the_kernels_address(host):
    share_kernel_address(host)
    with pytest.raises(ClusterError, match=r"cannot share 10\.77\.0\.1 with the kernel"):
        start_on_double(host, "i40e")


@pytest.mark.parametrize("model", ["mlx5", "iavf-director", "bnxt", "ena"])
def test_a_job_survives_device_resets(cluster, host, model):
    trigger = start_on_double(host, model)
    mode = port(host)["steering"]
    job = cluster.launch(["sml-perf", "-b", "1M", "-e", "1M", "-n", "1000000"])
    try:
        for resets in range(3):
            goal = counter(host, "rx_packets") + 1000
            eventually(lambda goal=goal: counter(host, "rx_packets") > goal, "traffic")
            assert port(host)["resets"] == resets
            if resets < 2:
                trigger.touch()
                eventually(lambda done=resets: port(host)["resets"] > done, "the reset")
        assert all(rank.poll() is None for rank in job.ranks), job.report()
    finally:
        job.close()
    # While its group lasts, a peer takes two new MACs in quick succession for two hosts.
    eventually(lambda: not cluster.hosts[1].stats()["groups"], "the group to end")
    assert port(host)["steering"] == mode
    assert port(host)["sleeps_on_interrupts"] == (model not in WITHOUT_INTERRUPTS)
    # A restarted device takes frames before it has its rules.
    handed_over = counter(host, "rx_handed_over")
    allreduce(cluster)
    assert_lanes_arrive(host, steered=mode != "rss", handed_over=handed_over)


def test_a_removed_device_is_reported_and_left_alone(host):
    start_on_double(host, "mlx5", "removal").touch()
    wait_for_link(host, up=False)
    eventually(lambda: "the device was removed" in host.log.read_text(), "the report")
    assert port(host)["resets"] == 0


@pytest.mark.parametrize("model", ["i40e", "iavf-director"])
def test_an_lcore_that_never_sleeps_gets_a_lone_frame(cluster, host, model):
    host.settings |= {"lcores.count": 1, "lcores.spin_us": 60_000_000}
    trigger = start_on_double(host, model)
    probe = {"host": cluster.hosts[1].control_address, "count": 1, "wait_ms": 5000}
    assert host.stats("ping", **probe)["received"] == 1
    trigger.touch()
    eventually(lambda: port(host)["resets"] == 1, "the reset")
    assert host.stats("ping", **probe)["received"] == 1


@pytest.mark.parametrize(("found", "running"), [(9000, 9000), (1400, 1500)])
def test_the_kernel_keeps_its_mtu(cluster, host, found, running):
    def kernel_mtu():
        return json.loads(shell(host, "ip -json link show eth0"))[0]["mtu"]

    usual = kernel_mtu()
    shell(host, f"ip link set eth0 mtu {found}")
    try:
        start_on_double(host, "mlx5")
        assert (kernel_mtu(), port(host)["mtu"]) == (running, 1500)
        allreduce(cluster)
        assert host.stop_daemon() == 0
        assert kernel_mtu() == found
    finally:
        shell(host, f"ip link set eth0 mtu {usual}")


def test_a_small_mtu_still_gets_buffers_that_the_driver_takes(cluster, host):
    host.settings["port.mtu"] = 576
    start_on_double(host, "ena")
    allreduce(cluster, "64K")


def test_frames_that_arrive_chained_are_joined(make_cluster):
    cluster = make_cluster(link="veth", mtu=8896, start=False)
    start_on_double(cluster.hosts[0], "gve-jumbo")
    cluster.start()
    allreduce(cluster)
    assert [counter(host, "rx_malformed") for host in cluster.hosts] == [0, 0]
