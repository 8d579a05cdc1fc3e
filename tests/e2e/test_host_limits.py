# SPDX-License-Identifier: Apache-2.0
"""One host under quotas, ulimits, cgroups and stray signals."""

import contextlib
import ctypes
import errno
import os
import resource
import signal
from pathlib import Path

import numpy as np
import pytest

from harness import raw_client
from harness.binding import Client, Dtype, Op, error_of
from harness.clusters import checked_cluster, eventually
from harness.faults import check_sum, start_summing, sum_until_asked
from harness.programs import connect_in_vain, sum_once
from harness.ranks import RankJob, run_ranks
from harness.raw_client import RawClient, RawRings
from sml_local import libconfig

MIB = 1 << 20
QUOTA_MIB = 256
CLONE_NEWNS, MS_BIND, MS_REC, MS_PRIVATE = 1 << 17, 1 << 12, 1 << 14, 1 << 18


@pytest.fixture(scope="module")
def cluster():
    with checked_cluster(hosts=1, settings={"limits.heap_mib_per_user": QUOTA_MIB}) as daemons:
        yield daemons


@contextlib.contextmanager
def limited(host, which, soft):
    old = resource.prlimit(host.daemon.pid, which)
    resource.prlimit(host.daemon.pid, which, (soft, old[1]))
    try:
        yield
    finally:
        resource.prlimit(host.daemon.pid, which, old)


def charged_mib(host):
    return sum(client["heap_bytes"] for client in host.stats()["clients"]) / MIB


@pytest.mark.parametrize("kind", [raw_client.TRIM, raw_client.RELEASE])
def test_the_quota_bounds_real_memory(cluster, kind):
    with RawClient(cluster.hosts[0]) as client:
        heap_fd = client.hello().fds[0]
        for start in range(0, 2 * QUOTA_MIB * MIB, 32 * MIB):
            reply = client.change(raw_client.COMMIT, start, 32 * MIB)
            assert reply.code == 0 or start > 0, reply.text
            if reply.code == 0:
                assert os.fstat(heap_fd).st_blocks * 512 == 32 * MIB
            assert client.change(kind, 0, 1 << 40).code == 0
            assert os.fstat(heap_fd).st_blocks == 0
        assert charged_mib(cluster.hosts[0]) == 0


def test_an_operation_cannot_fill_memory_that_was_given_back(cluster):
    with RawClient(cluster.hosts[0]) as client:
        heap_fd = client.hello().fds[0]
        client.commit(8 * MIB)
        client.change(raw_client.RELEASE, 0, 6 * MIB)
        rings = RawRings(client.join_alone())
        rings.post_allreduce(MIB, 0, 0)
        eventually(lambda: rings.error, "the group to fail")
        assert "a buffer lies outside" in rings.error
        assert os.fstat(heap_fd).st_blocks == 0


def free_below_a_small_buffer(rank):
    large, small = rank.client.alloc(200 * MIB), rank.client.alloc(4096)
    small[:] = 7
    rank.client.free(large)
    rank.pause("freed")
    other = Client()
    held = other.alloc(200 * MIB)
    assert "limits.heap_mib_per_user" in error_of(rank.client.alloc, 200 * MIB).text
    other.free(held)
    again = rank.client.alloc(200 * MIB)
    rank.group.run("allreduce", again, again, again.size, Dtype.U8, Op.MAX)
    assert (small == 7).all()


def test_only_memory_in_use_is_charged(cluster):
    job = RankJob(cluster, free_below_a_small_buffer)
    job.wait_for("freed")
    assert charged_mib(cluster.hosts[0]) == 2
    job.resume("freed")
    job.results()


def allocate_past_idle_memory(rank):
    first, _ = rank.client.alloc(60 * MIB), rank.client.alloc(4096)
    rank.client.free(first)
    rank.client.alloc((QUOTA_MIB - 10) * MIB)


def test_memory_kept_for_reuse_never_causes_a_refusal(cluster):
    run_ranks(cluster, allocate_past_idle_memory)


def mapped_bytes(pid):
    return int(Path(f"/proc/{pid}/statm").read_text().split()[0]) * resource.getpagesize()


def sum_with_few_addresses(rank):
    resource.setrlimit(resource.RLIMIT_AS, (mapped_bytes("self") + 400 * MIB, -1))
    clients = [Client() for _ in range(3)]
    for client in clients:
        data = client.alloc(200 * MIB)
        data[-1] = 5
        client.join(size=1).run("allreduce", data, data, data.size, Dtype.U8, Op.MAX)
        assert data[-1] == 5
        client.free(data)
    return error_of(clients[0].alloc, 500 * MIB)


def test_a_rank_and_a_daemon_under_ulimit_v(cluster):
    host = cluster.hosts[0]
    with limited(host, resource.RLIMIT_AS, mapped_bytes(host.daemon.pid) + 1024 * MIB):
        [error] = run_ranks(cluster, sum_with_few_addresses)
    assert (error.code, "ulimit -v" in error.text) == (errno.ENOMEM, True)


def fill_the_heap(rank):
    check_sum(rank.group)
    return error_of(rank.client.alloc, 64 * MIB)


def test_a_daemon_under_ulimit_f(make_cluster, tmp_path):
    cluster = make_cluster(link="veth", start=False)
    wrapper = tmp_path / "smld"
    wrapper.write_text(
        f'#!/bin/sh\nexec prlimit --fsize={16 * MIB} {cluster.find_program("smld")} "$@"\n'
    )
    wrapper.chmod(0o755)
    for host in cluster.hosts:
        host.smld = wrapper
    cluster.start()
    for error in run_ranks(cluster, fill_the_heap):
        assert (error.code, "ulimit -f" in error.text) == (errno.ENOMEM, True)
    assert "'ulimit -f' holds each client's heap to 16 MiB" in cluster.hosts[0].log.read_text()
    with (
        limited(cluster.hosts[0], resource.RLIMIT_FSIZE, 512),
        RawClient(cluster.hosts[0]) as client,
    ):
        assert "ulimit -f" in client.hello().text


