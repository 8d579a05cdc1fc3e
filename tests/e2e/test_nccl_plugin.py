# SPDX-License-Identifier: Apache-2.0
"""The NCCL plugin under an imitation of NCCL's proxy. tests/nccl has NCCL itself, on a GPU."""

import itertools
import json
import os
import shutil
import signal
import subprocess
from pathlib import Path

import numpy as np
import pytest

from harness import BIN, nccl, reference
from harness.binding import Dtype, Op
from harness.clusters import checked_cluster, counter, eventually
from harness.nccl import PLUGIN, CollNet, NcclError, Net
from harness.ranks import RankJob, run_ranks
from sml_local.process import poll_until

VERSIONS = (6, 8)
MAX_REQUESTS = 32
SIZES = (0, 1, 8, 4099, 65536, 65537, 300_001, 1 << 20)  # around each way of copying


@pytest.fixture(scope="module")
def cluster():
    with checked_cluster(
        hosts=3, aggregators=1, loss=1, settings={"port.speed_mbps": 25_000}
    ) as running:
        yield running


def bootstrap(rank, folder, name, value):
    """Every rank's value, as NCCL's own sockets would bring it."""
    (folder / f"draft{rank.index}").write_bytes(value)
    (folder / f"draft{rank.index}").rename(folder / f"{name}.{rank.index}")
    paths = [folder / f"{name}.{index}" for index in range(rank.size)]
    poll_until(lambda: all(path.exists() for path in paths), None)
    return [path.read_bytes() for path in paths]


def connect_ring(rank, net, folder, channels=1, name="ring"):
    listeners, handles = zip(*(net.listen() for _ in range(channels)), strict=True)
    following = bootstrap(rank, folder, name, b"".join(handles))[(rank.index + 1) % rank.size]
    step = nccl.HANDLE_BYTES
    handles = [following[at : at + step] for at in range(0, len(following), step)]
    return net.connect_all(handles, listeners)


def connect_group(rank, collnet, folder, name="group"):
    listener, handle = collnet.listen()
    return collnet.connect(bootstrap(rank, folder, name, handle), rank.index, listener)


def message(sender, number, size):
    return np.random.default_rng([sender, number]).integers(1, 256, size, np.uint8)


def pass_messages(rank, net, senders, receivers, sizes):
    """Each receive has room to spare, which must stay as it was, and an address of its own kind."""
    plan = list(enumerate(itertools.product(range(len(senders)), sizes)))
    sent = [message(rank.index, number, size) for number, (_, size) in plan]
    rooms = [np.zeros(size + 100, np.uint8)[number % 3 * 4 :] for number, (_, size) in plan]
    requests = [net.send(senders[channel], sent[number]) for number, (channel, _) in plan]
    requests += [net.receive(receivers[channel], rooms[number]) for number, (channel, _) in plan]
    assert net.wait(requests) == [size for _, (_, size) in plan] * 2
    for number, (_, size) in plan:
        expected = message((rank.index - 1) % rank.size, number, size)
        assert np.array_equal(rooms[number][:size], expected), (number, size)
        assert not rooms[number][size:].any()


def close_ring(net, senders, receivers):
    for sender, receiver in zip(senders, receivers, strict=True):
        net.call("closeSend", sender)
        net.call("closeRecv", receiver)


def use_net(rank, version, folder):
    net = Net(version)
    senders, receivers = connect_ring(rank, net, folder, channels=2)
    memory = np.zeros(8, np.uint8)
    region = net.register(senders[0], memory)
    with pytest.raises(NcclError, match="only host memory"):
        net.register(senders[0], memory, nccl.CUDA_POINTERS)
    pass_messages(rank, net, senders, receivers, SIZES)
    pass_messages(rank, net, senders[:1], receivers[:1], range(MAX_REQUESTS))
    assert net.make("iflush", receivers[0], 0, None, None, None) is None
    net.call("deregMr", senders[0], region)
    close_ring(net, senders, receivers)
    return net.name, net.devices(), net.properties()


