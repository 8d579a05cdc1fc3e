# SPDX-License-Identifier: Apache-2.0
"""The daemon's memory is bounded, and one group's trouble is not another's."""

import json
from pathlib import Path

import numpy as np
import pytest

from harness.binding import Dtype, Op
from harness.cases import Case, check_cases
from harness.clusters import eventually
from harness.ranks import RankJob, sanitizer_prefix
from sml_local.usage import resident_mib

LIMIT_MIB = 256
SLACK_MIB = 4


def repeat_sums(rank, stages):
    for number, (size, repeats, heap) in enumerate(stages):
        data = rank.client.alloc(size) if heap else np.empty(size, np.uint8)
        data[:] = 1
        for _ in range(repeats):
            rank.group.run("allreduce", data, data, size, Dtype.U8, Op.MAX)
        rank.pause(f"stage{number}")


@pytest.mark.parametrize("link", ["memif", "veth"])
def test_memory_grows_with_neither_size_nor_number_of_operations(make_cluster, link):
    cluster = make_cluster(link=link, settings={"memory.buffers_mib": None})
    # The first stage is long enough to touch every buffer of the port's rings.
    stages = [(1 << 20, 100, True), (256 << 20, 1, True), (64 << 20, 1, False), (8, 3000, True)]
    job = RankJob(cluster, repeat_sums, stages)
    used = []
    for number in range(len(stages)):
        job.wait_for(f"stage{number}")
        used.append([resident_mib(host.daemon.pid) for host in cluster.hosts])
        job.resume(f"stage{number}")
    job.results()
    for first, *later in zip(*used, strict=True):
        if not sanitizer_prefix():  # AddressSanitizer's own memory counts too, and grows
            assert max(later) < min(first + SLACK_MIB, LIMIT_MIB), used


def sum_in_each_group(rank, count):
    data = rank.client.alloc(1, np.int32)
    for group in [rank.client.join() for _ in range(count)]:
        group.run("allreduce", data, data, 1, Dtype.I32, Op.MAX)
    rank.pause("live")


def test_an_unused_daemon_returns_the_memory_of_its_groups(make_cluster):
    cluster = make_cluster()
    pid = cluster.hosts[0].daemon.pid
    check_cases(cluster, [Case(count=1 << 22)])  # touches the port's buffers
    before = resident_mib(pid)
    job = RankJob(cluster, sum_in_each_group, 500)
    job.wait_for("live")
    live = resident_mib(pid)
    assert live > before + 2 * SLACK_MIB
    job.resume("live")
    job.results()
    if not sanitizer_prefix():  # AddressSanitizer keeps what is freed
        eventually(lambda: resident_mib(pid) < before + SLACK_MIB, "the memory's return", 15)


def test_a_count_beyond_2_to_the_31(make_cluster):
    count = 2**31 + 12_345
    command = f"sml-perf -d uint8 -b {count} -e {count} -n 1 -w 0 --placement in --json"
    record = json.loads(make_cluster().run(command.split(), timeout=280).outputs[0])
    assert (record["count"], record["wrong"]) == (count, 0)


def sum_with_rank_1_late(rank):
    buffers = [rank.client.alloc(1 << 20, np.int32) for _ in range(8)]
    group = rank.group
    for number, data in enumerate(buffers):
        data[:] = number + rank.index
    if rank.index == 1:
        rank.pause("late")
    requests = [group.start("allreduce", x, x, x.size, Dtype.I32, Op.SUM) for x in buffers]
    rank.reach("posted")
    for number, (request, data) in enumerate(zip(requests, buffers, strict=True)):
        request.wait()
        assert (data == 3 * number + 3).all()


def test_a_late_rank_holds_up_no_other_group(make_cluster):
    cluster = make_cluster(hosts=3)
    late_jobs = [RankJob(cluster, sum_with_rank_1_late) for _ in range(2)]
    for job in late_jobs:
        job.wait_for("posted", [0, 2])
    check_cases(cluster, [Case(count=1_000_000, seed=seed) for seed in range(3)], in_flight=3)
    for job in late_jobs:
        job.resume("late")
        job.results()


def test_jobs_leave_nothing_in_the_daemon(make_cluster):
    cluster = make_cluster(ranks=2, lcores=2)

    def holdings():
        return [
            (host.stats()["groups"], len(list(Path(f"/proc/{host.daemon.pid}/fd").iterdir())))
            for host in cluster.hosts
        ]

    command = ["sml-perf", "-b1M", "-e1M", "-n2", "-w0"]
    cluster.run(command)  # brings up the link and the connections between daemons, which stay
    before = holdings()
    for _ in range(10):
        cluster.run(command)
    eventually(
        lambda: all(
            not groups and descriptors <= old + 1  # the stats socket may not be closed yet
            for (groups, descriptors), (_, old) in zip(holdings(), before, strict=True)
        ),
        "groups and descriptors to be released",
    )
