# SPDX-License-Identifier: Apache-2.0
"""Gives one contender its turn: starts its cluster, and measures it at each size."""

import functools
import json
import os
import secrets
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import sml_local
from sml_local import Cluster, ClusterError, Job, launch_with_mpirun
from sml_local.cluster import Environment
from sml_local.forks import ForkServer
from sml_local.network import VethNetwork
from sml_local.usage import cpu_seconds, resident_mib

from .conditions import beside, prepare_network
from .jobs import PROGRAMS, job_variables, perf_command, records_of, wait_for_output
from .model import KIB, MIB, Contender, Sample
from .training import TrainingRunner

IDLE_SECONDS = 3
SETTLE_SECONDS = 0.01  # for the lcores to stop polling
# Of a size's timed calls from PyTorch. A cubic flow takes seconds to give way and to come back.
SECONDS, SHAPED_SECONDS, SHARED_SECONDS = 2, 4, 8


def _speed(size: int, time_us: float) -> Sample:
    return {"time_us": time_us, "gb_per_s": size / time_us / 1e3}


def _private_variables(cluster: Cluster, contender: Contender) -> Environment:
    """None of sml-local's settings: the daemons run as they do for a user of the wheel."""
    variables = {"SML_DAEMON": "private", "SML_SOCKET": None, "SML_RENDEZVOUS": None}
    if contender.sealed:
        key = cluster.directory / "key"
        key.touch(0o600)
        key.write_text(secrets.token_hex())
        variables |= {"SML_KEY_FILE": str(key), "SML_SEAL": "1"}
    return variables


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


def _uplink_bytes(cluster: Cluster) -> int:
    """Over the fullest one in one direction, as the kernel has counted them."""
    assert isinstance(cluster.network, VethNetwork)
    lines = Path(f"/proc/{cluster.network.hub.pid}/net/dev").read_text().splitlines()
    counters = [line.split(":")[1].split() for line in lines if line.strip().startswith("uplink")]
    return max(int(words[column]) for words in counters for column in (0, 8))


