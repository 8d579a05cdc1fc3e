# SPDX-License-Identifier: Apache-2.0
"""The ways to make a call and to wait for it, on a default group that stays healthy."""

import math
import threading
import time
import weakref
from datetime import timedelta
from unittest import mock

import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as functional
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import Replicate, Shard, distribute_tensor

from expect import eventually, is_shared, raises
from smlclient.pytorch import _collectives
from world import HAS_BACKEND, assert_all
from world import with_sml_group as setting  # noqa: F401


def check_identity(world):
    group = dist.group.WORLD
    assert (dist.get_backend(), group.name()) == ("sml", "sml")
    assert (group.rank(), group.size()) == (world.rank, world.size)
    assert dist.is_backend_available("sml")


def check_the_attached_backend_is_sml_or_runs_nothing(world):
    backend, tensor = dist.group.WORLD._get_backend(world.device), world.full(1)
    if not HAS_BACKEND:
        with raises(RuntimeError, "does not support|error_on_collective"):
            backend.allreduce([tensor])
        return
    assert isinstance(backend, torch._C._distributed_c10d.Backend)
    assert (backend.name(), backend.rank(), backend.size()) == ("sml", world.rank, world.size)
    backend.allreduce([tensor]).wait()
    assert_all(tensor, world.size)


def check_work_is_pending_until_the_last_rank_calls(world):
    tensor = world.full(1)
    if world.rank == 0:
        work = dist.all_reduce(tensor, async_op=True)
        future = work.get_future().then(lambda done: done.value()[0] * 2)
        assert not work.is_completed()
        with raises(dist.DistBackendError, "unfinished after 0.05 s"):
            work.wait(timedelta(milliseconds=50))
        world.meet()
        assert_all(future.wait(), 2 * world.size)
        eventually(work.is_completed)
        assert work.is_success()
        assert_all(work.result()[0], world.size)
    else:
        world.meet()
        dist.all_reduce(tensor)


def check_a_blocking_call_meets_an_asynchronous_one(world):
    def make(call, outputs, source):
        output = world.full(0, outputs, source.dtype)
        if work := call(output, source, async_op=world.rank != 0):
            work.wait()
        return output.tolist()

    ranks = list(range(world.size))
    for dtype in (torch.float32, torch.int16, torch.uint8):
        own = world.full(world.rank, 1, dtype)
        counting = torch.tensor(ranks, dtype=dtype, device=world.device)
        assert make(dist.all_gather_into_tensor, world.size, own) == ranks
        assert make(dist.reduce_scatter_tensor, 1, counting) == [world.rank * world.size]
        assert make(dist.all_to_all_single, world.size, counting + 10 * own) == [
            world.rank + 10 * rank for rank in ranks
        ]


def check_a_blocking_calls_work_holds_its_result(world):
    options = dist.AllreduceOptions()
    options.asyncOp = False
    tensors = [world.full(n) for n in range(40)]  # the later ones skip the dispatcher
    works = [dist.group.WORLD.allreduce([tensor], options) for tensor in tensors]
    for n, work in enumerate(works):
        assert_all(work.get_future().wait()[0], n * world.size)


def check_calls_on_the_same_memory_keep_their_own_type_length_and_operation(world):
    memory = torch.empty(4, device=world.device)
    largest, total = world.size, world.size * (world.size + 1) // 2
    for _ in range(10):  # the later ones skip the dispatcher
        for tensor, op, expected in (
            (memory, dist.ReduceOp.SUM, total),
            (memory, dist.ReduceOp.MAX, largest),
            (memory.view(torch.int32), dist.ReduceOp.PRODUCT, math.factorial(world.size)),
            (memory, dist.ReduceOp.PRODUCT, math.factorial(world.size)),
            (memory[:2], dist.ReduceOp.SUM, total),
        ):
            memory.fill_(1)
            dist.all_reduce(tensor.fill_(world.rank + 1), op)
            assert_all(tensor, expected)
        assert_all(memory[2:], 1)


def check_many_calls_in_flight(world):
    tensors = [world.full(n, 3) for n in range(1500 if world.device.type == "cpu" else 100)]
    works = [dist.all_reduce(tensor, async_op=True) for tensor in tensors]
    futures = [work.get_future() for work in works[::10]]
    for work in reversed(works):
        work.wait()
    torch.futures.wait_all(futures)
    for n, tensor in enumerate(tensors):
        assert_all(tensor, n * world.size)


