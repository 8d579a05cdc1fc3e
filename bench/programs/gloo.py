# SPDX-License-Identifier: Apache-2.0
"""gloo.py BYTES:WARMUP:ITERATIONS...: times Gloo's in-place f32 sum as sml-perf times sml's, and
prints each iteration's mean time over the ranks."""

import json
import sys
import time

import torch
import torch.distributed as dist

ALONE_BYTES = 1 << 20  # from this size on, ranks meet around each call


def measure(size: int, warmup: int, iterations: int) -> list[float]:
    data = torch.empty(size // 4)
    ranks = dist.get_world_size()
    times = []
    for _ in range(warmup + iterations):
        data.fill_(dist.get_rank() + 1)
        if size >= ALONE_BYTES:
            dist.barrier()
        start = time.perf_counter()
        dist.all_reduce(data)
        times.append(time.perf_counter() - start)
        if size >= ALONE_BYTES:
            dist.barrier()
    if not data.eq(ranks * (ranks + 1) // 2).all():
        sys.exit("Gloo's sum is wrong")
    totals = torch.tensor(times[warmup:], dtype=torch.float64)
    dist.all_reduce(totals)
    return [total / ranks * 1e6 for total in totals.tolist()]


def main() -> None:
    torch.set_num_threads(1)  # as torchrun does
    dist.init_process_group("gloo")
    for argument in sys.argv[1:]:
        size, warmup, iterations = map(int, argument.split(":"))
        times_us = measure(size, warmup, iterations)
        if dist.get_rank() == 0:
            version = f"PyTorch {torch.__version__}"
            print(json.dumps({"bytes": size, "times_us": times_us, "version": version}))
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