@dataclass
class Runner:
    build: Path
    release: Path
    torch_python: Path
    trial: bool  # one call of everything, which shows only that it runs
    quick: bool
    versions: set[str] = field(default_factory=set)  # of the peers that have run

    def run(self, contender: Contender, sizes: Sequence[int]) -> dict[int, Sample]:
        if contender.program == "incast":
            return {size: self._run_incast(contender, size) for size in sizes}
        if contender.training:
            return dict.fromkeys(sizes, self._training.run(contender))
        build = self.release if contender.released else self.build
        with Cluster(contender.spec, build / "bin", start=False) as cluster:
            prepare_network(cluster, contender)
            # A peer has the machine to itself.
            if contender.program in ("sml", "pytorch", "idle") and not contender.private:
                cluster.start()
            with beside(cluster, contender.beside):
                if contender.program == "idle":
                    return {0: self._run_idle(cluster)}
                if contender.program == "sml":
                    return {size: self._run_sml(cluster, contender, size) for size in sizes}
                if contender.program in ("pytorch", "gloo"):
                    return self._run_pytorch(cluster, contender, sizes)
                return self._run_peer(cluster, contender, sizes)

    @functools.cached_property
    def _pytorch(self) -> ForkServer:
        folders = [PROGRAMS, self.build / "python", Path(sml_local.__file__).parents[1]]
        variables = {"PYTHONPATH": os.pathsep.join(map(str, folders)), "OMP_NUM_THREADS": "1"}
        return ForkServer([self.torch_python], ["torch_rank"], variables)

    @functools.cached_property
    def _training(self) -> TrainingRunner:
        return TrainingRunner(
            self.build, self.release, self.torch_python, *self._shaped_repetitions, self.versions
        )

    @property
    def _shaped_repetitions(self) -> tuple[int, int]:
        return (0, 1) if self.trial else (1, 2 if self.quick else 3)

    def _watching_cores(self, launch: Callable[[], Job]) -> tuple[list[dict[str, Any]], Sample]:
        """A job's records, and how far apart the CPUs were before and after it."""
        probe = [self.build / "bench" / "cores"]
        trips_ns = [float(subprocess.check_output(probe))]
        records = records_of(launch())
        time.sleep(SETTLE_SECONDS)
        trips_ns.append(float(subprocess.check_output(probe)))
        return records, {"least_core_trip_ns": min(trips_ns), "most_core_trip_ns": max(trips_ns)}

    def _repetitions(self, contender: Contender, size: int) -> tuple[int, int]:
        """Warm-up and timed iterations: up to about a second's worth."""
        if contender.seconds and not self.trial:
            return 2 if size >= MIB else 5, sys.maxsize
        if self.trial or contender.spec.rate:
            return self._shaped_repetitions
        if size <= 4 * KIB:
            return 200, 2000
        volume = (1280 if contender.program in ("sml", "memif") else 512) * MIB
        timed = max(3, min(500, volume // size // (2 if self.quick else 1)))
        return max(1, timed // 5), timed

    def _run_peer(
        self, cluster: Cluster, contender: Contender, sizes: Sequence[int]
    ) -> dict[int, Sample]:
        work = [":".join(map(str, (size, *self._repetitions(contender, size)))) for size in sizes]
        program = self.build / "bench" / contender.program

        def launch() -> Job:
            if contender.program == "mpi":
                return launch_with_mpirun(cluster, [program, *work])
            folder = str(cluster.directory)  # DPDK keeps its files there too
            variables = {"MEMIF_SOCKET": f"{folder}/memif.sock", "RUNTIME_DIRECTORY": folder}
            return cluster.launch([program, *contender.arguments, *work], env=variables)

        records, cores = self._watching_cores(launch)
        self.versions.add(records[0]["version"])
        return {
            record["bytes"]: _speed(record["bytes"], statistics.median(record["times_us"])) | cores
            for record in records
        }

    def _run_pytorch(
        self, cluster: Cluster, contender: Contender, sizes: Sequence[int]
    ) -> dict[int, Sample]:
        spec, shared = contender.spec, contender.beside == "cubic"
        usual = SHARED_SECONDS if shared else SHAPED_SECONDS if spec.rate else SECONDS
        seconds = contender.seconds or usual
        # A barrier would drain a long or shared path, and leave the ranks half a round trip apart.
        back_to_back = shared or spec.delay is not None
        work = []
        for size in sizes:
            warmup, timed = self._repetitions(contender, size)
            work.append((size, warmup, sys.maxsize if back_to_back and not self.trial else timed))
        options = {
            "backend": "gloo" if contender.program == "gloo" else "sml",
            "work": work,
            "seconds": seconds / (2 if self.quick else 1),
            "back_to_back": back_to_back,
            "pause": contender.pause,
            "call": contender.call,
            "other_groups": contender.other_groups,
        }
        records, cores = self._watching_cores(
            lambda: self._pytorch.launch(
                cluster,
                "torch_rank:main",
                options,
                placement=[0, 1] if shared else None,
                env={
                    **job_variables(spec),
                    **(_private_variables(cluster, contender) if contender.private else {}),
                },
            )
        )
        self.versions.add(records[0]["version"])
        if contender.tcp and records[0]["tcp"] != [contender.tcp]:
            raise ClusterError(f"its connections used {records[0]['tcp']}, not {contender.tcp}")
        samples = {}
        for record in records:
            average = statistics.mean if back_to_back else statistics.median
            sample = _speed(record["bytes"], average(record["times_us"])) | cores
            sample |= {name: record[name] for name in ("start_ms", "daemon_mib")}
            if spec.rate_mbps:
                sample["link_percent"] = 100 * sample["gb_per_s"] * 8000 / spec.rate_mbps
            if contender.call == "send" and cluster.hosts[0].daemon:
                sent = [lcore["tx_packets"] for lcore in cluster.hosts[0].stats()["lcores"]]
                sample["least_lcore_percent"] = 100 * min(sent) / statistics.mean(sent)
            samples[record["bytes"]] = sample
        return samples

    def _run_sml(self, cluster: Cluster, contender: Contender, size: int) -> Sample:
        warmup, timed = self._repetitions(contender, size)
        before = _daemon_totals(cluster)
        command = perf_command(size, f"-w{warmup}", f"-n{timed}", *contender.arguments)
        if contender.spec.rate:  # whole numbers would flatter packing
            command.insert(1, "--distribution=random")
        variables = job_variables(contender.spec)
        [record], cores = self._watching_cores(lambda: cluster.launch(command, env=variables))
        used = [
            {name: total - old[name] for name, total in new.items()}
            for old, new in zip(before, _daemon_totals(cluster), strict=True)
        ]
        sample = {
            **_speed(size, record["time_us"]),
            "p99_us": record["p99_us"],
            "longest_extra_ms": (record["max_us"] - record["time_us"]) / 1e3,
            **cores,
            "daemon_mib": max(map(resident_mib, _daemon_pids(cluster))),
            "sent_per_byte": max(host["tx_bytes"] for host in used) / (warmup + timed) / size,
        }
        if contender.spec.racks > 1:
            sample["uplink_per_byte"] = _uplink_bytes(cluster) / (warmup + timed) / size
        if packets := sum(host["packets"] for host in used):
            sample["cycles_per_packet"] = sum(host["cycles"] for host in used) / packets
        return sample

    def _run_incast(self, contender: Contender, size: int) -> Sample:
        command = [str(self.build / "tests/test_networks"), *contender.arguments, str(size // MIB)]
        result = subprocess.run(command, capture_output=True, text=True, check=False)
        if result.returncode != 0:
            raise ClusterError(f"the simulation failed\n{result.stdout}{result.stderr}")
        return {"percent_of_ideal": json.loads(result.stdout)["percent_of_ideal"]}

    def _run_idle(self, cluster: Cluster) -> Sample:
        library = self.build / "lib" / "libsmlclient.so"
        wait_for_output(cluster.launch([sys.executable, PROGRAMS / "idle.py", library]), "idle")
        time.sleep(0.2)
        pids = _daemon_pids(cluster)
        before = [cpu_seconds(pid) for pid in pids]
        time.sleep(IDLE_SECONDS)
        busiest = max(cpu_seconds(pid) - old for pid, old in zip(pids, before, strict=True))
        return {
            "cpu_percent": 100 * busiest / IDLE_SECONDS,
            "daemon_mib": max(map(resident_mib, pids)),
        }
