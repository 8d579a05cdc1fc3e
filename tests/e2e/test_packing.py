# SPDX-License-Identifier: Apache-2.0
"""Packing saves bytes and changes no bit, and the int8 wire gives the bits of its definition."""

import itertools
from dataclasses import replace

import numpy as np
import pytest

from harness import reference
from harness.binding import Dtype, Offload, Op, Wire
from harness.cases import COLLECTIVES, REDUCING, Case, check_cases, every_reduction, packable
from harness.clusters import checked_cluster, counter, eventually
from harness.ranks import run_ranks

COUNT = 100_003
FORCED = {
    "memif": {"hosts": 2, "ranks": [2, 1], "lcores": 2},
    "lossy-1500": {"hosts": 3, "ranks": [1, 2, 1], "mtu": 1500, "loss": 2, "aggregators": 1},
}


def total(cluster, name="packing_saved_bytes"):
    return sum(counter(host, name) for host in cluster.daemon_hosts)


def growth(cluster, work, name="packing_saved_bytes"):
    before = total(cluster, name)
    work()
    return total(cluster, name) - before


def send_around_a_ring(rank):
    def message(source):
        return reference.gradient_array(source, 3 * COUNT, Dtype.F32)

    following, previous = (rank.index + 1) % rank.size, (rank.index - 1) % rank.size
    sent, received = message(rank.index), np.empty(3 * COUNT, np.float32)
    request = rank.group.start("send", sent, sent.size, Dtype.F32, following, 0)
    rank.group.run("recv", received, received.size, Dtype.F32, previous, 0, None)
    request.wait()
    assert received.tobytes() == message(previous).tobytes()


def exchange(cluster, what, **options):
    """Checks a collective's or a send's results, on f32 that can be packed."""
    if what == "send":
        run_ranks(cluster, send_around_a_ring)
    else:
        check_cases(cluster, packable(COUNT, [Dtype.F32], [what]), **options)


@pytest.fixture(scope="module")
def shaped():
    """As for a user, the daemons are not told how slow the links are."""
    spec = {"hosts": 3, "aggregators": 1, "rate": "100mbit", "mtu": 1500}
    with checked_cluster(**spec, settings={"port.speed_mbps": None}) as cluster:
        yield cluster


@pytest.fixture(scope="module", params=FORCED)
def forced(request):
    with checked_cluster(**FORCED[request.param], settings={"port.packing": True}) as cluster:
        yield cluster


@pytest.mark.parametrize("what", [*COLLECTIVES, "send"])
def test_a_slow_link_is_packed_by_default(shaped, what):
    def saves():
        return growth(shaped, lambda: exchange(shaped, what, aggregators=Offload.OFF)) > COUNT

    eventually(saves, "packing to save bytes")


def test_an_aggregator_packs_for_slow_links_by_default(shaped):
    [aggregator] = shaped.aggregators

    def saves():
        before = counter(aggregator, "packing_saved_bytes")
        exchange(shaped, "allreduce", aggregators=Offload.REQUIRE)
        return counter(aggregator, "packing_saved_bytes") - before > COUNT

    eventually(saves, "the aggregator to pack")


@pytest.mark.parametrize("dtype", [Dtype.F32, Dtype.BF16, Dtype.F16])
def test_packing_changes_no_bit(forced, dtype):
    cases = packable(20_001, [dtype])
    cases += [replace(cases[0], op=op) for op in (Op.AVG, Op.MAX, Op.PROD)]
    cases += [replace(cases[0], count=60_000, zeros=zeros) for zeros in ("same", "own")]
    assert growth(forced, lambda: check_cases(forced, cases, in_flight=4)) > 50_000


def test_the_bf16_wire_is_packed_too(forced):
    cases = packable(COUNT, [Dtype.F32], ["allreduce"])
    assert growth(forced, lambda: check_cases(forced, cases, wire=Wire.BF16)) > COUNT / 4


def test_packed_blocks_fill_small_packets(make_cluster):
    cluster = make_cluster(mtu=1500, settings={"port.packing": True})
    check_cases(cluster, packable(1_000_000, [Dtype.F32], ["broadcast"]))
    counters = cluster.hosts[0].stats()["counters"]
    assert 0.55 < counters["packing_saved_bytes"] / 4e6 < 0.7
    assert counters["tx_packets"] - counters["retransmits"] < 0.5 * 4e6 / 1400


def test_random_bits_go_as_they_are(forced):
    command = "sml-perf all_gather -b 1M -e 1M -n 2 -w 0 --distribution random"
    assert growth(forced, lambda: forced.run(command.split())) < 1000


def test_packing_can_be_turned_off(make_cluster):
    cluster = make_cluster(rate="100mbit", settings={"port.packing": False})
    check_cases(cluster, packable(1_000_000, [Dtype.F32], ["allreduce"]))
    assert total(cluster) == 0
    assert total(cluster, "tx_bytes") > 8e6


@pytest.mark.parametrize("offload", [Offload.OFF, Offload.TRY], ids=["hosts", "aggregators"])
def test_the_int8_wire_rounds_f32_and_bf16_sums_and_nothing_else(forced, offload):
    """One reference serves every MTU and every owner of a block."""
    sums = packable(20_001, [Dtype.F32, Dtype.BF16], REDUCING)
    cases = [*every_reduction(3000), *sums, *(replace(case, op=Op.AVG) for case in sums)]
    cases += [Case(count=count) for count in (0, 1, 31, 32, 33)]
    cases += [Case(count=60_000, zeros=zeros) for zeros in ("same", "own")]
    check_cases(forced, cases, wire=Wire.INT8, aggregators=offload, in_flight=4)


def test_the_int8_wire_rounds_within_one_host_too(forced):
    cases = packable(5001, [Dtype.F32, Dtype.BF16], REDUCING)
    check_cases(forced, cases, wire=Wire.INT8, placement=[0, 0, 0])


def sum_on_the_int8_wire(rank, inputs):
    data = inputs[rank.index].copy()
    rank.client.join(wire=Wire.INT8).run("allreduce", data, data, data.size, Dtype.F32, Op.SUM)
    return data


def test_the_int8_wire_keeps_its_bound_and_passes_on_nan_and_inf(forced):
    ranks, run = len(forced.placement), reference.INT8_RUN
    random = np.random.default_rng(0)
    scales = np.repeat(np.geomspace(1e-30, 1e30, 1000), run)
    inputs = (random.standard_t(3, (ranks, scales.size)) * scales).astype(np.float32)
    largest = np.abs(inputs).reshape(ranks, -1, run).max(axis=2).sum(axis=0).repeat(run)
    pairs = itertools.product([0, np.inf, -np.inf, np.nan], repeat=2)
    for index, pair in enumerate(pairs):
        inputs[[0, -1], 100 * index] = pair
    with np.errstate(invalid="ignore"):
        exact = inputs.sum(axis=0, dtype=np.float64)
    result = run_ranks(forced, sum_on_the_int8_wire, inputs)[0]
    finite = np.isfinite(exact)
    assert np.array_equal(result[~finite], exact[~finite], equal_nan=True)
    bound = (1 / 120 + ranks * 2**-23) * largest
    assert (np.abs(result[finite] - exact[finite]) <= bound[finite]).all()
