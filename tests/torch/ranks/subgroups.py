# SPDX-License-Identifier: Apache-2.0
"""Groups that come from new_group(), split_group(), shrink_group() and the constructor."""

import gc
from datetime import timedelta

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

from expect import raises
from world import HAS_BACKEND, TIMEOUT, assert_all, launcher_store
from world import with_sml_group as setting  # noqa: F401


def check_ranks_that_name_only_their_own_subgroup_meet_the_right_ones(world):
    for late in range(world.size):  # whoever comes first must not be taken for another
        if world.rank == late:
            world.meet()
        ranks = list(range(world.rank % 2, world.size, 2))
        if world.rank != late:
            world.meet()
        world.assert_works(dist.new_group(ranks))


def check_subgroups_that_overlap_show_both_lists(world):
    if world.size < 3:
        return
    world.meet()
    if world.rank == 1:
        world.assert_works(dist.new_group([1]))
    world.meet()
    if world.rank == 2:
        with raises(dist.DistBackendError, r"with \[1, 2\], where rank 1 passed \[1\]"):
            dist.new_group([1, 2], timeout=timedelta(seconds=0.2))
    world.meet()
    if world.rank == 0:
        with raises(dist.DistBackendError, r"with \[0, 2\], where rank 2 passed \[1, 2\]"):
            dist.new_group([0, 2], timeout=timedelta(seconds=0.2))


def check_split_group(world):
    if not HAS_BACKEND:
        return
    backwards = list(reversed(range(world.size)))
    whole = dist.split_group(split_ranks=[backwards], timeout=timedelta(seconds=200))
    gc.collect()  # only C++ holds the new backend
    assert (dist.get_backend(whole), whole.rank()) == ("sml", backwards[world.rank])
    assert whole._get_backend(world.device).options._timeout == timedelta(seconds=200)
    dist.all_gather_single(ranks := world.full(0, world.size), world.full(world.rank, 1), whole)
    assert ranks.tolist() == backwards

    half = dist.split_group(whole, [list(range(first, world.size, 2)) for first in (0, 1)])
    dist.destroy_process_group(whole)
    world.assert_works(half)

    others = dist.split_group(split_ranks=[list(range(1, world.size))])
    if world.rank == 0:
        assert others == dist.GroupMember.NON_GROUP_MEMBER
    else:
        world.assert_works(others)


def check_a_split_that_ranks_disagree_on_is_refused(world):
    if not HAS_BACKEND:
        return
    with raises(dist.DistBackendError, "has 1 of its 2 ranks.*same split_ranks"):
        dist.split_group(split_ranks=[[world.rank, world.next]])
    world.assert_works()


def check_shrink_a_subgroup_that_works(world):
    if not HAS_BACKEND:
        return
    group = dist.new_group()
    world.meet()
    if world.rank != 0:
        shrunk = dist.shrink_group([0], group)
        assert (shrunk.rank(), shrunk.size()) == (world.rank - 1, world.size - 1)
        world.assert_works(shrunk)
    world.assert_works()


def check_shrink_the_default_group_after_a_failure(world):
    if not HAS_BACKEND:
        return
    if world.rank == 1:
        dist.distributed_c10d._abort_process_group()
        return
    with raises(dist.DistBackendError, "aborted"):
        dist.all_reduce(torch.ones(1))
    shrunk = dist.shrink_group([1], shrink_flags=dist.distributed_c10d.SHRINK_ABORT)
    assert (dist.get_rank(), dist.get_world_size()) == (max(world.rank - 1, 0), world.size - 1)
    assert shrunk._get_backend(torch.device("cuda")).name() == "sml"
    model = DistributedDataParallel(torch.nn.Linear(1, 1))
    model(torch.ones(1)).sum().backward()
    assert_all(model.module.bias.grad, 1)
    dist.all_reduce(ones := world.full(1), group=dist.new_group())
    assert_all(ones, world.size - 1)


def check_the_constructor_needs_no_default_group(world):
    from smlclient.pytorch import create_process_group

    dist.destroy_process_group()
    store = dist.PrefixStore("constructor", launcher_store())
    with raises(ValueError, "The rank is 9"):
        create_process_group(store, 9, world.size)
    for _ in range(2):
        group = create_process_group(store, world.rank, world.size, TIMEOUT)
        gc.collect()
        assert (group.name(), group.rank(), group.size()) == ("sml", world.rank, world.size)
        dist.all_reduce(ones := world.full(1), group=group)
        assert_all(ones, world.size)
        group.shutdown()
