# SPDX-License-Identifier: Apache-2.0
"""smlctl as operators run it, and a job for it to look at."""

import json
import subprocess
import time

import numpy as np

from . import ROOT
from .binding import Dtype, Op
from .clusters import eventually
from .ranks import RankJob

DISSECTOR = ROOT / "monitoring" / "sml.lua"
PLAIN_LISTS = ("findings", "late_ranks", "awaited_ranks", "tree")  # fields even when empty
HOSTILE_NAME = 'a"b\\\n} 1\n\x1b[31m\x9b\u00e9%s'


def smlctl(host, *arguments, status=0):
    process = host.run(["smlctl", *map(str, arguments)], timeout=120)
    assert process.poll() == status, process.output
    return process.output


def smlctl_json(host, *arguments, status=0):
    return json.loads(smlctl(host, *arguments, "--json", status=status).splitlines()[-1])


def leaves(value, path=""):
    """Each field of a reply, as its path in docs/stats.md and its value."""
    if isinstance(value, dict):
        for key, item in value.items():
            yield from leaves(item, f"{path}.{key}" if path else key)
    elif (
        isinstance(value, list)
        and path not in PLAIN_LISTS
        and all(isinstance(item, dict) for item in value)
    ):
        for item in value:
            yield from leaves(item, f"{path}[]")
    else:
        yield path, value


def tshark(capture, *arguments):
    command = ["tshark", "-n", "-X", f"lua_script:{DISSECTOR}", "-r", capture, *arguments]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def _wait_in_a_barrier_and_a_join(rank):
    data = np.ones(10_000, np.int32)
    rank.group.run("allreduce", data, data, data.size, Dtype.I32, Op.SUM)
    if rank.index == 0:
        rank.group.start("barrier")
        rank.reach("waiting")
        rank.client.join(name="lonely", rank=0, size=2)
    rank.pause("waiting")


def start_waiting(cluster):
    """Leaves host 0 with a collective and a join pending, which have fields of their own."""
    RankJob(cluster, _wait_in_a_barrier_and_a_join).wait_for("waiting")
    eventually(lambda: cluster.hosts[0].stats()["work"]["joins"], "the join")


def _train(rank, stop_file, name, count, delays):
    group = rank.client.join(name=name)
    data = rank.client.alloc(count, np.float32)
    while True:
        time.sleep(delays.get(rank.index, 0))
        data[:] = 1
        data[0] = stop_file.exists()
        group.run("allreduce", data, data, count, Dtype.F32, Op.SUM)
        if data[0]:
            return
        rank.reach("training")


class Training(RankJob):
    """All-reduces count floats a step until finish(). delays gives ranks' seconds of compute."""

    def __init__(self, cluster, name="training", count=1024, delays=None, **options):
        self._stop_file = cluster.new_log().with_suffix(".stop")
        if delays is None:
            delays = dict.fromkeys(range(len(cluster.placement)), 0.01)
        super().__init__(cluster, _train, self._stop_file, name, count, delays, **options)
        self.wait_for("training")

    def finish(self):
        self._stop_file.touch()
        self.results()