def free_descriptors(host):
    used = {int(fd.name) for fd in Path(f"/proc/{host.daemon.pid}/fd").iterdir()}
    return [fd for fd in range(max(used) + 10) if fd not in used]


@pytest.mark.parametrize("spare", [0, 1, 2, 3])
def test_a_daemon_out_of_descriptors_says_so(cluster, spare):
    host = cluster.hosts[0]
    eventually(lambda: not host.stats()["clients"], "earlier clients to go")
    free = free_descriptors(host)
    with limited(host, resource.RLIMIT_NOFILE, free[spare]), contextlib.ExitStack() as stack:
        replies = []
        for _ in range(3):
            client = stack.enter_context(RawClient(host))
            with contextlib.suppress(BrokenPipeError):
                client.socket.send(raw_client.request(raw_client.HELLO, bytes([1, 0, 0, 0, 1])))
            try:
                replies.append(client.receive())
            except ConnectionResetError:  # reported once, ahead of the last reply
                replies.append(client.receive())
        assert (replies[-1].code, "ulimit -n" in replies[-1].text) == (errno.ENOMEM, True)
        if spare == 0:
            assert "out of file descriptors" in run_ranks(cluster, connect_in_vain)[0].text
    run_ranks(cluster, sum_once)


def fail_to_join(rank):
    client = rank.client
    rank.pause("connected")
    return error_of(client.join, size=2, rank=1, rendezvous=os.environ["FAR"])


@pytest.mark.parametrize("short", [0, 1], ids=["own daemon", "rendezvous"])
def test_a_join_is_told_that_a_daemon_is_out_of_descriptors(make_cluster, short):
    cluster = make_cluster()
    job = RankJob(
        cluster, fail_to_join, placement=[0], env={"FAR": cluster.hosts[1].control_address}
    )
    job.wait_for("connected")
    with limited(
        cluster.hosts[short], resource.RLIMIT_NOFILE, free_descriptors(cluster.hosts[short])[0]
    ):
        job.resume("connected")
        assert "out of file descriptors" in job.results()[0].text


def test_signals_end_no_job_and_sighup_reloads(make_cluster):
    cluster = make_cluster()
    host = cluster.hosts[0]
    job = start_summing(cluster, sum_until_asked)

    def reload(text, expected):
        (host.directory / "smld.conf").write_text(text)
        host.daemon.signal(signal.SIGHUP)
        eventually(lambda: expected in host.log.read_text(), expected)

    for name in ("USR1", "USR2", "ALRM", "VTALRM", "PROF", "IO", "PWR", "XCPU", "XFSZ", "RTMIN"):
        host.daemon.signal(signal.Signals[f"SIG{name}"])
    eventually(lambda: "Ignored SIGUSR1" in host.log.read_text(), "a line in the log")
    reload("limits: { nonsense = 1; };", "was not reloaded")
    changes = {"limits.heap_mib_per_user": 64, "port.mtu": 1500, "aggregator.use": ["spare"]}
    reload(libconfig.render(host.settings | changes), "2 keys took a new value")
    assert "port.mtu has changed, but takes effect only after a restart" in host.log.read_text()
    assert host.stats()["port"]["mtu"] == 9000
    with RawClient(host) as client:
        client.hello()
        assert "full at 64 MiB" in client.commit(65 * MIB).text
    reload(libconfig.render(host.settings | {"log_level": "debug"}), "3 keys took a new value")
    assert host.stats()["log_level"] == "debug"
    job.resume("summing")
    job.results()


def private_mib():
    return int(Path("/proc/self/status").read_text().split("RssAnon:")[1].split()[0]) / 1024


def pretend_that_available_memory_is(mib, folder):
    """In this process's own mount namespace. A test cannot count on making a cgroup."""
    (folder / "meminfo").write_text(f"MemAvailable: {mib * 1024} kB\n")
    libc = ctypes.CDLL(None)
    assert libc.unshare(CLONE_NEWNS) == 0
    assert libc.mount(None, b"/", None, MS_REC | MS_PRIVATE, None) == 0
    assert libc.mount(bytes(folder / "meminfo"), b"/proc/meminfo", None, MS_BIND, None) == 0


def wait_on_a_hung_daemon(rank, folder):
    """Rank 0's operation is on its buffer, with no room for a copy. Rank 1's is elsewhere."""
    data = rank.client.alloc(128 * MIB)
    data[:] = 1
    if rank.index == 0:
        pretend_that_available_memory_is(144, folder)
    target = data if rank.index == 0 else np.empty(8, np.uint8)
    request = rank.group.start("recv", target, target.size, Dtype.U8, 1 - rank.index, 0, None)
    before = private_mib()
    rank.reach("waiting")
    code = error_of(request.wait).code
    assert data.min() == 1
    if rank.index == 1:
        data[:] = 2
    return code, private_mib() - before < 32


def test_a_hung_daemon_costs_a_rank_no_memory_that_it_lacks(make_cluster, tmp_path):
    cluster = make_cluster(
        hosts=1, ranks=2, link="veth", settings={"control.peer_timeout_ms": 2000}
    )
    job = RankJob(cluster, wait_on_a_hung_daemon, tmp_path)
    job.wait_for("waiting")
    cluster.hosts[0].daemon.signal(signal.SIGSTOP)
    assert job.results() == [(errno.ECONNRESET, True)] * 2
    cluster.hosts[0].daemon.signal(signal.SIGCONT)
