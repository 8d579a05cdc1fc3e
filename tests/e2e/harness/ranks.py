# SPDX-License-Identifier: Apache-2.0
"""Runs a module-level function as every rank of a job, each in a process of its own.

def add_ones(rank, count):
    data = np.ones(count, np.float32)
    rank.group.run("allreduce", data, data, count, Dtype.F32, Op.SUM)
    return data[0]

assert run_ranks(make_cluster(hosts=3), add_ones, 100) == [3, 3, 3]
"""

import faulthandler
import functools
import os
import pickle
import re
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

from sml_local.forks import ForkServer
from sml_local.process import poll_until

from . import BUILD, LIBRARY
from .binding import Client

TIMEOUT_SECONDS = 200

jobs_of_this_test = []


class Rank:
    """The function's first argument."""

    def __init__(self, directory):
        self._directory = directory
        self.index = int(os.environ["RANK"])
        self.size = int(os.environ["WORLD_SIZE"])

    @functools.cached_property
    def client(self):
        return Client()

    @functools.cached_property
    def group(self):
        """The whole job, joined on first use."""
        return self.client.join()

    def reach(self, point):
        """Tells the test, which can wait with RankJob.wait_for()."""
        (self._directory / f"{point}.{self.index}").touch()

    def pause(self, point):
        """reach(), then waits for RankJob.resume()."""
        self.reach(point)
        poll_until((self._directory / f"{point}.resume").exists, None)


class RankJob:
    """Takes Cluster.launch()'s placement and env. Arguments and results must be picklable."""

    def __init__(self, cluster, function, *arguments, **options):
        self._directory = Path(tempfile.mkdtemp(dir=cluster.directory))
        (self._directory / "call").write_bytes(pickle.dumps((function, arguments)))
        self.job = _server().launch(cluster, f"{__name__}:_main", self._directory, **options)
        self.ranks = self.job.ranks  # sml_local.Process: pid, signal(), poll(), output
        jobs_of_this_test.append(self.job)

    def wait_for(self, point, ranks=None, timeout=TIMEOUT_SECONDS):
        """Until these ranks, or all, have reached the point."""
        ranks = self._chosen(ranks)

        def reached(rank):
            return (self._directory / f"{point}.{rank}").exists()

        self._wait(ranks, reached, timeout)
        assert all(map(reached, ranks)), f"{point!r} was not reached\n{self._report()}"

    def resume(self, point):
        (self._directory / f"{point}.resume").touch()

    def results(self, ranks=None, timeout=TIMEOUT_SECONDS):
        """What the function returned on these ranks, or on all. Each must exit with status 0."""
        ranks = self._chosen(ranks)

        def succeeded(rank):
            return self.ranks[rank].poll() == 0

        self._wait(ranks, succeeded, timeout)
        assert all(map(succeeded, ranks)), f"not every rank succeeded\n{self._report()}"
        return [pickle.loads((self._directory / f"result{rank}").read_bytes()) for rank in ranks]

    def _chosen(self, ranks):
        return range(len(self.ranks)) if ranks is None else ranks

    def _wait(self, ranks, done, timeout):
        """Gives up early once a rank has ended without being done."""
        poll_until(
            lambda: (
                all(map(done, ranks))
                or any(self.ranks[rank].poll() is not None and not done(rank) for rank in ranks)
            ),
            timeout,
        )

    def _report(self):
        for process in self.ranks:
            process.signal(signal.SIGUSR1)  # prints where it is
        self.job.wait(1)
        return self.job.report()


def run_ranks(cluster, function, *arguments, timeout=TIMEOUT_SECONDS, **options):
    job = RankJob(cluster, function, *arguments, **options)
    try:
        return job.results(timeout=timeout)
    finally:
        job.job.close()


@functools.cache
def sanitizer_prefix():
    """What to put before a Python command so that it can load a library built with ASan."""
    needed = subprocess.run(["ldd", LIBRARY], capture_output=True, text=True, check=True).stdout
    runtime = re.search(r"=> (\S*libasan\S*)", needed)
    return ["env", f"LD_PRELOAD={runtime[1]}", "ASAN_OPTIONS=detect_leaks=0"] if runtime else []


@functools.cache
def _server():
    return ForkServer(
        [*sanitizer_prefix(), sys.executable],
        ["numpy.random", "pytest", "harness.cases"],
        {"BUILD": str(BUILD), "PYTHONPATH": os.pathsep.join(sys.path)},
    )


def _main(directory):
    faulthandler.enable()
    faulthandler.register(signal.SIGUSR1)
    function, arguments = pickle.loads((directory / "call").read_bytes())
    rank = Rank(directory)
    result = function(rank, *arguments)
    if "client" in vars(rank) and rank.client.handle:
        rank.client.disconnect()
    (directory / f"result{rank.index}").write_bytes(pickle.dumps(result))
