# SPDX-License-Identifier: Apache-2.0
"""check_sources.py FILE...: checks licence lines, and that each folder includes only its layers."""

import os
import re
import sys
from collections.abc import Iterator
from fnmatch import fnmatch
from pathlib import Path

DPDK = "<dpdk>"
PUBLIC_HEADER = "libsmlclient/include/sml.h"
SWITCHML_FORMAT = "daemon/core/switchml_wire.h"
TIME_HEADERS = ("ipc/clock.h", "ipc/units.h")
SEARCH_PATH = (".", "daemon", "libsmlclient/include")

# What a file may include besides system headers and its own folder's. The first match applies.
LAYERS = {
    "ipc/*": [],
    "libsmlclient/*": ["ipc/*"],
    "daemon/core/*": ["ipc/*"],
    "daemon/reduce/*": ["ipc/call.h", "daemon/core/*"],
    "daemon/proto/*": [
        "ipc/call.h",
        "ipc/rings.h",
        "ipc/units.h",
        "daemon/core/*",
        "daemon/reduce/*",
    ],
    "daemon/flow/*": [*TIME_HEADERS, "daemon/core/*", DPDK],
    "daemon/lcore/*": ["ipc/*", "daemon/core/*", "daemon/proto/*", "daemon/flow/*", DPDK],
    "daemon/control/*": [PUBLIC_HEADER, "ipc/*", "daemon/core/*", "daemon/proto/wire.h"],
    "daemon/*": [PUBLIC_HEADER, "ipc/*"],
    # The software switch is the other end of the daemon's SwitchML formats, and shares them.
    "tools/switchml/*": [
        PUBLIC_HEADER,
        SWITCHML_FORMAT,
        "daemon/control/switchml_grpc.h",
        "daemon/control/switchml_rpc.h",
        "daemon/control/switchml_session.h",
        "daemon/core/util.h",
    ],
    # The importer needs the limits of SwitchML's switch.
    "tools/smlctl/switchml/*": ["tools/smlctl/*", SWITCHML_FORMAT],
    # smlctl speaks to the stats socket, for which the library has no call.
    "tools/smlctl/*": [PUBLIC_HEADER, *TIME_HEADERS, "ipc/messages.h", "ipc/socket.h"],
    "tools/sml-perf/*": [PUBLIC_HEADER],
    "examples/*": [PUBLIC_HEADER],
    "bench/programs/memif.c": [*TIME_HEADERS, "bench/*", DPDK],
    "bench/*": [PUBLIC_HEADER, *TIME_HEADERS],
    "tests/*": ["*"],
}
# Packets and time reach the protocol as arguments, which lets the simulator drive it.
PROTOCOL_FILES = "daemon/proto/*"
OUTSIDE_WORLD = re.compile(r"\b(clock_now_ns|clock_gettime)\(|[<\"](unistd|(sys|ipc)/socket)\.h")


def includes(path: Path) -> Iterator[tuple[int, str, bool]]:
    """Each include's line, its name, and whether it is the project's or DPDK's."""
    for number, line in enumerate(path.read_text().splitlines(), 1):
        match = re.match(r'\s*#\s*include\s*["<]([^">]+)[">]', line)
        if not match:
            continue
        candidates = (Path(folder, match[1]) for folder in (path.parent, *SEARCH_PATH))
        if found := next((candidate for candidate in candidates if candidate.is_file()), None):
            yield number, os.path.normpath(found), True
        elif match[1].startswith("rte_"):
            yield number, DPDK, True
        else:
            yield number, match[1], False


def layer_problems(path: Path) -> Iterator[str]:
    layer = next((pattern for pattern in LAYERS if fnmatch(str(path), pattern)), None)
    if layer is None:
        yield f"{path}: its folder has no entry in LAYERS of scripts/check_sources.py"
        return
    for number, name, layered in includes(path):
        allowed = not layered or any(fnmatch(name, other) for other in [layer, *LAYERS[layer]])
        if not allowed:
            yield f"{path}:{number}: {layer} may not include {name}"


def problems(path: Path) -> Iterator[str]:
    if not any("SPDX-License-Identifier:" in line for line in path.read_text().splitlines()[:2]):
        yield f"{path}:1: the SPDX line is missing"
    if path.suffix in (".c", ".h"):
        yield from layer_problems(path)
    if fnmatch(str(path), PROTOCOL_FILES) and (match := OUTSIDE_WORLD.search(path.read_text())):
        yield f"{path}: the protocol has no clock and does no I/O, but this has {match[0]}"


def main() -> None:
    found = [problem for name in sys.argv[1:] for problem in problems(Path(name))]
    sys.exit("\n".join(found) or None)


if __name__ == "__main__":
    main()
