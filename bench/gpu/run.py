# SPDX-License-Identifier: Apache-2.0
"""Measures an all-reduce between two hosts that share one GPU, on sml and on NCCL's sockets.

limits: of PCIe and memory. compare: sml's three paths on memif, and sockets on loopback with the
best settings of a search. link: the same on a shaped link. scaling: more ranks on each host.
"""

import argparse
import importlib.metadata
import json
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from sml_local import Cluster, Spec

PARTS = ("limits", "compare", "link", "scaling")
SIZE = 256 << 20
NATIVE_LCORES = (2, 4, 6)
COLLNET_LCORES = (3, 4)
SEARCH_CHANNELS = (2, 4, 8)
SEARCH_THREADS = (0, 1, 2)  # of each connection, with one socket each
SEARCH_BUFFER_MIB = (1, 16)  # tried on the fastest; NCCL's default is 4
SPARE_CORES = 1.5  # that NCCL may use beyond the lcores; sml's ranks take about 0.5

COMMON_ENV = {
    "CUDA_DEVICE_MAX_CONNECTIONS": "32",
    "NCCL_DEBUG": "WARN",
    "NCCL_RAS_ENABLE": "0",
    "NCCL_RUNTIME_CONNECT": "0",  # connecting later would wait for the other rank's kernel
    "OPENBLAS_NUM_THREADS": "1",
}

Result = dict[str, float]


@dataclass(frozen=True)
class Contender:
    name: str
    kind: str  # of worker.py's ranks
    lcores: int = 1
    ranks: int = 1  # of each host
    counter: str | None = None  # the daemon's count of the bytes, if it must carry them
    env: Mapping[str, str] = field(default_factory=dict, compare=False)
    autocast: bool = False  # whether the values have the zero bits of such gradients


def sockets(**settings: int) -> Contender:
    env = {f"NCCL_{name}": str(value) for name, value in settings.items()}
    text = " ".join(f"{name}={value}" for name, value in settings.items()) or "default"
    return Contender(f"NCCL's sockets, {text}", "nccl", env={"NCCL_NET": "Socket", **env})


def native(lcores: int, ranks: int = 1) -> Contender:
    return Contender(f"Native, {lcores} lcores", "native", lcores, ranks, "bytes")


def plugin(lcores: int, *, collnet: bool) -> Contender:
    name, counter = ("CollNet", "bytes") if collnet else ("Ring over the Net", "transfer_bytes")
    env = {} if collnet else {"NCCL_COLLNET_ENABLE": "0"}
    return Contender(f"{name}, {lcores} lcores", "nccl", lcores, 1, counter, env)


class Bench:
    def __init__(self, build: Path, nccl: Path, folder: Path, rounds: int):
        self._build, self._folder, self._rounds = build.resolve(), folder, rounds
        command = [str(build / "bin" / "smlctl"), "nccl-env", "--json"]
        self._plugin_env = json.loads(subprocess.check_output(command))
        for host in range(2):
            shutil.copy(nccl, folder / f"nccl{host}.so")
            shutil.copy(build / "lib" / "libnccl-net-sml.so", folder / f"plugin{host}.so")

    def measure(self, contender: Contender, rate: str | None = None) -> Result:
        """In a new process, with new daemons."""
        spec = Spec(lcores=contender.lcores, rate=rate, pin=True, settings={"lcores.shared": False})
        with Cluster(spec, self._build / "bin", start=contender.counter is not None) as cluster:
            places = [self._place(cluster, h) for h in range(2) for _ in range(contender.ranks)]
            task = {"kind": contender.kind, "bytes": SIZE, "places": places}
            task["autocast"] = contender.autocast
            command = [sys.executable, str(Path(__file__).with_name("worker.py")), json.dumps(task)]
            env = {**COMMON_ENV, "PYTHONPATH": str(self._build / "python")}
            env |= {**(self._plugin_env if contender.counter else {}), **contender.env}
            output = cluster.hosts[0].run(command, env=env).output
            if not (found := re.search(r"^RESULT (.*)", output, re.MULTILINE)):
                raise SystemExit(f"{contender.name} failed:\n{output}")
            if contender.counter and cluster.hosts[0].stats()["counters"][contender.counter] < SIZE:
                raise SystemExit(f"{contender.name} did not go through the daemons:\n{output}")
        return dict(json.loads(found[1]))

    def take_turns(
        self, contenders: Iterable[Contender], rate: str | None = None
    ) -> dict[Contender, list[Result]]:
        results: dict[Contender, list[Result]] = {contender: [] for contender in contenders}
        for _ in range(self._rounds):
            for contender, turns in results.items():
                turns.append(self.measure(contender, rate))
        return results

    def _place(self, cluster: Cluster, index: int) -> dict[str, Any]:
        host = cluster.hosts[index]
        return {
            "namespace_pid": host.attachment.namespace_pid,
            "nccl": str(self._folder / f"nccl{index}.so"),
            "env": {
                "NCCL_HOSTID": host.name,
                "NCCL_NET_PLUGIN": str(self._folder / f"plugin{index}.so"),
                "SML_SOCKET": str(host.socket),
            },
        }