@pytest.mark.parametrize("version", VERSIONS)
def test_the_net_delivers_messages_in_order_despite_loss(cluster, tmp_path, version):
    before = counter(cluster.hosts[0], "transfers")
    for name, devices, found in run_ranks(cluster, use_net, version, tmp_path):
        assert (name, devices, found["name"], found["pciPath"]) == (b"sml", 1, b"sml", None)
        assert (found["ptrSupport"], found["maxRecvs"]) == (nccl.HOST_POINTERS, 1)
        assert (found["speed"], found.get("netDeviceType", 0)) == (25_000, 0)
    assert counter(cluster.hosts[0], "transfers") - before == 2 * (2 * len(SIZES) + MAX_REQUESTS)


def use_both(rank, folder):
    use_net(rank, 8, folder)
    move_windows(rank, folder)


def test_private_daemons_serve_it(make_cluster, tmp_path):
    own = make_cluster(hosts=2, daemon="private")
    unknown = dict.fromkeys(("SML_RENDEZVOUS", "MASTER_ADDR", "GLOO_SOCKET_IFNAME"))
    run_ranks(own, use_both, tmp_path, env={**unknown, "NCCL_SOCKET_IFNAME": None})


def reduce_every_type(rank, version, folder):
    collnet = CollNet(version)
    comm = connect_group(rank, collnet, folder)
    pairs = itertools.product(nccl.TYPES, nccl.OPS)
    cases = [(dtype, op, 8195) for dtype, op in pairs if collnet.supports(dtype, op)]
    assert len(cases) == 8 * 4
    assert not any(dtype in ("U32", "U64", "E4M3", "E5M2") or op == "AVG" for dtype, op, _ in cases)
    cases += [("F32", "SUM", 1), ("F32", "SUM", 1 << 19)]
    inputs = [
        [reference.random_array([number, r], count, Dtype[dtype]) for r in range(rank.size)]
        for number, (dtype, _, count) in enumerate(cases)
    ]
    results = [np.zeros_like(arrays[0]) for arrays in inputs]
    work = list(zip(cases, inputs, results, strict=True))
    collnet.wait([collnet.allreduce(comm, a[rank.index], out, *case[:2]) for case, a, out in work])
    for (dtype, op, _), arrays, result in work:
        expected = reference.reduce(arrays, range(rank.size), Dtype[dtype], Op[op])
        assert result.tobytes() == expected.tobytes(), (dtype, op)
    with pytest.raises(NcclError, match="lacks"):
        collnet.allreduce(comm, results[0], results[0], "U32")
    collnet.call("closeColl", comm)


@pytest.mark.parametrize("version", VERSIONS)
def test_the_collnet_reduces_every_type_on_an_aggregator(cluster, tmp_path, version):
    before = counter(cluster.aggregators[0], "rx_bytes")
    run_ranks(cluster, reduce_every_type, version, tmp_path, env={"SML_AGGREGATORS": "require"})
    assert counter(cluster.aggregators[0], "rx_bytes") - before > 2 << 20  # packed, from 3 hosts


def move_windows(rank, folder):
    collnet = CollNet(8)
    comm = connect_group(rank, collnet, folder)
    for run, step in ((5, 15), (1000, 384), (1000, 1000), (70_001, 50_000)):
        whole = np.arange(1, run * rank.size + 1, dtype=np.int32)
        start = rank.index * run
        own, mine = whole[start : start + run], whole * (rank.index + 1)
        gathered, summed, requests = np.zeros_like(whole), np.zeros_like(own), []
        for at in range(0, len(whole), step):
            window, skipped = slice(at, at + step), min(max(at - start, 0), run)
            place = own.nbytes, at * whole.itemsize
            requests += [
                collnet.allgather(comm, own[skipped:], gathered[window], *place),
                collnet.reduce_scatter(comm, mine[window], summed[skipped:], *place, "I32"),
            ]
        collnet.wait(requests)
        assert np.array_equal(gathered, whole), (run, step)
        assert np.array_equal(summed, own * sum(range(rank.size + 1))), (run, step)
    collnet.call("closeColl", comm)


