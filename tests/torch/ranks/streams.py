# SPDX-License-Identifier: Apache-2.0
"""CUDA only: calls are ordered on streams, are safe with the caching allocator, and fail."""

import time
from datetime import timedelta

import torch
import torch.distributed as dist

from expect import raises
from world import assert_all
from world import with_sml_group as setting  # noqa: F401

COUNT = 4 << 20
SLOW_CYCLES = 500_000_000  # about a quarter of a second


def slowly_written(world, value):
    tensor = world.full(-1, COUNT)
    torch.cuda._sleep(SLOW_CYCLES)
    return tensor.fill_(value)


def check_calls_follow_a_slow_kernel_without_blocking_the_thread(world):
    for stream in (torch.cuda.current_stream(), torch.cuda.Stream()):
        with torch.cuda.stream(stream):
            for warm in (False, True):  # loading a kernel or growing a pool waits for the GPU
                dist.all_reduce(first := slowly_written(world, 1))
                second = slowly_written(world, 2)
                dist.all_reduce(second, async_op=True).wait()
                total = first + second
                assert not (warm and stream.query())
                assert_all(total, 3 * world.size)
                del first, second, total


def check_a_future_orders_another_stream(world):
    future = dist.all_reduce(slowly_written(world, 1), async_op=True).get_future()
    doubled = future.then(lambda done: done.value()[0] * 2)
    with torch.cuda.stream(torch.cuda.Stream()):
        assert_all(doubled.wait(), 2 * world.size)


def check_a_freed_input_is_not_reused_too_early(world):
    output = world.full(0, COUNT * world.size)
    if world.rank == 1:
        time.sleep(0.3)
    dist.all_reduce(world.full(0), async_op=True)  # holds the side stream until rank 1 calls
    work = dist.all_gather_into_tensor(output, world.full(5, COUNT), async_op=True)
    others = [world.full(-1, COUNT) for _ in range(4)]
    work.wait()
    assert_all(output, 5)
    assert_all(torch.stack(others), -1)


def check_cpu_and_cuda_ranks_mix(world):
    dist.all_reduce(tensor := torch.ones(COUNT, device=world.device if world.rank else "cpu"))
    assert_all(tensor, world.size)


def check_a_failure_is_raised_and_holds_the_stream_until_an_abort(world):
    if world.rank == 0:
        world.meet()
        dist.group.WORLD.abort()
        return
    work = dist.all_reduce(world.full(1, COUNT), async_op=True)
    work.wait()
    spare = world.full(1)
    world.meet()
    with raises(dist.DistBackendError, "aborted"):
        work.wait(timedelta(minutes=1))
    with raises(dist.DistBackendError, "aborted"):
        dist.all_reduce(spare)
    time.sleep(0.2)
    assert not torch.cuda.current_stream().query()
    dist.group.WORLD.abort()
    torch.cuda.synchronize()


def check_destroy_raises_a_failure_that_nothing_else_has(world):
    if world.rank == 0:
        world.meet()
        dist.group.WORLD.abort()
        return
    dist.all_reduce(world.full(1))
    world.meet()
    with raises(dist.DistBackendError, "aborted"):
        dist.destroy_process_group()


def check_receives_posted_first_do_not_hold_up_sends(world):
    received = [world.full(0, COUNT) for _ in range(12)]
    sent = [world.full(tag, COUNT) for tag in range(12)]
    works = [dist.irecv(tensor, world.previous, tag=tag) for tag, tensor in enumerate(received)]
    works += [dist.isend(tensor, world.next, tag=tag) for tag, tensor in enumerate(sent)]
    for work in works:
        work.wait()
    for tag, tensor in enumerate(received):
        assert_all(tensor, tag)
