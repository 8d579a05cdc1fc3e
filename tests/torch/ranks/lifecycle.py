# SPDX-License-Identifier: Apache-2.0
"""How groups are chosen, formed, failed and ended."""

import gc
import logging.handlers
import os
import signal
import sys
import tempfile
import threading
from datetime import timedelta
from unittest import mock

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

from expect import interrupted, raises
from world import HAS_BACKEND, TIMEOUT, assert_all, launcher_store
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


def check_init_repeats_on_one_file_which_is_then_removed(world):
    if world.rank == 0:
        launcher_store().set("folder", tempfile.mkdtemp())
    folder = launcher_store().get("folder").decode()
    for _ in range(10):
        dist.init_process_group("sml", f"file://{folder}/store", TIMEOUT, world.size, world.rank)
        world.assert_works()
        world.assert_works(dist.new_group())
        dist.destroy_process_group()
        sys.excepthook = sys.__excepthook__
    world.meet()
    if world.rank == 0:
        os.rmdir(folder)  # which must be empty


def check_device_id_is_accepted(world):
    if world.device.type == "cpu" and torch.__version__ < "2.12":
        return  # PyTorch itself refuses a CPU there
    device = torch.device(world.device.type, world.device.index or 0)
    with world.group(device_id=device):
        assert dist.group.WORLD.bound_device_id == device
        dist.barrier()
        world.assert_works(dist.new_group())


def check_sml_shares_a_group_with_another_backend(world):
    """Gloo stands in for NCCL, which needs a GPU."""
    for request, on_cpu, on_cuda in (
        ("cpu:sml,cuda:gloo", "sml", "gloo"),
        ("cpu:gloo,cuda:sml", "gloo", "sml"),
    ):
        if not HAS_BACKEND:
            with raises(ValueError, "cannot share a process group with gloo"), world.group(request):
                pass
            dist.distributed_c10d._world.group_count = 0
            continue
        with world.group(request):
            for group in (dist.group.WORLD, dist.new_group(), split_in_two(world)):
                assert backend_names(group) == [on_cpu, on_cuda]
                world.assert_works(group)
                dist.barrier(group)
            DistributedDataParallel(torch.nn.Linear(4, 4))(torch.ones(4)).sum().backward()
    with world.group("cpu:sml,cuda:sml"):
        world.assert_works()


def backend_names(group):
    return [group._get_backend(torch.device(device)).name() for device in ("cpu", "cuda")]


def split_in_two(world):
    return dist.split_group(split_ranks=[[0], list(range(1, world.size))])


def check_a_shared_group_survives_pytorchs_debug_wrapper(world):
    if not HAS_BACKEND:
        return
    dist.set_debug_level(dist.DebugLevel.DETAIL)
    with world.group("cpu:sml,cuda:gloo"):
        gc.collect()
        world.assert_works()
    dist.set_debug_level(dist.DebugLevel.OFF)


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
        if HAS_BACKEND:
            with mock.patch("torch.cuda.is_available", return_value=False):
                assert backend_names(dist.new_group(backend="cpu:gloo,cuda:nccl")) == [
                    "gloo",
                    "sml",
                ]
        else:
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


def check_a_mesh_cannot_split_its_way_around_that_choice(world):
    if not HAS_BACKEND:
        return
    device = torch.device("cpu", 0)
    with environment(SML_TORCH_REPLACE="nccl"):
        for has_cuda in (False, True):
            cuda = mock.patch("torch.cuda.is_available", return_value=has_cuda)
            with cuda, world.group("nccl", device_id=device):
                assert dist.group.WORLD._get_backend(device).supports_splitting != has_cuda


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


def check_signals_reach_a_backward_pass_that_waits(world):
    def exit_quietly(*_):
        sys.exit(0)

    for number, handler, kind in (
        (signal.SIGINT, signal.default_int_handler, KeyboardInterrupt),
        (signal.SIGTERM, exit_quietly, SystemExit),
    ):
        for steps in (0, 2):  # DDP makes new buckets after its first step
            with world.group():
                model = DistributedDataParallel(torch.nn.Linear(4, 4))
                for _ in range(steps):
                    model(torch.ones(4)).sum().backward()
                loss = model(torch.ones(4)).sum()
                world.meet()
                if world.rank == 0:
                    with interrupted(number, handler, kind):
                        loss.backward()
                else:
                    with raises(dist.DistBackendError, kind.__name__):
                        dist.recv(torch.ones(1), 0)


def check_a_backward_pass_does_not_wait_for_calls_of_its_hooks(world):
    with world.group():
        weight, futures = torch.ones(1, requires_grad=True), []
        weight.register_post_accumulate_grad_hook(
            lambda _: futures.append(dist.all_reduce(weight.grad, async_op=True).get_future())
        )
        if world.rank != 0:
            world.meet()
        weight.sum().backward()
        if world.rank == 0:
            world.meet()
        assert_all(futures[0].wait()[0], world.size)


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
