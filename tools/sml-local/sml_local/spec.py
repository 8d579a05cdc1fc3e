# SPDX-License-Identifier: Apache-2.0
"""What a cluster consists of, checked before anything starts."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

MAX_NODES = 250  # each takes the last byte of an address
MAX_RANKS_PER_HOST = 256
MAX_NICS = 16
MAX_LCORES = 64
MAX_LCORES_PER_NIC = 16
MAX_DELAY_MS = 10_000
MTU_RANGE = (576, 9600)
QUEUE_RANGE_KIB = (32, 1 << 20)
RATE_UNITS_MBPS = {"mbit": 1, "gbit": 1000}

Settings = Mapping[str, Any]  # smld's keys, dotted: {"port.mtu": 1500}


class ClusterError(Exception):
    """The cluster cannot be built or run as asked. The text is meant for the user."""


def parse_rate(text: str) -> int:
    """Turns a rate in tc's notation into Mb/s."""
    match = re.fullmatch(r"(\d+(?:\.\d+)?)([mg]bit)", text.lower())
    mbps = round(float(match[1]) * RATE_UNITS_MBPS[match[2]]) if match else 0
    if not 1 <= mbps <= 1_000_000:
        raise ClusterError(
            f"{text!r} is not a rate from 1mbit to 1000gbit; write it like 500mbit or 2.5gbit"
        )
    return mbps


def parse_delay(text: str) -> tuple[float, float]:
    """Turns MS or MS+JITTER into both, in milliseconds."""
    match = re.fullmatch(r"(\d+(?:\.\d+)?)(?:\+(\d+(?:\.\d+)?))?", text)
    if not match or float(match[1]) + float(match[2] or 0) > MAX_DELAY_MS:
        raise ClusterError(
            f"{text!r} is not a round trip of up to {MAX_DELAY_MS} milliseconds; "
            "write it like 50, or 50+5 with jitter"
        )
    return float(match[1]), float(match[2] or 0)


def _check_range(what: str, value: float, low: float, high: float) -> None:
    if not low <= value <= high:
        raise ClusterError(f"{what} must be from {low} to {high}, not {value}")


