# SPDX-License-Identifier: Apache-2.0
"""Measures sml on one GPU that every rank shares, between two daemons over memif.

allreduce and train: beside NCCL and Gloo over TCP on loopback, taking turns. scaling: sml alone.
"""

import argparse
import contextlib
import json
import os
import socket
import statistics
import sys
import time
from collections.abc import Iterable, Iterator, Sequence
from multiprocessing.connection import Connection, wait
from pathlib import Path
from typing import Any, NamedTuple

from sml_local import Cluster, Spec

PARTS = ("allreduce", "train", "scaling")
RANKS = 2
SIZE = 256 << 20
CALLS = STEPS = 8  # in a round
ANSWER_SECONDS = 120
# NCCL_SOCKET_NTHREADS and NCCL_NSOCKS_PERTHREAD
NCCL_TUNINGS = ((2, 2), (4, 2), (8, 1))
TIMING_HEADINGS = ("ms", "Time over sml's (range)", "Busy cores")


class Turn(NamedTuple):
    seconds: float  # the median call, on its slowest rank
    cores: float
    losses: list[float]


class Contender:
    """A job whose ranks stay up, and idle between turns."""

    def __init__(self, cluster: Cluster, name: str, backend: str, env: dict[str, str]):
        self.name = name
        self._ranks: dict[int, Connection] = {}
        address = str(cluster.directory / name)
        self._listener = socket.create_server(address, family=socket.AF_UNIX)
        worker = Path(__file__).with_name("worker.py")
        self._job = cluster.launch([sys.executable, worker, backend, address], env=env)

    def ask(self, *task: object) -> list[Any]:
        """Each rank's answer."""
        while len(self._ranks) < RANKS:
            self._await(self._listener)
            rank = Connection(self._listener.accept()[0].detach())
            self._ranks[rank.recv()] = rank
        ranks = [self._ranks[index] for index in range(RANKS)]
        for rank in ranks:
            rank.send(task)
        try:
            for rank in ranks:
                self._await(rank)
            return [rank.recv() for rank in ranks]
        except EOFError:
            raise self._failure() from None

    def close(self) -> None:
        self._job.close()
        self._listener.close()

    def _await(self, source: socket.socket | Connection) -> None:
        deadline = time.monotonic() + ANSWER_SECONDS
        while not wait([source], 1):
            if time.monotonic() > deadline or self._job.statuses != [None] * RANKS:
                raise self._failure()

    def _failure(self) -> SystemExit:
        return SystemExit(f"{self.name} gave no answer\n{self._job.report()}")


def busy_core_seconds() -> float:
    """Of the whole machine, so that the kernel's share of TCP counts."""
    user, nice, system, _, _, irq, softirq = map(int, Path("/proc/stat").read_text().split()[1:8])
    return (user + nice + system + irq + softirq) / os.sysconf("SC_CLK_TCK")