def check_a_callback_can_wait_for_another_future(world):
    def again(done):
        return dist.all_reduce(done.value()[0], async_op=True).get_future().wait()[0]

    if world.rank != 0:
        world.meet()
    future = dist.all_reduce(world.full(1), async_op=True).get_future().then(again)
    if world.rank == 0:
        world.meet()
    assert_all(future.wait(), world.size**2)


def check_a_barrier_finishes_calls_that_nobody_waits_for(world):
    strided, dropped = world.full(1, 8)[::2], world.full(1)
    dist.all_reduce(strided, async_op=True)
    dist.all_reduce(dropped, async_op=True)
    dropped = weakref.ref(dropped)
    dist.barrier()
    assert dropped() is None
    if world.device.type == "cuda":
        torch.cuda.synchronize()
    assert_all(strided, world.size)
    dist.barrier(async_op=True).wait()


def check_a_barrier_waits_for_a_result_that_another_thread_is_storing(world):
    if world.device.type != "cpu":
        return
    storing = threading.Event()

    def unpack_slowly(*arguments, unpack=_collectives.unpack):
        storing.set()
        time.sleep(0.2)
        unpack(*arguments)

    strided = world.full(1, 8)[::2]
    with mock.patch.object(_collectives, "unpack", unpack_slowly):
        work = dist.all_reduce(strided, async_op=True)
    threading.Thread(target=work.wait).start()
    storing.wait()
    dist.barrier()
    assert_all(strided, world.size)


def check_unusual_tensors(world):
    parameter = torch.nn.Parameter(torch.ones(3, 4, device=world.device).t())
    scalar = torch.tensor(1.0, device=world.device)
    with torch.inference_mode():
        inference = world.full(1, 8)[::2]
    for tensor in (parameter, scalar, inference, world.full(1, dtype=torch.float8_e4m3fn)):
        dist.all_reduce(tensor, async_op=True).get_future().wait()
        assert_all(tensor.float(), world.size)

    output = world.full(0, dtype=torch.complex64)
    dist.reduce_scatter_tensor(output, world.full(1j, 4 * world.size, torch.complex64).conj())
    assert_all(output, -1j * world.size)

    wrapping = world.full(30_000, dtype=torch.int16)
    dist.all_reduce(wrapping)
    assert_all(wrapping, (30_000 * world.size + 32768) % 65536 - 32768)

    expanded = world.full(7, 1).expand(4) if world.rank == 0 else world.full(0)
    dist.broadcast(expanded, 0)
    assert_all(expanded, 7)


def check_overlapping_inputs_and_outputs(world):
    ranks = torch.arange(world.size, device=world.device).float()
    gathered = world.full(world.rank, world.size)
    dist.all_gather_into_tensor(gathered, gathered[world.rank : world.rank + 1])
    assert torch.equal(gathered, ranks)
    dist.reduce_scatter_tensor(gathered[:1], gathered)
    assert gathered[0] == world.rank * world.size
    exchanged = world.full(world.rank, world.size)
    dist.all_to_all_single(exchanged, exchanged)
    assert torch.equal(exchanged, ranks)


def check_large_lists_that_overlap_or_lie_in_shared_memory(world):
    from smlclient.pytorch import empty

    count, ranks = 100_000, range(world.size)
    for make in (lambda: empty(count), lambda: torch.empty(count, device=world.device)):
        parts = [make().fill_(rank) for rank in ranks]
        dist.scatter(parts[1], parts if world.rank == 0 else None, 0)
        assert_all(parts[1], world.rank)
        dist.gather(parts[1], parts if world.rank == 0 else None, 0)
        for rank in ranks if world.rank == 0 else ():
            assert_all(parts[rank], rank)

        parts = [make().fill_(10 * world.rank + rank) for rank in ranks]
        dist.all_to_all(parts[::-1], parts)
        for rank, part in enumerate(parts[::-1]):
            assert_all(part, 10 * rank + world.rank)


