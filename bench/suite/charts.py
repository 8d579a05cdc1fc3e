# SPDX-License-Identifier: Apache-2.0
"""The charts of docs/performance.md. Each is drawn only if all of its points were measured."""

import itertools
import math
from pathlib import Path

import matplotlib
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure

from . import sweep
from .model import Contender
from .plan import CHART_CONTENDERS, CHART_SIZES
from .report import Outcome, Samples, median, size_text

# Okabe and Ito's colours, which colour-blind readers can tell apart.
COLOURS = {"sml": "#0072b2", "gloo": "#d55e00", "mpi": "#009e73"}
STYLE = {
    "svg.fonttype": "none",
    "svg.hashsalt": "sml",  # equal figures give equal files
    "axes.spines.top": False,
    "axes.spines.right": False,
    "font.size": 9,
}


def _line_style(contender: Contender) -> dict[str, str]:
    is_variant = bool(contender.arguments or contender.spec.settings)
    dashes = (("-", ":"), ("--", "-."))[contender.spec.uses_veth][is_variant]
    return {"color": COLOURS[contender.program], "linestyle": dashes, "marker": "."}


def _two_hosts(samples: Samples) -> Figure:
    figure = Figure(figsize=(11, 3.8), layout="constrained")
    figure.suptitle("All-reduce of f32 between two hosts")
    bandwidth, time = figure.subplots(1, 2)
    for axes, metric in ((bandwidth, "gb_per_s"), (time, "time_us")):
        for contender in CHART_CONTENDERS:
            values = [median(samples, (contender, size), metric) for size in CHART_SIZES]
            labels = [size_text(size) for size in CHART_SIZES]
            axes.plot(labels, values, label=contender.label, **_line_style(contender))
        axes.grid(axis="y", alpha=0.3)
    bandwidth.set(ylabel="GB/s (higher is better)", ylim=(0, None))
    time.set(ylabel="µs (lower is better)", yscale="log")
    time.yaxis.set_major_formatter("{x:,.0f}")
    time.legend(frameon=False, loc="upper left", bbox_to_anchor=(1, 1))
    return figure


def _heat_map(samples: Samples) -> Figure:
    figure = Figure(figsize=(12, 4.2), layout="constrained")
    figure.suptitle("sml's speed over Gloo's, from PyTorch (blue: sml is faster)")
    panels = figure.subplots(1, len(sweep.CALLS), sharey=True)
    for axes, call in zip(panels, sweep.CALLS, strict=True):
        grid = [[math.nan] * len(sweep.SIZES) for _ in sweep.SETTINGS]
        for y, setting in enumerate(sweep.SETTINGS):
            for size, row in sweep.CELLS[setting, call].items():
                x = sweep.SIZES.index(size)
                grid[y][x] = ratio = Outcome(row, samples).value
                text = f"{ratio:.{2 if ratio < 1 else 1 if ratio < 10 else 0}f}"
                colour = "black" if 1 / 3 < ratio < 3 else "white"
                axes.text(x + 0.5, y + 0.5, text, ha="center", va="center", color=colour)
        axes.pcolor(grid, cmap="RdBu", norm=LogNorm(1 / 6, 6))
        labels = [size_text(size).replace(" ", "\n") for size in sweep.SIZES]
        axes.set_xticks([x + 0.5 for x in range(len(labels))], labels)
        axes.set_title(call)
    panels[0].set_yticks([y + 0.5 for y in range(len(sweep.SETTINGS))], map(str, sweep.SETTINGS))
    panels[0].invert_yaxis()
    return figure


def draw(samples: Samples, directory: Path) -> None:
    charts = [
        ("two-hosts.svg", _two_hosts, itertools.product(CHART_CONTENDERS, CHART_SIZES)),
        ("sweep.svg", _heat_map, (point for row in sweep.ROWS for point in row.points)),
    ]
    with matplotlib.rc_context(STYLE):
        for name, chart, points in charts:
            if samples.keys() >= set(points):
                chart(samples).savefig(directory / name, metadata={"Date": None})
