# SPDX-License-Identifier: Apache-2.0
"""A PyTorch rank that sums real gradients, or trains, on what gradients.py has saved. Rank 0 prints
a record."""

import hashlib
import importlib
import json
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import torch._dynamo  # optimizers import it on first use, which takes seconds in each rank
import torch.distributed as dist
from top_layers import TOPS
from torch import Tensor
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard
from torch.nn.parallel import DistributedDataParallel
from wide_products import WideProducts

BATCHES = {"gpt": 1, "conv": 4}  # passages or crops, for each rank and step
LEARNING_RATE = 1e-4
FINE_TUNING_STEPS = 300
HELD_OUT_EVERY = 10  # passages
ROUGH_ERROR = 0.03  # of a sum in bf16 steps or on the int8 wire, as a share of its norm


@dataclass(frozen=True)
class Options:
    task: str
    file: Path
    backend: str
    package: Path  # the folder that holds smlclient
    exact: bool  # sums must have the bits of docs/numerics.md
    warmup: int
    timed: int


def median_seconds(
    options: Options, work: Callable[[], object], prepare: Callable[[], object] = lambda: None
) -> float:
    """From a barrier until the last rank has finished."""
    times = torch.zeros(options.warmup + options.timed, dtype=torch.float64)
    for index in range(len(times)):
        prepare()
        dist.barrier()
        start = time.perf_counter()
        work()
        times[index] = time.perf_counter() - start
    dist.all_reduce(times, dist.ReduceOp.MAX)
    return float(times[options.warmup :].quantile(0.5))


def sum_gradients(options: Options) -> dict[str, Any]:
    rank, ranks = dist.get_rank(), dist.get_world_size()
    rows = torch.load(options.file, mmap=True)[:ranks]
    own = rows[rank] / ranks  # as DDP hands it over
    data = torch.empty_like(own)
    seconds = median_seconds(options, lambda: dist.all_reduce(data), lambda: data.copy_(own))
    if rank == 0:
        expected = sum(((row / ranks).float() for row in rows), torch.zeros(len(data)))
        error = (data - expected).norm() / expected.norm()
        if not (data.equal(expected.to(data.dtype)) if options.exact else error < ROUGH_ERROR):
            sys.exit(f"the result is wrong by {error:.2g} of its norm")
    return {"time_us": seconds * 1e6, "gb_per_s": data.nbytes / seconds / 1e9}


class Trainer:
    """Trains a model's last block. Every run draws the same batches."""

    def __init__(self, options: Options):
        self.saved = torch.load(options.file, mmap=True)
        name = options.file.stem.split("-")[0]
        with torch.device("meta"):
            self.model: Any = TOPS[name]()
        weights = {key: each.clone() for key, each in self.saved["weights"].items()}
        self.model.load_state_dict(weights, assign=True)
        examples = torch.arange(len(self.saved["labels"]))
        self.held_out = examples[examples % HELD_OUT_EVERY == 0]
        self.examples = examples[examples % HELD_OUT_EVERY != 0]
        self.batch = BATCHES[name]
        self.random = torch.Generator().manual_seed(dist.get_rank())

    def start(self, model: Any) -> None:
        """Takes the model, wrapped for the ranks."""
        self.model = model
        trained = [each for each in model.parameters() if each.requires_grad]
        self.optimizer = torch.optim.AdamW(trained, LEARNING_RATE, fused=True)

    def start_ddp(self) -> None:
        self.start(
            DistributedDataParallel(self.model, init_sync=False, gradient_as_bucket_view=True)
        )

    def loss(self, chosen: Tensor) -> Any:
        saved = self.saved
        return self.model(saved["features"][chosen], saved["labels"][chosen], saved["classes"])

    def step(self, autocast: bool = False) -> None:
        drawn = torch.randint(len(self.examples), (self.batch,), generator=self.random)
        self.optimizer.zero_grad()
        with torch.autocast("cpu", torch.bfloat16, enabled=autocast):
            loss = self.loss(self.examples[drawn])
        loss.backward()
        self.optimizer.step()

    def time_steps(self, options: Options, autocast: bool) -> dict[str, Any]:
        def step() -> None:
            with WideProducts():  # type: ignore[no-untyped-call]
                self.step(autocast)

        seconds = median_seconds(options, step)
        return {"time_us": seconds * 1e6, "steps_per_s": 1 / seconds}


def step_ddp(options: Options) -> dict[str, Any]:
    trainer = Trainer(options)
    trainer.start_ddp()
    if options.task == "hook":
        hook = importlib.import_module("smlclient.pytorch.hooks").average_hook
        trainer.model.register_comm_hook(None, hook)
    record = trainer.time_steps(options, autocast=True)
    weights = (each.detach().numpy() for each in trainer.model.parameters())
    return record | {"digests": [hashlib.sha256(each.tobytes()).hexdigest() for each in weights]}


def step_fsdp(options: Options) -> dict[str, Any]:
    trainer = Trainer(options)
    mesh = init_device_mesh("cpu", (dist.get_world_size(),))
    policy = MixedPrecisionPolicy(param_dtype=torch.bfloat16, reduce_dtype=torch.bfloat16)
    trainer.start(fully_shard(trainer.model, mesh=mesh, mp_policy=policy))
    return trainer.time_steps(options, autocast=False)


def fine_tune(options: Options) -> dict[str, Any]:
    """Only the attention layer learns, in f32. The loss is that on passages that it never saw."""
    trainer = Trainer(options)
    trainer.model.mlp.requires_grad_(False)
    trainer.start_ddp()

    @torch.no_grad()
    def held_out_loss() -> float:
        return float(trainer.loss(trainer.held_out))

    before = held_out_loss()
    for _ in range(FINE_TUNING_STEPS):
        trainer.step()
    after = held_out_loss()
    if after > 0.97 * before:
        sys.exit(f"the loss went only from {before} to {after}, so it tells nothing")
    return {"loss": after, "first_loss": before}


TASKS = {
    "sum": sum_gradients,
    "ddp": step_ddp,
    "hook": step_ddp,
    "fsdp": step_fsdp,
    "fine-tune": fine_tune,
}


def main(fields: dict[str, Any]) -> None:
    options = Options(**fields)
    torch.set_num_threads(1)  # as torchrun does
    sys.path.insert(0, str(options.package))
    importlib.import_module("smlclient.pytorch").register()
    dist.init_process_group(options.backend)
    record = TASKS[options.task](options)
    if dist.get_rank() == 0:
        print(json.dumps(record | {"version": f"PyTorch {torch.__version__}"}))
    dist.barrier()
    dist.destroy_process_group()