def check_gather_single(world):
    output = world.full(-1, world.size if world.rank == 1 else 0)
    options = dist.GatherOptions()
    options.rootRank = 1
    dist.group.WORLD.gather_single(output, world.full(world.rank, 1), options).wait()
    assert output.tolist() == (list(range(world.size)) if world.rank == 1 else [])


def check_uneven_lists(world):
    parts = [world.full(0, rank + 1) for rank in range(world.size)]
    dist.all_gather(parts, world.full(world.rank + 1, world.rank + 1))
    assert [part.tolist() for part in parts] == [[n] * n for n in range(1, world.size + 1)]
    dist.reduce_scatter(output := world.full(0, world.rank + 1), parts)
    assert_all(output, (world.rank + 1) * world.size)


def check_premultiplied_sum(world):
    dist.all_reduce(tensor := world.full(2), dist._make_nccl_premul_sum(0.25))
    assert_all(tensor, world.size / 2)


def check_shorthand_methods(world):
    group, tensor = dist.group.WORLD, world.full(world.rank)
    group.allreduce(tensor, dist.ReduceOp.MAX).wait()
    group.allreduce([tensor]).wait()
    assert_all(tensor, (world.size - 1) * world.size)
    group.broadcast(tensor := world.full(world.rank), 1).wait()
    assert_all(tensor, 1)
    group.barrier().wait()


def check_tags_match_out_of_order(world):
    first, second = world.full(0), world.full(0)
    operations = [
        dist.P2POp(dist.isend, world.full(10 + world.rank), world.next, tag=1),
        dist.P2POp(dist.isend, world.full(20 + world.rank), world.next, tag=2),
        dist.P2POp(dist.irecv, second, world.previous, tag=2),
        dist.P2POp(dist.irecv, first, world.previous, tag=1),
    ]
    for work in dist.batch_isend_irecv(operations):
        work.wait()
    assert_all(first, 10 + world.previous)
    assert_all(second, 20 + world.previous)


def check_a_receive_from_any_source(world):
    last = world.size - 1
    pair = dist.new_group([last - 1, last])
    if world.rank != last:
        dist.send(world.full(world.rank, 8)[::2], last, tag=3)
    else:
        senders = []
        for _ in range(last):
            senders.append(dist.recv(strided := world.full(-1, 8)[::2], tag=3))
            assert_all(strided, senders[-1])
        assert sorted(senders) == list(range(last))
    if world.rank == last:  # the result is a global rank
        assert dist.recv(world.full(0, 300_000), group=pair) == last - 1
    elif world.rank == last - 1:
        dist.send(world.full(1, 300_000), last, pair)


def check_coalescing_manager(world):
    for device in (None, world.device):
        tensors = [world.full(1), world.full(2, 300_000)]
        with dist._coalescing_manager(device=device, async_ops=True) as manager:
            for tensor in tensors:
                dist.all_reduce(tensor)
        manager.wait()
        assert_all(tensors[1], 2 * world.size)

        gathered = [world.full(0, world.size * tensor.numel()) for tensor in tensors]
        with dist._coalescing_manager(device=device):
            for output, tensor in zip(gathered, tensors, strict=True):
                dist.all_gather_into_tensor(output, tensor)
        with dist._coalescing_manager(device=device):
            for output, tensor in zip(tensors, gathered, strict=True):
                dist.reduce_scatter_tensor(output, tensor)
        assert_all(tensors[0], world.size**2)
        assert_all(tensors[1], 2 * world.size**2)


def check_functional_collectives(world):
    group, size = dist.group.WORLD, world.size
    own, ranks = world.full(world.rank, size), torch.arange(size, device=world.device).float()
    assert_all(functional.all_reduce(own, "avg", group), (size - 1) / 2)
    assert_all(functional.broadcast(own, 1, group), 1)
    assert torch.equal(functional.all_gather_tensor(own[:1], 0, group), ranks)
    assert_all(functional.reduce_scatter_tensor(ranks, "sum", 0, group), world.rank * size)
    assert torch.equal(functional.all_to_all_single(own, None, None, group), ranks)
    assert_all(torch.cat(functional.all_reduce_coalesced([own, own[:1]], "max", group)), size - 1)
    parts = functional.all_gather_into_tensor_coalesced([own[:1], own[:1]], group)
    assert torch.equal(torch.cat(parts), ranks.repeat(2))
    parts = functional.reduce_scatter_tensor_coalesced([ranks, ranks], "sum", [0, 0], group)
    assert_all(torch.cat(parts), world.rank * size)

    dist.all_reduce(pending := functional.all_reduce(world.full(1), "sum", group))
    assert_all(pending, size**2)


