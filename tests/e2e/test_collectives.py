# SPDX-License-Identifier: Apache-2.0
"""Every collective against the reference. Since all runs must match the same bits, none of loss,
lcores, MTU, memory or aggregators changes a result."""

import itertools
from dataclasses import replace

import pytest

from harness.binding import Dtype, Offload, Op, Wire
from harness.cases import (
    COLLECTIVES,
    MEMORIES,
    MOVING,
    REDUCING,
    Case,
    CaseJob,
    check_cases,
    every_collective,
    every_reduction,
    varied,
)
from harness.clusters import counter
from harness.reference import FLOATS

CLUSTERS = {
    "2-memif": {"hosts": 2},
    "2-memif-uneven-1500": {"hosts": 2, "ranks": [4, 1], "lcores": [1, 2], "mtu": 1500},
    "2-veth": {"hosts": 2, "ranks": 2, "lcores": 2, "link": "veth"},
    "3-uneven": {"hosts": 3, "ranks": [1, 3, 2], "lcores": [2, 1, 2]},
    "5-uneven-1500": {"hosts": 5, "ranks": [2, 1, 1, 4, 1], "mtu": 1500},
    "8": {"hosts": 8, "lcores": [1, 2, 1, 1, 1, 1, 2, 1]},
}
LOCAL_CLUSTERS = {
    "1-alone": {"hosts": 1},
    "1-four-ranks": {"hosts": 1, "ranks": 4, "lcores": 2},
}
ALL_CLUSTERS = LOCAL_CLUSTERS | CLUSTERS


@pytest.mark.parametrize("name", ALL_CLUSTERS)
def test_every_collective_type_and_operation(make_cluster, name):
    moves = varied(
        {"collective": collective, "dtype": dtype, "count": 2500}
        for collective, dtype in itertools.product(MOVING, Dtype)
    )
    cases = [
        *every_reduction(20_000),
        *every_reduction(2500, ["reduce", "reduce_scatter"]),
        *moves,
        *every_collective(0, 1, 3, 40_001),
        Case(count=1_000_003),
    ]
    check_cases(make_cluster(**ALL_CLUSTERS[name]), cases)


@pytest.mark.parametrize(
    ("name", "loss"), [*zip(CLUSTERS, itertools.cycle([10, 1])), ("2-memif", 1), ("8", 10)]
)
def test_loss_changes_no_bit(make_cluster, name, loss):
    cluster = make_cluster(**CLUSTERS[name], loss=loss)
    cases = [*every_reduction(5000), *every_collective(0, 1, 10_001), Case(count=1_000_003)]
    check_cases(cluster, cases, in_flight=8)
    assert sum(counter(host, "retransmits") for host in cluster.hosts) > 0


@pytest.mark.parametrize("name", ["1-four-ranks", "2-memif-uneven-1500", "3-uneven"])
def test_every_kind_of_buffer(make_cluster, name):
    cases = [
        Case(collective, count, root=1, memory=memory, in_place=in_place, misaligned=misaligned)
        for collective, count, memory, in_place, misaligned in itertools.product(
            COLLECTIVES, [7, 9001], MEMORIES, [False, True], [False, True]
        )
        if not (in_place and collective == "alltoallv")
    ]
    check_cases(make_cluster(**ALL_CLUSTERS[name]), cases)


@pytest.mark.parametrize("hosts", [1, 2, 3])
def test_staged_buffers_larger_than_the_staging_space(make_cluster, hosts):
    cases = varied(
        {"collective": collective, "count": 700_001, "dtype": Dtype.I64}
        for collective in COLLECTIVES
    )
    cases = [replace(case, memory="mixed") for case in cases]
    cases.append(Case(count=3_000_001, dtype=Dtype.I64, memory="malloc", in_place=True))
    check_cases(make_cluster(hosts=hosts, ranks=2 if hosts == 1 else 1), cases, in_flight=2)


