# SPDX-License-Identifier: Apache-2.0
"""A host that asks for sealing, beside daemons that have its key but cannot seal."""

import errno

import pytest
from trees import NEW, cluster_of

from harness.binding import Offload
from harness.clusters import KEY, counter, key_settings
from harness.faults import assert_serves_a_new_job
from harness.programs import join_elsewhere_in_vain, join_in_vain
from harness.ranks import run_ranks


@pytest.fixture(scope="module")
def cluster(old, tmp_path_factory):
    """Host 0 asks for sealing. Host 3 and the aggregator are old."""
    with cluster_of(
        [NEW, NEW, NEW, old],
        [old],
        settings=key_settings(tmp_path_factory.mktemp("seal") / "key", KEY),
        host_settings={0: {"control.seal": True}},
    ) as running:
        yield running


@pytest.mark.parametrize("placement", [[0, 3], [1, 3, 0]], ids=str)
def test_every_rank_hears_why_the_group_is_refused(cluster, placement):
    for error in run_ranks(cluster, join_in_vain, placement=placement):
        assert error.code == errno.ECONNREFUSED
        assert "host0 has control.seal set, but the daemon on host3 cannot" in error.text


def test_an_old_rendezvous_is_told_nothing(cluster):
    address = cluster.hosts[3].control_address
    [error] = run_ranks(cluster, join_elsewhere_in_vain, address, placement=[0])
    assert (error.code, "control.seal" in error.text) == (errno.ECONNREFUSED, True), error.text


def test_an_old_aggregator_is_left_out_of_sealed_groups_only(cluster):
    assert_serves_a_new_job(cluster, placement=[1, 0, 2])
    assert counter(cluster.aggregators[0], "rx_packets") == 0
    assert_serves_a_new_job(cluster, placement=[1, 2, 3], aggregators=Offload.REQUIRE)