def check_object_collectives(world):
    things = [{"rank": rank, "text": "é" * 100 * rank} for rank in range(world.size)]
    dist.all_gather_object(gathered := [None] * world.size, things[world.rank])
    assert gathered == things
    gathered = [None] * world.size if world.rank == 1 else None
    dist.gather_object(things[world.rank], gathered, dst=1)
    assert gathered == (things if world.rank == 1 else None)
    dist.broadcast_object_list(received := [things[world.rank]], src=1)
    assert received == [things[1]]
    dist.scatter_object_list(received, things if world.rank == 0 else None)
    assert received == [things[world.rank]]
    if world.rank == 0:
        dist.send_object_list([things], dst=1)
    elif world.rank == 1:
        assert dist.recv_object_list(received, src=0) == 0
        assert received == [things]


def check_subgroups_are_independent(world):
    pair, alone = dist.new_group([0, world.size - 1]), dist.new_group([1])
    everyone = dist.new_group()
    assert dist.get_backend(everyone) == "sml"
    if world.rank == 0:
        stalled = dist.all_reduce(world.full(1), group=everyone, async_op=True)
    if world.rank in (0, world.size - 1):
        world.assert_works(pair)
        dist.broadcast(tensor := world.full(world.rank), world.size - 1, pair)
        assert_all(tensor, world.size - 1)
        dist.destroy_process_group(pair)
    if world.rank == 1:
        world.assert_works(alone)
    world.assert_works()
    if world.rank != 0:
        stalled = dist.all_reduce(world.full(1), group=everyone, async_op=True)
    stalled.wait()


def check_device_mesh(world):
    shape = (2, 2) if world.size == 4 else (1, world.size)
    mesh = init_device_mesh(world.device.type, shape, mesh_dim_names=("outer", "inner"))
    for name in mesh.mesh_dim_names:
        assert dist.get_backend(mesh.get_group(name)) == "sml"
        world.assert_works(mesh.get_group(name))
    whole = torch.arange(35.0, device=world.device).view(5, 7)
    sharded = distribute_tensor(whole, mesh, [Shard(0), Shard(1)])
    assert torch.equal(sharded.redistribute(mesh, [Replicate(), Shard(0)]).full_tensor(), whole)
    assert sharded.sum().full_tensor() == whole.sum()
    with raises(Exception, "DTensor has no memory of its own|c10d.allreduce_|DeviceMesh"):
        dist.all_reduce(sharded)


def check_shared_tensors(world):
    from smlclient.pytorch import empty

    tensor = empty((3, 1000), torch.bfloat16).fill_(1)
    assert tensor.shape == (3, 1000)
    assert is_shared(tensor.data_ptr())
    assert not is_shared(torch.empty(3000).data_ptr())
    dist.all_reduce(tensor)
    dist.destroy_process_group()
    assert_all(tensor, world.size)


def check_bad_arguments_leave_the_group_working(world):
    one, size = world.full(1), world.size
    with raises(ValueError, f"output has 5 elements; it needs {size} times 4"):
        dist.all_gather_into_tensor(world.full(0, 5), one)
    with raises(ValueError, f"input has 4 elements; it needs {size} times 4"):
        dist.reduce_scatter_tensor(one, one)
    with raises(ValueError, "share a type"):
        dist.all_gather_into_tensor(world.full(0, 4 * size, torch.int32), one)
    with raises(ValueError, "cannot be split"):
        dist.all_to_all_single(one, one.clone(), [5] * size, [5] * size)
    with raises(ValueError, "The root is 9"):
        dist.broadcast(one, group_src=9)
    with raises(dist.DistBackendError, "9"):
        dist.isend(one, group_dst=9)
    with raises((TypeError, NotImplementedError), "Only all_reduce|SparseC"):
        dist.broadcast(one.to_sparse(), 0)
    world.assert_works()
