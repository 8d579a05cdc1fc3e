# SPDX-License-Identifier: Apache-2.0
"""Makes NCCL take each daemon for a host, and shows what went through it."""

import contextlib
import ctypes
import json
import os
import pickle
import subprocess

from harness import BIN
from harness.nccl import PLUGIN
from sml_local.process import poll_until

TIMEOUT_SECONDS = 75


def smlctl(command):
    return json.loads(subprocess.check_output([BIN / "smlctl", command, "--json"]))


def become_host():
    """The loader has read LD_LIBRARY_PATH already, so the plugin is loaded here for it to find."""
    os.environ.update(smlctl("nccl-env"), NCCL_HOSTID=f"host{os.environ['GROUP_RANK']}")
    ctypes.CDLL(str(PLUGIN))


@contextlib.contextmanager
def carried(counter, least_bytes):
    """NCCL falls back silently. The CollNet counts in `bytes`, and the Net in `transfer_bytes`."""
    before = smlctl("status")["counters"][counter]
    yield
    grown = smlctl("status")["counters"][counter] - before
    assert grown >= least_bytes, f"the daemon's {counter} grew by {grown}, not {least_bytes}"


def share(rank, path, make):
    """What make() gave on rank 0."""
    if rank.index == 0:
        path.with_suffix(".draft").write_bytes(pickle.dumps(make()))
        path.with_suffix(".draft").rename(path)
    poll_until(path.exists, None)
    return pickle.loads(path.read_bytes())
