# SPDX-License-Identifier: Apache-2.0
"""Mixed jobs under loss, with ranks and daemons killed at random. `make soak` runs this file."""

import collections
import os
import random
import re
import signal
import time
from pathlib import Path

import pytest

from harness.binding import Dtype, Op, SmlError, Wire
from harness.cases import COLLECTIVES, Case, run_cases
from harness.clusters import eventually
from harness.faults import assert_serves_a_new_job
from harness.ranks import RankJob
from harness.reference import bits_of

SECONDS = float(os.environ.get("SOAK_SECONDS", "900"))
SEED = int(os.environ.get("SOAK_SEED", time.time_ns()))
HOSTS = 4
DEFAULT_PEER_TIMEOUT = {"control.peer_timeout_ms": None}
JOBS_AT_ONCE = 2
JOIN_TIMEOUT_MS = 20_000
HANG_SECONDS = 120
TCP_ESTABLISHED = "01"
GROWTH_MIB = 4  # the allocator keeps some of what is freed
WEIGHTED_COLLECTIVES = ("allreduce",) * 3 + COLLECTIVES


def random_case(generator):
    return Case(
        generator.choice(WEIGHTED_COLLECTIVES),
        count=int(2 ** generator.uniform(0, 18)),
        dtype=generator.choice(list(Dtype)),
        op=generator.choice([Op.SUM, Op.AVG, Op.MIN, Op.MAX]),
        root=generator.randrange(8),
        memory=generator.choice(["heap", "malloc"]),
        zeros=generator.choice([None, None, "same", "own"]),
        seed=generator.randrange(1000),
    )


def work(rank, seed, placement):
    """Returns how many results were right, and the error that ended the job, if one did."""
    generator = random.Random(seed)
    right = 0
    try:
        group = rank.client.join(timeout_ms=JOIN_TIMEOUT_MS)
        rank.reach("joined")
        for _ in range(generator.randrange(1, 12)):
            cases = [random_case(generator) for _ in range(generator.randrange(1, 6))]
            outputs = run_cases(rank.client, group, cases, generator.choice([1, 5]))
            for case, output in zip(cases, outputs, strict=True):
                expected = case.expected(placement, Wire.EXACT)[rank.index]
                assert expected is None or (bits_of(output) == bits_of(expected)).all(), case
                right += 1
    except SmlError as error:
        return right, error
    return right, None


def memory_mib(host):
    """The size of the packet buffers, which become resident as bursts first need them, and what is
    resident of all else. Only the buffers ask for transparent hugepages."""
    maps = Path(f"/proc/{host.daemon.pid}/smaps").read_text()
    fields = re.findall(r"^Size: +(\d+).*?^Rss: +(\d+).*?^VmFlags:([^\n]*)", maps, re.M | re.S)
    return {
        "buffers": sum(int(size) for size, _, flags in fields if " hg" in flags) / 1024,
        "other": sum(int(rss) for _, rss, flags in fields if " hg" not in flags) / 1024,
    }


def usage(host):
    descriptors = len(list(Path(f"/proc/{host.daemon.pid}/fd").iterdir()))  # stats() opens one
    [pool] = host.stats()["pools"]
    return {
        "descriptors": descriptors,
        "buffers_mib": memory_mib(host)["buffers"],
        "buffers_free": pool["free"],
        "buffers_lent": pool["lent"],
        "shared_mappings": Path(f"/proc/{host.daemon.pid}/maps").read_text().count("memfd:sml-"),
    }


def tcp_connections(host):
    """Daemons keep unused ones for a while."""
    lines = Path(f"/proc/{host.daemon.pid}/net/tcp").read_text().splitlines()[1:]
    return sum(line.split()[3] == TCP_ESTABLISHED for line in lines)


def wait_until_idle(cluster):
    def is_idle(host):
        status = host.stats()
        return not (status["groups"] or status["clients"] or tcp_connections(host))

    eventually(lambda: all(map(is_idle, cluster.daemon_hosts)), "the daemons to fall idle", 90)
    time.sleep(1)  # for the last of the stats connections to close


def run_round(cluster, generator, tally):
    jobs = []
    for _ in range(JOBS_AT_ONCE):
        placement = [generator.randrange(HOSTS) for _ in range(generator.randrange(1, 6))]
        jobs.append(RankJob(cluster, work, generator.random(), placement, placement=placement))
    for job in jobs:
        job.wait_for("joined", timeout=HANG_SECONDS)
    time.sleep(generator.uniform(0, 0.3))
    harm = generator.choice(["none"] * 4 + ["rank"] * 5 + ["daemon"])
    victim = generator.choice(jobs[0].ranks) if harm == "rank" else None
    if victim:
        victim.signal(signal.SIGKILL)
    elif harm == "daemon":  # always the same, so that the others' memory shows any leak
        cluster.hosts[-1].kill_daemon()
        cluster.hosts[-1].start_daemon()
    tally[f"rounds that killed {harm}"] += 1
    for job in jobs:
        survivors = [rank for rank, process in enumerate(job.ranks) if process is not victim]
        for right, error in job.results(survivors, HANG_SECONDS):
            assert error is None or harm == "daemon" or victim in job.ranks, error.text
            tally["right results"] += right
            tally["ranks that saw a failure"] += error is not None
        job.job.close()


@pytest.mark.time_limit(SECONDS + 600)
def test_soak(make_cluster):
    print(f"SOAK_SEED={SEED}")
    generator = random.Random(SEED)
    tally = collections.Counter()
    cluster = make_cluster(
        hosts=HOSTS, lcores=[1, 2, 1, 2], aggregators=1, loss=2, settings=DEFAULT_PEER_TIMEOUT
    )
    assert_serves_a_new_job(cluster)
    wait_until_idle(cluster)
    before = [(usage(host), memory_mib(host)["other"]) for host in cluster.daemon_hosts]

    deadline = time.monotonic() + SECONDS
    while time.monotonic() < deadline:
        run_round(cluster, generator, tally)
    print(dict(tally))

    assert_serves_a_new_job(cluster)
    wait_until_idle(cluster)
    for host, (usage_before, mib_before) in zip(cluster.daemon_hosts, before, strict=True):
        usage_after, mib = usage(host), memory_mib(host)["other"]
        print(f"{host.name}: {mib_before:.1f} MiB, then {mib:.1f}; {usage_after}")
        assert usage_after == usage_before
        assert mib < mib_before + GROWTH_MIB
