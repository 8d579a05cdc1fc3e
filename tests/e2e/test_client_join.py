# SPDX-License-Identifier: Apache-2.0
"""The ways into a group: launchers, tokens, splits and joins that do not block."""

import errno
import os
import select
import shutil
from ctypes import byref, c_void_p, sizeof

import numpy as np
import pytest

from harness import BUILD
from harness.binding import Dtype, Group, GroupOpts, Request, call, error_of
from harness.clusters import checked_cluster
from harness.ranks import run_ranks


@pytest.fixture(scope="module")
def cluster():
    with checked_cluster(hosts=2, ranks=2) as running:
        yield running


def members(rank, group):
    """Each member's rank in the job."""
    found = np.zeros(group.size, np.int32)
    group.run("allgather", np.full(1, rank.index, np.int32), found, 1, Dtype.I32)
    return list(found)


def forget_launcher():
    for name in ("RANK", "WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT", "SML_RENDEZVOUS"):
        os.environ.pop(name)


def join_as(rank, rank_variable, size_variable):
    for name in ("RANK", "WORLD_SIZE"):
        del os.environ[name]
    os.environ.update({rank_variable: str(3 - rank.index), size_variable: "4"})
    return members(rank, rank.group), call("group_hosts", rank.group.handle)


@pytest.mark.parametrize(
    "variables",
    [("SML_RANK", "SML_SIZE"), ("PMI_RANK", "PMI_SIZE"), ("SLURM_PROCID", "SLURM_NTASKS")],
)
def test_a_launchers_variables_place_the_ranks(cluster, variables):
    assert run_ranks(cluster, join_as, *variables) == [([3, 2, 1, 0], 2)] * 4


def test_mpirun_needs_no_settings(cluster):
    assert shutil.which("mpirun"), "install openmpi-bin"
    command = [
        "mpirun",
        "--allow-run-as-root",
        "--oversubscribe",
        "--host",
        "localhost:3",
        "-n",
        "3",
    ]
    output = cluster.hosts[0].run([*command, BUILD / "examples" / "hello"]).output
    assert all(f"rank {rank} of 3: the sum is 6" in output for rank in range(3)), output


def join_by_name_of_host(rank, variable, value):
    forget_launcher()
    os.environ.update({variable: value, "SLURM_PROCID": str(rank.index), "SLURM_NTASKS": "2"})
    return members(rank, rank.group)


@pytest.mark.parametrize(
    "setting", [("MASTER_ADDR", "localhost"), ("SLURM_STEP_NODELIST", "127.0.0.[1-3],other")]
)
def test_the_rendezvous_comes_from_the_launcher(cluster, setting):
    assert run_ranks(cluster, join_by_name_of_host, *setting, placement=[0, 0]) == [[0, 1]] * 2


def join_again_and_again(rank):
    if rank.index == 0:
        assert error_of(rank.client.join, rank=0, size=99, timeout_ms=1, rendezvous=":").code
    for _ in range(20):
        group = rank.client.join()
        assert members(rank, group) == [0, 1, 2, 3]
        group.leave()


def test_a_rank_may_leave_and_join_again_at_once(cluster):
    run_ranks(cluster, join_again_and_again)


def join_by_tokens(rank):
    tokens = np.zeros((rank.size, 128), np.uint8)
    own = np.frombuffer(rank.client.create_token().encode().ljust(128, b"\0"), np.uint8)
    rank.group.run("allgather", own, tokens, 128, Dtype.U8)
    forget_launcher()
    token = tokens[3 - rank.index % 2].tobytes().rstrip(b"\0")
    place = {"rank": rank.index // 2, "size": 2}
    assert error_of(rank.client.join, token=token[:-1], **place).code == errno.EINVAL
    if rank.index < 2:
        return members(rank, rank.client.join(token=token, **place))
    os.environ["SML_TOKEN"] = token.decode()
    return members(rank, rank.client.join(**place))


def test_tokens_keep_simultaneous_groups_apart(cluster):
    assert run_ranks(cluster, join_by_tokens) == [[0, 2], [1, 3]] * 2


def split_twice(rank):
    reversed_three = rank.group.split(-1 if rank.index == 1 else 5, -rank.index)
    halves = rank.group.split(rank.index % 2, 0)
    rank.group.leave()
    found = [members(rank, halves)]
    if reversed_three:
        found += [members(rank, reversed_three), members(rank, reversed_three.split(0, 0))]
    return found


def test_a_split_orders_by_key_then_rank_and_outlives_its_parent(cluster):
    three = [[3, 2, 0]] * 2
    even, odd = [0, 2], [1, 3]
    expected = [[even, *three], [odd], [even, *three], [odd, *three]]
    assert run_ranks(cluster, split_twice) == expected


def shrink_without_rank_0(rank):
    group = rank.group
    if rank.index == 0:
        return group.abort("done")
    assert error_of(group.run, "barrier").code == errno.ECANCELED
    for bad in (rank.index, 4, -1):
        assert error_of(group.shrink, [bad]).code == errno.EINVAL
    return members(rank, group.shrink([0]))


def test_a_shrink_keeps_the_order(cluster):
    assert run_ranks(cluster, shrink_without_rank_0)[1:] == [[1, 2, 3]] * 3


def start_join(client, **fields):
    group, request = c_void_p(), c_void_p()
    opts = GroupOpts(sizeof(GroupOpts), **fields)
    call("group_join_async", client.handle, byref(opts), byref(group), byref(request))
    return Group(group), Request(request, None)


def play_both_ranks(rank):
    first, first_join = start_join(rank.client, name=b"both", rank=0, size=2)
    descriptor = call("group_fd", first.handle)
    assert not first_join.wait(50)
    assert "forming" in error_of(first.run, "barrier").text
    second, second_join = start_join(rank.client, name=b"both", rank=1, size=2)
    assert select.select([descriptor], [], [], 60)[0]
    assert first_join.wait(0)
    assert second_join.wait()
    barrier = first.start("barrier")
    second.run("barrier")
    assert barrier.wait()


def test_one_thread_joins_as_two_ranks(cluster):
    run_ranks(cluster, play_both_ranks, placement=[0])


def give_up_joins(rank):
    # A name with an empty label fails without a query leaving this machine.
    for index, rendezvous in enumerate((None, b"no..such..host") * 2):
        group, join = start_join(rank.client, name=b"%d" % index, size=2, rendezvous=rendezvous)
        assert not join.wait(20 * index)
        if index < 2:
            group.abort("bored")
            assert "bored" in error_of(join.wait).text
            group.leave()
        else:
            group.leave()
            assert error_of(join.wait, 0).code == errno.ECANCELED
    error = error_of(rank.client.join, size=2, rendezvous="no..such..host", timeout_ms=300)
    assert (error.code, "no..such..host" in error.text) == (errno.EHOSTUNREACH, True)
    error = error_of(rank.client.join, size=2, timeout_ms=300)
    assert (error.code, "rank 1" in error.text.lower()) == (errno.ETIMEDOUT, True), error.text
    start_join(rank.client, size=2, name=b"left to the disconnect")


def test_a_join_can_be_aborted_left_or_timed_out(cluster):
    run_ranks(cluster, give_up_joins, placement=[0])
