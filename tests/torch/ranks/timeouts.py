# SPDX-License-Identifier: Apache-2.0
"""A group's timeout, a call's own, and the ranks that their errors name."""

import contextlib
import time
from datetime import timedelta

import torch
import torch.distributed as dist
from torch._C import _distributed_c10d as c10d

from expect import raises
from world import TIMEOUT, assert_all
from world import with_sml_group as setting  # noqa: F401

SHORT = timedelta(seconds=0.1)
LATE_SECONDS = 0.3  # the daemon looks for timeouts every 0.05 s


def options(kind, timeout, blocking):
    made = kind()
    made.timeout, made.asyncOp = timeout, not blocking
    return made


def calls(world, timeout):
    """Each way to pass a timeout, by the calls that take it."""
    one, size = world.full(1), world.size
    many, parts = world.full(1, 4 * size), [world.full(1) for _ in range(size)]
    at_root = parts if world.rank == 0 else []
    reduce = options(c10d.ReduceScatterOptions, timeout, blocking=True)
    return [
        lambda group: group.allreduce([one], options(c10d.AllreduceOptions, timeout, True)),
        lambda group: group.allreduce([one], options(c10d.AllreduceOptions, timeout, False)),
        lambda group: group.allreduce(one, dist.ReduceOp.MAX, timeout),
        lambda group: group.barrier(options(c10d.BarrierOptions, timeout, True)),
        lambda group: group.barrier(timeout=timeout),
        lambda group: group.broadcast(one, root=0, timeout=timeout),
        lambda group: group.reduce(one, 0, timeout=timeout),
        lambda group: group.allgather(parts, one, timeout=timeout),
        lambda group: group.gather(at_root, one, 0, timeout),
        lambda group: group.scatter(one, at_root, 0, timeout=timeout),
        lambda group: group._reduce_scatter_base(one, many, reduce),
        lambda group: group.alltoall_base(many, many.clone(), [], [], timeout=timeout),
    ]


def impatient_group(world):
    """A group that was made with a short timeout. On a loaded machine the join may be late."""
    group, seconds = None, 0.2
    while group is None:
        world.meet()
        seconds *= 1.5
        with contextlib.suppress(dist.DistBackendError):
            group = dist.new_group(timeout=timedelta(seconds=seconds))
        dist.all_reduce(joined := torch.tensor(group is not None), dist.ReduceOp.MIN)
        group = group if joined else None
    return group, seconds


def be_late(world, seconds=0):
    world.meet()
    if world.rank == 1:
        time.sleep(seconds + LATE_SECONDS)


def check_a_late_rank_is_named_at_the_groups_timeout(world):
    group, _ = impatient_group(world)
    if world.rank != 1:
        with raises(dist.DistBackendError, r"[Rr]ank 1\b"):
            dist.all_reduce(torch.ones(1), group=group)
    world.assert_works()


def check_a_calls_shorter_timeout_names_the_late_rank(world):
    for call in calls(world, SHORT):
        group = dist.new_group()
        world.meet()
        if world.rank != 1:
            with raises(dist.DistBackendError, r"timed out after 0.1 s, waiting for .*\b1 "):
                call(group).wait()
        world.meet()
        dist.destroy_process_group(group)


def check_a_calls_longer_timeout_outlasts_the_groups(world):
    group = dist.new_group()
    group.set_timeout(SHORT)
    for call in calls(world, TIMEOUT):
        be_late(world)
        call(group).wait()
    be_late(world)
    group.monitored_barrier(TIMEOUT)


def check_timeouts_can_outlast_the_one_that_a_group_was_made_with(world):
    group, seconds = impatient_group(world)
    be_late(world, seconds)
    group.barrier(timeout=TIMEOUT).wait()

    be_late(world, seconds)
    if world.rank == 0:
        dist.irecv(tensor := world.full(0), 1, group).wait(TIMEOUT)
        assert_all(tensor, 1)
    group.set_timeout(TIMEOUT)
    if world.rank == 1:
        dist.send(world.full(1), 0, group)

    be_late(world, seconds)
    world.assert_works(group)


def check_set_timeout_shortens_collectives_and_receives(world):
    for call in (dist.all_reduce, lambda tensor, group: dist.recv(tensor, 1, group)):
        group = dist.new_group()
        world.meet()
        getattr(dist, "set_timeout", lambda timeout, g: g.set_timeout(timeout))(SHORT, group)
        if world.rank == 0:
            with raises(dist.DistBackendError, r"timed out after 0.1 s, waiting for .*\b1 "):
                call(torch.ones(1), group=group)
        world.meet()


def check_monitored_barrier_names_the_late_rank(world):
    dist.group.WORLD.monitored_barrier(timedelta(minutes=2))
    world.meet()
    if world.rank == 0:
        with raises(dist.DistBackendError, "Rank 1 failed to pass.*not reached in 0.2 s by rank 1"):
            dist.group.WORLD.monitored_barrier(timedelta(seconds=0.2))
