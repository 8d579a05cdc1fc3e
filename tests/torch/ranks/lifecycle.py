# SPDX-License-Identifier: Apache-2.0
"""How groups are chosen, formed, failed and ended."""

import contextlib
import logging.handlers
import os
import threading
from datetime import timedelta
from unittest import mock

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

from expect import interrupted, raises
from world import assert_all, launcher_store
from world import without_group as setting  # noqa: F401


def environment(**variables):
    return mock.patch.dict(os.environ, variables)


def check_init_and_destroy_repeat_on_one_store_and_leak_nothing(world):
    def resources():
        return len(os.listdir("/proc/self/fd")), threading.active_count()

    store = dist.PrefixStore("reused", launcher_store())
    if world.rank == 1:  # as a rank that died while it waited for a token would have left it
        store.add("0//cpu//sml/tickets", 1)
    counts = []
    for _ in range(8):
        dist.init_process_group("sml", store=store, rank=world.rank, world_size=world.size)
        dist.all_reduce(tensor := torch.ones(1), async_op=True).get_future().wait()
        assert_all(tensor, world.size)
        dist.destroy_process_group()
        counts.append(resources())
    assert store.add("0//cpu//sml/answered", 0) == 8 * (world.size - 1) + 1
    assert counts[-1] <= counts[1], counts


def check_device_id_is_accepted(world):
    if world.device.type == "cpu" and torch.__version__ < "2.12":
        return  # PyTorch itself refuses a CPU there
    device = torch.device(world.device.type, world.device.index or 0)
    with world.group(device_id=device):
        assert dist.group.WORLD.bound_device_id == device
        dist.barrier()
        world.assert_works(dist.new_group())


def check_mixed_backends_are_refused(world):
    for request in ("cpu:sml,cuda:gloo", "cpu:gloo,cuda:sml"):
        with raises(ValueError, "cannot share a process group with gloo"), world.group(request):
            pass
    dist.distributed_c10d._world.group_count = 0
    with world.group("cpu:sml,cuda:sml"):
        world.assert_works()


def check_replacing(world):
    log = logging.handlers.BufferingHandler(100)
    logging.getLogger("smlclient").addHandler(log)
    with environment(SML_TORCH_REPLACE="gloo, NCCL"):
        for request in ("gloo", "nccl", None, "cpu:gloo,cuda:nccl"):
            with mock.patch("torch.cuda.is_available", return_value=False), world.group(request):
                for group in (dist.group.WORLD, dist.new_group(), dist.new_group(backend="gloo")):
                    assert (dist.get_backend(group), group.name()) == ("sml", "sml")
                    world.assert_works(group)
    assert len(log.buffer) == (world.rank == 0)

    with environment(SML_TORCH_REPLACE="nccl"), world.group("gloo"):
        assert dist.group.WORLD.name() == "gloo"
        with raises(ValueError, "list every backend of that string"):
            dist.new_group(backend="cpu:gloo,cuda:nccl")
        with environment(SML_TORCH_REPLACE="1"), raises(ValueError, "set it to gloo, nccl or"):
            dist.new_group()


def check_cuda_groups_within_a_host_stay_on_nccl(world):
    """With a stand-in for CUDA. The decision is real, but no NCCL group is made."""
    from smlclient.pytorch import _selection

    def backend_for(ranks):
        arguments = {
            "backend": "nccl",
            "store": dist.PrefixStore("one host", launcher_store()),
            "group_name": str(ranks),
            "group_rank": ranks.index(world.rank),
            "group_size": len(ranks),
            "global_ranks_in_group": ranks,
            "timeout": timedelta(minutes=2),
        }
        return _selection._choose_backend(lambda backend, **_: (backend, None), arguments)[0]

    with world.group():
        dist.all_gather_object(hosts := [None] * world.size, os.environ["SML_SOCKET"])
        with environment(SML_TORCH_REPLACE="nccl"), mock.patch("torch.cuda.is_available"):
            assert backend_for([r for r, h in enumerate(hosts) if h == hosts[world.rank]]) == "nccl"
            assert backend_for(list(range(world.size))) == "sml"


