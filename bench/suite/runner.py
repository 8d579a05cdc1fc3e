# SPDX-License-Identifier: Apache-2.0
"""Gives one contender its turn: starts its cluster, and measures it at each size."""

import contextlib
import json
import signal
import statistics
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from sml_local import Cluster, ClusterError, Job, launch_with_mpirun
from sml_local.process import poll_until
from sml_local.usage import cpu_seconds, resident_mib

from .plan import KIB, MIB, Contender

PROGRAMS = Path(__file__).resolve().parents[1] / "programs"
TIMEOUT_SECONDS = 300
IDLE_SECONDS = 3
SETTLE_SECONDS = 0.01  # for the lcores to stop polling
POLLS_PER_SECOND = 10

Sample = dict[str, float]  # by metric


def _speed(size: int, time_us: float) -> Sample:
    return {"time_us": time_us, "gb_per_s": size / time_us / 1e3}


def _records(job: Job) -> list[dict[str, Any]]:
    lines = job.finish(TIMEOUT_SECONDS).outputs[0].splitlines()
    return [json.loads(line) for line in lines if line.startswith("{")]


def _wait_for_output(job: Job, text: str) -> None:
    poll_until(lambda: text in job.outputs[0] or any(job.statuses), TIMEOUT_SECONDS)
    if text not in job.outputs[0]:
        raise ClusterError(f"a job did not get going\n{job.report()}")


def _perf(size: int, *arguments: str) -> list[str]:
    return ["sml-perf", "--json", "--placement=in", f"-b{size}", f"-e{size}", *arguments]


@contextlib.contextmanager
def _polling(cluster: Cluster) -> Iterator[None]:
    done = threading.Event()

    def poll() -> None:
        while not done.wait(1 / POLLS_PER_SECOND):
            for host in cluster.hosts:
                host.stats()

    with ThreadPoolExecutor() as pool:
        poller = pool.submit(poll)
        try:
            yield
        finally:
            done.set()
        poller.result()


@contextlib.contextmanager
def _other_group(cluster: Cluster, *, late: bool) -> Iterator[None]:
    """Runs 64 MiB sums without pause, or waits in one for a rank that is stopped."""
    job = cluster.launch(_perf(64 * MIB, "-c0", "-w0", "-n1" if late else "-n4", "-N0"))
    _wait_for_output(job, "time_us")
    if late:
        job.ranks[-1].signal(signal.SIGSTOP)
        time.sleep(0.5)
    yield
    if any(status is not None for status in job.statuses):
        raise ClusterError(f"the other group ended early\n{job.report()}")
    job.close()


def _beside(cluster: Cluster, what: str | None) -> contextlib.AbstractContextManager[None]:
    if what is None:
        return contextlib.nullcontext()
    return _polling(cluster) if what == "polling" else _other_group(cluster, late=what == "late")


def _daemon_pids(cluster: Cluster) -> list[int]:
    return [host.daemon.pid for host in cluster.hosts if host.daemon]


def _daemon_totals(cluster: Cluster) -> list[Sample]:
    totals = []
    for status in (host.stats() for host in cluster.hosts):
        counters = status["counters"]
        totals.append(
            {
                "tx_bytes": counters["tx_bytes"],
                "packets": counters["tx_packets"] + counters["rx_packets"],
                "cycles": sum(lcore["busy_cycles"] for lcore in status["lcores"]),
            }
        )
    return totals


@dataclass
class Runner:
    build: Path
    torch_python: Path
    trial: bool  # one call of everything, which shows only that it runs
    versions: set[str] = field(default_factory=set)  # of the peers that have run

    def run(self, contender: Contender, sizes: Sequence[int]) -> dict[int, Sample]:
        is_peer = contender.program not in ("sml", "idle")  # a peer has the machine to itself
        with Cluster(contender.spec, self.build / "bin", start=not is_peer) as cluster:
            if is_peer:
                return self._run_peer(cluster, contender, sizes)
            if contender.program == "idle":
                return {0: self._run_idle(cluster)}
            with _beside(cluster, contender.beside):
                return {size: self._run_sml(cluster, contender, size) for size in sizes}

    def _watching_cores(self, launch: Callable[[], Job]) -> tuple[list[dict[str, Any]], Sample]:
        """A job's records, and how far apart the CPUs were before and after it."""
        probe = [self.build / "bench" / "cores"]
        trips_ns = [float(subprocess.check_output(probe))]
        records = _records(launch())
        time.sleep(SETTLE_SECONDS)
        trips_ns.append(float(subprocess.check_output(probe)))
        return records, {"least_core_trip_ns": min(trips_ns), "most_core_trip_ns": max(trips_ns)}

    def _repetitions(self, contender: Contender, size: int) -> tuple[int, int]:
        """Warm-up and timed iterations: up to about a second's worth."""
        if self.trial:
            return 0, 1
        if contender.spec.rate:
            return 1, 3
        if size <= 4 * KIB:
            return 200, 2000
        volume = (1280 if contender.program in ("sml", "memif") else 512) * MIB
        timed = max(3, min(500, volume // size))
        return max(1, timed // 5), timed

    def _run_peer(
        self, cluster: Cluster, contender: Contender, sizes: Sequence[int]
    ) -> dict[int, Sample]:
        work = [":".join(map(str, (size, *self._repetitions(contender, size)))) for size in sizes]
        program = self.build / "bench" / contender.program

        def launch() -> Job:
            if contender.program == "gloo":
                return cluster.launch([self.torch_python, PROGRAMS / "gloo.py", *work])
            if contender.program == "mpi":
                return launch_with_mpirun(cluster, [program, *work])
            folder = str(cluster.directory)  # DPDK keeps its files there too
            variables = {"MEMIF_SOCKET": f"{folder}/memif.sock", "RUNTIME_DIRECTORY": folder}
            return cluster.launch([program, *work], env=variables)

        records, cores = self._watching_cores(launch)
        self.versions.add(records[0]["version"])
        return {
            record["bytes"]: _speed(record["bytes"], statistics.median(record["times_us"])) | cores
            for record in records
        }

    def _run_sml(self, cluster: Cluster, contender: Contender, size: int) -> Sample:
        warmup, timed = self._repetitions(contender, size)
        before = _daemon_totals(cluster)
        command = _perf(size, f"-w{warmup}", f"-n{timed}", *contender.arguments)
        [record], cores = self._watching_cores(lambda: cluster.launch(command))
        used = [
            {name: total - old[name] for name, total in new.items()}
            for old, new in zip(before, _daemon_totals(cluster), strict=True)
        ]
        sample = {
            **_speed(size, record["time_us"]),
            "p99_us": record["p99_us"],
            **cores,
            "daemon_mib": max(map(resident_mib, _daemon_pids(cluster))),
            "sent_per_byte": max(host["tx_bytes"] for host in used) / (warmup + timed) / size,
        }
        if packets := sum(host["packets"] for host in used):
            sample["cycles_per_packet"] = sum(host["cycles"] for host in used) / packets
        return sample

    def _run_idle(self, cluster: Cluster) -> Sample:
        library = self.build / "lib" / "libsmlclient.so"
        _wait_for_output(cluster.launch([sys.executable, PROGRAMS / "idle.py", library]), "idle")
        time.sleep(0.2)
        pids = _daemon_pids(cluster)
        before = [cpu_seconds(pid) for pid in pids]
        time.sleep(IDLE_SECONDS)
        busiest = max(cpu_seconds(pid) - old for pid, old in zip(pids, before, strict=True))
        return {
            "cpu_percent": 100 * busiest / IDLE_SECONDS,
            "daemon_mib": max(map(resident_mib, pids)),
        }
