# SPDX-License-Identifier: Apache-2.0
"""Many real daemons and many groups, for `make test-scale`."""

import time

import numpy as np
import pytest

from harness.binding import Dtype, Op
from harness.clusters import counter, eventually
from harness.faults import check_sum
from harness.ranks import RankJob

SMALL = {"memory.buffers_mib": 8}  # so that 64 daemons fit on one machine
JOIN = ["sml-perf", "-b", "4", "-e", "4", "-n", "1", "-w", "0"]


def packets_sent(cluster):
    return sum(counter(host, "tx_packets") for host in cluster.hosts)


def join(rank):
    assert rank.group.size == rank.size
    rank.pause("joined")
    check_sum(rank.group, 10)


def test_32_daemons_join_with_few_packets(make_cluster):
    cluster = make_cluster(hosts=32, settings=SMALL)
    job = RankJob(cluster, join)
    job.wait_for("joined")
    packets = packets_sent(cluster)
    print(f"{packets} packets")
    assert 2 * 32 * 31 <= packets <= 10_000
    job.resume("joined")
    job.results()


def test_64_daemons_join_every_time(make_cluster):
    cluster = make_cluster(hosts=64, settings=SMALL)
    for _ in range(10):
        cluster.run(JOIN)  # raises unless every rank succeeds


def use_each_group(rank, count):
    groups = [rank.client.join() for _ in range(count)]
    data = rank.client.alloc(500_000, np.int32)  # any other memory is staged, by each group

    def add_ones(group, length):
        data[:length] = 1
        group.run("allreduce", data, data, length, Dtype.I32, Op.SUM)
        assert (data[:length] == group.size).all()

    for group in groups:
        add_ones(group, 30_000)
    rank.pause("idle")
    for group in groups[::-50]:
        add_ones(group, data.size)


@pytest.mark.parametrize(("hosts", "ranks", "groups"), [(8, 1, 1000), (4, 8, 200)])
def test_idle_groups_hold_no_buffers_and_send_nothing(make_cluster, hosts, ranks, groups):
    cluster = make_cluster(hosts=hosts, ranks=ranks, settings={"memory.buffers_mib": None})
    job = RankJob(cluster, use_each_group, groups)
    job.wait_for("idle")

    def is_quiet():
        before = packets_sent(cluster)
        time.sleep(1)
        lent = sum(host.stats()["pools"][0]["lent"] for host in cluster.hosts)
        return packets_sent(cluster) == before and lent == 0

    eventually(is_quiet, "the groups to fall silent")
    job.resume("idle")
    job.results()
