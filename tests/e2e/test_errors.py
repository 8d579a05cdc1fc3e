# SPDX-License-Identifier: Apache-2.0
"""Everyday mistakes end in an error that names the cause, and harm no later job."""

import errno
import signal

import numpy as np
import pytest

from harness.binding import Dtype, Op, error_of
from harness.cases import Case, check_cases
from harness.clusters import checked_cluster
from harness.faults import check_sum
from harness.programs import connect_in_vain
from harness.ranks import RankJob, run_ranks

HEAP_MIB = 96


@pytest.fixture(scope="module")
def cluster():
    with checked_cluster(settings={"limits.heap_mib_per_client": HEAP_MIB}) as cluster:
        yield cluster


@pytest.mark.parametrize("was_killed", [False, True], ids=["never-started", "killed"])
def test_a_missing_daemon(make_cluster, was_killed):
    cluster = make_cluster(hosts=1, start=was_killed)
    if was_killed:
        cluster.hosts[0].kill_daemon()
    [error] = run_ranks(cluster, connect_in_vain)
    assert error.code == errno.ECONNREFUSED
    assert "smld" in error.text
    assert str(cluster.hosts[0].socket) in error.text


def fill_the_heap(rank):
    most = rank.client.alloc(HEAP_MIB * 2 // 3 << 20)
    error = error_of(rank.client.alloc, most.size)
    rank.client.free(most)
    rank.client.alloc(most.size)[:] = 1
    check_sum(rank.group)
    return error


def test_a_full_heap(cluster):
    for error in run_ranks(cluster, fill_the_heap):
        assert error.code == errno.ENOMEM
        assert "heap" in error.text
        assert f"{HEAP_MIB} MiB" in error.text


def pass_bad_arguments(rank):
    """Returns each error with a word that its text must have."""
    data = np.zeros(100, np.float32)
    small = rank.client.alloc(16, np.float32)
    f32_sum = (Dtype.F32, Op.SUM)
    calls = [
        ("NULL", "allreduce", None, data, 10, *f32_sum),
        ("NULL", "allreduce", data, None, 10, *f32_sum),
        ("type", "allreduce", data, data, 10, 99, Op.SUM),
        ("op", "allreduce", data, data, 10, Dtype.F32, 99),
        ("integer", "allreduce", data, data, 10, Dtype.F32, Op.XOR),
        ("overlap", "allreduce", data, data[1:], 10, *f32_sum),
        ("count", "allreduce", data, data, 1 << 62, *f32_sum),
        ("sml_alloc", "allreduce", small, small, 1 << 20, *f32_sum),
        ("root", "broadcast", data, data, 10, Dtype.F32, 2),
        ("root", "reduce", data, data, 10, *f32_sum, -1),
        ("peer", "send", data, 10, Dtype.F32, 2, 0),
    ]
    errors = [(word, error_of(rank.group.run, *call)) for word, *call in calls]
    errors.append(("sml_alloc", error_of(rank.client.free, data)))
    errors.append(("rank", error_of(rank.client.join, rank=2, size=2)))
    check_sum(rank.group)
    return errors


def test_bad_arguments(cluster):
    for word, error in run_ranks(cluster, pass_bad_arguments)[0]:
        assert error.code == errno.EINVAL, error.text
        assert word in error.text


def join_without(rank, absent):
    return None if rank.index == absent else error_of(rank.client.join, timeout_ms=3000)


@pytest.mark.parametrize("absent", [0, 1])
def test_a_rank_that_never_joins(cluster, absent):
    error = run_ranks(cluster, join_without, absent)[1 - absent]
    assert error.code == errno.ETIMEDOUT
    assert f"rank {absent}" in error.text
    check_cases(cluster, [Case(count=10_000)])


def sum_until_it_fails(rank):
    data = rank.client.alloc(1 << 20, np.float32)
    data[:] = 0

    def keep_summing():
        while True:
            rank.group.run("allreduce", data, data, data.size, Dtype.F32, Op.SUM)

    check_sum(rank.group)
    rank.reach("summing")
    return error_of(keep_summing)


def test_a_killed_rank(cluster):
    job = RankJob(cluster, sum_until_it_fails, placement=[0, 1, 1])
    job.wait_for("summing")
    job.ranks[2].signal(signal.SIGKILL)
    for error in job.results([0, 1]):
        assert error.code == errno.ECONNRESET
        assert "rank 2" in error.text.lower()
        assert "host1" in error.text
    check_cases(cluster, [Case(count=100_000)])


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL], ids=["stopped", "killed"])
def test_a_daemon_that_ends(make_cluster, number):
    cluster = make_cluster()
    job = RankJob(cluster, sum_until_it_fails)
    job.wait_for("summing")
    status = cluster.hosts[1].stop_daemon(number)
    assert status == (0 if number == signal.SIGTERM else -number)
    remote, local = job.results()
    assert "host1" in remote.text
    assert "smld" in local.text or "daemon" in local.text
    cluster.hosts[1].start_daemon()
    check_cases(cluster, [Case(count=100_000)])