@dataclass(frozen=True, kw_only=True)
class Spec:
    """Sequences hold one value for each training host."""

    hosts: int = 2
    ranks: int | Sequence[int] = 1
    lcores: int | Sequence[int] = 1
    nics: int | Sequence[int] = 1  # each on a bridge of its own, and shaped by rate
    link: str | None = None  # "memif", "veth" or "udp"; None: memif where it is enough
    daemon: str = "service"  # "private": no daemon runs until the ranks start their own
    mtu: int = 9000
    rate: str | None = None  # "500mbit"
    queue_kib: int | None = None  # with rate: of the hub's port to each host; None: a deep one
    delay: str | float | None = None  # the added round trip in ms: 50, or "50+5" with jitter
    racks: int = 1  # consecutive hosts share a bridge; aggregators are dealt to them in turn
    uplink: str | None = None  # the rate of each rack's link to the others
    uplink_delay: str | float | None = None  # like delay, but only between racks
    loss: float = 0  # percent of the datagrams that each daemon receives
    aggregators: int = 0
    switchml: bool = False
    switch_arguments: Sequence[str] = ()  # appended to the software switch's command line
    pin: bool = False  # deal the allowed CPUs out to the lcores
    settings: Settings = field(default_factory=dict)  # for every daemon
    host_settings: Mapping[int, Settings] = field(default_factory=dict)  # aggregators follow hosts

    def __post_init__(self) -> None:
        _check_range("the number of hosts", self.hosts, 1, MAX_NODES)
        _check_range("the number of aggregators", self.aggregators, 0, MAX_NODES - self.hosts)
        _check_range("the MTU", self.mtu, *MTU_RANGE)
        _check_range("the loss in percent", self.loss, 0, 100)
        for ranks in self.host_ranks:
            _check_range("the ranks of a host", ranks, 1, MAX_RANKS_PER_HOST)
        for nics, lcores in zip(self.host_nics, self.host_lcores, strict=True):
            _check_range("the NICs of a host", nics, 1, MAX_NICS)
            most = min(nics * MAX_LCORES_PER_NIC, MAX_LCORES)
            _check_range("the lcores of a host", lcores, 1, most)
        if self.rate is not None:
            parse_rate(self.rate)
        if self.queue_kib is not None:
            _check_range("the queue in KiB", self.queue_kib, *QUEUE_RANGE_KIB)
            if self.rate is None:
                raise ClusterError("only a shaped link has a queue; give a rate too")
        if self.delay is not None:
            parse_delay(str(self.delay))
        self._check_racks()
        if self.link not in (None, "memif", "veth", "udp"):
            raise ClusterError(f"the link must be memif, veth or udp, not {self.link!r}")
        if self.link == "udp" and self.switchml:
            raise ClusterError(
                "a switch needs daemons that write their own frames; use --link veth"
            )
        if self.daemon not in ("service", "private"):
            raise ClusterError(f"the daemon must be service or private, not {self.daemon!r}")
        if self.is_private and (
            self.link not in (None, "udp") or self.aggregators or self.switchml
        ):
            raise ClusterError(
                "private daemons need --link udp, and no --aggregators or --switchml"
            )
        if self.link == "memif" and self._needs_veth:
            raise ClusterError(
                "memif is one unshaped cable between two hosts; use --link veth for more hosts, "
                "--nics, --racks, --rate, --delay, --aggregators or --switchml"
            )

    def _check_racks(self) -> None:
        _check_range("the number of racks", self.racks, 1, self.hosts)
        if self.uplink is not None:
            parse_rate(self.uplink)
        if self.uplink_delay is not None:
            parse_delay(str(self.uplink_delay))
        if self.racks == 1 and (self.uplink is not None or self.uplink_delay is not None):
            raise ClusterError("only racks have uplinks; give --racks 2 or more")
        if self.racks > 1 and self.has_rails:
            raise ClusterError("a rack has one bridge, so --racks does not go with --nics")

    def rack_of(self, index: int) -> int:
        """Aggregators follow the hosts."""
        if index < self.hosts:
            return index * self.racks // self.hosts
        return (index - self.hosts) % self.racks

    @property
    def _needs_veth(self) -> bool:
        shaped = self.rate is not None or self.delay is not None
        more_links = self.hosts > 2 or self.has_rails or self.racks > 1
        return more_links or self.aggregators > 0 or self.switchml or shaped

    @property
    def has_rails(self) -> bool:
        return max(self.host_nics) > 1

    @property
    def is_private(self) -> bool:
        return self.daemon == "private"

    @property
    def uses_veth(self) -> bool:
        return self.link in ("veth", "udp") or self._needs_veth or self.is_private

    @property
    def rate_mbps(self) -> int | None:
        return None if self.rate is None else parse_rate(self.rate)

    @property
    def delay_ms(self) -> tuple[float, float] | None:
        """The least round trip, and the most that jitter adds."""
        return None if self.delay is None else parse_delay(str(self.delay))

    @property
    def host_ranks(self) -> list[int]:
        return self._per_host("rank", self.ranks)

    @property
    def host_lcores(self) -> list[int]:
        return self._per_host("lcore", self.lcores)

    @property
    def host_nics(self) -> list[int]:
        return self._per_host("NIC", self.nics)

    def _per_host(self, what: str, counts: int | Sequence[int]) -> list[int]:
        if isinstance(counts, int):
            return [counts] * self.hosts
        if len(counts) != self.hosts:
            raise ClusterError(
                f"{len(counts)} {what} counts were given for {self.hosts} hosts; "
                "give one for all hosts or one for each"
            )
        return list(counts)
