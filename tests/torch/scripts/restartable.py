# SPDX-License-Identifier: Apache-2.0
"""Trains under torchrun. In its first two attempts one rank is killed: first 1, then 0."""

import os
import signal

import torch
import torch.distributed as dist

attempt = int(os.environ["TORCHELASTIC_RESTART_COUNT"])
dist.init_process_group("sml")
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(500, 500))
for step in range(10):
    if step == 5 and dist.get_rank() == 1 - attempt:
        os.kill(os.getpid(), signal.SIGKILL)
    model.zero_grad()
    model(torch.full((500,), float(dist.get_rank()))).sum().backward()
print(f"attempt {attempt} ended with gradient {model.module.weight.grad.mean().item():g}")
dist.destroy_process_group()