def show(title: str, headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    print(f"\n{title}\n")
    for row in (headings, ["---"] * len(headings), *rows):
        cells = (f"{cell:.2f}" if isinstance(cell, float) else str(cell) for cell in row)
        print(f"| {' | '.join(cells)} |", flush=True)


def start_cluster(build: Path, lcores: int, ranks: int = 1) -> Cluster:
    spec = Spec(hosts=2, ranks=ranks, lcores=lcores, pin=True, settings={"lcores.shared": False})
    return Cluster(spec, build / "bin")


@contextlib.contextmanager
def start_contenders(build: Path, lcores: int) -> Iterator[list[Contender]]:
    common = {
        "PYTHONPATH": str((build / "python").resolve()),
        "OMP_NUM_THREADS": "1",
        "CUBLAS_WORKSPACE_CONFIG": ":4096:8",
        "NCCL_NET": "Socket",
    }
    entries = [("sml", "sml", common), ("Gloo", "gloo", common), ("NCCL", "nccl", common)]
    for threads, sockets in NCCL_TUNINGS:
        tuning = {"NCCL_SOCKET_NTHREADS": str(threads), "NCCL_NSOCKS_PERTHREAD": str(sockets)}
        entries.append((f"NCCL {threads}x{sockets}", "nccl", common | tuning))
    with start_cluster(build, lcores) as cluster, contextlib.ExitStack() as stack:
        yield [stack.enter_context(contextlib.closing(Contender(cluster, *e))) for e in entries]


def take_turns(contenders: list[Contender], rounds: int, *task: object) -> dict[str, list[Turn]]:
    """The first round warms up."""
    turns: dict[str, list[Turn]] = {contender.name: [] for contender in contenders}
    for _ in range(1 + rounds):
        for contender in contenders:
            start, busy = time.perf_counter(), busy_core_seconds()
            answers = contender.ask(*task)
            cores = (busy_core_seconds() - busy) / (time.perf_counter() - start)
            seconds = [max(times) for times in zip(*(times for times, _ in answers), strict=True)]
            turns[contender.name].append(Turn(statistics.median(seconds), cores, answers[0][1]))
    return turns


def timing_cells(turns: list[Turn], ours: list[Turn]) -> list[object]:
    """Ratios are taken within a round."""
    ratios = [turn.seconds / own.seconds for turn, own in zip(turns[1:], ours[1:], strict=True)]
    return [
        1e3 * statistics.median(turn.seconds for turn in turns[1:]),
        f"{statistics.median(ratios):.2f} ({min(ratios):.2f}-{max(ratios):.2f})",
        statistics.median(turn.cores for turn in turns[1:]),
    ]


def compare_all_reduce(contenders: list[Contender], rounds: int) -> None:
    results = take_turns(contenders, rounds, "all_reduce", SIZE, CALLS)
    rows = []
    for name, turns in results.items():
        bandwidth = SIZE / statistics.median(turn.seconds for turn in turns[1:]) / 1e9
        rows.append([name, bandwidth, *timing_cells(turns, results["sml"])])
    show(f"All-reduce of {SIZE >> 20} MiB of f32", ["Backend", "GB/s", *TIMING_HEADINGS], rows)


def compare_training(contenders: list[Contender], rounds: int) -> None:
    results = take_turns(contenders, rounds, "train", STEPS)
    losses = {
        name: [loss for turn in turns for loss in turn.losses] for name, turns in results.items()
    }
    rows = []
    for name, turns in results.items():
        gap = max(abs(a - b) for a, b in zip(losses[name], losses["NCCL"], strict=True))
        curve = f"{losses[name][0]:.4f} to {losses[name][-1]:.4f}"
        rows.append([name, *timing_cells(turns, results["sml"]), curve, f"{gap:g}"])
    headings = ["Backend", *TIMING_HEADINGS, "Loss", "Largest gap to NCCL's loss"]
    show(f"DDP step of GPT-2 small, over {len(losses['sml'])} steps", headings, rows)


def measure_scaling(build: Path, lcores: int, ranks: int) -> list[object]:
    perf = ["sml-perf", "-b", str(SIZE), "-e", str(SIZE), "-n", "8", "-w", "2", "--json"]
    row: list[object] = [lcores, ranks]
    with start_cluster(build, lcores, ranks) as cluster:
        for device in ("cuda", "cpu"):
            output = cluster.run([*perf, "--placement", "in", "--device", device]).outputs[0]
            row.append(SIZE / json.loads(output)["time_us"] / 1e3)
    return row


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, default=Path("build"), help="the build folder")
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS, help="parts to run")
    parser.add_argument("--lcores", type=int, default=4, help="of each daemon, unless scaled (4)")
    parser.add_argument("--rounds", type=int, default=3, help="turns of each backend (3)")
    options = parser.parse_args()
    if {"allreduce", "train"} & set(options.only):
        with start_contenders(options.build, options.lcores) as contenders:
            if "allreduce" in options.only:
                compare_all_reduce(contenders, options.rounds)
            if "train" in options.only:
                compare_training(contenders, options.rounds)
    if "scaling" in options.only:
        shapes = [*((n, 1) for n in range(1, 7)), *((options.lcores, n) for n in range(2, 5))]
        show(
            f"All-reduce of {SIZE >> 20} MiB of f32, in GB/s",
            ["Lcores a daemon", "Ranks a daemon", "GPU memory", "sml_alloc memory"],
            [measure_scaling(options.build, *shape) for shape in shapes],
        )


if __name__ == "__main__":
    main()
