# SPDX-License-Identifier: Apache-2.0
"""Daemons of two releases in one group, as during an upgrade."""

import errno
import json
import os
import signal

import numpy as np
import pytest
from trees import NEW, cluster_of, pair

from harness.binding import Dtype, Offload, Op, Wire, error_of
from harness.cases import REDUCING, Case, CaseJob, check_cases, every_collective, every_reduction
from harness.clusters import KEY, counter, key_settings
from harness.faults import assert_serves_a_new_job, check_sum, start_summing, sum_until_it_fails
from harness.observing import Training
from harness.programs import join_elsewhere_in_vain, join_in_vain
from harness.ranks import run_ranks

CASES = [
    *every_reduction(3000, REDUCING),
    *every_collective(0, 1, 20_001),
    Case(count=90_000, zeros="same"),
    Case(count=90_000, zeros="own"),
    Case(count=300_001),
]
# The host of rank 0 is the rendezvous. In the cluster below, host 0 is old and host 1 new.
PLACEMENTS = {"old": [0, 1, 2, 3, 1], "new": [1, 0, 3, 2, 0]}

either_first = pytest.mark.parametrize("first", PLACEMENTS)


@pytest.fixture(scope="module")
def mixed(old):
    with cluster_of([old, NEW, old, NEW], [old, NEW], lcores=2) as cluster:
        yield cluster


@pytest.fixture(scope="module")
def released_outputs(old):
    """By wire, what the release alone makes of CASES. Both placements group the ranks alike."""
    with cluster_of([old] * 4) as cluster:
        return {
            wire: CaseJob(cluster, CASES, placement=PLACEMENTS["old"], wire=wire).outputs()
            for wire in (Wire.EXACT, Wire.BF16)
        }


def assert_same_bits(outputs, expected):
    for rank, (ours, theirs) in enumerate(zip(outputs, expected, strict=True)):
        for case, one, other in zip(CASES, ours, theirs, strict=True):
            same = other is None if one is None else one.tobytes() == other.tobytes()
            assert same, f"rank {rank} differs from the release in {case}"


def test_the_daemons_are_of_both_releases(mixed, old):
    running = [os.readlink(f"/proc/{host.daemon.pid}/exe") for host in mixed.daemon_hosts]
    assert running == [os.path.realpath(tree.program("smld")) for tree in [old, NEW] * 3]


@either_first
@pytest.mark.parametrize("wire", [Wire.EXACT, Wire.BF16], ids=["exact", "bf16"])
@pytest.mark.parametrize("offload", [Offload.OFF, Offload.REQUIRE], ids=["hosts", "aggregators"])
def test_a_mixed_group_gives_the_releases_bits(mixed, released_outputs, first, wire, offload):
    before = [counter(host, "rx_bytes") for host in mixed.aggregators]
    options = {"placement": PLACEMENTS[first], "wire": wire, "aggregators": offload}
    assert_same_bits(
        CaseJob(mixed, CASES, in_flight=4, **options).outputs(), released_outputs[wire]
    )
    for host, earlier in zip(mixed.aggregators, before, strict=True):
        assert (counter(host, "rx_bytes") - earlier > 1 << 20) == (offload == Offload.REQUIRE)


@pytest.mark.parametrize("wire", [Wire.EXACT, Wire.BF16], ids=["exact", "bf16"])
def test_todays_daemons_alone_give_the_releases_bits(released_outputs, wire):
    with cluster_of([NEW] * 4) as cluster:
        job = CaseJob(cluster, CASES, placement=PLACEMENTS["old"], wire=wire, in_flight=4)
        assert_same_bits(job.outputs(), released_outputs[wire])


@either_first
def test_an_aggregator_serves_hosts_of_the_other_release(old, first):
    hosts, aggregator = pair(old, first)
    with cluster_of([hosts] * 3, [aggregator]) as cluster:
        check_cases(cluster, every_collective(20_001), aggregators=Offload.REQUIRE)
        assert counter(cluster.aggregators[0], "rx_bytes") > 3 * 80_000


@either_first
@pytest.mark.parametrize("link", ["memif", "veth"])
def test_loss_is_repaired_in_both_directions(old, first, link):
    with cluster_of(pair(old, first), link=link, loss=5, mtu=1500, lcores=2) as cluster:
        check_cases(cluster, [*every_collective(1, 20_001), Case(count=1_000_003)], in_flight=4)
        assert all(counter(host, "retransmits") > 0 for host in cluster.hosts)


def test_sums_in_racks_are_refused_with_an_old_daemon(mixed):
    in_racks = {"SML_RACKS": "1"}
    errors = run_ranks(mixed, join_in_vain, placement=[0], env=in_racks)
    old_rendezvous = {**in_racks, "SML_RENDEZVOUS": mixed.hosts[0].control_address}
    errors += run_ranks(mixed, join_in_vain, placement=[1, 3], env=old_rendezvous)
    for error in errors:
        assert (error.code, "SML_RACKS" in error.text) == (errno.EOPNOTSUPP, True), error.text


