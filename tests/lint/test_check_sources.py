# SPDX-License-Identifier: Apache-2.0
"""Each rule of scripts/check_sources.py passes one small tree and fails another."""

import subprocess
import sys
from pathlib import Path

import pytest

CHECKER = Path(__file__).resolve().parents[2] / "scripts/check_sources.py"
LICENCE = "/* SPDX-License-Identifier: Apache-2.0 */\n"


@pytest.fixture
def check(tmp_path):
    """Writes a tree, checks the named files in it, and returns the complaints."""

    def run(files, *named, first_line=LICENCE):
        subprocess.run(["git", "init", "--quiet", tmp_path], check=True)
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(first_line + text)
        command = [sys.executable, CHECKER, *named]
        result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
        assert (result.returncode != 0) == bool(result.stderr)
        return result.stderr

    return run


def test_a_circle_is_printed_though_none_of_its_files_is_named(check):
    files = {
        "ipc/a.c": '#include "a.h"\n#include "b.h"',
        "ipc/a.h": "",
        "ipc/b.h": '#include "ipc/c.h"',
        "ipc/c.c": '#include "c.h"',
        "ipc/c.h": "",
        "ipc/other.c": "",
    }
    assert check(files, "ipc/other.c") == ""
    heading, *steps = check({"ipc/c.c": '#include "a.h"'}, "ipc/other.c").splitlines()
    assert heading == "include circle: ipc/a -> ipc/b -> ipc/c -> ipc/a"
    assert [step.strip() for step in steps] == [
        "ipc/a.c:3 includes ipc/b.h",
        "ipc/b.h:2 includes ipc/c.h",
        "ipc/c.c:2 includes ipc/a.h",
    ]


def test_separate_circles_are_all_printed(check):
    files = {f"ipc/{name}.h": f'#include "{other}.h"' for name, other in ("ab", "ba", "cd", "dc")}
    assert check(files).count("include circle") == 2


@pytest.mark.parametrize(
    ("source", "allowed", "refused"),
    [
        ("util/a.c", "util/b.h", "plan/b.h"),
        ("plan/a.c", "util/b.h", "proto/link/b.h"),
        ("reduce/a.c", "util/b.h", "plan/b.h"),
        ("config/a.c", "switchml/wire.h", "switchml/switchml.h"),
        ("proto/congestion/a.c", "plan/b.h", "proto/link/b.h"),
        ("proto/link/a.c", "proto/congestion/b.h", "proto/engine/b.h"),
        ("proto/engine/a.c", "proto/link/b.h", "flow/transport.h"),
        ("flow/eal.c", "flow/transport.h", "flow/ethdev/b.h"),
        ("flow/transports.c", "flow/new/b.h", "lcore/b.h"),
        ("flow/inet/a.c", "flow/transport.h", "flow/packet/b.h"),
        ("flow/packet/a.c", "flow/inet/b.h", "flow/ethdev/b.h"),
        ("flow/new/a.c", "flow/new/b.h", "flow/packet/b.h"),
        ("lcore/a.c", "flow/compat.h", "flow/pool.h"),
        ("lcore/a.c", "proto/engine/b.h", "control/peer/b.h"),
        ("switchml/a.c", "control/peer/b.h", "control/group/b.h"),
        ("control/peer/a.c", "flow/transport.h", "control/client/b.h"),
        ("control/client/a.c", "config/settings.h", "control/group/b.h"),
        ("control/rendezvous/a.c", "switchml/switchml.h", "switchml/wire.h"),
        ("control/group/a.c", "control/peer/b.h", "control/admin/b.h"),
        ("control/admin/a.c", "control/group/b.h", "control/run.h"),
        ("control/run.c", "control/admin/b.h", "flow/inet/b.h"),
        ("main.c", "flow/transports.h", "flow/ethdev/b.h"),
    ],
)
def test_includes_point_one_way(check, source, allowed, refused):
    source, allowed, refused = (Path("daemon", name) for name in (source, allowed, refused))
    files = {source: f'#include "{allowed}"\n#include "{refused}"', allowed: "", refused: ""}
    assert check(files, source) == f"{source}:3: {source.parent} may not include {refused}\n"


def test_dpdk_stays_in_the_data_path(check):
    files = dict.fromkeys(["daemon/lcore/a.c", "daemon/control/run.c"], "#include <rte_mbuf.h>")
    assert check(files, *files) == "daemon/control/run.c:2: daemon/control may not include <dpdk>\n"


@pytest.mark.parametrize(
    ("folder", "text"),
    [
        ("proto/link", "now = clock_now_ns();"),
        ("plan", "#include <unistd.h>"),
        ("reduce", "#include <time.h>"),
        ("control/rendezvous", "#include <event2/event.h>"),
        ("control/group", "evtimer_add(timer, &delay);"),
    ],
)
def test_state_machines_have_no_clock_and_no_io(check, folder, text):
    files = dict.fromkeys([f"daemon/{folder}/a.c", "daemon/control/peer/a.c"], text)
    (complaint,) = check(files, *files).splitlines()
    assert complaint.startswith(f"daemon/{folder}/a.c:2: daemon/{folder} has no clock and no I/O")


def test_a_new_folder_needs_a_layer(check):
    assert "no entry in LAYERS" in check({"daemon/new/a.c": ""}, "daemon/new/a.c")


def test_a_file_needs_a_licence(check):
    assert "SPDX line is missing" in check({"ipc/a.c": ""}, "ipc/a.c", first_line="")
