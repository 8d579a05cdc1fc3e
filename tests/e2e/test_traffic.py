# SPDX-License-Identifier: Apache-2.0
"""Each collective moves only the bytes it needs, as the daemons' counters show."""

import json

import pytest

from harness.clusters import checked_cluster

HOSTS = 4
SIZE = 16 << 20
CALLS = 2
MTU = 9000
OVERHEAD = 1.1  # headers, acknowledgements and the join


@pytest.fixture(scope="module")
def cluster():
    with checked_cluster(
        hosts=HOSTS, aggregators=1, mtu=MTU, settings={"port.packing": False}
    ) as cluster:
        yield cluster


def bytes_sent(host):
    """Less resends, of which a busy machine causes any number."""
    counters = host.stats()["counters"]
    return counters["tx_bytes"], counters["retransmits"] * MTU


def traffic(cluster, *arguments, aggregators="off", placement=None):
    """For each training host and then the aggregator: what it sent in a call, in units of SIZE,
    with and without resends."""
    before = [bytes_sent(host) for host in cluster.daemon_hosts]
    command = f"sml-perf -b {SIZE} -e {SIZE} -n {CALLS} -w 0 --placement out --json".split()
    job = cluster.run(
        [*command, *arguments], env={"SML_AGGREGATORS": aggregators}, placement=placement
    )
    assert json.loads(job.outputs[0])["bytes"] == SIZE
    sent = []
    for host, (old_total, old_resent) in zip(cluster.daemon_hosts, before, strict=True):
        total, resent = bytes_sent(host)
        total -= old_total
        sent.append((total / CALLS / SIZE, (total - resent + old_resent) / CALLS / SIZE))
    return sent


def assert_sent(sent, needed):
    for (total, first_copies), amount in zip(sent, needed, strict=True):
        assert total >= 0.97 * amount, sent
        assert first_copies <= OVERHEAD * amount + 0.01, sent


def assert_sent_together(sent, needed):
    assert_sent([tuple(map(sum, zip(*sent, strict=True)))], [needed])


@pytest.mark.parametrize(
    ("collective", "needed"),
    [
        ("all_reduce", [1.5] * HOSTS),
        ("reduce_scatter", [0.75] * HOSTS),
        ("all_gather", [0.75] * HOSTS),
        ("alltoall", [0.75] * HOSTS),
        ("gather", [0, 0.25, 0.25, 0.25]),
        ("scatter", [0.75, 0, 0, 0]),
        ("sendrecv", [1] * HOSTS),
    ],
)
def test_each_host_sends_its_share(cluster, collective, needed):
    assert_sent(traffic(cluster, collective), [*needed, 0])


def test_a_broadcast_reaches_each_host_once(cluster):
    assert_sent_together(traffic(cluster, "broadcast"), HOSTS - 1)


def test_a_reduce_leaves_each_host_at_most_once(cluster):
    assert_sent(traffic(cluster, "reduce")[1:HOSTS], [1] * (HOSTS - 1))


def test_ranks_of_one_host_share_a_stream(cluster):
    assert_sent(traffic(cluster, placement=[0, 0, 0, 1, 1]), [1, 1, 0, 0, 0])


def test_a_group_on_one_host_sends_nothing(cluster):
    assert_sent(traffic(cluster, placement=[1, 1], aggregators="try"), [0] * (HOSTS + 1))


def test_with_an_aggregator_each_host_sends_the_tensor_once(cluster):
    assert_sent(traffic(cluster, aggregators="require"), [1] * HOSTS + [HOSTS])


def test_two_hosts_use_no_aggregator(cluster):
    assert_sent(traffic(cluster, placement=[0, 1], aggregators="try"), [1, 1, 0, 0, 0])


def test_the_bf16_wire_halves_the_bytes(cluster):
    assert_sent(traffic(cluster, "--wire", "bf16"), [0.75] * HOSTS + [0])


@pytest.mark.parametrize(("dtype", "item_bytes"), [("f32", 4), ("bf16", 2)])
def test_the_int8_wire_sends_a_byte_a_value_and_the_scales(cluster, dtype, item_bytes):
    sent = traffic(cluster, "--wire", "int8", "-d", dtype)
    assert_sent(sent, [1.5 / item_bytes * 34 / 32] * HOSTS + [0])


def test_zero_blocks_are_not_sent(cluster):
    sent = traffic(cluster, "--zeros", "75", "--zero-run", "256K", aggregators="require")
    assert_sent_together(sent, 2 * HOSTS * 0.25)
