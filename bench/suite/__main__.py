# SPDX-License-Identifier: Apache-2.0
"""Measures sml beside Gloo and Open MPI. Contenders take turns for several rounds, and each row
gives the median and the range over those. A missed target is reported, and is not an error."""

import argparse
import itertools
import json
import os
import platform
import re
import sys
import time
from pathlib import Path

from sml_local import ClusterError

from . import charts, plan, report
from .model import Contender, Point
from .runner import Runner

SIZES_CHART = "sizes"
QUICK_SHAPED_ROUNDS = 2  # the link decides these figures, so they vary little


def _parse_arguments() -> argparse.Namespace:
    names = [*(row.name for row in plan.ROWS), SIZES_CHART]
    parser = argparse.ArgumentParser(
        prog="make bench BENCH_ARGS=", description=__doc__, epilog=f"rows: {' '.join(names)}"
    )
    parser.add_argument("rows", nargs="*", help="names of rows, or their beginnings (all)")
    parser.add_argument("--rounds", type=int, default=3, help="(%(default)s)")
    parser.add_argument(
        "--quick",
        action="store_true",
        help=f"turns of half the length, and {QUICK_SHAPED_ROUNDS} rounds on shaped links",
    )
    parser.add_argument("--trial", action="store_true", help="one call of each, to try the set-up")
    parser.add_argument("--output", type=Path, help="the folder for the results (BUILD/bench)")
    parser.add_argument("--build", type=Path, required=True)
    parser.add_argument("--release", type=Path, required=True, help="a release's build folder")
    parser.add_argument("--torch-python", type=Path, required=True, help="has PyTorch, for Gloo")
    arguments = parser.parse_args()
    if arguments.rounds < 1:
        parser.error("--rounds must be at least 1")
    for prefix in arguments.rows:
        if not any(name.startswith(prefix) for name in names):
            parser.error(f"no row begins with {prefix!r}; the rows are: {' '.join(names)}")
    return arguments


def _describe_machine(peers: set[str]) -> str:
    model = re.search(r"^model name\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.M)
    cpus = f"{len(os.sched_getaffinity(0))} CPUs of {model[1] if model else platform.machine()}"
    tcp = Path("/proc/sys/net/ipv4/tcp_congestion_control").read_text().strip()
    return ", ".join([cpus, f"Linux {platform.release()} ({tcp} by default)", *sorted(peers)])


def _rounds_of(contender: Contender, rounds: int, quick: bool) -> int:
    fine_tunes = contender.training and contender.training.task == "fine-tune"
    if contender.program == "incast" or fine_tunes:  # every run is the same
        return 1
    return QUICK_SHAPED_ROUNDS if quick and contender.spec.rate else rounds


def _measure(runner: Runner, points: set[Point], rounds: int) -> report.Samples:
    """A contender that fails is left out, so that the others' figures are not lost with it."""
    samples: report.Samples = {}
    # Every other round runs backwards, so that neither of a pair always goes first.
    turns = ((n, each) for n in range(rounds) for each in plan.CONTENDERS[:: -1 if n % 2 else 1])
    for number, contender in turns:
        sizes = sorted(size for owner, size in points if owner is contender)
        if not sizes or number >= _rounds_of(contender, rounds, runner.quick):
            continue
        start = time.monotonic()
        try:
            turn = runner.run(contender, sizes)
        except ClusterError as error:
            print(f"{contender.label}: {error}", file=sys.stderr, flush=True)
            points = {point for point in points if point[0] is not contender}
            continue
        for size, sample in turn.items():
            samples.setdefault((contender, size), []).append(sample)
        times = "".join(
            f"; {report.size_text(size)} {report.number_text(sample['time_us'])} µs"
            for size, sample in turn.items()
            if "time_us" in sample
        )
        seconds = time.monotonic() - start
        print(f"[{number + 1}/{rounds}, {seconds:2.0f} s] {contender.label}{times}", flush=True)
    return {point: values for point, values in samples.items() if point in points}


def main() -> None:
    arguments = _parse_arguments()
    prefixes = tuple(arguments.rows or [""])
    rows = [row for row in plan.ROWS if row.name.startswith(prefixes)]
    points = {point for row in rows for point in row.points}
    if SIZES_CHART.startswith(prefixes):
        points.update(itertools.product(plan.CHART_CONTENDERS, plan.CHART_SIZES))
    output = arguments.output or arguments.build / "bench"
    output.mkdir(parents=True, exist_ok=True)

    runner = Runner(
        arguments.build.resolve(),
        arguments.release.resolve(),
        arguments.torch_python,
        arguments.trial,
        arguments.quick,
    )
    samples = _measure(runner, points, 1 if arguments.trial else arguments.rounds)
    measured = [row for row in rows if samples.keys() >= set(row.points)]
    outcomes = [report.Outcome(row, report.samples_for(row, samples)) for row in measured]
    for outcome in outcomes:
        if not outcome.rounds:
            print(f"{outcome.row.name}: no round had the CPUs placed as it needs")
    outcomes = [outcome for outcome in outcomes if outcome.rounds]
    machine = _describe_machine(runner.versions)
    results = report.as_json(outcomes, samples, machine)
    (output / "results.json").write_text(json.dumps(results, indent=1) + "\n")
    (output / "results.md").write_text(f"{machine}.\n\n{report.as_markdown(outcomes)}", "utf-8")
    print(f"\n{machine}\n\n{report.as_text(outcomes)}\n")
    charts.draw(samples, output)
    print(f"The table, the samples and the charts are in {output}/")
    if failed := sorted({contender.label for contender, _ in points - samples.keys()}):
        sys.exit(f"These failed, and their rows are missing: {'; '.join(failed)}")


if __name__ == "__main__":
    main()
