# SPDX-License-Identifier: Apache-2.0
"""Rows on packing and the int8 wire, with the gradients of distilgpt2 and ResNet-50."""

import functools
from dataclasses import replace

from sml_local import Spec

from .model import MIB, Contender, Row, Training, versus

# Slow enough that 8 hosts and the ranks' own work can share two CPUs.
RATE = "200mbit"
SLOWER_RATE = "100mbit"  # for the rows in which those CPUs still take a part of the time
SAMPLE_VALUES = 2 * MIB
MODELS = ("gpt", "conv")
FOUR = Spec(hosts=4, rate=RATE)
EIGHT = replace(FOUR, hosts=8)
PACKING_OFF = {"port.packing": False}
FAST_NIC = {"port.speed_mbps": None}  # the daemon sees 10 Gb/s, as a user's would on these links


def _sml(case: str, spec: Spec, training: Training) -> Contender:
    speed = f" at {spec.rate}" if spec.rate else ""
    label = f"sml, {spec.hosts} hosts{speed}, {training.task} of {training.data}{case}"
    return Contender(label, spec, "pytorch", training=training)


@functools.cache
def _gloo(hosts: int, mtu: int, task: str, data: str, rate: str | None) -> Contender:
    spec = Spec(hosts=hosts, rate=rate, mtu=mtu)
    label = f"Gloo, {hosts} hosts at {rate}, MTU {mtu}, {task} of {data}"
    return Contender(label, spec, "gloo", tcp="cubic", training=Training(task, data))


def _unpacked(ours: Contender) -> Contender:
    spec = replace(ours.spec, settings=PACKING_OFF)
    return replace(ours, label=f"{ours.label}, packing off", spec=spec)


def _sum(
    name: str, data: str, spec: Spec, target: float, case: str = "", wire: str = "exact"
) -> Row:
    """Gloo's time does not depend on the values, so one run serves all data of a type."""
    is_bf16 = data.endswith("bf16")
    gloo = _gloo(spec.hosts, spec.mtu, "sum", "gpt-bf16" if is_bf16 else "gpt-autocast", spec.rate)
    ours = _sml(case, spec, Training("sum", data, wire))
    return versus(f"pack-{name}", ours, gloo, SAMPLE_VALUES * (2 if is_bf16 else 4), target)


def _sums(model: str) -> list[Row]:
    autocast, aggregated = f"{model}-autocast", replace(EIGHT, aggregators=1)
    slower = replace(aggregated, rate=SLOWER_RATE)
    return [
        _sum(f"sum-4-{model}", autocast, FOUR, 1.8),
        _sum(f"sum-8-{model}", autocast, EIGHT, 1.8),
        _sum(f"sum-aggregator-{model}", autocast, aggregated, 2.5, ", aggregator"),
        _sum(f"sum-aggregator-slower-{model}", autocast, slower, 2.5, ", aggregator"),
        _sum(f"sum-bf16-{model}", f"{model}-bf16", FOUR, 1.25),
        _sum(f"sum-f32-{model}", f"{model}-f32", FOUR, 1.1),
        _sum(f"int8-sum-{model}", autocast, FOUR, 3.5, ", int8 wire", "int8"),
    ]


def _other_links() -> list[Row]:
    return [
        _sum(f"sum-{name}", "gpt-autocast", spec, 1.8, f", {case}")
        for name, case, spec in (
            ("4-fast-nic", "fast NIC", replace(FOUR, settings=FAST_NIC)),
            ("8-fast-nic", "fast NIC", replace(EIGHT, settings=FAST_NIC)),
            ("4-mtu1500", "MTU 1500", replace(FOUR, mtu=1500)),
            ("4-udp", "udp, MTU 1500", replace(FOUR, mtu=1500, link="udp", settings=FAST_NIC)),
        )
    ]


def _steps(name: str, ours: Contender, other: Contender, target: float | None = None) -> Row:
    return Row(f"pack-{name}", (ours, 0), (other, 0), "steps_per_s", target)


def _ddp(model: str) -> list[Row]:
    spec = replace(FOUR, rate=SLOWER_RATE)
    ours = _sml("", spec, Training("ddp", f"{model}-top", like_release=True))
    return [
        _steps(f"ddp-{model}", ours, _gloo(4, spec.mtu, "ddp", f"{model}-top", spec.rate), 1.6),
        Row(f"pack-ddp-{model}-weights", (ours, 0), metric="same_weights", at_least=100),
    ]


def _fsdp() -> list[Row]:
    ours = _sml("", FOUR, Training("fsdp", "gpt-top"))
    return [
        _steps("fsdp", ours, _gloo(4, FOUR.mtu, "fsdp", "gpt-top", RATE), 1.25),
        _steps("fsdp-off", ours, _unpacked(ours)),  # the part of that which packing gains
    ]


def _hook(hosts: int) -> list[Row]:
    spec = replace(FOUR, hosts=hosts)
    ours, plain = (_sml("", spec, Training(task, "conv-top")) for task in ("hook", "ddp"))
    return [
        _steps(f"hook-{hosts}", ours, plain),
        _steps(f"hook-{hosts}-gloo", ours, _gloo(hosts, spec.mtu, "ddp", "conv-top", RATE)),
    ]


def _useless(name: str, spec: Spec, distribution: str, size: int) -> Row:
    """Packing cannot gain here, and must not cost."""
    ours = Contender(f"sml, {name}", spec, arguments=("--distribution", distribution))
    cores = None if spec.rate else "same"
    return Row(f"pack-{name}", (ours, size), (_unpacked(ours), size), at_least=0.97, cores=cores)


def _fine_tuning() -> Row:
    ours, exact = (
        _sml(f", {wire} wire", Spec(hosts=4), Training("fine-tune", "gpt-top", wire))
        for wire in ("int8", "exact")
    )
    return Row("pack-loss-int8", (ours, 0), (exact, 0), "loss", at_least=0.99, at_most=1.01)


ROWS = [
    *(row for model in MODELS for row in _sums(model)),
    *_other_links(),
    *(row for model in MODELS for row in _ddp(model)),
    *_fsdp(),
    *_hook(3),
    *_hook(6),
    _useless("random", FOUR, "random", 4 * MIB),
    _useless("memif-autocast", Spec(pin=True), "autocast", 64 * MIB),
    _useless("memif-random", Spec(pin=True), "random", 64 * MIB),
    _fine_tuning(),
]
