# SPDX-License-Identifier: Apache-2.0
"""The steering ladder, with the real daemon on doubles of real NICs."""

import pytest

from harness.clusters import checked_cluster, counter, eventually
from harness.nics import allreduce, port, share_kernel_address, start_on_double
from sml_local import ClusterError

LCORES = 3
RUNGS = ["isolated", "rules", "reduced", "rss", "single"]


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


def assert_lanes_arrive(host, *, steered):
    assert all(lcore["rx_packets"] > 0 for lcore in host.stats()["lcores"])
    assert (counter(host, "rx_handed_over") == 0) == steered
    assert counter(host, "rx_malformed") == 0


@pytest.mark.parametrize(
    ("model", "rung"),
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
        ("virtio", "single"),
        ("virtio-multiqueue", "rss"),
        ("em", "single"),
    ],
)
def test_each_driver_lands_on_its_rung_and_sums(cluster, host, model, rung):
    start_on_double(host, model)
    status = port(host)
    assert status["steering"] == rung
    for higher in RUNGS[: RUNGS.index(rung)]:
        assert f"{higher}: " in status["steering_notes"]
    assert status["steering_notes"] in host.log.read_text()
    assert status["sleeps_on_interrupts"] == (model != "em")
    allreduce(cluster)
    assert_lanes_arrive(host, steered=rung in RUNGS[:3])


@pytest.mark.parametrize("rung", RUNGS[1:])
def test_a_lower_rung_can_be_pinned(cluster, host, rung):
    host.settings["port.steering"] = rung
    start_on_double(host, "mlx5")
    assert port(host)["steering"] == rung
    allreduce(cluster)
    assert_lanes_arrive(host, steered=rung in RUNGS[:3])


@pytest.mark.parametrize(
    ("model", "settings", "message"),
    [
        ("i40e", {"port.steering": "rules"}, r"Invalid IPv4 item.*\"auto\""),
        ("em", {"port.mtu": 9000}, r"at most 1500; lower port\.mtu"),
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


@pytest.mark.parametrize("model", ["mlx5", "iavf-director"])
def test_a_job_survives_device_resets(cluster, host, model):
    trigger = start_on_double(host, model)
    rung = port(host)["steering"]
    job = cluster.launch(["sml-perf", "-b", "1M", "-e", "1M", "-n", "1000000"])
    try:
        for resets in range(3):
            goal = counter(host, "rx_packets") + 5000
            eventually(lambda goal=goal: counter(host, "rx_packets") > goal, "traffic")
            assert port(host)["resets"] == resets
            if resets < 2:
                trigger.touch()
                eventually(lambda done=resets: port(host)["resets"] > done, "the reset")
        assert all(rank.poll() is None for rank in job.ranks), job.report()
    finally:
        job.close()
    assert (port(host)["steering"], port(host)["sleeps_on_interrupts"]) == (rung, True)
    allreduce(cluster)
    assert_lanes_arrive(host, steered=True)