def test_the_collnet_gathers_and_scatters_any_window(cluster, tmp_path):
    run_ranks(cluster, move_windows, tmp_path)


def sum_after_nans(rank, folder):
    """Like NCCL, fills only the start of a buffer and sums all of it."""
    collnet = CollNet(6)
    comm = connect_group(rank, collnet, folder)
    source, result = np.full(8192, np.nan, np.float32), np.zeros(8192, np.float32)
    collnet.wait([collnet.allreduce(comm, source, result)])
    source[:3] = 1.5
    collnet.wait([collnet.allreduce(comm, source, result)])
    collnet.call("closeColl", comm)
    return list(result[:4])


def test_old_padding_does_not_spoil_a_sum_on_a_switch(make_cluster, tmp_path):
    own = make_cluster(hosts=2, switchml=True)
    for result in run_ranks(own, sum_after_nans, tmp_path, env={"SML_SWITCHML": "require"}):
        assert result == pytest.approx([3, 3, 3, 0])
    assert counter(own.hosts[0], "switchml_operations") == 2


def wait_for_a_dead_peer(rank, version, folder):
    net, collnet = Net(version), CollNet(version)
    senders, receivers = connect_ring(rank, net, folder)
    comm = connect_group(rank, collnet, folder)
    data = [np.ones(1 << 18, np.float32) for _ in range(4)]
    if rank.index == 1:
        rank.pause("posted")
    requests = [net.send(senders[0], data[0]), net.receive(receivers[0], data[1])]
    requests.append(collnet.allreduce(comm, data[2], data[3]))
    rank.reach("posted")
    errors = []
    for table, request in zip((net, net, collnet), requests, strict=True):
        with pytest.raises(NcclError) as caught:
            table.wait([request])
        errors.append(caught.value.args)
    close_ring(net, senders, receivers)
    collnet.call("closeColl", comm)
    return errors


@pytest.mark.parametrize("version", VERSIONS)
def test_a_killed_peer_is_named_through_nccl(cluster, tmp_path, version):
    job = RankJob(cluster, wait_for_a_dead_peer, version, tmp_path, placement=[0, 1])
    job.wait_for("posted")
    job.ranks[1].signal(signal.SIGKILL)
    for result, text in job.results([0])[0]:
        assert result == nccl.REMOTE_ERROR
        assert text.startswith("NET/sml: ")
        assert "host1" in text


def abort_one_of_two(rank, folder):
    net = Net(8)
    senders, receivers = connect_ring(rank, net, folder, channels=2)
    room = np.zeros(1 << 20, np.uint8)
    if rank.index == 0:
        net.send(senders[0], room)
        net.call("closeListen", net.listen()[0])
    else:
        with pytest.raises(NcclError, match="NCCL closed its communicator"):
            net.wait([net.receive(receivers[0], room) for _ in range(2)])
    close_ring(net, senders[:1], receivers[:1])
    pass_messages(rank, net, senders[1:], receivers[1:], [100])
    close_ring(net, senders[1:], receivers[1:])
    rank.pause("closed")


def test_closing_with_requests_pending_ends_that_connection_alone(cluster, tmp_path):
    job = RankJob(cluster, abort_one_of_two, tmp_path, placement=[0, 1])
    job.wait_for("closed")
    for host in cluster.hosts[:2]:
        eventually(lambda host=host: not any(host.stats()["work"].values()), "no groups")
    job.resume("closed")
    job.results()


def reload_with_many_connections(rank, folder):
    for turn, name in enumerate(("libnccl-net-sml.so", "libnccl-net-sml.so", "librccl-net-sml.so")):
        net = Net(6, PLUGIN.with_name(name))
        ring = connect_ring(rank, net, folder, 1 if turn else 32, f"ring{turn}")
        pass_messages(rank, net, *ring, [70_000])
        close_ring(net, *ring)
        net.unload()


def test_many_connections_and_reloading_under_either_name(cluster, tmp_path):
    run_ranks(cluster, reload_with_many_connections, tmp_path, placement=[0, 1])


