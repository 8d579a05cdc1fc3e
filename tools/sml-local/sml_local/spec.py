# SPDX-License-Identifier: Apache-2.0
"""What a cluster consists of, checked before anything starts."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

MAX_NODES = 250  # each takes the last byte of an address
MAX_RANKS_PER_HOST = 256
MAX_LCORES = 16
MTU_RANGE = (576, 9600)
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


def _check_range(what: str, value: float, low: float, high: float) -> None:
    if not low <= value <= high:
        raise ClusterError(f"{what} must be from {low} to {high}, not {value}")


@dataclass(frozen=True, kw_only=True)
class Spec:
    """Sequences hold one value for each training host."""

    hosts: int = 2
    ranks: int | Sequence[int] = 1
    lcores: int | Sequence[int] = 1
    link: str | None = None  # "memif" or "veth"; None: memif where it is enough
    mtu: int = 9000
    rate: str | None = None  # "500mbit"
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
        for lcores in self.host_lcores:
            _check_range("the lcores of a host", lcores, 1, MAX_LCORES)
        if self.rate is not None:
            parse_rate(self.rate)
        if self.link not in (None, "memif", "veth"):
            raise ClusterError(f"the link must be memif or veth, not {self.link!r}")
        if self.link == "memif" and self._needs_veth:
            raise ClusterError(
                "memif is one unshaped cable between two hosts; use --link veth for more hosts, "
                "--rate, --aggregators or --switchml"
            )

    @property
    def _needs_veth(self) -> bool:
        return self.hosts > 2 or self.aggregators > 0 or self.switchml or self.rate is not None

    @property
    def uses_veth(self) -> bool:
        return self.link == "veth" or self._needs_veth

    @property
    def rate_mbps(self) -> int | None:
        return None if self.rate is None else parse_rate(self.rate)

    @property
    def host_ranks(self) -> list[int]:
        return self._per_host("rank", self.ranks)

    @property
    def host_lcores(self) -> list[int]:
        return self._per_host("lcore", self.lcores)

    def _per_host(self, what: str, counts: int | Sequence[int]) -> list[int]:
        if isinstance(counts, int):
            return [counts] * self.hosts
        if len(counts) != self.hosts:
            raise ClusterError(
                f"{len(counts)} {what} counts were given for {self.hosts} hosts; "
                "give one for all hosts or one for each"
            )
        return list(counts)
