# SPDX-License-Identifier: Apache-2.0
"""What the checks of the PyTorch backend share. Nothing here imports smlclient."""

import contextlib
import functools
import itertools
import os
import warnings
from datetime import timedelta

import torch
import torch._dynamo  # DDP imports it, which takes seconds, so it is done before ranks are forked
import torch.distributed as dist

TIMEOUT = timedelta(minutes=4)
HAS_BACKEND = torch.__version__ >= "2.16"  # sml is then a Backend behind PyTorch's dispatcher

torch.set_num_threads(1)
warnings.simplefilter("ignore", FutureWarning)  # the checks use deprecated calls on purpose
_prefixes = itertools.count()


@functools.cache
def launcher_store():
    return next(dist.rendezvous("env://", timeout=TIMEOUT))[0]


class World:
    def __init__(self, device):
        self.rank, self.size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
        self.next, self.previous = (self.rank + 1) % self.size, (self.rank - 1) % self.size
        self.device = torch.device(device)
        if device == "cuda":
            index = int(os.environ["LOCAL_RANK"]) % torch.cuda.device_count()
            self.device = torch.device(device, index)
            torch.cuda.set_device(self.device)
            # Loading a kernel waits for every stream, so the checks' kernels are loaded first.
            assert_all(self.full(1) * 2, 2)

    @contextlib.contextmanager
    def group(self, backend="sml", **options):
        """A default group for the length of the block."""
        store = dist.PrefixStore(str(next(_prefixes)), launcher_store())
        options = {"timeout": TIMEOUT, "store": store, **options}
        dist.init_process_group(backend, rank=self.rank, world_size=self.size, **options)
        self.meet()  # a check may abort the group, which must not fail a slower rank's init
        yield
        self.meet()
        if dist.is_initialized():
            dist.destroy_process_group()

    def meet(self):
        """A barrier that needs no process group."""
        store, key = launcher_store(), f"meet{next(_prefixes)}"
        if store.add(key, 1) == self.size:
            store.set(f"{key}/all", "")
        store.wait([f"{key}/all"])

    def full(self, value, count=4, dtype=torch.float32):
        return torch.full((count,), value, dtype=dtype, device=self.device)

    def assert_works(self, group=None):
        ranks = self.full(self.rank)
        dist.all_reduce(ranks, group=group)
        assert_all(ranks, sum(dist.get_process_group_ranks(group or dist.group.WORLD)))


def assert_all(tensor, value):
    assert tensor.numel() > 0
    assert (tensor == value).all(), f"{tensor} is not {value}"


@contextlib.contextmanager
def without_group(device):
    world = World(device)
    yield world
    world.meet()  # rank 0 serves the store, so it must not exit early


@contextlib.contextmanager
def with_sml_group(device):
    world = World(device)
    with world.group():
        yield world
