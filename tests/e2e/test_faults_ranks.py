# SPDX-License-Identifier: Apache-2.0
"""Ranks that die, dawdle, disagree, leave or abort. The same daemons serve every test."""

import ctypes
import errno
import os
import signal
import threading
import time

import numpy as np
import pytest

from harness.binding import Dtype, Op, error_of
from harness.clusters import checked_cluster, eventually
from harness.faults import (
    assert_errors,
    assert_serves_a_new_job,
    check_sum,
    start_summing,
    sum_until_it_fails,
)
from harness.ranks import RankJob, run_ranks


@pytest.fixture(scope="module")
def daemons():
    with checked_cluster(hosts=3, ranks=[1, 2, 1], lcores=[1, 2, 1]) as cluster:
        yield cluster


@pytest.fixture
def cluster(daemons):
    yield daemons
    assert_serves_a_new_job(daemons)
    eventually(lambda: not any(h.stats()["groups"] for h in daemons.hosts), "the groups to end")


def sum_beside_a_child(rank):
    check_sum(rank.group)
    # _Fork() runs no fork handler, so the child keeps every descriptor.
    if rank.index == 2 and ctypes.CDLL(None)._Fork() == 0:
        time.sleep(60)
        os._exit(0)
    return sum_until_it_fails(rank)


@pytest.mark.parametrize("program", [sum_until_it_fails, sum_beside_a_child])
def test_a_killed_rank_is_named(cluster, program):
    job = start_summing(cluster, program)
    os.kill(job.ranks[2].pid, signal.SIGKILL)
    assert_errors(job.results([0, 1, 3]), codes=[errno.ECONNRESET], words=["rank 2 on host host1"])
    job.job.close()


TIMEOUT_SECONDS = 4  # also bounds the join, on a loaded machine


def stop_while_staging(rank):
    rank.pause("started")
    group = rank.client.join(timeout_ms=TIMEOUT_SECONDS * 1000)
    data = np.ones(16 << 20, np.int32)
    if rank.index == 3:
        group.start("allreduce", data, data, data.size, Dtype.I32, Op.SUM)
        rank.reach("posted")
        os.kill(os.getpid(), signal.SIGSTOP)
    rank.pause("posted")
    return error_of(group.run, "allreduce", data, data, data.size, Dtype.I32, Op.SUM)


def test_a_rank_stopped_in_mid_operation_is_named(cluster):
    job = RankJob(cluster, stop_while_staging)
    job.wait_for("started")
    job.resume("started")
    job.wait_for("posted")
    job.resume("posted")
    for error in job.results([0, 1, 2]):
        assert error.code == errno.ETIMEDOUT
        assert "waiting for rank 3 on host host2." in error.text
    job.job.close()


DISAGREEMENTS = {
    "collective": (("allgather", 100, Dtype.I32), "allgather(100 i32)"),
    "count": (("reduce", 101, Dtype.I32, Op.SUM, 0), "reduce(101 i32, sum, root 0)"),
    "no count": (("reduce", 0, Dtype.I32, Op.SUM, 0), "reduce(0 i32, sum, root 0)"),
    "type": (("reduce", 100, Dtype.F32, Op.SUM, 0), "reduce(100 f32, sum, root 0)"),
    "operation": (("reduce", 100, Dtype.I32, Op.MAX, 0), "reduce(100 i32, max, root 0)"),
    "root": (("reduce", 100, Dtype.I32, Op.SUM, 1), "reduce(100 i32, sum, root 1)"),
}


def disagree_in_every_way(rank, odd_rank):
    errors = []
    for odd_call, _ in DISAGREEMENTS.values():
        group = rank.client.join()
        usual_call = ("reduce", 100, Dtype.I32, Op.SUM, 0)
        collective, *arguments = odd_call if rank.index == odd_rank else usual_call
        buffers = np.ones(1000, np.int32), np.ones(1000, np.int32)
        errors.append(error_of(group.run, collective, *buffers, *arguments))
        group.leave()
    return errors


