# SPDX-License-Identifier: Apache-2.0
"""DDP with average_hook."""

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel

from smlclient.pytorch.hooks import average_hook
from training import compare_with_gloo, ddp
from world import without_group as setting  # noqa: F401


def hooked(model):
    model = ddp()(model)
    model.register_comm_hook(None, average_hook)
    return model


def check_it_trains_as_plain_ddp_does(world):
    compare_with_gloo(world, hooked)
    compare_with_gloo(world, hooked, sparse=True)


def gradient_for(inputs, group):
    model = DistributedDataParallel(
        nn.Linear(len(inputs), 1, bias=False, device=inputs.device), process_group=group
    )
    model.register_comm_hook(group, average_hook)
    model(inputs).backward()
    return model.module.weight.grad[0].cpu()


def check_the_sum_is_divided_once(world):
    """Whole numbers add exactly, and their thirds do not."""
    inputs = torch.randint(1000, (world.size, 500), generator=torch.manual_seed(0)).float()
    with world.group():
        own = inputs[world.rank].to(world.device)
        assert gradient_for(own, None).equal((inputs.sum(0).double() / world.size).float())
        others = dist.new_group(list(range(1, world.size)))
        if world.rank > 0:
            assert gradient_for(own, others).equal(inputs[1:].double().mean(0).float())
