#!/usr/bin/env python3
# SPDX-License-Identifier: Apache-2.0
"""Trains a small convolutional network on scikit-learn's handwritten digits.

    pip install torch scikit-learn ./python
    build/bin/sml-local -n 2 -- python examples/train.py --backend sml

Only the backend's name has anything to do with sml. torchrun starts it just as well.
"""

import argparse
import hashlib
import os

import torch
import torch.distributed as dist
import torch.nn.functional as F
from sklearn.datasets import load_digits  # type: ignore[import-untyped]
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor
from torch.nn.parallel import DistributedDataParallel

TEST_IMAGES = 297  # of 1797


def parse_arguments(arguments: list[str] | None = None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--backend", default="sml", help="sml (default), gloo or nccl")
    parser.add_argument("--parallel", choices=["ddp", "fsdp2"], default="ddp")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--steps", type=int, default=100)
    parser.add_argument("--batch", type=int, default=32, help="images for each rank and step")
    return parser.parse_args(arguments)


def build_model(parallel: str, device: torch.device) -> nn.Module:
    torch.manual_seed(0)
    model = nn.Sequential(
        nn.Sequential(nn.Conv2d(1, 16, 3, padding=1), nn.GELU()),
        nn.Sequential(nn.Conv2d(16, 32, 3, stride=2, padding=1), nn.GELU()),
        nn.Sequential(nn.Flatten(), nn.Linear(512, 128), nn.LayerNorm(128), nn.GELU()),
        nn.Linear(128, 10),
    ).to(device)
    if parallel == "ddp":
        return DistributedDataParallel(model)
    mesh = init_device_mesh(device.type, (dist.get_world_size(),))
    for module in [*model, model]:
        fully_shard(module, mesh=mesh)
    return model


def digest(model: nn.Module) -> str:
    """Equal digests mean equal weights, bit for bit."""
    hashed = hashlib.sha256()
    for weights in model.parameters():
        whole = weights.full_tensor() if isinstance(weights, DTensor) else weights
        hashed.update(whole.detach().cpu().numpy().tobytes())
    return hashed.hexdigest()


def train(options: argparse.Namespace) -> None:
    rank, size = dist.get_rank(), dist.get_world_size()
    device = torch.device(options.device)
    digits = load_digits()
    images = torch.tensor(digits.images / 16, dtype=torch.float32, device=device).unsqueeze(1)
    labels = torch.tensor(digits.target, device=device)
    model = build_model(options.parallel, device)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.03, momentum=0.9)
    sampler = torch.Generator().manual_seed(1)

    for step in range(1, options.steps + 1):
        batches = torch.randint(TEST_IMAGES, len(images), (size, options.batch), generator=sampler)
        loss = F.cross_entropy(model(images[batches[rank]]), labels[batches[rank]])
        optimizer.zero_grad()
        loss.backward()  # type: ignore[no-untyped-call]
        optimizer.step()
        total = loss.detach()
        dist.all_reduce(total)
        if rank == 0:
            print(f"step {step} loss {total.item() / size:.7f}")

    with torch.no_grad():
        guesses = model(images[:TEST_IMAGES]).argmax(1)
    accuracy = (guesses == labels[:TEST_IMAGES]).float().mean().item()
    weights = digest(model)
    if rank == 0:
        print(f"test accuracy {accuracy:.3f}\nweights sha256 {weights}")


def main() -> None:
    options = parse_arguments()
    if options.device == "cuda":
        torch.cuda.set_device(int(os.environ.get("LOCAL_RANK", "0")) % torch.cuda.device_count())
    dist.init_process_group(options.backend)
    train(options)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
