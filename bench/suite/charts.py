# SPDX-License-Identifier: Apache-2.0
"""The charts of docs/performance.md. Each is drawn only if all of its points were measured."""

from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

from .plan import EIGHT_CONTENDERS, SHAPED, SWEEP_CONTENDERS, SWEEP_SIZES, Contender
from .report import Samples, median, number_text, size_text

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
        for contender in SWEEP_CONTENDERS:
            values = [median(samples, (contender, size), metric) for size in SWEEP_SIZES]
            labels = [size_text(size) for size in SWEEP_SIZES]
            axes.plot(labels, values, label=contender.label, **_line_style(contender))
        axes.grid(axis="y", alpha=0.3)
    bandwidth.set(ylabel="GB/s (higher is better)", ylim=(0, None))
    time.set(ylabel="µs (lower is better)", yscale="log")
    time.yaxis.set_major_formatter("{x:,.0f}")
    time.legend(frameon=False, loc="upper left", bbox_to_anchor=(1, 1))
    return figure


def _eight_hosts(samples: Samples) -> Figure:
    figure = Figure(figsize=(9, 2.6), layout="constrained")
    figure.suptitle(f"All-reduce of {size_text(SHAPED)} over eight hosts, veth at 500 Mb/s")
    axes = figure.subplots()
    times = [median(samples, (each, SHAPED), "time_us") / 1e3 for each in EIGHT_CONTENDERS]
    bars = axes.barh(
        [contender.label for contender in EIGHT_CONTENDERS],
        times,
        color=[COLOURS[contender.program] for contender in EIGHT_CONTENDERS],
    )
    axes.bar_label(bars, [number_text(time) for time in times], padding=3)
    axes.set(xlabel="ms (lower is better)")
    axes.invert_yaxis()
    return figure


def draw(samples: Samples, directory: Path) -> None:
    charts = [
        ("two-hosts.svg", _two_hosts, SWEEP_CONTENDERS, SWEEP_SIZES),
        ("eight-hosts.svg", _eight_hosts, EIGHT_CONTENDERS, [SHAPED]),
    ]
    with matplotlib.rc_context(STYLE):
        for name, chart, contenders, sizes in charts:
            if all((contender, size) in samples for contender in contenders for size in sizes):
                chart(samples).savefig(directory / name, metadata={"Date": None})
