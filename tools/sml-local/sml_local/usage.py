# SPDX-License-Identifier: Apache-2.0
"""What a daemon takes from the machine, as the kernel counts it."""

import os
import re
from pathlib import Path

CLIENT_HEAP = "memfd:sml-heap"


def cpu_seconds(pid: int) -> float:
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    user_ticks, system_ticks = map(int, fields[11:13])
    return (user_ticks + system_ticks) / os.sysconf("SC_CLK_TCK")


def resident_mib(pid: int) -> float:
    """Everything that is resident, but for the heaps that clients own."""
    maps = Path(f"/proc/{pid}/smaps").read_text(errors="replace")
    mappings = re.findall(r"^([0-9a-f]+-[^\n]*)\n.*?^Rss: +(\d+) kB", maps, re.M | re.S)
    return sum(int(kib) for header, kib in mappings if CLIENT_HEAP not in header) / 1024