def check_a_missing_daemon_is_named(world):
    with environment(SML_SOCKET="/nonexistent/smld.sock"):
        with raises(dist.DistBackendError, "/nonexistent/smld.sock"), world.group():
            pass
        dist.distributed_c10d._world.group_count = 0


def check_the_bf16_wire_changes_only_f32_sums(world):
    fine = 1 + 2**-12  # bf16 rounds it to 1
    with environment(SML_WIRE="bf16"), world.group():
        for op, expected in ((dist.ReduceOp.SUM, world.size), (dist.ReduceOp.AVG, 1)):
            dist.all_reduce(tensor := world.full(fine, 100_000), op)
            assert_all(tensor, expected)
        dist.all_reduce(tensor := world.full(fine, 100_000), dist.ReduceOp.MAX)
        dist.broadcast(tensor, 0)
        dist.all_gather_into_tensor(gathered := world.full(0, 100_000 * world.size), tensor)
        assert_all(gathered, fine)
        dist.all_reduce(tensor := world.full(fine, 100_000, torch.float64))
        assert_all(tensor, fine * world.size)
        dist.all_reduce(tensor := world.full(4097, 100_000, torch.int16))
        assert_all(tensor, 4097 * world.size)


def check_ranks_that_disagree_all_get_an_error(world):
    with world.group():
        with raises(dist.DistBackendError, r"(?s)(?=.*\b5 f32)(?=.*\b4 f32)"):
            dist.all_reduce(torch.ones(5 if world.rank == 1 else 4))
        with raises(dist.DistBackendError, "f32"):
            dist.barrier()


def check_a_late_rank_is_named_at_the_timeout(world):
    with world.group():
        group = None
        while group is None:  # on a loaded machine the join itself may be late
            world.meet()
            with contextlib.suppress(dist.DistBackendError):
                group = dist.new_group(timeout=timedelta(seconds=2))
            dist.all_reduce(joined := torch.tensor(group is not None), dist.ReduceOp.MIN)
            group = group if joined else None
        if world.rank != 1:
            with raises(dist.DistBackendError, r"[Rr]ank 1\b"):
                dist.all_reduce(torch.ones(1), group=group)
        world.assert_works()


def check_monitored_barrier_names_the_late_rank(world):
    with world.group():
        dist.group.WORLD.monitored_barrier(timedelta(minutes=2))
        world.meet()
        if world.rank == 0:
            with raises(dist.DistBackendError, "not reached in 0.2 s by rank 1"):
                dist.group.WORLD.monitored_barrier(timedelta(seconds=0.2))


def check_abort_from_another_thread_ends_a_call(world):
    with world.group():
        if world.rank == 0:
            aborter = threading.Timer(0.3, dist.distributed_c10d._abort_process_group)
            group = dist.group.WORLD
            aborter.start()
            with raises(dist.DistBackendError, "aborted|closed"):
                group.recv([torch.ones(1)], 1, 0).wait()
            aborter.join()
        else:
            with raises(RuntimeError, "the process group was aborted"):
                dist.all_reduce(torch.ones(1), async_op=True).get_future().wait()


def check_ctrl_c_interrupts_a_call_and_tells_the_others(world):
    with world.group():
        if world.rank == 0:
            with interrupted():
                dist.all_reduce(torch.ones(1))
        else:
            with raises(dist.DistBackendError, "KeyboardInterrupt"):
                dist.recv(torch.ones(1), 0)


def check_a_failure_in_backward_is_an_exception(world):
    with world.group():
        model = DistributedDataParallel(torch.nn.Linear(4, 4))
        loss = model(torch.ones(4)).sum()
        world.meet()
        if world.rank == 0:
            threading.Event().wait(0.2)  # so that the others' futures are usually pending
            dist.group.WORLD.abort()
        else:
            with raises(RuntimeError, "the process group was aborted"):
                loss.backward()
