# SPDX-License-Identifier: Apache-2.0
"""Times PyTorch's calls on sml and on Gloo, taking turns in one run. `make bench-torch` starts it.

Tensors are ordinary ones, as in a script that knows nothing of sml, except that "shared" ones lie
where DDP's buckets do. A size is that of the call's larger buffer. Each figure is a median, of the
time that the slowest rank took.
"""

import argparse
import functools
import itertools
import json
import os
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel

import smlclient.pytorch

MIB = 1 << 20
ROUNDS = 15
CPUS = sorted(os.sched_getaffinity(0))

Step = Callable[[], object]


@dataclass
class Case:
    name: str
    target: float  # Gloo's time over sml's
    calls: int  # in a round
    prepare: Callable[[Any], Step]  # given a process group
    # Ranks of different hosts that land on one CPU take turns, which doubles a small call's time.
    # So each backend is also timed with the ranks on their hosts' CPUs, and keeps its better time.
    also_pinned: bool = False


def values(size: int) -> torch.Tensor:
    """No zeros, which sml would not send."""
    return torch.rand(size // 4) + 1


def all_reduce(size: int, shared: bool = False) -> Callable[[Any], Step]:
    def prepare(group: Any) -> Step:
        tensor = values(size) * 1e-30  # leaves room to grow with each sum
        if shared and dist.get_backend(group) == "sml":
            tensor = smlclient.pytorch.empty(tensor.shape).copy_(tensor)
        return lambda: dist.all_reduce(tensor, group=group)

    return prepare


def all_reduce_async(group: Any) -> Step:
    """Unlike a long series of blocking calls, each of these goes through PyTorch's dispatcher."""
    tensor = values(4) * 1e-30
    return lambda: dist.all_reduce(tensor, group=group, async_op=True).wait()


def other_collectives(size: int) -> Iterator[Case]:
    rank, ranks = dist.get_rank(), dist.get_world_size()
    whole, other, part = values(size), values(size), values(size // ranks)
    parts, others = ([values(size // ranks) for _ in range(ranks)] for _ in range(2))
    at_root = parts if rank == 0 else None
    gather_single = getattr(dist, "all_gather_single", dist.all_gather_into_tensor)
    scatter_single = getattr(dist, "reduce_scatter_single", dist.reduce_scatter_tensor)

    def send(group: Any) -> None:
        if rank == 0:
            dist.send(whole, 1, group)
        elif rank == 1:
            dist.recv(whole, 0, group)

    calls: dict[str, Callable[[Any], object]] = {
        "broadcast": lambda group: dist.broadcast(whole, 0, group),
        "reduce": lambda group: dist.reduce(other, 0, dist.ReduceOp.MAX, group),
        "all_gather, list": lambda group: dist.all_gather(parts, part, group),
        "all_gather, tensor": lambda group: gather_single(whole, part, group),
        "reduce_scatter, list": lambda group: dist.reduce_scatter(part, others, group=group),
        "reduce_scatter, tensor": lambda group: scatter_single(part, other, group=group),
        "all_to_all, list": lambda group: dist.all_to_all(parts, others, group),
        "all_to_all, tensor": lambda group: dist.all_to_all_single(whole, other, group=group),
        "gather": lambda group: dist.gather(part, at_root, 0, group),
        "scatter": lambda group: dist.scatter(part, at_root, 0, group),
        "send and recv": send,
    }
    for name, call in calls.items():
        yield Case(f"{name}, {size // MIB} MiB", 1, 4, functools.partial(functools.partial, call))


def ddp_step(group: Any) -> Step:
    torch.manual_seed(0)
    layers = [nn.Sequential(nn.Linear(2048, 2048), nn.Tanh()) for _ in range(6)]
    model = DistributedDataParallel(nn.Sequential(*layers), process_group=group)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    batch = torch.randn(8, 2048) + dist.get_rank()

    def step() -> None:
        optimizer.zero_grad()
        model(batch).square().mean().backward()
        optimizer.step()

    return step


def all_cases() -> list[Case]:
    return [
        Case("all_reduce, 4 B", 6, 300, all_reduce(4), also_pinned=True),
        Case("all_reduce, 4 B, async_op", 1, 300, all_reduce_async, also_pinned=True),
        Case("all_reduce, 64 MiB", 2, 3, all_reduce(64 * MIB)),
        Case("all_reduce, 64 MiB, shared", 2, 3, all_reduce(64 * MIB, shared=True)),
        *other_collectives(16 * MIB),
        Case("DDP step, 25 M parameters", 1, 3, ddp_step),
    ]


def measure(case: Case, groups: dict[str, Any]) -> dict[str, float]:
    """Seconds for a call, by backend. The first round warms up."""
    steps = {name: case.prepare(group) for name, group in groups.items()}
    placements = [[CPUS[dist.get_rank() % len(CPUS)]], CPUS] if case.also_pinned else [CPUS]
    turns = list(itertools.product(groups, placements))
    times: list[list[float]] = [[] for _ in turns]
    for _ in range(1 + ROUNDS):
        for (name, cpus), calls in zip(turns, times, strict=True):
            step = steps[name]
            os.sched_setaffinity(0, cpus)
            dist.barrier(groups[name])
            for _ in range(case.calls):
                start = time.perf_counter()
                step()
                calls.append(time.perf_counter() - start)
    slowest = torch.tensor(times)[:, case.calls :].contiguous()
    dist.all_reduce(slowest, dist.ReduceOp.MAX)
    best = slowest.median(1).values.view(len(groups), -1).amin(1)
    return dict(zip(groups, best.tolist(), strict=True))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", help="run the cases whose names hold this text")
    parser.add_argument("--json", action="store_true", help="print an object for each case")
    options = parser.parse_args()
    torch.set_num_threads(1)
    dist.init_process_group("gloo")
    groups = {"sml": dist.new_group(backend="sml"), "gloo": dist.group.WORLD}

    def show(line: str) -> None:
        if dist.get_rank() == 0:
            print(line, flush=True)

    if not options.json:
        show(f"PyTorch {torch.__version__}, {dist.get_world_size()} ranks")
        show(f"{'case':32}{'sml (us)':>12}{'Gloo (us)':>12}{'ratio':>8}{'target':>8}")
    for case in (case for case in all_cases() if options.only in case.name):
        sml, gloo = (seconds * 1e6 for seconds in measure(case, groups).values())
        ratio = gloo / sml
        if options.json:
            show(json.dumps({"case": case.name, "sml_us": sml, "gloo_us": gloo, "ratio": ratio}))
        else:
            verdict = "met" if ratio >= case.target else "MISSED"
            show(f"{case.name:32}{sml:12.1f}{gloo:12.1f}{ratio:8.2f}{case.target:8g}  {verdict}")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