@pytest.mark.parametrize("odd_rank", [2, 3], ids=["on-a-shared-host", "alone-on-its-host"])
def test_a_disagreement_shows_both_calls(cluster, odd_rank):
    for errors in run_ranks(cluster, disagree_in_every_way, odd_rank):
        for error, (_, odd_text) in zip(errors, DISAGREEMENTS.values(), strict=True):
            assert error.code == errno.EPROTO
            assert "called reduce(100 i32, sum, root 0)" in error.text
            assert f"rank {odd_rank} on host host{odd_rank - 1} called {odd_text}" in error.text


def expect_too_much(rank):
    expected = [5] * rank.size
    expected[0] += rank.index == 3
    buffers = np.ones(100, np.int32), np.ones(100, np.int32)
    arguments = (buffers[0], [5] * rank.size, None, buffers[1], expected, None, Dtype.I32)
    return error_of(rank.group.run, "alltoallv", *arguments)


def test_uneven_splits_that_do_not_match_fail_on_every_rank(cluster):
    for error in run_ranks(cluster, expect_too_much):
        assert error.code == errno.EPROTO
        assert "rank 0 on host host0 sends 20 bytes to rank 3 on host host2" in error.text
        assert "expects 24" in error.text


def broadcast_and_go(rank, politely):
    data = np.full(500_000, rank.index + 7, np.int32)
    rank.group.run("broadcast", data, data, data.size, Dtype.I32, 0)
    if rank.index == 0 and not politely:
        os._exit(0)
    rank.group.leave()
    return bool((data == 7).all())


@pytest.mark.parametrize("politely", [True, False], ids=["leaves", "exits"])
def test_others_finish_after_a_rank_has_gone(make_cluster, politely):
    cluster = make_cluster(hosts=3, loss=10)
    for _ in range(3):
        assert RankJob(cluster, broadcast_and_go, politely).results([1, 2]) == [True, True]
    assert_serves_a_new_job(cluster)


def abort_from_a_thread(rank):
    data = rank.client.alloc(4 << 20, np.int32)

    def keep_summing():
        while True:
            data[:] = 1
            rank.group.run("allreduce", data, data, data.size, Dtype.I32, Op.SUM)

    check_sum(rank.group)
    rank.pause("summed")
    aborter = threading.Timer(0.3, rank.group.abort, ["it went wrong"])
    if rank.index == 1:
        aborter.start()
    error = error_of(keep_summing)
    data[:] = -5
    time.sleep(0.5)
    return error, bool((data == -5).all())


def test_an_abort_ends_pending_calls_and_all_writing(cluster):
    job = RankJob(cluster, abort_from_a_thread)
    job.wait_for("summed")
    job.resume("summed")
    for error, untouched in job.results():
        assert error.code == errno.ECANCELED
        assert "Rank 1 on host host1 aborted the group: it went wrong" in error.text
        assert untouched


def abort_without_a_daemon(rank):
    data = rank.client.alloc(1 << 20, np.int32)
    data[:] = 1
    check_sum(rank.group)
    if rank.index == 1:
        rank.pause("posting")
        return error_of(check_sum_then_wait, rank.group, data)
    request = rank.group.start("allreduce", data, data, data.size, Dtype.I32, Op.SUM)
    rank.pause("aborting")
    rank.group.abort()
    error = error_of(request.wait)
    data[:] = -5
    rank.pause("aborted")
    return error, bool((data == -5).all())


def check_sum_then_wait(group, data):
    group.run("allreduce", data, data, data.size, Dtype.I32, Op.SUM)
    group.run("barrier")


def test_an_abort_returns_although_the_daemon_is_frozen(make_cluster):
    cluster = make_cluster()
    job = RankJob(cluster, abort_without_a_daemon)
    job.wait_for("aborting", [0])
    job.wait_for("posting", [1])
    cluster.hosts[0].daemon.signal(signal.SIGSTOP)
    job.resume("posting")
    job.resume("aborting")
    job.wait_for("aborted", [0])
    cluster.hosts[0].daemon.signal(signal.SIGCONT)
    job.results([1])
    job.resume("aborted")
    [(error, untouched)] = job.results([0])
    assert_errors([error], codes=[errno.ECONNRESET], words=["smld"])
    assert untouched
    assert_serves_a_new_job(cluster)
