# SPDX-License-Identifier: Apache-2.0
"""What a daemon measures of a real path. tests/unit/test_congestion.c has the rates."""

import errno

import numpy as np

from harness.binding import Dtype, Op
from harness.clusters import eventually
from harness.faults import assert_errors, drop_frames, start_summing
from harness.observing import smlctl
from harness.ranks import RankJob

MIB = 1 << 20


def test_a_path_is_described_and_named_when_it_drops_large_frames(make_cluster):
    cluster = make_cluster(
        rate="50mbit", delay=10, mtu=1500, settings={"control.peer_timeout_ms": 5000}
    )
    job = start_summing(cluster)
    host = cluster.hosts[0]

    def is_measured():
        path = host.stats()["peers"][0].get("path")
        return path and path["rate_bps"] > 0 and path["least_rtt_ns"] >= 10_000_000

    eventually(is_measured, "the path's round trip and rate")
    assert "Mb/s" in smlctl(host, "status").split("PATH TO")[1]
    drop_frames(cluster, "ip protocol udp ip length > 1000")
    words = ["host0", "host1", "drops large frames", "an mtu of 1000 passed"]
    assert_errors(job.results(), codes=[errno.EHOSTUNREACH], words=words)


def sum_ordinary_memory(rank):
    data = np.zeros(16 * MIB, np.uint8)
    data[::100_003] = 1
    rank.group.run("allreduce", data, data, data.size, Dtype.U8, Op.SUM)
    rank.pause("summed")
    return np.array_equal(np.flatnonzero(data == 2), np.arange(0, data.size, 100_003))


def test_the_staging_window_fills_a_long_path_if_the_heap_has_room(make_cluster):
    cluster = make_cluster(
        delay=20,
        settings={"port.speed_mbps": 1000},
        host_settings={1: {"limits.heap_mib_per_client": 4}},
    )
    job = RankJob(cluster, sum_ordinary_memory)
    job.wait_for("summed")
    roomy, cramped = (host.stats()["clients"][0]["heap_bytes"] for host in cluster.hosts)
    assert roomy >= 14 * MIB  # two windows, each of three round trips
    assert cramped <= 4 * MIB
    job.resume("summed")
    assert job.results() == [True, True]
