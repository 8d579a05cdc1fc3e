# SPDX-License-Identifier: Apache-2.0
"""A PyTorch rank that times a backend's call on f32. For each size, rank 0 prints a record with
each call's time."""

import contextlib
import json
import os
import socket
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from torch.distributed.rendezvous import rendezvous

import smlclient
from sml_local.usage import resident_mib

ALONE_BYTES = 1 << 20  # from this size on, ranks meet around each call
PERIOD = 16381  # elements; a prime, so that a misplaced block does not match


@dataclass(frozen=True)
class Options:
    backend: str
    work: list[tuple[int, int, int]]  # bytes, warm-up calls, and the most timed calls
    seconds: float  # about the most that a size's timed calls take
    back_to_back: bool
    pause: float
    call: str  # see Exchange
    other_groups: int


def unpackable_values(count: int) -> torch.Tensor:
    """Random bits with exponents from -100 to 100, so that each byte crosses the link."""
    torch.manual_seed(0)
    bits = torch.randint(27 << 23, 227 << 23, (PERIOD,), dtype=torch.int32)
    signs = 2 * torch.randint(2, (PERIOD,)) - 1
    return (bits.view(torch.float32) * signs).repeat(count // PERIOD + 1)[:count]


class Exchange:
    """A call with its buffers, the larger of which has about `size` bytes."""

    def __init__(self, call: str, size: int) -> None:
        rank, ranks = dist.get_rank(), dist.get_world_size()
        parts = 1 if call in ("all_reduce", "send") else ranks
        values = unpackable_values(max(size // 4 // parts, 1) * parts)
        own_part = values.view(parts, -1)[rank % parts]
        factors = torch.arange(1, ranks + 1)[:, None]  # a rank's input is a multiple of the values
        self.values = own_part if call == "all_gather" else values
        self.source = torch.empty_like(self.values)
        self.expected = {
            "all_reduce": lambda: values * factors.sum(),
            "send": lambda: values,
            "all_gather": lambda: values.view(ranks, -1) * factors,
            "reduce_scatter": lambda: own_part * factors.sum(),
            "all_to_all": lambda: own_part * factors,
        }[call]().flatten()
        source = self.source
        self.target = target = source if parts == 1 else torch.zeros_like(self.expected)
        self.run: Callable[[], object] = {
            "all_reduce": lambda: dist.all_reduce(source),
            "send": lambda: dist.recv(source, 0) if rank else dist.send(source, 1),
            "all_gather": lambda: dist.all_gather_single(target, source),
            "reduce_scatter": lambda: dist.reduce_scatter_single(target, source),
            "all_to_all": lambda: dist.all_to_all_single(target, source),
        }[call]


def time_calls(exchange: Exchange, meet: bool, count: int, options: Options) -> list[float]:
    """Each call's seconds: the slowest rank's if the ranks meet around it, or else their mean."""
    times = []
    for _ in range(count):
        torch.mul(exchange.values, dist.get_rank() + 1, out=exchange.source)
        if options.pause:
            time.sleep(options.pause)
        if meet:
            dist.barrier()
        start = time.perf_counter()
        exchange.run()
        times.append(time.perf_counter() - start)
        if meet:
            dist.barrier()
    totals = torch.tensor(times, dtype=torch.float64)
    if options.call == "send":  # a sender may return before its data has left
        dist.broadcast(totals, 1)
        return totals.tolist()
    if meet:
        dist.all_reduce(totals, dist.ReduceOp.MAX)
        return totals.tolist()
    dist.all_reduce(totals)
    return (totals / dist.get_world_size()).tolist()


def measure(size: int, warmup: int, most: int, options: Options) -> list[float]:
    exchange = Exchange(options.call, size)
    meet = size >= ALONE_BYTES and not options.back_to_back
    times = time_calls(exchange, meet, warmup, options) if warmup else []
    if times:
        most = min(most, max(2, round(options.seconds / (min(times) + options.pause))))
    if min(times, default=0) <= 2 * options.seconds:
        times = time_calls(exchange, meet, most, options)
    else:  # so slow that only the first call has start-up in it
        times = times[1:] or times
    if not exchange.target.allclose(exchange.expected, atol=0):
        sys.exit("the result is wrong")
    return times


def open_groups(count: int) -> list[smlclient.Group]:
    """Each has carried data, as a layer's group has after the first step."""
    client = smlclient.connect()
    data = client.empty(1 << 14)
    data[:] = 0
    groups = [client.join(name=f"layer {number}") for number in range(count)]
    for group in groups:
        group.allreduce(data)
    return groups


def tcp_algorithms() -> list[str]:
    """The congestion control of this process's connections to other hosts."""
    names = set()
    for descriptor in os.listdir("/proc/self/fd"):
        with (
            contextlib.suppress(OSError),
            socket.fromfd(int(descriptor), socket.AF_INET6, socket.SOCK_STREAM) as copy,
        ):
            name = copy.getsockopt(socket.IPPROTO_TCP, socket.TCP_CONGESTION, 16)
            if copy.getpeername()[0] != copy.getsockname()[0]:
                names.add(name.rstrip(b"\0").decode())
    return sorted(names)


def daemon_mib() -> float:
    """Of the daemons in this host's network namespace."""
    total = 0.0
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            is_here = (process / "ns/net").samefile("/proc/self/ns/net")
            if is_here and (process / "comm").read_text() == "smld\n":
                total += resident_mib(int(process.name))
    return total


def main(fields: dict[str, Any]) -> None:
    options = Options(**fields)
    torch.set_num_threads(1)  # as torchrun does
    others = open_groups(options.other_groups) if options.other_groups else []
    # The ranks meet in the store first, so that none counts the time that it waits for another.
    store, rank, ranks = next(rendezvous("env://"))
    store.set(f"ready {rank}", "")
    store.wait([f"ready {other}" for other in range(ranks)])
    start = time.perf_counter()
    dist.init_process_group(options.backend, store=store, rank=rank, world_size=ranks)
    dist.barrier()
    start_ms = (time.perf_counter() - start) * 1e3
    for size, warmup, most in options.work:
        times = measure(size, warmup, most, options)
        if rank == 0:
            record = {
                "bytes": size,
                "times_us": [seconds * 1e6 for seconds in times],
                "start_ms": start_ms,
                "daemon_mib": daemon_mib(),
                "tcp": tcp_algorithms(),
                "version": f"PyTorch {torch.__version__}",
            }
            print(json.dumps(record))
    for group in others:
        group.check()
    dist.barrier()
    dist.destroy_process_group()
