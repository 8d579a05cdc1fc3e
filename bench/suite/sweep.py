# SPDX-License-Identifier: Apache-2.0
"""Each collective from PyTorch beside Gloo, on a sample of clusters and from 4 bytes up."""

from dataclasses import dataclass, replace

from sml_local import Spec

from .model import KIB, MIB, Contender, Row, versus

CALLS = ("all_reduce", "all_gather", "reduce_scatter", "all_to_all")
SIZES = (4, 16 * KIB, 256 * KIB, 4 * MIB, 64 * MIB)
MAX_SHAPED_SIZE = 4 * MIB
LEAST_RATIO = 0.95
SECONDS = 0.4
LINKS = {
    "unshaped": Spec(link="veth"),
    "200 Mb/s": Spec(rate="200mbit"),
    "100 Mb/s, 10 ms": Spec(rate="100mbit", delay=10),
}


@dataclass(frozen=True)
class Setting:
    link: str
    hosts: int
    ranks: int  # on each host
    mtu: int
    daemon: str

    def __str__(self) -> str:
        ranks = "1 rank" if self.ranks == 1 else f"{self.ranks} ranks"
        return f"{self.link}, {self.hosts} hosts of {ranks}, MTU {self.mtu}, {self.daemon}"


# Any two values of different fields occur together at least once.
SETTINGS = [
    Setting("unshaped", 2, 1, 1500, "private"),
    Setting("unshaped", 2, 4, 9000, "service"),
    Setting("unshaped", 4, 1, 9000, "private"),
    Setting("unshaped", 4, 4, 1500, "private"),
    Setting("unshaped", 8, 1, 1500, "service"),
    Setting("200 Mb/s", 2, 4, 1500, "private"),
    Setting("200 Mb/s", 4, 1, 1500, "service"),
    Setting("200 Mb/s", 8, 4, 9000, "service"),
    Setting("100 Mb/s, 10 ms", 2, 1, 9000, "service"),
    Setting("100 Mb/s, 10 ms", 4, 4, 9000, "private"),
    Setting("100 Mb/s, 10 ms", 8, 1, 1500, "private"),
]


def _cells(number: int, setting: Setting, call: str) -> dict[int, Row]:
    spec = replace(LINKS[setting.link], hosts=setting.hosts, ranks=setting.ranks, mtu=setting.mtu)
    case = f"{call}, {setting}"
    gloo = Contender(f"Gloo, {case}", spec, "gloo", tcp="cubic", call=call, seconds=SECONDS)
    private = setting.daemon == "private"
    ours = replace(gloo, label=f"sml, {case}", program="pytorch", private=private)
    return {
        size: versus(f"sweep-{number:02}-{call}-{size}", ours, gloo, size, LEAST_RATIO)
        for size in SIZES
        if size <= MAX_SHAPED_SIZE or not spec.rate
    }


# By setting and call, then by size.
CELLS = {
    (setting, call): _cells(number, setting, call)
    for number, setting in enumerate(SETTINGS, 1)
    for call in CALLS
}
ROWS = [row for cells in CELLS.values() for row in cells.values()]
