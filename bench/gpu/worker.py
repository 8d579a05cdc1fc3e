# SPDX-License-Identifier: Apache-2.0
"""worker.py TASK: measures one all-reduce, described in JSON, and prints the result in JSON.

Processes that share a GPU take turns on it, so the ranks are threads of this one. Each has its own
copy of NCCL and of the plugin, and so can be a host of its own.
"""

import ctypes
import faulthandler
import functools
import json
import os
import statistics
import sys
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from ctypes import byref, c_size_t, c_void_p
from pathlib import Path
from typing import Any, TypeVar

import cuda
import numpy as np

from smlclient import _library as sml

CLONE_NEWNET = 0x40000000
NCCL_F32, NCCL_SUM = 7, 0
PERIOD = 1_000_003  # of the random values, in elements
SECONDS = 0.6  # of timed calls; the kernel counts busy time in steps of 10 ms
STUCK_SECONDS = 18
STEP_BYTES, WINDOW_STEPS = 6 << 20, 4  # as the native path copies

T = TypeVar("T")


class NcclId(ctypes.Structure):
    _fields_ = (("bytes", ctypes.c_byte * 128),)


def values(index: int, task: dict[str, Any]) -> cuda.Floats:
    """Whole numbers, whose sum is exact in any order and which hardly pack. For two ranks there are
    also normal values with 16 zero bits, as gradients have under bf16 autocast."""
    random = np.random.default_rng(index)
    if task["autocast"]:
        bits = random.standard_normal(PERIOD, np.float32).view(np.uint32)
        period = (bits >> 16 << 16).view(np.float32)
    else:
        period = random.integers(-(1 << 20), 1 << 20, PERIOD).astype(np.float32)
    return np.resize(period, task["bytes"] // 4)


class Rank:
    """Made and used on one thread. Ranks are made one at a time, since they share os.environ."""

    small_calls = 200  # queued at once

    def __init__(self, index: int, data: cuda.Floats, context: c_void_p, place: dict[str, Any]):
        self.index, self.count = index, len(data)
        if pid := place["namespace_pid"]:
            with Path(f"/proc/{pid}/ns/net").open() as namespace:
                if ctypes.CDLL(None).setns(namespace.fileno(), CLONE_NEWNET):
                    raise RuntimeError("cannot enter the host's network namespace")
        os.environ.update(place["env"])
        cuda.call("cuCtxSetCurrent", context)
        self.stream = cuda.create("cuStreamCreate", cuda.NON_BLOCKING)
        self.source = cuda.upload(data)
        self.result = cuda.create("cuMemAlloc_v2", c_size_t(data.nbytes))

    def invite(self) -> Any:
        raise NotImplementedError

    def join(self, invitation: Any, rank: int, size: int) -> None:
        raise NotImplementedError

    def all_reduce(self, count: int, calls: int) -> None:
        raise NotImplementedError

    def read(self) -> cuda.Floats:
        return cuda.download(self.result, self.count)


class NcclRank(Rank):
    def __init__(self, index: int, data: cuda.Floats, context: c_void_p, place: dict[str, Any]):
        super().__init__(index, data, context, place)
        self._library = ctypes.CDLL(place["nccl"])
        self._library.ncclGetLastError.restype = ctypes.c_char_p
        self.join(self.invite(), 0, 1)  # makes NCCL and the plugin read this rank's variables

    def _call(self, name: str, *arguments: object) -> None:
        if self._library[name](*arguments):
            raise RuntimeError(f"{name}: {self._library.ncclGetLastError(None).decode()}")

    def invite(self) -> NcclId:
        invitation = NcclId()
        self._call("ncclGetUniqueId", byref(invitation))
        return invitation

    def join(self, invitation: NcclId, rank: int, size: int) -> None:
        self._comm = c_void_p()
        self._call("ncclCommInitRank", byref(self._comm), size, invitation, rank)

    def all_reduce(self, count: int, calls: int) -> None:
        arguments = self.source, self.result, c_size_t(count), NCCL_F32, NCCL_SUM
        for _ in range(calls):
            self._call("ncclAllReduce", *arguments, self._comm, self.stream)
        cuda.call("cuStreamSynchronize", self.stream)


class NativeRank(Rank):
    small_calls = 20  # a full stream would hold the driver against the other ranks

    def __init__(self, index: int, data: cuda.Floats, context: c_void_p, place: dict[str, Any]):
        super().__init__(index, data, context, place)
        self._client, self._group = c_void_p(), c_void_p()
        sml.check(sml.library().sml_connect(None, byref(self._client)))
        # Pinning memory can wait for another rank's stream, so it is done alone.
        self.join(self.invite(), 0, 1)
        self.all_reduce(self.count, 1)
        sml.check(sml.library().sml_group_leave(self._group))

    def invite(self) -> bytes:
        token = ctypes.create_string_buffer(sml.TOKEN_BYTES)
        sml.check(sml.library().sml_token_create(self._client, token))
        return token.raw

    def join(self, invitation: bytes, rank: int, size: int) -> None:
        options = sml.GroupOptions(name=b"bench", rank=rank, size=size, token=invitation)
        request = c_void_p()
        arguments = self._client, options, byref(self._group), byref(request)
        sml.check(sml.library().sml_group_join_async(*arguments))
        sml.check(sml.library().sml_wait(request, -1))

    def all_reduce(self, count: int, calls: int) -> None:
        call = sml.Call(input=self.source, output=self.result, count=count, stream=self.stream)
        requests = [c_void_p() for _ in range(calls)]
        for request in requests:
            sml.check(sml.library().sml_post(self._group, call, byref(request)))
        cuda.call("cuStreamSynchronize", self.stream)
        for request in requests:
            sml.check(sml.library().sml_wait(request, -1))


class HostRank(NativeRank):
    """On sml_alloc() memory, which shows what the daemons can do without the GPU's copies."""

    def __init__(self, index: int, data: cuda.Floats, context: c_void_p, place: dict[str, Any]):
        super().__init__(index, data, context, place)
        for memory in (self.source, self.result):
            sml.check(sml.library().sml_alloc(self._client, data.nbytes, byref(memory)))
        self._view(self.source)[:] = data

    def _view(self, memory: c_void_p) -> cuda.Floats:
        pointer = ctypes.cast(memory, ctypes.POINTER(ctypes.c_float))
        return np.ctypeslib.as_array(pointer, (self.count,))

    def read(self) -> cuda.Floats:
        return self._view(self.result)


def busy_core_seconds() -> float:
    """Of the whole machine, so that the daemons and the kernel's share of TCP count."""
    user, nice, system, _, _, irq, softirq = map(int, Path("/proc/stat").read_text().split()[1:8])
    return (user + nice + system + irq + softirq) / os.sysconf("SC_CLK_TCK")


def measure_all_reduce(task: dict[str, Any]) -> dict[str, float]:
    kind = {"nccl": NcclRank, "native": NativeRank, "host": HostRank}[task["kind"]]
    count, size, context = task["bytes"] // 4, len(task["places"]), cuda.start()
    threads = [ThreadPoolExecutor(1) for _ in range(size)]
    inputs = [values(index, task) for index in range(size)]
    ranks = [
        threads[index].submit(kind, index, inputs[index], context, place).result()
        for index, place in enumerate(task["places"])
    ]
    together = threading.Barrier(size)

    def on_all(work: Callable[[Rank], T]) -> Sequence[T]:
        futures = [thread.submit(work, rank) for thread, rank in zip(threads, ranks, strict=True)]
        return [future.result() for future in futures]

    def seconds(elements: int, calls: int = 1) -> float:
        """Of one call, on the slowest rank."""

        def work(rank: Rank) -> float:
            together.wait()
            start = time.perf_counter()
            rank.all_reduce(elements, calls)
            return (time.perf_counter() - start) / calls

        return max(on_all(work))

    invitation = threads[0].submit(ranks[0].invite).result()
    on_all(lambda rank: rank.join(invitation, rank.index, size))
    seconds(count)
    calls = max(round(SECONDS / seconds(count)), 3)
    start, busy = time.perf_counter(), busy_core_seconds()
    large = statistics.median(seconds(count) for _ in range(calls))
    cores = (busy_core_seconds() - busy) / (time.perf_counter() - start)
    expected = functools.reduce(np.add, inputs)
    if not all(on_all(lambda rank: np.array_equal(rank.read(), expected))):
        raise RuntimeError("the sum is wrong")
    small = statistics.median(seconds(1, kind.small_calls) for _ in range(9))
    return {"gb_per_s": task["bytes"] / large / 1e9, "cores": cores, "small_us": 1e6 * small}


def best_gb_per_s(size: int, work: Callable[[], object]) -> float:
    def seconds() -> float:
        start = time.perf_counter()
        work()
        return time.perf_counter() - start

    return size / min(seconds() for _ in range(5)) / 1e9


def measure_limits(task: dict[str, Any]) -> dict[str, float]:
    size = c_size_t(task["bytes"])
    cuda.call("cuCtxSetCurrent", cuda.start())
    hosts = [cuda.create("cuMemAllocHost_v2", size) for _ in range(2)]
    devices = [cuda.create("cuMemAlloc_v2", size) for _ in range(2)]
    streams = [cuda.create("cuStreamCreate", cuda.NON_BLOCKING) for _ in range(2)]

    def copy_both_ways() -> None:
        cuda.call("cuMemcpyDtoHAsync_v2", hosts[0], devices[0], size, streams[0])
        cuda.call("cuMemcpyHtoDAsync_v2", devices[1], hosts[1], size, streams[1])
        cuda.call("cuCtxSynchronize")

    def copy_as_two_ranks() -> None:
        step = c_size_t(STEP_BYTES)
        for index in range(steps):
            for host, device, stream in zip(hosts, devices, streams, strict=True):
                at = c_void_p((device.value or 0) + index * STEP_BYTES)
                staged = c_void_p((host.value or 0) + index % WINDOW_STEPS * STEP_BYTES)
                cuda.call("cuMemcpyHtoDAsync_v2", at, staged, step, stream)
                cuda.call("cuMemcpyDtoHAsync_v2", staged, at, step, stream)
        cuda.call("cuCtxSynchronize")

    steps = size.value // STEP_BYTES
    cpus = len(os.sched_getaffinity(0))
    arrays = np.ones((2, cpus, size.value), np.uint8)
    with ThreadPoolExecutor(cpus) as pool:
        memory = best_gb_per_s(cpus * size.value, lambda: list(pool.map(np.copyto, *arrays)))
    return {
        "PCIe, each way with both busy": best_gb_per_s(size.value, copy_both_ways),
        "Two ranks' copies alone": best_gb_per_s(steps * STEP_BYTES, copy_as_two_ranks),
        "memcpy() on one CPU": best_gb_per_s(size.value, lambda: np.copyto(*arrays[:, 0])),
        f"memcpy() on all {cpus} CPUs": memory,
    }


def main() -> None:
    faulthandler.dump_traceback_later(STUCK_SECONDS, exit=True)
    task = json.loads(sys.argv[1])
    measure = measure_limits if task["kind"] == "limits" else measure_all_reduce
    print("RESULT", json.dumps(measure(task)), flush=True)
    os._exit(0)  # several copies of NCCL cannot be unloaded from one context


if __name__ == "__main__":
    main()