def exchange_with_every_rank(rank):
    others = [other for other in range(rank.size) if other != rank.index]
    for count in (0, 1, 300_001):
        sent = np.arange(count, dtype=np.int32) + rank.index
        requests = [rank.group.start("send", sent, count, Dtype.I32, to, 7) for to in others]
        for source in others:
            received = np.empty(count, np.int32)
            rank.group.run("recv", received, count, Dtype.I32, source, 7, None)
            assert np.array_equal(received, np.arange(count) + source)
        assert all(request.wait() for request in requests)
    check_sum(rank.group.split(rank.index < 2, 0))
    rank.group.run("barrier")


@either_first
def test_sends_receives_and_splits(mixed, first):
    run_ranks(mixed, exchange_with_every_rank, placement=PLACEMENTS[first])


def sum_different_counts(rank):
    data = np.ones(10, np.int32)
    return error_of(rank.group.run, "allreduce", data, data, 5 + rank.index, Dtype.I32, Op.SUM)


@either_first
def test_calls_that_differ_fail_on_both(mixed, first):
    for error in run_ranks(mixed, sum_different_counts, placement=PLACEMENTS[first][:2]):
        assert "allreduce(5 i32" in error.text
        assert "allreduce(6 i32" in error.text


def shrink_after_the_failure(rank):
    error = sum_until_it_fails(rank)
    survivors = rank.group.shrink()
    check_sum(survivors)
    return error, survivors.rank


@either_first
@pytest.mark.parametrize("killed", [0, 1])
def test_a_killed_rank_is_named_and_the_rest_shrink(mixed, first, killed):
    placement = PLACEMENTS[first][:4]
    job = start_summing(mixed, shrink_after_the_failure, placement=placement)
    job.ranks[killed].signal(signal.SIGKILL)
    survivors = [rank for rank in range(4) if rank != killed]
    for expected_rank, (error, new_rank) in enumerate(job.results(survivors)):
        assert (error.code, new_rank) == (errno.ECONNRESET, expected_rank), error.text
        assert f"rank {killed} " in error.text.lower()
        assert f"host{placement[killed]}" in error.text


def test_hosts_are_upgraded_and_rolled_back_one_at_a_time(old):
    with cluster_of([old, old], link="veth") as cluster:
        assert_serves_a_new_job(cluster)
        for tree in (NEW, old):
            for host in cluster.hosts:
                host.smld = tree.program("smld")
                assert host.stop_daemon() == 0
                host.start_daemon()
                assert_serves_a_new_job(cluster)


@either_first
def test_the_cluster_key_admits_and_refuses(old, first, tmp_path):
    rendezvous, other = pair(old, first)
    keys = [key_settings(tmp_path / str(n), key) for n, key in enumerate([KEY, KEY, KEY.upper()])]
    with cluster_of([rendezvous, other, other], host_settings=dict(enumerate(keys))) as cluster:
        assert_serves_a_new_job(cluster, placement=[0, 1])
        address = cluster.hosts[0].control_address
        [error] = run_ranks(cluster, join_elsewhere_in_vain, address, placement=[2])
        assert (error.code, "key" in error.text) == (errno.ECONNREFUSED, True), error.text


@either_first
def test_smlctl_of_either_release_sees_daemons_of_both(mixed, old, first):
    def smlctl(host, *arguments):
        process = host.run([pair(old, first)[0].program("smlctl"), *arguments, "--json"])
        assert process.poll() == 0, process.output
        return json.loads(process.output)

    job = Training(mixed, name=f"seen by {first}", count=20_000)
    for host, other in (mixed.hosts[:2], mixed.hosts[1::-1]):
        ping = smlctl(host, "ping", other.control_address, "-c", "10")
        assert (ping["host"], ping["received"], ping["path_mtu"]) == (other.name, 10, 9000)
        group = smlctl(host, "group", f"seen by {first}", "-i", "0.1")
        assert [node["answered"] for node in group["nodes"]] == [True] * 6
        assert [rank["host"] for rank in group["ranks"]] == [each.name for each in mixed.hosts]
    job.finish()


def sum_in_the_switch(rank):
    data = np.random.default_rng(rank.index).standard_normal(50_001, np.float32)
    rank.group.run("allreduce", data, data, len(data), Dtype.F32, Op.SUM)
    return data.tobytes()


def test_the_switch_gives_a_mixed_group_the_releases_bits(old):
    with cluster_of([old, old, NEW, NEW], switchml=True) as cluster:
        released, *others = (
            run_ranks(cluster, sum_in_the_switch, placement=hosts, env={"SML_SWITCHML": "require"})
            for hosts in ([0, 1], [0, 2], [3, 1], [2, 3])
        )
        assert others == [released] * 3
        assert [counter(host, "switchml_operations") for host in cluster.hosts] == [2] * 4
