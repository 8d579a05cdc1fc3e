# SPDX-License-Identifier: Apache-2.0
"""Clusters whose daemons must end cleanly, and ways to watch them."""

import contextlib
import dataclasses
import os

from sml_local import Cluster, Spec
from sml_local.process import poll_until

from . import BIN, ROOT

# Buffers are resident, so fewer of them start faster. A loaded machine can starve a healthy peer
# for seconds, so tests of failure detection set a timeout of their own.
TEST_SETTINGS = {"memory.buffers_mib": 32, "control.peer_timeout_ms": 30_000}
KEY = b"0123456789abcdef0123456789abcdef"

running_clusters = []


@contextlib.contextmanager
def checked_cluster(*, settings=None, start=True, **spec):
    """For a fixture that outlives one test. A setting of None restores smld's default."""
    if spec.get("link") != "memif" and not spec.get("switchml"):
        spec["link"] = os.environ.get("SML_TEST_LINK", spec.get("link"))
    spec = Spec(settings={**TEST_SETTINGS, **(settings or {})}, **spec)
    with Cluster(spec, BIN, start=False) as cluster:
        running_clusters.append(cluster)
        try:
            if start:
                start_daemons(cluster)
            yield cluster
            statuses = cluster.stop()
            logs = [h.log.read_text() for h in cluster.daemon_hosts if h.name in statuses]
            assert not statuses, f"daemons did not exit cleanly: {statuses}\n" + "\n".join(logs)
        finally:
            running_clusters.remove(cluster)


def start_daemons(cluster):
    """A daemon that a test starts by itself is the service's, which can load any driver."""
    daemon = os.environ.get("SML_TEST_DAEMON")
    for host in cluster.daemon_hosts:
        host.smld = ROOT / daemon if daemon else None
    cluster.start()
    for host in cluster.daemon_hosts:
        host.smld = None


@contextlib.contextmanager
def commands_prefixed(host, *prefix):
    """Commands that start on the host during the block, its daemon included, run under prefix."""
    plain = host.attachment
    host.attachment = dataclasses.replace(plain, enter=[*plain.enter, *prefix])
    try:
        yield
    finally:
        host.attachment = plain


def key_settings(path, text):
    if text is None:
        return {}
    path.write_bytes(text)
    path.chmod(0o600)
    return {"control.key_file": str(path)}


def eventually(condition, what, timeout=60):
    assert poll_until(condition, timeout), f"after {timeout} s, still waiting for {what}"


def counter(host, name):
    return host.stats()["counters"][name]
