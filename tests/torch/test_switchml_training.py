# SPDX-License-Identifier: Apache-2.0
"""The example trains, unchanged, with its sums taken in the network."""

from harness.clusters import counter
from jobs import EXAMPLE, assert_example_trained, python, run

STEPS = 100
GRADIENT_BYTES = STEPS * 72_000 * 4


def test_the_example_trains_through_the_switch(make_cluster):
    cluster = make_cluster(switchml=True)
    assert_example_trained(run(cluster, [python(), EXAMPLE], SML_SWITCHML="require")[0])
    assert counter(cluster.hosts[0], "switchml_operations") >= 2 * STEPS  # gradients and loss


def test_the_example_trains_through_an_aggregator(make_cluster):
    cluster = make_cluster(hosts=3, aggregators=1)
    assert_example_trained(run(cluster, [python(), EXAMPLE], SML_AGGREGATORS="require")[0])
    assert counter(cluster.aggregators[0], "rx_bytes") > 2 * GRADIENT_BYTES
