# SPDX-License-Identifier: Apache-2.0
"""A PrivateUse1 device named "mlu", as a vendor's package adds one, and PyTorch's ROCm build.

The device's memory has no address that the host could use, and its streams run commands late.
"""

import collections
import contextlib
import functools
import math
import threading
from unittest import mock

import torch
import torch.distributed as dist
from torch.utils import backend_registration

from expect import raises
from world import World

COUNT = 100_000

_memory = {}  # by storage: its tensor, and its values
_queues = collections.defaultdict(list)  # by stream
_thread = threading.local()


class DeviceModule(backend_registration._DummyBackendModule):
    def current_stream(self, device=None):
        return getattr(_thread, "stream", "default")

    @contextlib.contextmanager
    def stream(self, name):
        before, _thread.stream = self.current_stream(), name
        yield
        _thread.stream = before


def values(tensor):
    return tensor if tensor.is_cpu else _memory[tensor.untyped_storage()._cdata][1]


def empty(size, *_, dtype=None, **__):
    tensor = torch._C._acc.create_empty_tensor(size, dtype or torch.float32)
    storage = torch.zeros(math.prod(size), dtype=tensor.dtype).view(size)
    _memory[tensor.untyped_storage()._cdata] = tensor, storage
    return tensor


def fill_later(tensor, value):
    _queues[torch.mlu.current_stream()].append(functools.partial(values(tensor).fill_, value))
    return tensor


def copy(source, target, non_blocking=False):
    """Like a real blocking copy, it waits for its own stream alone."""
    for command in _queues.pop(torch.mlu.current_stream(), ()):
        command()
    values(target).copy_(values(source))
    return target


@functools.cache
def add_device():
    backend_registration._setup_privateuseone_for_python_backend("mlu", DeviceModule())
    library = torch.library.Library("aten", "IMPL")
    kernels = {"empty.memory_format": empty, "empty_strided": empty, "_copy_from": copy}
    for name, kernel in {**kernels, "fill_.Scalar": fill_later}.items():
        library.impl(name, kernel, "PrivateUse1")
    return library


@contextlib.contextmanager
def setting(device):
    add_device()
    world = World(device)
    with world.group(), torch.mlu.stream("side"):
        yield world


def full(value, count=COUNT, dtype=torch.float32):
    return torch.empty(count, dtype=dtype, device="mlu").fill_(value)


def check_collectives_follow_the_stream(world):
    ranks = range(world.size)
    for dtype in (torch.float32, torch.bfloat16, torch.int16):
        dist.all_reduce(tensor := full(world.rank + 1, dtype=dtype))
        assert (tensor.cpu() == sum(ranks) + world.size).all()
    dist.broadcast(tensor := full(world.rank + 5), 1)
    assert (tensor.cpu() == 6).all()
    dist.all_gather(parts := [full(-1, 3) for _ in ranks], full(world.rank, 3))
    assert [part.cpu().tolist() for part in parts] == [[rank] * 3 for rank in ranks]
    dist.reduce_scatter_tensor(tensor := full(-1), full(2, world.size * COUNT))
    assert (tensor.cpu() == 2 * world.size).all()
    dist.all_to_all_single(tensor := full(-1, world.size), full(world.rank, world.size))
    assert tensor.cpu().tolist() == list(ranks)


def check_a_result_lands_on_the_stream_of_its_call_whoever_waits(world):
    received = full(-1)  # still queued on the side stream, so a copy on another would be undone
    work = dist.irecv(received, world.previous)
    sending = dist.isend(torch.full([COUNT], world.rank + 1.0), world.next)
    waiter = threading.Thread(target=work.wait)
    waiter.start()
    waiter.join()
    sending.wait()
    assert (received.cpu() == world.previous + 1).all()


def check_a_future_holds_the_result_and_cpu_ranks_get_the_same_bits(world):
    own = torch.randn(COUNT, generator=torch.Generator().manual_seed(world.rank))
    tensor = own.to("mlu") if world.rank else own.clone()
    (result,) = dist.all_reduce(tensor, async_op=True).get_future().wait()
    dist.all_reduce(own)
    assert torch.equal(result.cpu(), own)


def check_a_failure_is_raised_and_leaves_the_tensor_alone(world):
    if world.rank == 0:
        dist.group.WORLD.abort()
        return
    tensor = full(3)
    with raises(dist.DistBackendError, "aborted"):
        dist.all_reduce(tensor)
    assert (tensor.cpu() == 3).all()


def check_a_rocm_build_gets_hip_streams(world):
    """Debian's HIP runtime takes the place of the libraries that such a build depends on."""
    from smlclient import _library
    from smlclient.pytorch import _cuda

    hip = mock.patch.object(torch.version, "hip", "5.2")
    with hip, mock.patch.object(torch._C, "__file__", "libamdhip64.so.5"):
        kind, create_stream = _cuda._vendor.__wrapped__()
    assert (kind, create_stream.__name__) == (_library.DEVICE_ROCM, "hipStreamCreateWithFlags")
