# SPDX-License-Identifier: Apache-2.0
"""Exits with moved buckets, a completion thread, and calls that nobody will match."""

import contextlib
import threading

import torch
import torch.distributed as dist


def stuck(*arguments):
    with contextlib.suppress(dist.DistBackendError):
        dist.all_reduce(*arguments)


dist.init_process_group("sml")
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(300, 300))
for _ in range(4):
    model(torch.ones(300)).sum().backward()
if dist.get_rank() == 0:
    future = dist.irecv(torch.ones(1), 1, dist.new_group([0, 1])).get_future()
    arguments = torch.ones(1), dist.ReduceOp.SUM, dist.new_group([0, 1])
    threading.Thread(target=stuck, args=arguments, daemon=True).start()
else:
    dist.new_group([0, 1])
    dist.new_group([0, 1])
print("done")
