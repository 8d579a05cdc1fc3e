# SPDX-License-Identifier: Apache-2.0
"""Today's project and a release of it, and clusters with daemons of both."""

import contextlib
from dataclasses import dataclass
from pathlib import Path

from harness import BUILD, ROOT
from harness.clusters import checked_cluster


@dataclass(frozen=True)
class Tree:
    source: Path
    build: Path

    @property
    def library(self):
        return self.build / "lib" / "libsmlclient.so"

    def program(self, name):
        return self.build / "bin" / name


NEW = Tree(ROOT, BUILD)


def pair(old, first):
    """Both trees, beginning with the "old" or the "new" one."""
    return [old, NEW] if first == "old" else [NEW, old]


@contextlib.contextmanager
def cluster_of(hosts, aggregators=(), *, start=True, **spec):
    """Takes the tree of each host's and each aggregator's daemon."""
    with checked_cluster(
        hosts=len(hosts), aggregators=len(aggregators), start=False, **spec
    ) as cluster:
        for host, tree in zip(cluster.daemon_hosts, [*hosts, *aggregators], strict=True):
            host.smld = tree.program("smld")
        if start:
            cluster.start()
        yield cluster
