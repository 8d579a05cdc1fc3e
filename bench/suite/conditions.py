# SPDX-License-Identifier: Apache-2.0
"""What a contender has to put up with: other work, other traffic and loss."""

import contextlib
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor

from sml_local import Cluster, ClusterError, Job
from sml_local.network import VethNetwork, system_tool
from sml_local.process import poll_until

from .jobs import PROGRAMS, perf_command, wait_for_output
from .model import MIB, Contender

POLLS_PER_SECOND = 10
SIGNALS = {"killed": signal.SIGKILL, "frozen": signal.SIGSTOP}
SERVED_BYTES = 16 * MIB
CUT_AFTER_BYTES = 14 * MIB


@contextlib.contextmanager
def _in_background(task: Callable[[threading.Event], None]) -> Iterator[None]:
    """The task must return once its event is set."""
    done = threading.Event()
    with ThreadPoolExecutor() as pool:
        future = pool.submit(task, done)
        try:
            yield
        finally:
            done.set()
        future.result()


@contextlib.contextmanager
def _polling(cluster: Cluster) -> Iterator[None]:
    def poll(done: threading.Event) -> None:
        while not done.wait(1 / POLLS_PER_SECOND):
            for host in cluster.hosts:
                host.stats()

    with _in_background(poll):
        yield


def _throughout(job: Job) -> Iterator[None]:
    yield
    if any(status is not None for status in job.statuses):
        raise ClusterError(f"the job beside this one ended early\n{job.report()}")
    job.close()


@contextlib.contextmanager
def _other_group(cluster: Cluster, *, late: bool) -> Iterator[None]:
    """Runs 64 MiB sums without pause, or waits in one for a rank that is stopped."""
    job = cluster.launch(perf_command(64 * MIB, "-c0", "-w0", "-n1" if late else "-n4", "-N0"))
    wait_for_output(job, "time_us")
    if late:
        job.ranks[-1].signal(signal.SIGSTOP)
        time.sleep(0.5)
    yield from _throughout(job)


@contextlib.contextmanager
def _cubic_flow(cluster: Cluster) -> Iterator[None]:
    """From the last host, so that it meets the contender's traffic at the hub's port to host 1."""
    job = cluster.launch([sys.executable, PROGRAMS / "cubic.py"], placement=[1, -1])
    wait_for_output(job, "flowing")
    yield from _throughout(job)


@contextlib.contextmanager
def _cut_link(cluster: Cluster) -> Iterator[None]:
    """Takes the hub's end of host 1's first link down, once that host has sent for a while."""
    network, host = cluster.network, cluster.hosts[1]
    assert isinstance(network, VethNetwork)

    def cut(done: threading.Event) -> None:
        while host.stats()["counters"]["tx_bytes"] < CUT_AFTER_BYTES:
            if done.wait(0.01):
                return
        network.hub.configure("ip", f"link set {host.attachment.bridge_port} down")

    with _in_background(cut):
        yield
    if host.stats()["counters"]["rail_moves"] == 0:
        raise ClusterError("the job ended before its link was cut")


@contextlib.contextmanager
def _lost_aggregator(cluster: Cluster, number: int) -> Iterator[None]:
    """Signals it once it has served a few calls."""
    [aggregator] = cluster.aggregators
    daemon = aggregator.daemon
    assert daemon

    def strike() -> bool:
        served = poll_until(lambda: aggregator.stats()["counters"]["rx_bytes"] > SERVED_BYTES, 30)
        daemon.signal(number)
        return served

    with ThreadPoolExecutor() as pool:
        striker = pool.submit(strike)
        yield
        was_in_time = striker.done() and striker.result()
    aggregator.kill_daemon()
    if not was_in_time:
        raise ClusterError("the job ended before it lost its aggregator")


def beside(cluster: Cluster, what: str | None) -> contextlib.AbstractContextManager[None]:
    if what is None:
        return contextlib.nullcontext()
    if what in SIGNALS:
        return _lost_aggregator(cluster, SIGNALS[what])
    if what == "cut":
        return _cut_link(cluster)
    if what == "cubic":
        return _cubic_flow(cluster)
    return _polling(cluster) if what == "polling" else _other_group(cluster, late=what == "late")


def prepare_network(cluster: Cluster, contender: Contender) -> None:
    """Call it before the daemons start."""
    commands = []
    if contender.tcp:  # a route may name any algorithm, and a namespace's sysctl only some
        commands.append(f"route replace 10.77.0.0/16 dev eth0 congctl {contender.tcp}")
    if contender.link_loss:  # or a loss would take a whole frame of 64 KiB
        commands.append("link set eth0 gso_max_segs 1")
    for host in cluster.hosts:
        for command in commands:
            _configure(*host.attachment.enter, system_tool("ip", "iproute2"), *command.split())
    if contender.link_loss:
        assert isinstance(cluster.network, VethNetwork)
        rules = f"""table bridge loss {{
            chain frames {{
                type filter hook forward priority 0
                ether type ip numgen random mod 10000 < {round(contender.link_loss * 100)} drop
            }}
        }}"""
        _configure(*cluster.network.hub.enter, system_tool("nft", "nftables"), rules)


def _configure(*command: str | os.PathLike[str]) -> None:
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    if result.returncode != 0:
        raise ClusterError(f"cannot set up the network: {result.stderr.strip()}")
