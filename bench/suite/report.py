# SPDX-License-Identifier: Apache-2.0
"""Turns the samples into a table against the targets, as text, Markdown and JSON."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from .model import KIB, MIB, Point, Row, Sample

FORMAT_VERSION = 1
NEAR_CORES_NS = 200  # a round trip is about 100 ns through a shared cache, and 400 without
HEADINGS = ("Row", "Case", "sml", "Compared with", "Result (range)", "Target", "Met")
UNITS = {
    "gb_per_s": "GB/s",
    "time_us": "µs",
    "p99_us": "µs at p99",
    "daemon_mib": "MiB",
    "sent_per_byte": "times the tensor sent",
    "cpu_percent": "% of a core",
    "cycles_per_packet": "cycles a packet",
    "link_percent": "% of the link",
    "least_lcore_percent": "% of an even share on the idlest lcore",
    "uplink_per_byte": "times the tensor over an uplink",
    "percent_of_ideal": "% of ideal",
    "start_ms": "ms",
    "longest_extra_ms": "ms more for the slowest call",
    "steps_per_s": "steps/s",
    "same_weights": "% of tensors as in the release",
    "loss": "loss",
}

Samples = dict[Point, list[Sample]]  # one for each round


def median(samples: Samples, point: Point, metric: str) -> float:
    return statistics.median(sample[metric] for sample in samples[point])


def size_text(size: int) -> str:
    if size >= MIB:
        return f"{size // MIB} MiB"
    return f"{size // KIB} KiB" if size >= KIB else f"{size} B"


def number_text(value: float) -> str:
    """Three significant digits, and never an exponent."""
    decimals = 2 - math.floor(math.log10(value)) if value > 0 else 0
    return f"{value:.{max(decimals, 0)}f}"


def _cores(sample: Sample) -> str | None:
    """None if they were moved during the measurement."""
    if sample["most_core_trip_ns"] < NEAR_CORES_NS:
        return "near"
    return "far" if sample["least_core_trip_ns"] >= NEAR_CORES_NS else None


def samples_for(row: Row, samples: Samples) -> Samples:
    """The rounds that count for a row, which may be none."""

    def counts(index: int) -> bool:
        if row.cores is None:
            return True
        wanted = _cores(samples[row.points[-1]][index]) if row.cores == "same" else row.cores
        return wanted is not None and _cores(samples[row.subject][index]) == wanted

    rounds = list(filter(counts, range(len(samples[row.subject]))))
    return {point: [samples[point][index] for index in rounds] for point in row.points}


@dataclass(frozen=True)
class Outcome:
    row: Row
    samples: Samples

    @property
    def rounds(self) -> list[float]:
        """Ratios are taken within a round, since a machine's speed drifts."""
        metric = self.row.metric
        ours = [sample[metric] for sample in self.samples[self.row.subject]]
        if self.row.baseline is None or not self.row.ratio:
            return ours
        theirs = self.samples[self.row.baseline]
        return [value / sample[metric] for value, sample in zip(ours, theirs, strict=True)]

    @property
    def value(self) -> float:
        return statistics.median(self.rounds)

    @property
    def met(self) -> bool | None:
        least, most = self.row.at_least, self.row.at_most
        if least is None and most is None:
            return None
        return (least or 0) <= self.value <= (math.inf if most is None else most)

    def cells(self) -> list[str]:
        row = self.row
        contender, size = row.subject
        times = "x" if row.is_ratio else ""
        compared = ""
        if row.baseline:
            other, other_size = row.baseline
            label = size_text(other_size) if other is contender else other.label
            compared = f"{label}: {self._figure(row.baseline)}"
        spread = f"{number_text(min(self.rounds))}-{number_text(max(self.rounds))}"
        limits = (("≥", row.at_least), ("≤", row.at_most))
        return [
            row.name,
            f"{contender.label}, {size_text(size)}" if size else contender.label,
            self._figure(row.subject),
            compared,
            f"{number_text(self.value)}{times} ({spread}, n={len(self.rounds)})",
            ", ".join(f"{sign} {limit:g}{times}" for sign, limit in limits if limit is not None),
            {True: "yes", False: "NO", None: ""}[self.met],
        ]

    def _figure(self, point: Point) -> str:
        small = self.row.metric == "gb_per_s" and point[1] < MIB
        metric = "time_us" if small else self.row.metric
        if metric == "gb_per_s" and point[0].spec.rate:
            return f"{number_text(8000 * median(self.samples, point, metric))} Mb/s"
        return f"{number_text(median(self.samples, point, metric))} {UNITS[metric]}"


def as_text(outcomes: Sequence[Outcome]) -> str:
    """Without the column that describes the case, to fit a terminal."""
    lines = [[cells[0], *cells[2:]] for cells in (HEADINGS, *(o.cells() for o in outcomes))]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)


def as_markdown(outcomes: Sequence[Outcome]) -> str:
    lines = [HEADINGS, ["---"] * len(HEADINGS), *(outcome.cells() for outcome in outcomes)]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def as_json(outcomes: Sequence[Outcome], samples: Samples, machine: str) -> dict[str, Any]:
    return {
        "version": FORMAT_VERSION,
        "machine": machine,
        "rows": [
            {
                "name": outcome.row.name,
                "metric": outcome.row.metric,
                "is_ratio": outcome.row.is_ratio,
                "value": outcome.value,
                "rounds": outcome.rounds,
                "at_least": outcome.row.at_least,
                "at_most": outcome.row.at_most,
                "met": outcome.met,
            }
            for outcome in outcomes
        ],
        "samples": [
            {"contender": contender.label, "bytes": size, "rounds": rounds}
            for (contender, size), rounds in samples.items()
        ],
    }