@pytest.mark.parametrize("mtu", [576, 1500, 9000])
@pytest.mark.parametrize("hosts", [2, 3])
def test_counts_around_the_end_of_a_packet(make_cluster, hosts, mtu):
    lengths = {*range(mtu - 160, mtu, 4), *(2**k + d for k in range(5, 16) for d in (-4, 0, 4))}
    cases = varied({"collective": "allreduce", "count": size // 4} for size in sorted(lengths))
    check_cases(make_cluster(hosts=hosts, mtu=mtu), cases, in_flight=16)


@pytest.mark.parametrize("mtu", [576, 1280, 1500, 9600])
def test_both_directions_of_a_memif_link_are_full_at_once(make_cluster, mtu):
    """The MTU sets the size of the driver's rings, whose buffers must not overlap."""
    cluster = make_cluster(hosts=2, mtu=mtu)
    check_cases(cluster, [Case(count=1_000_003, seed=n) for n in range(8)], in_flight=8)
    assert [counter(host, "rx_foreign") for host in cluster.hosts] == [0, 0]


def test_hosts_are_ordered_by_their_lowest_rank(make_cluster):
    cases = every_reduction(3000) + every_collective(5000)
    check_cases(make_cluster(hosts=3), cases, placement=[2, 0, 2, 1, 0, 2])


@pytest.mark.parametrize("loss", [0, 5])
def test_a_thousand_calls_in_flight(make_cluster, loss):
    calls = zip(range(1000), itertools.cycle(COLLECTIVES), itertools.cycle([1, 2, 60, 3000]))
    cases = varied({"collective": collective, "count": count} for _, collective, count in calls)
    check_cases(make_cluster(ranks=[2, 1], lcores=2, loss=loss), cases, in_flight=1000)


@pytest.mark.parametrize("name", ["1-four-ranks", "2-memif", "3-uneven"])
def test_bf16_wire_rounds_f32_sums_and_nothing_else(make_cluster, name):
    cases = every_reduction(4000, REDUCING) + every_collective(1, 30_001)
    cases += varied({"collective": "allreduce", "count": count} for count in (1, 100, 500_001))
    check_cases(make_cluster(**ALL_CLUSTERS[name]), cases, wire=Wire.BF16, in_flight=4)


@pytest.mark.parametrize("wire", [Wire.EXACT, Wire.BF16])
@pytest.mark.parametrize(
    "spec",
    [{"hosts": 2}, {"hosts": 3, "ranks": [2, 1, 1], "loss": 2}, {"hosts": 3, "aggregators": 1}],
    ids=["2", "3-lossy", "3-aggregator"],
)
def test_zero_blocks_change_no_bit(make_cluster, spec, wire):
    calls = [
        *({"collective": collective} for collective in COLLECTIVES),
        *({"collective": "allreduce", "op": op} for op in (Op.AVG, Op.MIN, Op.MAX, Op.PROD)),
        *({"collective": "allreduce", "dtype": dtype} for dtype in FLOATS),
        *({"collective": "allreduce", "dtype": Dtype.I32, "op": op} for op in (Op.AND, Op.MIN)),
    ]
    cases = varied(
        {**call, "count": 90_000, "zeros": zeros} for call in calls for zeros in ("same", "own")
    )
    check_cases(make_cluster(**spec), cases, wire=wire, in_flight=4)


@pytest.mark.parametrize(
    "spec",
    [
        {"hosts": 3, "ranks": [1, 3, 2], "aggregators": 1, "lcores": [2, 1, 1]},
        {"hosts": 5, "aggregators": 2, "loss": 3, "mtu": 1500},
        # So slow that the training hosts keep a share of the blocks.
        {"hosts": 4, "aggregators": 1, "host_settings": {4: {"port.speed_mbps": 15_000}}},
    ],
    ids=["one", "two-lossy", "slow"],
)
def test_aggregators_change_no_bit(make_cluster, spec):
    cluster = make_cluster(**spec)
    cases = [*every_reduction(20_000), *every_collective(0, 1, 20_001), Case(count=500_001)]
    check_cases(cluster, cases, aggregators=Offload.REQUIRE, in_flight=4)
    for aggregator in cluster.aggregators:
        assert counter(aggregator, "rx_bytes") > 1 << 20


def test_two_jobs_share_an_aggregator(make_cluster):
    cluster = make_cluster(hosts=4, aggregators=1)
    jobs = [
        CaseJob(
            cluster,
            [Case(count=100_001, seed=100 * placement[0] + step) for step in range(20)],
            placement=placement,
            aggregators=Offload.REQUIRE,
        )
        for placement in ([0, 1, 2], [3, 2, 1])
    ]
    for job in jobs:
        job.start()
    for job in jobs:
        job.check()
    assert counter(cluster.aggregators[0], "rx_bytes") >= 2 * 3 * 20 * 400_000
