# SPDX-License-Identifier: Apache-2.0
"""Packing and the int8 wire in a group with a daemon of a release that has neither."""

import errno

import numpy as np
import pytest
from trees import NEW, cluster_of

from harness.binding import Dtype, Offload, Op, Wire, error_of
from harness.cases import CaseJob, packable
from harness.clusters import counter
from harness.faults import assert_serves_a_new_job
from harness.ranks import run_ranks

CASES = packable(20_001)
NEW_HOSTS, WITH_AN_OLD_HOST, OLD_HOSTS = [0, 1, 2], [0, 1, 3], [3, 4, 5]


@pytest.fixture(scope="module")
def cluster(old):
    packing = {host: {"port.packing": True} for host in NEW_HOSTS}
    with cluster_of([NEW] * 3 + [old] * 3, [old], host_settings=packing) as running:
        yield running


def run_and_count(cluster, placement, aggregators=Offload.OFF):
    """The outputs' bits, and the bytes that packing saved."""

    def saved():
        return sum(counter(cluster.hosts[host], "packing_saved_bytes") for host in NEW_HOSTS)

    before = saved()
    outputs = CaseJob(cluster, CASES, placement=placement, aggregators=aggregators).outputs()
    bits = [each.tobytes() for rank in outputs for each in rank if each is not None]
    return bits, saved() - before


def test_a_group_packs_only_if_all_its_daemons_can_and_the_bits_stay(cluster):
    released, _ = run_and_count(cluster, OLD_HOSTS)
    packed, saved = run_and_count(cluster, NEW_HOSTS)
    assert saved > 1 << 20
    assert packed == released
    for placement in (WITH_AN_OLD_HOST, WITH_AN_OLD_HOST[::-1]):
        assert run_and_count(cluster, placement) == (released, 0)
    assert run_and_count(cluster, NEW_HOSTS, Offload.REQUIRE) == (released, 0)


def sum_on_the_int8_wire(rank, aggregators):
    def join_and_sum():
        data = np.ones(50_000, np.float32)
        group = rank.client.join(wire=Wire.INT8, aggregators=aggregators)
        group.run("allreduce", data, data, data.size, Dtype.F32, Op.SUM)

    return error_of(join_and_sum)


@pytest.mark.parametrize(
    ("placement", "offload"),
    [
        ([0, 3], Offload.OFF),
        ([3, 0], Offload.OFF),
        (OLD_HOSTS, Offload.OFF),
        (NEW_HOSTS, Offload.REQUIRE),
    ],
    ids=["new first", "old first", "all old", "old aggregator"],
)
def test_the_int8_wire_is_refused_with_an_old_daemon(cluster, placement, offload):
    for error in run_ranks(cluster, sum_on_the_int8_wire, offload, placement=placement):
        assert (error.code, "int8" in error.text) == (errno.ENOTSUP, True), error.text
    assert_serves_a_new_job(cluster, placement=placement)
