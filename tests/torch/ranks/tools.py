# SPDX-License-Identifier: Apache-2.0
"""What PyTorch's profiler, flight recorder and tracers see. Gloo is the model."""

import os
import pickle
import time
from unittest import mock

import torch
import torch.distributed as dist
from torch._C import _distributed_c10d as c10d
from torch._subclasses import FakeTensorMode
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import Shard, distribute_tensor
from torch.distributed.tensor.debug import CommDebugMode
from torch.fx.experimental.proxy_tensor import make_fx
from torch.nn.parallel import DistributedDataParallel

from expect import eventually, raises
from smlclient.pytorch import _profiling
from world import HAS_BACKEND, assert_all
from world import with_sml_group as setting  # noqa: F401

LATE_SECONDS = 0.2


def make_every_call(world, group, device="cpu"):
    def new(runs=1):
        return torch.ones(2 * runs, 3, device=device)

    def each(wanted=True):
        return [new() for _ in range(world.size)] if wanted else None

    dist.all_reduce(new(), group=group)
    dist.all_reduce(new(), group=group, async_op=True).wait()
    dist.broadcast(new(), 0, group)
    dist.reduce(new(), 0, group=group)
    dist.all_gather(each(), new(), group)
    dist.gather(new(), each(world.rank == 0), 0, group)
    dist.scatter(new(), each(world.rank == 0), 0, group)
    dist.all_to_all_single(new(world.size), new(world.size), group=group)
    sent = dist.isend(new(), world.next, group)
    dist.recv(new(), world.previous, group)
    sent.wait()


def profile():
    return torch.profiler.profile(
        activities=[torch.profiler.ProfilerActivity.CPU], record_shapes=True
    )


def events(profiler, backend):
    found = [event for event in profiler.events() if event.name.startswith(f"{backend}:")]
    return sorted(found, key=lambda event: event.time_range.start)


def check_the_profiler_shows_what_it_shows_on_gloo(world):
    seen = {}
    for backend in ("gloo", "sml"):
        group = dist.new_group(backend=backend)
        with profile() as profiler:
            make_every_call(world, group)
            dist.barrier(group)
        seen[backend] = [
            (event.name.removeprefix(backend), event.input_shapes)
            for event in events(profiler, backend)
        ]
    assert len(seen["sml"]) == 11
    assert seen["sml"] == seen["gloo"], seen


def check_a_buckets_event_lasts_until_the_last_rank_has_called(world):
    model = DistributedDataParallel(torch.nn.Linear(10, 10).to(world.device))
    with profile() as profiler:
        loss = model(world.full(1, 10)).sum()
        if world.rank == 0:  # runs when the bucket has been posted
            loss.register_hook(
                lambda _: torch.autograd.Variable._execution_engine.queue_callback(world.meet)
            )
        else:
            world.meet()
            time.sleep(LATE_SECONDS)
        loss.backward()
        dist.barrier()
    event = events(profiler, "sml")[0]
    assert (event.name, event.input_shapes) == ("sml:all_reduce", [[110]])
    assert world.rank != 0 or event.cpu_time >= LATE_SECONDS * 1e6, event


def check_an_event_ends_with_its_operation_and_not_with_the_wait(world):
    with profile() as profiler:
        work = dist.all_reduce(world.full(1), async_op=True)
        eventually(work.is_completed)
        dist.barrier()
        eventually(lambda: not _profiling._open_spans)
        with torch.profiler.record_function("later"):
            work.wait()
    (later,) = (event for event in profiler.events() if event.name == "later")
    assert events(profiler, "sml")[0].time_range.end <= later.time_range.start


def check_a_call_may_outlive_the_profiler(world):
    if world.rank != 0:
        world.meet()
    with profile() as profiler:
        work = dist.all_reduce(tensor := world.full(1), async_op=True)
    assert not _profiling._open_spans  # it would end in the profiler's freed memory
    assert len(events(profiler, "sml")) == 1
    if world.rank == 0:
        world.meet()
    work.wait()
    assert_all(tensor, world.size)


def recorded(group, backend="sml"):
    entries = pickle.loads(c10d._dump_fr_trace(backend=backend))["entries"]
    return [entry for entry in entries if entry["process_group"][1] == group.group_desc]


