# SPDX-License-Identifier: Apache-2.0
"""DDP and FSDP2 train as they do on Gloo."""

import contextlib
import io
import re
import runpy
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.algorithms.ddp_comm_hooks import default_hooks
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.nn.parallel import DistributedDataParallel

from expect import is_shared
from world import without_group as setting  # noqa: F401

EXAMPLE = Path(__file__).resolve().parents[3] / "examples" / "train.py"
EXAMPLE_STEPS = 40


def run_example(world, backend, parallel):
    example = runpy.run_path(EXAMPLE)
    arguments = ["--parallel", parallel, "--steps", str(EXAMPLE_STEPS)]
    with world.group(backend), contextlib.redirect_stdout(io.StringIO()) as output:
        example["train"](example["parse_arguments"](arguments))
    return output.getvalue()


def check_the_example_matches_gloo_and_repeats_exactly(world):
    for parallel in ("ddp", "fsdp2"):
        outputs = [run_example(world, backend, parallel) for backend in ("gloo", "sml", "sml")]
        if world.rank == 0:
            gloo, sml = ([float(x) for x in re.findall(r"loss (\S+)", o)] for o in outputs[:2])
            assert len(sml) == EXAMPLE_STEPS
            assert sml[-1] < sml[0] / 4, sml
            torch.testing.assert_close(sml, gloo, rtol=1e-4, atol=1e-6)
            assert "weights sha256" in outputs[1]
            assert outputs[1] == outputs[2]


class Model(nn.Module):
    def __init__(self, sparse=False):
        super().__init__()
        torch.manual_seed(0)
        self.embedding = nn.Embedding(50, 64, sparse=sparse)
        self.layers = nn.Sequential(nn.Linear(64, 300), nn.Tanh(), nn.Linear(300, 64))
        self.optional = nn.Linear(64, 64)

    def forward(self, tokens, skip=False):
        hidden = self.layers(self.embedding(tokens))
        return (hidden if skip else self.optional(hidden)).square().mean()


def train(world, model, device, **options):
    """Returns the losses, which depend on every gradient of the steps before."""
    optimizer = torch.optim.SGD(model.parameters(), lr=0.5)
    random = torch.Generator().manual_seed(world.rank)
    losses = []
    for _ in range(6):
        optimizer.zero_grad(set_to_none=False)
        loss = model(torch.randint(50, (16,), generator=random).to(device), **options)
        loss.backward()
        optimizer.step()
        losses.append(loss.detach())
    return torch.stack(losses).cpu()


def compare_with_gloo(world, wrap, sparse=False, tolerance=1e-4, **options):
    """Gloo always runs plain DDP on the CPU. Returns sml's model."""
    with world.group("gloo"):
        model = DistributedDataParallel(Model(), find_unused_parameters=bool(options))
        expected = train(world, model, "cpu", **options)
    with world.group():
        model = wrap(Model(sparse).to(world.device))
        actual = train(world, model, world.device, **options)
    torch.testing.assert_close(actual, expected, rtol=tolerance, atol=0)
    return model


def ddp(**options):
    return lambda model: DistributedDataParallel(model, bucket_cap_mb=0.05, **options)


def check_ddp_buckets_lie_in_shared_memory(world):
    model = compare_with_gloo(world, ddp(gradient_as_bucket_view=True))
    for parameter in model.parameters():  # also after the group is gone
        assert is_shared(parameter.grad.data_ptr()) or world.device.type == "cuda"
        assert parameter.grad.isfinite().all()


def check_ddp_variants(world):
    def with_hook(model):
        model = ddp()(model)
        model.register_comm_hook(None, default_hooks.fp16_compress_hook)
        return model

    compare_with_gloo(world, ddp())
    compare_with_gloo(world, ddp(static_graph=True))
    compare_with_gloo(world, ddp(find_unused_parameters=True), skip=world.rank == 0)
    compare_with_gloo(world, ddp(), sparse=True)
    compare_with_gloo(world, with_hook, tolerance=1e-2)


def check_compiled_code_can_call_the_backend(world):
    def mixed(tensor):
        dist.all_reduce(tensor := tensor + 1)  # which is traced
        dist.broadcast(tensor := tensor + world.rank, 0)  # which breaks the graph
        return tensor * 2

    with world.group():
        assert (torch.compile(mixed, backend="eager")(world.full(0)) == 2 * world.size).all()
        model = DistributedDataParallel(nn.BatchNorm1d(4).to(world.device))  # it has buffers
        compiled = torch.compile(model, backend="eager")
        for _ in range(3):
            compiled(world.full(1, 8).view(2, 4)).sum().backward()
        assert (model.module.bias.grad == 6).all()


def check_tensors_that_are_not_buckets_stay_where_they_are(world):
    own = torch.ones(100_000)
    address = own.data_ptr()
    with world.group():
        weight = torch.ones(1, requires_grad=True)
        weight.register_hook(lambda _: dist.all_reduce(own))
        for _ in range(3):
            weight.sum().backward()
    assert (own.data_ptr(), own[0]) == (address, world.size**3)


def check_fsdp2_and_hsdp(world):
    def shard(shape):
        def wrap(model):
            names = ("replicate", "shard")[-len(shape) :]
            mesh = init_device_mesh(world.device.type, shape, mesh_dim_names=names)
            for module in (model.embedding, model.layers, model):
                fully_shard(module, mesh=mesh)
            return model

        return wrap

    compare_with_gloo(world, shard((world.size,)))
    compare_with_gloo(world, shard((2, 2) if world.size == 4 else (world.size, 1)))
