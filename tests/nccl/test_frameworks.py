# SPDX-License-Identifier: Apache-2.0
"""PyTorch, JAX and CuPy, each through its own use of NCCL. Only ranks import them."""

import copy
import ctypes
import os
import signal
import sys
import time

import numpy as np

from harness import BUILD
from harness.ranks import RankJob, run_ranks
from hosts import TIMEOUT_SECONDS, become_host, carried, share

COUNT = 1 << 20
BYTES = 4 * COUNT
WIDTH = 1024


def train(rank, wrap):
    """The errors must be those of one process that sees every rank's batch."""
    import torch

    torch.manual_seed(0)
    layers = torch.nn.Linear(WIDTH, WIDTH), torch.nn.Tanh(), torch.nn.Linear(WIDTH, WIDTH)
    alone = torch.nn.Sequential(*layers).cuda()
    models = alone, wrap(copy.deepcopy(alone))
    optimizers = [torch.optim.SGD(model.parameters(), lr=5) for model in models]
    for batch in torch.randn(4, rank.size, 8, WIDTH, device="cuda"):
        found = []
        for model, optimizer, part in zip(models, optimizers, (..., rank.index), strict=True):
            optimizer.zero_grad()
            errors = (model(batch[part]) - batch[part]).square()
            errors.mean().backward()
            optimizer.step()
            found.append(errors.detach())
        torch.testing.assert_close(found[1], found[0][rank.index], rtol=1e-4, atol=1e-4)


def sum_ranks(rank, dtype, meanwhile=lambda: None):
    import torch

    tensor = torch.full([COUNT], rank.index + 1, dtype=dtype, device="cuda")
    with carried("bytes", tensor.nbytes):
        torch.distributed.all_reduce(tensor)
        meanwhile()
        assert (tensor == 3).all()


def replay_a_graph(rank):
    import torch

    tensor, graph = torch.zeros(COUNT, device="cuda"), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        torch.distributed.all_reduce(tensor)
    with carried("bytes", 3 * BYTES):
        for step in range(3):
            tensor.fill_(step + rank.index)
            graph.replay()
            assert (tensor == 2 * step + 1).all()


def use_pytorch(rank, folder):
    become_host()
    import torch
    import torch.distributed as dist
    from torch.distributed.fsdp import fully_shard

    for turn in range(2):
        dist.init_process_group("nccl", f"file://{folder}/{turn}", rank=rank.index, world_size=2)
        for dtype in (torch.float32, torch.bfloat16):
            sum_ranks(rank, dtype)
        if turn == 1:
            with carried("bytes", 8 * BYTES):
                train(rank, torch.nn.parallel.DistributedDataParallel)
            with carried("transfer_bytes", 8 * BYTES):
                train(rank, fully_shard)
            replay_a_graph(rank)
            torch.empty(1 << 28, device="cuda")
            time.sleep(rank.index)  # so that rank 0's cudaFree() finds the all-reduce unfinished
            sum_ranks(rank, torch.float32, torch.cuda.empty_cache)
        dist.destroy_process_group()


def test_pytorch_trains_replays_a_graph_frees_and_starts_again(make_cluster, tmp_path):
    run_ranks(make_cluster(lcores=2), use_pytorch, tmp_path, timeout=TIMEOUT_SECONDS)


def sum_until_killed(rank):
    become_host()
    import torch

    torch.distributed.init_process_group("nccl")
    while True:
        sum_ranks(rank, torch.float32)
        rank.reach("running")


def test_pytorch_ends_with_the_sentence_about_a_killed_peer(make_cluster):
    env = {"TORCH_NCCL_WAIT_TIMEOUT_DUMP_MILSEC": "250"}
    job = RankJob(make_cluster(), sum_until_killed, env=env)
    job.wait_for("running", timeout=TIMEOUT_SECONDS)
    job.ranks[1].signal(signal.SIGKILL)
    assert job.ranks[0].wait(TIMEOUT_SECONDS) not in (None, 0), job.ranks[0].output
    assert "NET/sml: " in job.ranks[0].output
    assert "host1" in job.ranks[0].output


def save_after_a_failure(rank, folder):
    """On sml's own backend, whose watchdog stands in for NCCL's."""
    sys.path.insert(0, str(BUILD / "python"))
    import torch

    torch.distributed.init_process_group("sml")
    weights, gradients = torch.ones(2, COUNT, device="cuda")
    for step in range(2):
        if step == rank.index == 1:
            rank.pause("queued")
        torch.distributed.all_reduce(gradients)
        weights -= gradients
        if step == 1:
            rank.reach("queued")
        ctypes.PyDLL("libcuda.so.1").cuCtxSynchronize()  # keeps the GIL
        torch.save(weights, folder / f"step{step}.{rank.index}")


def test_no_checkpoint_follows_a_failed_sum(make_cluster, tmp_path):
    job = RankJob(make_cluster(), save_after_a_failure, tmp_path)
    job.wait_for("queued", timeout=TIMEOUT_SECONDS)
    job.ranks[1].signal(signal.SIGKILL)
    assert job.ranks[0].wait(TIMEOUT_SECONDS) == -signal.SIGABRT, job.ranks[0].output
    assert "must not run" in job.ranks[0].output
    assert "host1" in job.ranks[0].output
    assert [path.name for path in tmp_path.glob("step*.0")] == ["step0.0"]


def use_jax(rank):
    become_host()
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    import jax

    address = f"{os.environ['MASTER_ADDR']}:{os.environ['MASTER_PORT']}"
    jax.distributed.initialize(address, rank.size, rank.index, local_device_ids=[0])
    total = jax.pmap(lambda part: jax.lax.psum(part, "hosts"), axis_name="hosts")
    with carried("bytes", BYTES):
        result = np.asarray(total(np.full((1, COUNT), rank.index + 1, np.float32)))
    jax.distributed.shutdown()
    return set(np.unique(result))


def use_cupy(rank, folder):
    become_host()
    import cupy
    from cupy.cuda import nccl

    unique = share(rank, folder / "id", nccl.get_unique_id)
    communicator = nccl.NcclCommunicator(rank.size, unique, rank.index)
    source, result = cupy.full(COUNT, rank.index + 1, np.float32), cupy.zeros(COUNT, np.float32)
    with carried("bytes", BYTES):
        buffers = source.data.ptr, result.data.ptr
        communicator.allReduce(*buffers, COUNT, nccl.NCCL_FLOAT32, nccl.NCCL_SUM, 0)
        found = set(np.unique(result.get()))
    communicator.destroy()
    return found


def test_jax_sums_on_the_collnet(make_cluster):
    assert run_ranks(make_cluster(), use_jax, timeout=TIMEOUT_SECONDS) == [{3}] * 2


def test_cupy_sums_on_the_collnet(make_cluster, tmp_path):
    assert run_ranks(make_cluster(), use_cupy, tmp_path, timeout=TIMEOUT_SECONDS) == [{3}] * 2