def check_the_flight_recorder_holds_what_it_holds_on_gloo(world):
    if not HAS_BACKEND:
        return
    seen = {}
    for backend in ("gloo", "sml"):
        group = dist.new_group(backend=backend, group_desc="recorded")
        make_every_call(world, group)
        eventually(lambda g=group, b=backend: all(entry["retired"] for entry in recorded(g, b)))
        keys = (
            "collective_seq_id",
            "p2p_seq_id",
            "input_sizes",
            "output_sizes",
            "state",
            "timeout_ms",
        )
        seen[backend] = [
            (entry["profiling_name"].removeprefix(backend), *(entry[key] for key in keys))
            for entry in recorded(group, backend)
        ]
    assert len(seen["sml"]) == 10
    assert seen["sml"] == seen["gloo"], seen


def check_the_flight_recorder_tells_stuck_finished_and_failed_calls_apart(world):
    if not HAS_BACKEND:
        return
    group = dist.new_group(group_desc="states")
    if world.rank != 0:
        world.meet()
    dist.all_reduce(world.full(1), group=group, async_op=True)  # nobody waits for it
    if world.rank == 0:
        assert [entry["state"] for entry in recorded(group)] == ["scheduled"]
        world.meet()
    eventually(lambda: recorded(group)[0]["state"] == "completed")
    world.meet()
    with raises(dist.DistBackendError, "disagree"):
        dist.all_reduce(torch.ones(1 + world.rank), group=group, async_op=True).wait()
    assert recorded(group)[1]["state"] == "scheduled"
    assert group._get_backend(world.device).get_error() == c10d.ErrorType.COMM_ERROR


def check_only_an_unwatched_series_of_small_calls_skips_the_dispatcher(world):
    def series(group, elements=4):
        for _ in range(40):
            dist.all_reduce(ones := torch.ones(elements), group=group)
            assert_all(ones, world.size)

    if not HAS_BACKEND or world.device.type != "cpu":
        return
    group = dist.new_group(group_desc="series")
    series(group)
    assert (len(recorded(group)), group._get_sequence_number_for_group()) == (32, 40)
    with CommDebugMode() as mode:
        series(group)
    with profile() as profiler:
        series(group)
    assert (mode.get_total_counts(), len(events(profiler, "sml"))) == (40, 40)
    dist.barrier(group)
    series(group)
    series(group, 20_000)
    assert len(recorded(group)) == 32 + 40 + 40 + 1 + 32 + 40

    hooked = []
    group.register_pre_hook(1, lambda _: hooked.append(None))
    series(group)
    assert len(hooked) == 40
    with mock.patch.dict(os.environ, TORCH_FR_BUFFER_SIZE="2000"):
        series(group := dist.new_group(group_desc="asked for"))
    assert len(recorded(group)) == 40


def check_comm_debug_mode_counts_as_on_gloo(world):
    if not HAS_BACKEND:
        return
    counts = []
    for group in (dist.new_group(backend="gloo"), dist.group.WORLD):
        with CommDebugMode() as mode:
            make_every_call(world, group)
        counts.append(dict(mode.get_comm_counts()))
    assert counts[1][torch.ops.c10d.allreduce_] == 2
    assert counts[0] == counts[1]


def check_a_traced_call_is_in_the_graph_or_refused(world):
    def summed(tensor):
        dist.all_reduce(tensor := tensor + 1)
        return tensor

    if not HAS_BACKEND:
        with raises(RuntimeError, "missing from the traced graph"):
            make_fx(summed)(world.full(0))
        return
    for mode in ("real", "fake"):
        graph = make_fx(summed, tracing_mode=mode)(world.full(0))
        assert "c10d.allreduce_" in graph.code
        assert_all(graph(world.full(1)), 2 * world.size)


def check_meta_and_fake_tensors_cause_no_traffic(world):
    group = dist.group.WORLD
    mesh = init_device_mesh("cpu", (world.size,))
    if world.rank == 0:  # alone, so that a real call would never end
        make_every_call(world, group, "meta")
        with FakeTensorMode():
            make_every_call(world, group)
            sharded = distribute_tensor(torch.ones(4 * world.size, 3), mesh, [Shard(0)])
            assert sharded.to_local().shape == (4, 3)
            assert sharded.full_tensor().shape == (4 * world.size, 3)
    assert group._get_sequence_number_for_group() == 0
    world.assert_works()


def check_the_dispatchers_operators(world):
    if not HAS_BACKEND:
        return
    group, op = dist.group.WORLD.boxed(), dist.ReduceOp(dist.ReduceOp.SUM).boxed()
    (tensor,), work = torch.ops.c10d.allreduce_([world.full(1)], group, op, None, True, -1)
    dist.Work.unbox(work).wait()
    assert_all(tensor, world.size)


def check_the_sequence_number_counts_collectives(world):
    group = dist.new_group()
    assert group._get_sequence_number_for_group() == 0
    make_every_call(world, group)
    assert group._get_sequence_number_for_group() == 8
