# SPDX-License-Identifier: Apache-2.0
"""Rows for racks behind thin uplinks, and for aggregators that are lost."""

from dataclasses import replace

from sml_local import Spec

from .model import MIB, Contender, Row, Training, versus

SIZE = 8 * MIB  # as the saved gradients are
NEAR = Spec(hosts=8, racks=2, rate="500mbit", uplink="100mbit")
FAR = replace(NEAR, uplink_delay=20)
PEER_TIMEOUT_MS = 5000  # the default


def _against_gloo(
    name: str, case: str, spec: Spec, target: float, training: Training | None = None
) -> Row:
    """Ranks are in rack order, so Gloo's ring crosses each uplink once."""
    ours = Contender(f"sml, {case}", spec, "pytorch", training=training)
    gloo = replace(ours, label=f"Gloo, {case}", program="gloo", tcp="cubic")
    return versus(name, ours, gloo, SIZE, target)


def _pause(how: str, limit_ms: float) -> Row:
    spec = Spec(hosts=4, aggregators=1, rate="100mbit")
    ours = Contender(f"sml, aggregator {how}", spec, arguments=("-n12",), beside=how)
    return Row(f"racks-aggregator-{how}", (ours, MIB), metric="longest_extra_ms", at_most=limit_ms)


_COUNTED = Contender(
    "sml, 2 racks of 4, packing off", replace(NEAR, settings={"port.packing": False})
)

ROWS = [
    Row("racks-uplink", (_COUNTED, SIZE), metric="uplink_per_byte", at_most=1.1),
    _against_gloo("racks-near", "2 racks of 4", NEAR, 1.5),
    _against_gloo(
        "racks-far",
        "2 racks of 4, 20 ms apart, autocast",
        FAR,
        2.2,
        Training("sum", "gpt-autocast"),
    ),
    _pause("killed", 1000),
    _pause("frozen", PEER_TIMEOUT_MS),
]
