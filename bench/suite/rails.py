# SPDX-License-Identifier: Apache-2.0
"""Rows for hosts with several NICs, against the same hosts with one."""

from dataclasses import replace

from sml_local import Spec

from .model import MIB, Contender, Row, versus

SIZE = 8 * MIB
ONE_LINK = Spec(rate="100mbit", settings={"port.packing": False})


def _on(nics: int, link: str = "veth", hosts: int = 2) -> Contender:
    spec = replace(ONE_LINK, nics=nics, link=link, hosts=hosts)
    return Contender(f"sml, {hosts} hosts, {link}, {nics} of 100 Mb/s", spec)


def _cut(nics: int) -> Row:
    """Most of the calls come after the cut, so the median is that of the links that are left."""
    whole = _on(nics)
    cut = replace(whole, label=f"{whole.label}, one cut", beside="cut", arguments=("-n12",))
    return Row(f"rails-cut-{nics}", (cut, SIZE // 2), metric="longest_extra_ms", at_most=2000)


ROWS = [
    versus("rails-2", _on(2), one := _on(1), SIZE, 1.9),
    versus("rails-4", _on(4), one, SIZE, 3.6),
    versus("rails-4-udp", _on(4, "udp"), _on(1, "udp"), SIZE, 3.6),
    versus("rails-4-four-hosts", _on(4, hosts=4), _on(1, hosts=4), SIZE, 3.6),
    _cut(2),
    _cut(4),
]