def outlive_the_daemon(rank, folder):
    net, room = Net(8), np.zeros(8, np.uint8)
    _, receivers = connect_ring(rank, net, folder)
    request = net.receive(receivers[0], room)
    rank.pause("posted")
    with pytest.raises(NcclError):
        net.wait([request])
    pass_messages(rank, net, *connect_ring(rank, net, folder, name="again"), [8])


def test_new_connections_work_after_the_daemon_restarts(make_cluster, tmp_path):
    own = make_cluster(hosts=1, ranks=2)
    job = RankJob(own, outlive_the_daemon, tmp_path)
    job.wait_for("posted")
    own.hosts[0].kill_daemon()
    own.hosts[0].start_daemon()
    job.resume("posted")
    job.results()


def connect_without_one_daemon(rank, folder):
    if rank.index == 1:
        os.environ["SML_SOCKET"] = str(folder / "missing.sock")
    collnet = CollNet(8)
    with pytest.raises(NcclError, match="host 1 cannot use its sml daemon"):
        connect_group(rank, collnet, folder)
    return collnet.devices(), nccl.warnings[0]


def test_a_missing_daemon_is_a_warning_and_every_host_does_without_the_collnet(cluster, tmp_path):
    results = run_ranks(cluster, connect_without_one_daemon, tmp_path)
    assert [devices for devices, _ in results] == [1, 0, 1]
    assert "NCCL cannot use sml" in results[1][1]
    assert "missing.sock" in results[1][1]


def copy_with_threads(rank, folder, expected=0):
    net = Net(8)
    if not net.devices():
        return nccl.warnings[-1]
    pass_messages(rank, net, *connect_ring(rank, net, folder), [1 << 20] * 2)

    def count():
        return sum(
            path.read_text() == "sml-copy\n" for path in Path("/proc/self").glob("task/*/comm")
        )

    poll_until(lambda: count() >= expected, 30)
    return count()


@pytest.mark.parametrize("threads", [0, 3])
def test_the_number_of_copy_threads_can_be_set(cluster, tmp_path, threads):
    env = {"SML_NCCL_COPY_THREADS": str(threads)}
    counts = run_ranks(cluster, copy_with_threads, tmp_path, threads, placement=[0, 1], env=env)
    assert counts == [threads] * 2


def test_more_workers_get_more_copy_threads(make_cluster, tmp_path):
    assert run_ranks(make_cluster(lcores=4), copy_with_threads, tmp_path, 2) == [2, 2]


def test_a_bad_number_of_copy_threads_is_named(cluster, tmp_path):
    env = {"SML_NCCL_COPY_THREADS": "2x"}
    [text] = run_ranks(cluster, copy_with_threads, tmp_path, placement=[0], env=env)
    assert "SML_NCCL_COPY_THREADS is '2x'" in text


@pytest.mark.parametrize("place", ["lib", "."])
def test_one_line_sets_the_variables_wherever_the_plugin_is(tmp_path, place):
    top = tmp_path / "it's $here"
    for folder, source in ((top / "bin", BIN / "smlctl"), (top / place, PLUGIN)):
        folder.mkdir(parents=True, exist_ok=True)
        shutil.copy(source, folder)

    def output(script):
        env = {"LD_LIBRARY_PATH": "/earlier", "NCCL_DEBUG": "INFO"}
        command = ["/bin/sh", "-c", script, top / "bin" / "smlctl"]
        return subprocess.run(command, env=env, capture_output=True, text=True, check=True).stdout

    found = dict(line.split("=", 1) for line in output('eval "$("$0" nccl-env)"; env').splitlines())
    assert found["LD_LIBRARY_PATH"] == f"/earlier:{top / place}"
    assert found["NCCL_NET_PLUGIN"] == found["NCCL_NET"] == "sml"
    assert (found["NCCL_DEBUG"], found["NCCL_MIN_NCHANNELS"]) == ("INFO", "4")
    assert json.loads(output('"$0" nccl-env --json')).items() <= found.items()
