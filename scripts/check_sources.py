# SPDX-License-Identifier: Apache-2.0
"""check_sources.py FILE...: checks licence lines, and what each file includes.

Run it from the top of the tree. Include circles are sought in the whole tree, whatever the files.
"""

import os
import re
import subprocess
import sys
from collections.abc import Iterator
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise
from pathlib import Path

SEARCH_PATH = (".", "daemon", "libsmlclient/include")
DPDK = "<dpdk>"
PUBLIC_HEADER = "libsmlclient/include/sml.h"
TIME_HEADERS = ("ipc/clock.h", "ipc/units.h")
SETTINGS = "daemon/config/settings.h"
SWITCHML = "daemon/switchml/switchml.h"
SWITCHML_FORMAT = "daemon/switchml/wire.h"
FLOW_HEADERS = [f"daemon/flow/{name}.h" for name in ("transport", "transports", "eal", "compat")]

# The daemon's levels, from the bottom. Each names the folders of one level and all below it.
UTIL = ["ipc/call.h", "ipc/rings.h", "ipc/units.h", "daemon/util/*"]
PLAN = [*UTIL, "daemon/plan/*"]
LINK = [*PLAN, "daemon/proto/congestion/*", "daemon/proto/link/*"]
ENGINE = [*LINK, "daemon/reduce/*", "daemon/proto/engine/*"]
FLOW_CORE = [*LINK, *TIME_HEADERS, SETTINGS, DPDK, "daemon/flow/*"]
DATA_PATH = [*ENGINE, *FLOW_HEADERS, "ipc/*", SETTINGS, PUBLIC_HEADER]
PEERS = [*DATA_PATH, "daemon/control/self.h", "daemon/control/peer/*"]
SERVICES = [*PEERS, "daemon/lcore/*", "daemon/control/client/*", SWITCHML]
GROUPS = [*SERVICES, "daemon/control/rendezvous/*", "daemon/control/group/*"]

# What a file may include besides system headers and its own folder's. The first match applies.
# In a pattern, * stays within one folder and ** also crosses into subfolders.
LAYERS = {
    "ipc/*": [],
    "libsmlclient/**": ["libsmlclient/**", "ipc/*"],
    # The plugin holds a copy of the library, and reports errors and reads variables as it does.
    "nccl/*": [
        PUBLIC_HEADER,
        *(f"libsmlclient/{name}.h" for name in ("client", "environment", "failure", "number")),
    ],
    "daemon/util/*": ["ipc/*"],
    "daemon/plan/*": UTIL,
    "daemon/reduce/*": UTIL,
    "daemon/config/*": [*PLAN, "ipc/*", SWITCHML_FORMAT],
    "daemon/proto/congestion/*": PLAN,
    "daemon/proto/link/*": LINK,
    "daemon/proto/engine/*": ENGINE,
    # Only the table of transports knows their folders, and none of them knows another.
    "daemon/flow/transports.c": [*FLOW_CORE, "daemon/flow/*/*"],
    "daemon/flow/*": FLOW_CORE,
    "daemon/flow/*/*": [*FLOW_CORE, "daemon/flow/inet/*", "ipc/mapping.h"],
    "daemon/lcore/*": [*DATA_PATH, SWITCHML, DPDK],
    "daemon/control/peer/*": PEERS,
    "daemon/control/client/*": PEERS,
    "daemon/switchml/*": PEERS,
    "daemon/control/rendezvous/*": SERVICES,
    "daemon/control/group/*": SERVICES,
    "daemon/control/admin/*": GROUPS,
    "daemon/control/*": [*GROUPS, "daemon/control/admin/*", "daemon/config/config.h"],
    "daemon/*": [*SERVICES, "daemon/config/*", "daemon/control/*"],
    # The software switch is the other end of the daemon's SwitchML formats, and shares them.
    "tools/switchml/*": [
        PUBLIC_HEADER,
        SWITCHML_FORMAT,
        "daemon/switchml/rpc.h",
        "daemon/switchml/session.h",
        "daemon/util/util.h",
    ],
    # The importer needs the limits of SwitchML's switch.
    "tools/smlctl/switchml/*": ["tools/smlctl/**", SWITCHML_FORMAT],
    # smlctl speaks to the stats socket, for which the library has no call.
    "tools/smlctl/**": [
        "tools/smlctl/**",
        "daemon/util/card.h",
        PUBLIC_HEADER,
        *TIME_HEADERS,
        "ipc/messages.h",
        "ipc/socket.h",
    ],
    "tools/sml-delay/*": [PUBLIC_HEADER, *TIME_HEADERS],
    "tools/sml-perf/*": [PUBLIC_HEADER],
    "examples/*": [PUBLIC_HEADER],
    "packaging/*": [],
    "bench/programs/memif.c": [*TIME_HEADERS, DPDK],
    "bench/programs/pack.c": [*TIME_HEADERS, "daemon/reduce/*"],
    "bench/programs/*": [PUBLIC_HEADER, *TIME_HEADERS],
    "tests/**": ["**"],
}

