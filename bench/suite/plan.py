# SPDX-License-Identifier: Apache-2.0
"""What is measured."""

from dataclasses import replace

from sml_local import Spec

from . import networks, packing, racks, rails, sweep
from .model import KIB, MIB, Contender, Row, versus

MEMIF = Spec(pin=True)
VETH = replace(MEMIF, link="veth")
VETH_RINGS = replace(VETH, settings={"port.device": "net_af_packet0,iface=eth0,gso=0"})
ONE_HOST = Spec(hosts=1, ranks=2, lcores=2, pin=True)
EIGHT = Spec(hosts=8, rate="500mbit")
AGGREGATED = replace(EIGHT, aggregators=1)
BF16 = ("--wire", "bf16")

# In the order of their turns, so that those compared run close together in time.
CONTENDERS = [
    GLOO := Contender("Gloo, TCP on loopback", MEMIF, "gloo"),
    MPI := Contender("Open MPI, TCP on loopback", MEMIF, "mpi"),
    DRIVER := Contender("memif driver alone", MEMIF, "memif", ("9000",)),
    SML := Contender("sml, memif", MEMIF),
    RELEASED := replace(SML, label="the release, memif", released=True),
    SML_POLLED := Contender("sml, memif, stats polled", MEMIF, beside="polling"),
    SML_LATE := Contender("sml, memif, beside a late rank", MEMIF, beside="late"),
    SML_LOSS_LOW := Contender("sml, memif, 0.1% loss", replace(MEMIF, loss=0.1)),
    SML_LOSS_HIGH := Contender("sml, memif, 1% loss", replace(MEMIF, loss=1)),
    SML_MALLOC := Contender("sml, memif, malloc memory", MEMIF, arguments=("--memory", "malloc")),
    SML_1500 := Contender("sml, memif, MTU 1500", replace(MEMIF, mtu=1500)),
    DRIVER_1500 := Contender("memif driver alone, MTU 1500", MEMIF, "memif", ("1500",)),
    RELEASED_1500 := replace(SML_1500, label="the release, memif, MTU 1500", released=True),
    SML_BULK := Contender("sml, memif, beside a bulk transfer", MEMIF, beside="bulk"),
    GLOO_VETH := Contender("Gloo, TCP on veth", VETH, "gloo", tcp="cubic"),
    SML_VETH := Contender("sml, veth", VETH),
    RELEASED_VETH := replace(SML_VETH, label="the release, veth", released=True),
    SML_VETH_BF16 := Contender("sml, veth, bf16 wire", VETH, arguments=BF16),
    SML_RINGS := Contender("sml, veth, gso=0", VETH_RINGS),
    RELEASED_VETH_1500 := Contender(
        "the release, veth, MTU 1500", replace(VETH, mtu=1500), released=True
    ),
    SML_VETH_1500 := Contender("sml, veth, MTU 1500", replace(VETH, mtu=1500)),
    GLOO_VETH_1500 := Contender(
        "Gloo, TCP on veth, MTU 1500", replace(VETH, mtu=1500), "gloo", tcp="cubic"
    ),
    MPI_LOCAL := Contender("Open MPI, shared memory", ONE_HOST, "mpi"),
    SML_LOCAL := Contender("sml, one host, 2 lcores", ONE_HOST),
    SML_LOCAL_SINGLE := Contender("sml, one host, 1 lcore", replace(ONE_HOST, lcores=1)),
    GLOO_EIGHT := Contender("Gloo, 8 hosts", EIGHT, "gloo", tcp="cubic"),
    SML_EIGHT := Contender("sml, 8 hosts", EIGHT),
    SML_AGGREGATED := Contender("sml, aggregator", AGGREGATED),
    SML_AGGREGATED_BF16 := Contender("sml, aggregator, bf16 wire", AGGREGATED, arguments=BF16),
    SML_SPARSE := Contender("sml, aggregator, 95% zeros", AGGREGATED, arguments=("--zeros", "95")),
    IDLE := Contender("sml, memif, idle group", MEMIF, "idle"),
    IDLE_VETH := Contender("sml, veth, idle group", VETH, "idle"),
    *dict.fromkeys(
        contender
        for row in networks.ROWS + packing.ROWS + racks.ROWS + rails.ROWS + sweep.ROWS
        for contender, _ in row.points
    ),
]

LARGE = 64 * MIB
HUGE = 640 * MIB
SHAPED = 32 * MIB

