# SPDX-License-Identifier: Apache-2.0
"""A released daemon beside hosts with several NICs."""

from trees import NEW, cluster_of

from harness.faults import assert_serves_a_new_job


def test_a_released_daemon_keeps_a_group_to_the_first_ports(old):
    with cluster_of([old, NEW, NEW], nics=[1, 2, 2], lcores=[1, 2, 2]) as cluster:
        for placement in ([0, 1, 2], [1, 2, 0]):
            assert_serves_a_new_job(cluster, placement=placement)
        assert cluster.hosts[1].stats()["rails"][1]["rx_bytes"] == 0
        assert_serves_a_new_job(cluster, placement=[1, 2])
        assert cluster.hosts[1].stats()["rails"][1]["rx_bytes"] > 0
