# SPDX-License-Identifier: Apache-2.0
"""Rows on networks like those that users have. sml and Gloo run the same PyTorch program."""

from dataclasses import replace
from typing import Any

from sml_local import Spec

from .model import MIB, Contender, Row, versus

BUCKET = 25 * MIB  # DDP's
SLOW_SIZE = 8 * MIB
PAUSE_SECONDS = 0.2
SLOW = Spec(rate="100mbit", mtu=1500)
TARGETS_BY_MTU = {1500: 1.2, 9000: 1.8}


def _pair(case: str, spec: Spec, tcp: str, **fields: Any) -> tuple[Contender, Contender]:
    """sml, and Gloo with the congestion control that is named."""
    return (
        Contender(f"sml, {case}", spec, "pytorch", **fields),
        Contender(f"Gloo, {tcp}, {case}", spec, "gloo", tcp=tcp, **fields),
    )


def _with_a_fast_nic(row: Row) -> Row:
    """The daemon sees 10 Gb/s, as when the slow link lies farther along the path."""
    ours, size = row.subject
    spec = replace(ours.spec, settings={"port.speed_mbps": None})
    ours = replace(ours, label=f"{ours.label}, fast NIC", spec=spec)
    return replace(row, name=f"{row.name}-fast-nic", subject=(ours, size))


def _long_paths() -> list[Row]:
    rows = []
    for name, delay, pause in (
        ("delay-10", "10", 0),
        ("delay-50", "50", 0),
        ("delay-jitter-10", "10+2", 0),
        ("delay-jitter-50", "50+10", 0),
        ("delay-bursts-10", "10", PAUSE_SECONDS),
        ("delay-bursts-50", "50", PAUSE_SECONDS),
    ):
        case = f"{delay} ms" + (", with pauses" if pause else "")
        pair = _pair(case, replace(SLOW, delay=delay), "cubic", pause=pause)
        rows.append(versus(name, *pair, SLOW_SIZE, 0.95))
        if name == "delay-50":
            rows.append(_with_a_fast_nic(rows[-1]))
    ours, cubic = _pair("50 ms, 1% loss", replace(SLOW, delay=50), "cubic", link_loss=1)
    bbr = replace(cubic, label=cubic.label.replace("cubic", "bbr"), tcp="bbr")
    wide = _pair("500 Mb/s, 50 ms", Spec(rate="500mbit", mtu=9000, delay=50), "cubic")
    return [
        *rows,
        versus("delay-wide", *wide, BUCKET, 0.95),
        versus("lossy-cubic", ours, cubic, SLOW_SIZE // 2, 5),  # which takes Gloo long enough
        versus("lossy-bbr", ours, bbr, SLOW_SIZE, 0.95),
    ]


def _share(queue_kib: int) -> Row:
    spec = replace(SLOW, hosts=3, queue_kib=queue_kib)
    pair = _pair(f"beside cubic, {queue_kib} KiB queue", spec, "cubic", beside="cubic")
    ours, gloo = ((contender, SLOW_SIZE) for contender in pair)
    return Row(f"share-{queue_kib}K", ours, gloo, "link_percent", 35, 65, ratio=False)


def _unshaped(hosts: int, mtu: int) -> list[Row]:
    """The service on AF_PACKET, and private daemons on UDP sockets, against one run of Gloo."""
    case = f"{hosts} hosts, MTU {mtu}"
    service, gloo = _pair(case, Spec(hosts=hosts, link="veth", mtu=mtu), "cubic")
    udp = replace(service, label=f"sml, udp, {case}", private=True)
    bare = Contender(f"a bare UDP loop, {case}", gloo.spec, "udp", (str(mtu), "all_reduce"))
    rows = [versus(f"bare-{hosts}-{mtu}", bare, gloo, BUCKET, None)]
    if hosts > 2:
        rows.append(versus(f"hosts-{hosts}-{mtu}", service, gloo, BUCKET, TARGETS_BY_MTU[mtu]))
    if hosts == 4:
        spec = replace(service.spec, link="udp")
        on_udp = replace(service, label=f"sml, service on udp, {case}", spec=spec)
        rows.append(versus(f"sockets-{mtu}", on_udp, service, BUCKET, 0.95))
    if hosts < 8:
        sealed = replace(udp, label=f"sml, udp, sealed, {case}", sealed=True)
        rows += [
            versus(f"udp-{hosts}-{mtu}", udp, gloo, BUCKET, TARGETS_BY_MTU[mtu]),
            versus(f"sealed-{hosts}-{mtu}", sealed, gloo, BUCKET, 1),
        ]
    if (hosts, mtu) == (2, 1500):
        rows += [
            versus("udp-4B", udp, gloo, 4, 4),
            Row("private-start", (udp, 4), (gloo, 4), "start_ms", at_most=500, ratio=False),
            Row("private-memory", (udp, BUCKET), metric="daemon_mib", at_most=64),
        ]
    return rows


def _bare_all_to_all(hosts: int) -> Row:
    case = f"all-to-all, {hosts} hosts, MTU 1500"
    _, gloo = _pair(case, Spec(hosts=hosts, link="veth", mtu=1500), "cubic", call="all_to_all")
    bare = Contender(f"a bare UDP loop, {case}", gloo.spec, "udp", ("1500", "all_to_all"))
    return versus(f"bare-all-to-all-{hosts}", bare, gloo, BUCKET, None)


def _sends() -> list[Row]:
    ours, gloo = _pair("a send, 2 lcores", Spec(link="veth", lcores=2), "cubic", call="send")
    return [
        versus("send-speed", ours, gloo, BUCKET, None),
        Row("send-lcores", (ours, BUCKET), metric="least_lcore_percent", at_least=80),
    ]


def _many_groups() -> Row:
    alone = Contender("sml, 8 hosts, one group", Spec(hosts=8), "pytorch")
    crowded = replace(alone, label="sml, 8 hosts, one of 1,000 groups", other_groups=999)
    return versus("groups-1000", crowded, alone, BUCKET, 0.9)


def _incast(hosts: int, gbps: int, mtu: int, size: int) -> Row:
    label = f"simulated, {hosts} hosts at {gbps} Gb/s, MTU {mtu}, 30 KB queues"
    arguments = (str(hosts), str(1000 * gbps), str(mtu))
    subject = Contender(label, Spec(), "incast", arguments), size
    return Row(f"incast-{hosts}-{gbps}G", subject, metric="percent_of_ideal", at_least=90)


ROWS = [
    *_long_paths(),
    _share(64),
    middle := _share(256),
    _with_a_fast_nic(middle),
    _share(1024),
    *(row for hosts in (2, 4, 8) for mtu in TARGETS_BY_MTU for row in _unshaped(hosts, mtu)),
    *(_bare_all_to_all(hosts) for hosts in (2, 4, 8)),
    *_sends(),
    _many_groups(),
    _incast(16, 1, 1500, 8 * MIB),
    _incast(16, 100, 1500, BUCKET),
    _incast(64, 100, 1500, 8 * MIB),
    _incast(256, 100, 1500, BUCKET),  # takes 14 GiB and up to 12 minutes
]