ROWS = [
    versus("memif-64M-gloo", SML, GLOO, LARGE, 4.5),
    versus("memif-64M-gloo-veth", SML, GLOO_VETH, LARGE, 4.5),
    Row("memif-64M-near", (SML, LARGE), (GLOO_VETH, LARGE), at_least=4.5, cores="near"),
    Row("memif-64M-far", (SML, LARGE), (GLOO_VETH, LARGE), at_least=4.5, cores="far"),
    Row("memif-64M-driver", (SML, LARGE), (DRIVER, LARGE), cores="same"),
    Row("driver-near", (DRIVER, LARGE), (GLOO_VETH, LARGE), cores="near"),
    Row("driver-far", (DRIVER, LARGE), (GLOO_VETH, LARGE), cores="far"),
    versus("memif-64M-mpi", SML, MPI, LARGE, 3),
    versus("memif-64M-malloc", SML_MALLOC, GLOO, LARGE, None),
    versus("memif-1M-gloo", SML, GLOO, MIB, 4),
    versus("memif-4K-gloo", SML, GLOO, 4 * KIB, 10),
    versus("memif-4B-gloo", SML, GLOO, 4, 10),
    versus("memif-4B-mpi", SML, MPI, 4, None),
    versus("veth-64M", SML_VETH, GLOO_VETH, LARGE, 1.1),
    versus("veth-64M-bf16", SML_VETH_BF16, GLOO_VETH, LARGE, 1.8),
    versus("veth-64M-gso0", SML_RINGS, GLOO_VETH, LARGE, None),
    versus("veth-64M-mtu1500", SML_VETH_1500, GLOO_VETH_1500, LARGE, None),
    versus("local-64M", SML_LOCAL, MPI_LOCAL, LARGE, 3),
    versus("local-64M-1-lcore", SML_LOCAL_SINGLE, MPI_LOCAL, LARGE, None),
    versus("local-4B", SML_LOCAL_SINGLE, MPI_LOCAL, 4, None),
    versus("eight-hosts-only", SML_EIGHT, GLOO_EIGHT, SHAPED, 0.95),
    versus("eight-aggregator", SML_AGGREGATED, GLOO_EIGHT, SHAPED, 1.62),
    versus("eight-bf16", SML_AGGREGATED_BF16, GLOO_EIGHT, SHAPED, 3),
    versus("eight-sparse", SML_SPARSE, GLOO_EIGHT, SHAPED, 10),
    Row("eight-bytes-sent", (SML_AGGREGATED, SHAPED), metric="sent_per_byte", at_most=1.1),
    Row("loss-0.1", (SML_LOSS_LOW, LARGE), (SML, LARGE), at_least=0.95, cores="same"),
    Row("loss-1", (SML_LOSS_HIGH, LARGE), (SML, LARGE), at_least=0.85, cores="same"),
    Row("huge-bandwidth", (SML, HUGE), (SML, LARGE), at_least=0.9, cores="same"),
    Row("huge-memory", (SML, HUGE), (SML, LARGE), metric="daemon_mib", at_most=1.01),
    Row("beside-bulk", (SML_BULK, 4 * KIB), metric="p99_us", at_most=1000),
    Row("beside-late-rank", (SML_LATE, LARGE), (SML, LARGE), at_least=0.95, cores="same"),
    Row("beside-polling", (SML_POLLED, LARGE), (SML, LARGE), at_least=0.98, cores="same"),
    Row("idle-cpu-memif", (IDLE, 0), metric="cpu_percent", at_most=2),
    Row("idle-cpu-veth", (IDLE_VETH, 0), metric="cpu_percent", at_most=2),
    Row("idle-memory", (IDLE, 0), metric="daemon_mib", at_most=256),
    Row("cycles-mtu9000", (SML, LARGE), metric="cycles_per_packet"),
    Row("cycles-mtu1500", (SML_1500, LARGE), metric="cycles_per_packet", at_most=600),
    Row("cycles-driver-1500", (SML_1500, LARGE), (DRIVER_1500, LARGE)),
    Row("release-memif-64M", (SML, LARGE), (RELEASED, LARGE), at_least=0.95, cores="same"),
    Row("release-memif-4B", (SML, 4), (RELEASED, 4), at_least=0.95, cores="same"),
    Row(
        "release-memif-1500", (SML_1500, LARGE), (RELEASED_1500, LARGE), at_least=0.95, cores="same"
    ),
    Row("release-veth-64M", (SML_VETH, LARGE), (RELEASED_VETH, LARGE), at_least=0.95, cores="same"),
    Row("release-veth-4B", (SML_VETH, 4), (RELEASED_VETH, 4), at_least=0.95, cores="same"),
    Row(
        "release-veth-1500",
        (SML_VETH_1500, LARGE),
        (RELEASED_VETH_1500, LARGE),
        at_least=0.95,
        cores="same",
    ),
    *networks.ROWS,
    *packing.ROWS,
    *racks.ROWS,
    *rails.ROWS,
    *sweep.ROWS,
]

# The chart of bandwidth and latency by size, selected as "sizes".
CHART_SIZES = [4, 4 * KIB, 64 * KIB, MIB, 8 * MIB, LARGE]
CHART_CONTENDERS = [SML, SML_MALLOC, SML_VETH, SML_RINGS, MPI, GLOO, GLOO_VETH]