def show(title: str, headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    print(f"\n{title}\n")
    for row in (headings, ["---"] * len(headings), *rows):
        cells = (f"{cell:.2f}" if isinstance(cell, float) else str(cell) for cell in row)
        print(f"| {' | '.join(cells)} |", flush=True)


def median(turns: list[Result], name: str) -> float:
    return statistics.median(turn[name] for turn in turns)


def spread(values: list[float]) -> str:
    return f"{statistics.median(values):.2f} ({min(values):.2f}-{max(values):.2f})"


def show_results(title: str, results: Mapping[Contender, list[Result]]) -> None:
    rows = [
        [
            contender.name,
            spread([turn["gb_per_s"] for turn in turns]),
            median(turns, "cores"),
            median(turns, "small_us"),
        ]
        for contender, turns in results.items()
    ]
    show(title, ["Path", f"{SIZE >> 20} MiB, GB/s (range)", "Busy cores", "4 bytes, µs"], rows)


def search_sockets(bench: Bench) -> dict[Contender, list[Result]]:
    def measure(settings: dict[str, int]) -> float:
        results[sockets(**settings)] = turns = [bench.measure(sockets(**settings))]
        return turns[0]["gb_per_s"]

    results: dict[Contender, list[Result]] = {}
    grid = [
        {"MIN_NCHANNELS": channels}
        | ({"SOCKET_NTHREADS": threads, "NSOCKS_PERTHREAD": 1} if threads else {})
        for channels in SEARCH_CHANNELS
        for threads in SEARCH_THREADS
    ]
    measure({"MAX_NCHANNELS": 1, "SOCKET_NTHREADS": 1, "NSOCKS_PERTHREAD": 1})
    fastest = max(grid, key=measure)
    for mib in SEARCH_BUFFER_MIB:
        measure(fastest | {"BUFFSIZE": mib << 20})
    show_results("The search for NCCL's settings", results)
    return results


def best_within(results: Mapping[Contender, list[Result]], cores: float) -> Contender:
    fitting = [c for c in results if c.counter is None and median(results[c], "cores") <= cores]
    return max(fitting, key=lambda contender: median(results[contender], "gb_per_s"))


def compare(bench: Bench, lcores: int) -> None:
    searched = search_sockets(bench)
    budgets = {native(count): 2 * count + SPARE_CORES for count in NATIVE_LCORES}
    rivals = [best_within(searched, cores) for cores in (*budgets.values(), float("inf"))]
    natives = [native(count) for count in sorted({*NATIVE_LCORES, *COLLNET_LCORES})]
    collnets = [plugin(count, collnet=True) for count in COLLNET_LCORES]
    ring = plugin(lcores, collnet=False)
    results = bench.take_turns([sockets(), *rivals, *natives, *collnets, ring])
    show_results("sml on memif, and sockets on loopback", results)
    pairs = [(c, best_within(results, cores)) for c, cores in budgets.items()]
    pairs += [(c, other) for c in collnets for other in (sockets(), native(c.lcores))]
    pairs.append((ring, sockets()))
    rows = []
    for ours, other in pairs:
        turns = zip(results[ours], results[other], strict=True)
        ratios = [a["gb_per_s"] / b["gb_per_s"] for a, b in turns]
        rows.append([ours.name, other.name, spread(ratios)])
    show("Speeds compared within each round", ["Path", "Against", "Ratio (range)"], rows)


def compare_on_link(bench: Bench, rate: str) -> None:
    tuned = sockets(MIN_NCHANNELS=4, SOCKET_NTHREADS=1, NSOCKS_PERTHREAD=1)
    ours = native(2), plugin(2, collnet=True), plugin(2, collnet=False)
    contenders = [replace(c, autocast=True) for c in (sockets(), tuned, *ours)]
    show_results(f"Autocast values on veth at {rate}", bench.take_turns(contenders, rate))


def measure_scaling(bench: Bench, lcores: int) -> None:
    rows = []
    for ranks in (1, 2, 4):
        kinds = (replace(native(lcores, ranks), kind=kind) for kind in ("native", "host"))
        rows.append([ranks, *(bench.measure(contender)["gb_per_s"] for contender in kinds)])
    headings = ["Ranks a host", "GPU memory", "sml_alloc memory"]
    show(f"The native path with {lcores} lcores, in GB/s of one rank's tensor", headings, rows)


def installed_nccl() -> Path:
    packages = importlib.metadata.distributions()
    files = (f for p in packages if "nccl" in p.name for f in p.files or ())
    for file in files:
        if file.name == "libnccl.so.2":
            return Path(file.locate())
    raise SystemExit("This Python has no NCCL; name its library with --nccl.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, default=Path("build"), help="the build folder")
    parser.add_argument("--nccl", type=Path, help="libnccl.so.2 (the one that pip installed)")
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS, help="parts to run")
    parser.add_argument("--lcores", type=int, default=4, help="for the ring and for scaling (4)")
    parser.add_argument("--rate", default="10gbit", help="of the shaped link (10gbit)")
    parser.add_argument("--rounds", type=int, default=3, help="turns of each path (3)")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(options.build, options.nccl or installed_nccl(), Path(folder), options.rounds)
        if "limits" in options.only:
            limits = bench.measure(Contender("The limits", "limits"))
            show("The machine's limits", ["Copy", "GB/s"], limits.items())
        if "compare" in options.only:
            compare(bench, options.lcores)
        if "scaling" in options.only:
            measure_scaling(bench, options.lcores)
        if "link" in options.only:
            compare_on_link(bench, options.rate)


if __name__ == "__main__":
    main()
