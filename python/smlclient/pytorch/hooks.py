# SPDX-License-Identifier: Apache-2.0
"""Communication hooks for DistributedDataParallel.register_comm_hook()."""

import torch
import torch.distributed as dist
from torch._C._distributed_c10d import GradBucket

__all__ = ["average_hook"]


def average_hook(
    process_group: dist.ProcessGroup | None, bucket: GradBucket
) -> torch.futures.Future[torch.Tensor]:
    """Sends gradients undivided, and has the group average them. None is the default group.

    DDP itself divides by the number of ranks before it sums. Unless that is a power of two, this
    fills the low bits that autocast leaves zero, and packing then saves little.
    """
    gradients, op = bucket.buffer(), dist.ReduceOp.AVG
    if gradients.is_sparse:  # these can only be summed
        gradients, op = gradients.div_(dist.get_world_size(process_group)), dist.ReduceOp.SUM
    work = dist.all_reduce(gradients, op, process_group, async_op=True)
    averaged: torch.futures.Future[torch.Tensor] = work.get_future().then(
        lambda done: done.value()[0]
    )
    return averaged