# Messages and time reach these as arguments, which lets the simulator drive them.
WITHOUT_IO = (
    "daemon/proto/**",
    "daemon/plan/**",
    "daemon/reduce/**",
    "daemon/control/rendezvous/**",
    "daemon/control/group/**",
)
IO_OR_CLOCK = re.compile(
    r"""[<"] (event2/\w+ | event | fcntl | netdb | poll | time | unistd | ipc/(clock | socket)
              | sys/(epoll | eventfd | ioctl | mman | socket | time | timerfd)) \.h [>"]
        | \b (clock_now_ns | clock_gettime | gettimeofday | fopen | f?printf
              | (event | evtimer | evbuffer | bufferevent)_(new | add | del | free | write)) \(
    """,
    re.VERBOSE,
)


def matches(name: str, pattern: str) -> bool:
    expression = re.escape(pattern).replace(r"\*\*", ".*").replace(r"\*", "[^/]*")
    return re.fullmatch(expression, name) is not None


def includes(path: Path) -> Iterator[tuple[int, str]]:
    """The line and the name of each include of the project's files or DPDK's."""
    for number, line in enumerate(path.read_text().splitlines(), 1):
        match = re.match(r'\s*#\s*include\s*["<]([^">]+)[">]', line)
        if not match:
            continue
        candidates = (Path(folder, match[1]) for folder in (path.parent, *SEARCH_PATH))
        if found := next((candidate for candidate in candidates if candidate.is_file()), None):
            yield number, os.path.normpath(found)
        elif match[1].startswith("rte_"):
            yield number, DPDK


def layer_problems(path: Path) -> Iterator[str]:
    layer = next((pattern for pattern in LAYERS if matches(str(path), pattern)), None)
    if layer is None:
        yield f"{path}: its folder has no entry in LAYERS of scripts/check_sources.py"
        return
    for number, name in includes(path):
        if not any(matches(name, allowed) for allowed in [f"{path.parent}/*", *LAYERS[layer]]):
            yield f"{path}:{number}: {path.parent} may not include {name}"


def io_problems(path: Path) -> Iterator[str]:
    for number, line in enumerate(path.read_text().splitlines(), 1):
        if match := IO_OR_CLOCK.search(line):
            yield f"{path}:{number}: {path.parent} has no clock and no I/O, but this has {match[0]}"


def file_problems(path: Path) -> Iterator[str]:
    if not any("SPDX-License-Identifier:" in line for line in path.read_text().splitlines()[:2]):
        yield f"{path}:1: the SPDX line is missing"
    if path.suffix in (".c", ".h"):
        yield from layer_problems(path)
    if any(matches(str(path), pattern) for pattern in WITHOUT_IO):
        yield from io_problems(path)


def all_c_files() -> list[Path]:
    command = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", "*.[ch]"]
    names = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout
    return [Path(name) for name in names.split("\0") if Path(name).is_file()]


def circles(paths: list[Path]) -> Iterator[str]:
    """A module is a .c file and its header of the same name. No two circles share an include."""
    uses: dict[Path, dict[Path, str]] = {}
    for path in paths:
        module = path.with_suffix("")
        for number, name in includes(path):
            if (other := Path(name).with_suffix("")) != module:
                uses.setdefault(module, {})[other] = f"{path}:{number} includes {name}"
    while True:
        try:
            TopologicalSorter(uses).prepare()
            return
        except CycleError as error:
            circle = error.args[1][::-1]
        steps = [uses[module].pop(other) for module, other in pairwise(circle)]
        yield "\n    ".join([f"include circle: {' -> '.join(map(str, circle))}", *steps])


def main() -> None:
    found = [problem for name in sys.argv[1:] for problem in file_problems(Path(name))]
    sys.exit("\n".join([*found, *circles(all_c_files())]) or None)


if __name__ == "__main__":
    main()
