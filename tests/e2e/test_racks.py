# SPDX-License-Identifier: Apache-2.0
"""Racks, and aggregators that go and come, with real daemons. The simulator has the details."""

import errno
import json

import numpy as np
import pytest

from harness.binding import Dtype, Op
from harness.clusters import checked_cluster, counter, eventually
from harness.observing import Training, smlctl, smlctl_json
from harness.programs import join_in_vain
from harness.ranks import RankJob, run_ranks
from sml_local import ClusterError, Spec

SIZE = 1 << 20
COUNT = 200_000
IN_RACKS = {"SML_RACKS": "1"}
# In f32, 2^24 + 1 is 2^24. Host by host the sum loses both ones; rack by rack it keeps them.
SUMMANDS = [2.0**24, 0, 1, 1]


@pytest.fixture(scope="module")
def racks():
    """The daemons learn their racks in each of the three ways."""
    with checked_cluster(
        hosts=4, racks=2, start=False, settings={"port.packing": False}
    ) as cluster:
        slurm = {
            "SLURM_TOPOLOGY_ADDR": "spine.rack1..host3.example.org",
            "SLURM_TOPOLOGY_ADDR_PATTERN": "switch.switch.switch.node",
        }
        for host, variables in zip(
            cluster.hosts, [slurm, {"SML_RACK": "rack0"}, {}, slurm], strict=True
        ):
            with pytest.MonkeyPatch.context() as patch:
                for name, value in variables.items():
                    patch.setenv(name, value)
                if host.name in ("host1", "host3"):
                    host.settings["rack"] = None
                host.start_daemon()
        yield cluster


def sum_once(rank):
    data = np.full(5000, SUMMANDS[rank.index], np.float32)
    rank.group.run("allreduce", data, data, data.size, Dtype.F32, Op.SUM)
    return set(data.tolist())


def test_only_the_setting_regroups_a_sum(racks):
    assert run_ranks(racks, sum_once) == [{2.0**24}] * 4
    assert run_ranks(racks, sum_once, env=IN_RACKS) == [{2.0**24 + 2}] * 4


def sent_over_the_uplink(cluster):
    """From the first rack, less resends, of which a busy machine causes any number."""
    return sum(
        peer["tx_bytes"] - peer["retransmits"] * cluster.spec.mtu
        for host in cluster.hosts[:2]
        for peer in host.stats()["peers"]
        if peer["host"] in ("host2", "host3")
    )


@pytest.mark.parametrize(("collective", "env"), [("all_reduce", IN_RACKS), ("broadcast", {})])
def test_one_copy_crosses_the_uplink(racks, collective, env):
    before = sent_over_the_uplink(racks)
    command = f"sml-perf -b {SIZE} -e {SIZE} -n 1 -w 0 --placement out --json {collective}"
    assert json.loads(racks.run(command.split(), env=env).outputs[0])["bytes"] == SIZE
    assert sent_over_the_uplink(racks) - before <= 1.1 * SIZE


@pytest.mark.parametrize("options", ["-d float", "-d half -o avg", "-d float --wire int8"])
def test_sml_perf_checks_sums_in_racks(racks, options):
    command = f"sml-perf -b 64K -e 64K -n 1 -w 0 --distribution normal --json {options}"
    job = racks.run(command.split(), placement=[0, 2, 1, 3, 2, 0], env=IN_RACKS)
    assert json.loads(job.outputs[0].splitlines()[0])["wrong"] == 0


def test_smlctl_shows_the_tree_and_suggests_the_setting(racks):
    job = Training(racks, delays={0: 0.05})
    result = smlctl_json(racks.hosts[3], "group", "-i", 0.1)
    assert {rack["rack"]: rack["hosts"] for rack in result["tree"]} == {
        "rack0": ["host0", "host1"],
        "rack1": ["host2", "host3"],
    }

    def is_suggested():
        """A stalled lcore looks like the limit, which hides the advice."""
        findings = smlctl_json(racks.hosts[3], "group", "-i", 0.1)["findings"]
        return any("SML_RACKS=1" in finding for finding in findings)

    eventually(is_suggested, "the setting to be suggested")
    assert "rack1: host2, host3" in smlctl(racks.hosts[0], "group", "-i", 0.1)
    job.finish()


def test_a_wrong_setting_is_named(racks):
    [error] = run_ranks(racks, join_in_vain, placement=[0], env={"SML_RACKS": "yes"})
    assert (error.code, "set it to 0 or 1" in error.text) == (errno.EINVAL, True)


@pytest.mark.parametrize(
    "fields",
    [{"uplink": "1gbit"}, {"racks": 3}, {"racks": 2, "nics": 2}, {"racks": 2, "uplink": "1"}],
)
def test_impossible_racks_are_refused(fields):
    with pytest.raises(ClusterError):
        Spec(**fields)


def sum_in_place_until(rank, stop_file):
    inputs = np.random.default_rng(0).standard_normal((3, COUNT), np.float32)
    expected = inputs[0] + inputs[1] + inputs[2]
    data = rank.client.alloc(COUNT, np.float32)
    while True:
        data[:] = inputs[rank.index]
        data[0] = stop_file.exists()
        rank.group.run("allreduce", data, data, COUNT, Dtype.F32, Op.SUM)
        assert data[1:].tobytes() == expected[1:].tobytes()
        if data[0]:
            return
        rank.reach("summing")


def test_a_job_outlives_its_aggregator_and_uses_it_again(make_cluster, tmp_path):
    cluster = make_cluster(hosts=3, aggregators=1, rate="100mbit")
    (aggregator,) = cluster.aggregators
    job = RankJob(cluster, sum_in_place_until, tmp_path / "stop")
    job.wait_for("summing")

    def group():
        return cluster.hosts[1].stats()["groups"][0]

    aggregator.kill_daemon()
    eventually(lambda: "aggregator0 no longer serves" in group()["notes"], "the loss")
    operations = group()["operations"]
    eventually(lambda: group()["operations"] > operations + 1, "sums without it")
    aggregator.start_daemon()
    eventually(lambda: counter(aggregator, "tx_bytes") > 4 * COUNT, "it to serve again")
    (tmp_path / "stop").touch()
    job.results()
