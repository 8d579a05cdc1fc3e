# SPDX-License-Identifier: Apache-2.0
"""With control.seal, nothing can be read on the wire, and nothing altered is believed."""

import errno
import socket
import threading

import numpy as np
import pytest

from harness.binding import Client, Dtype, Offload, Op, error_of
from harness.cases import Case, check_cases, every_collective
from harness.clusters import KEY, checked_cluster, counter, eventually, key_settings
from harness.faults import check_sum, start_summing, sum_until_asked
from harness.ranks import RankJob, run_ranks

ETH_P_ALL = 3
CHECKSUM = slice(40, 42)
AFTER_GROUP_ID = 58  # the bytes before it only say which lane is to check the packet
WORD = b"gradient"
NAME = "a name that only the job knows"


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """Every daemon has the key, and only host 1 asks for sealing."""
    with checked_cluster(
        hosts=3,
        aggregators=1,
        switchml=True,
        lcores=[2, 1, 1],
        mtu=1500,
        loss=2,
        settings=key_settings(tmp_path_factory.mktemp("seal") / "key", KEY),
        host_settings={1: {"control.seal": True}},
    ) as cluster:
        yield cluster


@pytest.mark.parametrize("offload", [Offload.OFF, Offload.REQUIRE], ids=["hosts", "aggregator"])
def test_sealed_results_are_exact_under_loss(cluster, offload):
    cases = [*every_collective(1, 20_001), Case(count=300_001), Case(count=90_000, zeros="own")]
    check_cases(cluster, cases, in_flight=4, aggregators=offload)
    assert counter(cluster.hosts[1], "retransmits") > 0
    assert [counter(host, "rx_forged") for host in cluster.daemon_hosts] == [0] * 4


def open_tap():
    tap = socket.socket(socket.AF_PACKET, socket.SOCK_RAW, socket.htons(ETH_P_ALL))
    tap.bind(("eth0", 0))
    return tap


def watch_own_traffic(rank):
    """Returns the frames that pass this host's own interface during a job."""
    frames, done = [], threading.Event()

    def read(tap):
        tap.settimeout(0.1)
        while True:
            try:
                frames.append(tap.recv(100_000))
            except TimeoutError:
                if done.is_set():
                    return

    with open_tap() as tap:
        reader = threading.Thread(target=read, args=[tap])
        reader.start()
        rank.pause("watching")
        group = rank.client.join(name=NAME)
        data = np.frombuffer(WORD * 5000, np.uint8).copy()
        group.run("allreduce", data, data, data.size, Dtype.U8, Op.MAX)
        group.leave()
        done.set()
        reader.join()
    return b"".join(frames)


@pytest.mark.parametrize("placement", [[0, 1], [1, 0], [0, 2]], ids=str)
def test_data_is_unreadable_if_either_host_asks(cluster, placement):
    job = RankJob(cluster, watch_own_traffic, placement=placement)
    job.wait_for("watching")
    job.resume("watching")
    for seen in job.results():
        assert len(seen) > 5000 * len(WORD)
        assert (WORD in seen) == (1 not in placement)
        assert NAME.encode() not in seen


def test_private_daemons_seal_too(cluster):
    key_file = cluster.spec.settings["control.key_file"]
    private = {"SML_DAEMON": "private", "SML_SOCKET": "", "SML_RENDEZVOUS": ""}
    variables = {**private, "SML_KEY_FILE": key_file, "SML_SEAL": "1"}
    job = RankJob(cluster, watch_own_traffic, placement=[0, 2], env=variables)
    job.wait_for("watching")
    job.resume("watching")
    for seen in job.results():
        assert len(seen) > 5000 * len(WORD)
        assert WORD not in seen


def connect(rank):
    return error_of(Client) if rank.index == 0 else Client().disconnect()


def test_a_rank_that_wants_sealing_refuses_a_daemon_without_it(cluster):
    error, _ = run_ranks(cluster, connect, placement=[0, 1], env={"SML_SEAL": "1"})
    assert (error.code, "control.seal" in error.text) == (errno.ECONNREFUSED, True), error.text


def repeat_own_frames(rank, address, count):
    """Sends again what this host sent to the address: as it was, and with one bit changed."""
    with open_tap() as tap:
        for turn in range(count):
            frame = b""
            while frame[30:34] != socket.inet_aton(address) or not 1000 < len(frame) <= 1514:
                frame = bytearray(tap.recv(100_000))
            frame[CHECKSUM] = bytes(2)
            tap.send(frame)
            frame[AFTER_GROUP_ID + 13 * turn] ^= 1
            tap.send(frame)


def test_altered_and_replayed_packets_are_counted_and_dropped(make_cluster, tmp_path):
    settings = {
        **key_settings(tmp_path / "key", KEY),
        "control.seal": True,
        "port.device": "net_af_packet0,iface=eth0,gso=0",  # one datagram in each frame
    }
    cluster = make_cluster(link="veth", mtu=1500, settings=settings)
    victim = cluster.hosts[1]
    job = start_summing(cluster, sum_until_asked)
    assert [group["sealed"] for group in victim.stats()["groups"]] == [True]
    run_ranks(cluster, repeat_own_frames, victim.attachment.port_address, 50, placement=[0])
    for name in ("rx_forged", "rx_replayed"):
        eventually(lambda name=name: counter(victim, name) == 50, f"50 in counters.{name}")
    job.resume("summing")
    job.results()


def sum_packable_values(rank):
    for _ in range(8):
        data = np.ones(250_000, np.float32)
        rank.group.run("allreduce", data, data, data.size, Dtype.F32, Op.SUM)


def test_a_sealed_group_does_not_pack_unasked(make_cluster, tmp_path):
    settings = {**key_settings(tmp_path / "key", KEY), "port.packing": None}
    asks = {1: {"control.seal": True}}
    cluster = make_cluster(hosts=3, rate="100mbit", settings=settings, host_settings=asks)
    for other, packs in ((1, False), (2, True)):
        run_ranks(cluster, sum_packable_values, placement=[0, other])
        assert (counter(cluster.hosts[0], "packing_saved_bytes") > 0) == packs


def ask_for_the_switch(rank):
    check_sum(rank.client.join(switchml=Offload.TRY))
    return error_of(rank.client.join, switchml=Offload.REQUIRE)


def test_a_sealed_group_never_uses_the_switch(cluster):
    for error in run_ranks(cluster, ask_for_the_switch, placement=[0, 1]):
        assert (error.code, "control.seal" in error.text) == (errno.ECONNREFUSED, True), error.text
    assert counter(cluster.hosts[1], "switchml_operations") == 0
