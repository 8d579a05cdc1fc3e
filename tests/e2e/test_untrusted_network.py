# SPDX-License-Identifier: Apache-2.0
"""Junk from the network is counted and dropped, and a cluster key keeps strangers out."""

import errno
import os
import random
import socket
import struct

import pytest

from harness import peer
from harness.binding import error_of
from harness.clusters import KEY, counter, eventually, key_settings
from harness.faults import assert_serves_a_new_job, start_summing, sum_until_asked
from harness.nics import shell
from harness.ranks import RankJob, run_ranks
from sml_local import ClusterError

ETH_P_ALL = 3
UDP_PAYLOAD = 42
CHECKSUM = slice(40, 42)


def send_junk(rank, address):
    """Random datagrams, then real frames again: damaged, cut short, and as they were."""
    generator = random.Random(1)
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as udp:
        for size in range(0, 3000, 10):
            udp.sendto(generator.randbytes(size), (address, 7740))
            udp.sendto(b"\x01\x00" + generator.randbytes(size + 40), (address, 7740))
    with socket.socket(socket.AF_PACKET, socket.SOCK_RAW, socket.htons(ETH_P_ALL)) as tap:
        tap.bind(("eth0", 0))
        frames = []
        while len(frames) < 100:
            frame = tap.recv(10_000)
            if frame[30:34] == socket.inet_aton(address) and len(frame) > 1000:
                frames.append(frame)
        for frame in frames:
            damaged = bytearray(frame)
            damaged[generator.randrange(UDP_PAYLOAD, len(frame))] ^= 1 << generator.randrange(8)
            from_nobody = bytearray(frame)
            from_nobody[CHECKSUM] = bytes(2)
            from_nobody[UDP_PAYLOAD + 16 : UDP_PAYLOAD + 24] = generator.randbytes(8)
            for variant in (damaged, frame[:500], from_nobody, frame):
                tap.send(variant)


def test_junk_datagrams_never_reach_a_sum(make_cluster):
    cluster = make_cluster(link="veth")
    victim = cluster.hosts[1]
    shell(cluster.hosts[0], "ethtool -K eth0 tx off")  # or junk has no valid checksum
    job = start_summing(cluster, sum_until_asked)
    RankJob(cluster, send_junk, victim.attachment.port_address, placement=[0]).results()
    for name in ("rx_invalid", "rx_stale", "rx_malformed", "rx_rejected", "rx_repeated"):
        eventually(lambda name=name: counter(victim, name) > 0, f"counters.{name} to rise")
    job.resume("summing")
    job.results()


def test_stray_connections_are_counted_and_dropped(make_cluster):
    cluster = make_cluster()
    host = cluster.hosts[0]
    greeting = peer.frame(peer.hello())
    strays = [
        b"GET / HTTP/1.1\r\n\r\n",
        struct.pack(">I", 3) + b"\xff\xfe\x00",
        peer.frame([1, 2, 3]),
        peer.frame(peer.hello(lcores=0)),
        greeting + peer.frame({"type": "enrol", "size": 10**12}),
        greeting + peer.frame({"type": "plan", "id": 1, "nodes": [7], "host_of_rank": [-1]}),
        greeting + struct.pack(">I", 2**32 - 1),
    ]
    job = start_summing(cluster, sum_until_asked)
    for stray in strays:
        with peer.connect(host) as connection:
            connection.sendall(stray)
            peer.assert_closed(connection)
    assert counter(host, "peers_rejected") == len(strays)
    job.resume("summing")
    job.results()


def cluster_with_keys(make_cluster, folder, *keys, **spec):
    settings = {i: key_settings(folder / f"key{i}", key) for i, key in enumerate(keys)}
    return make_cluster(host_settings=settings, **spec)


def test_one_key_however_it_was_saved(make_cluster, tmp_path):
    cluster = cluster_with_keys(make_cluster, tmp_path, KEY, b"\xef\xbb\xbf" + KEY + b"\r\n")
    assert_serves_a_new_job(cluster)
    with peer.connect(cluster.hosts[0]) as connection:
        connection.sendall(peer.frame(peer.hello(nonce="0")) + peer.frame({}) + os.urandom(32))
        peer.assert_closed(connection)
    assert counter(cluster.hosts[0], "peers_rejected") == 1


def fail_to_join(rank):
    return error_of(rank.client.join, timeout_ms=3000)


@pytest.mark.parametrize(
    ("other_key", "words"), [(KEY.upper(), "cluster key differs"), (None, "only one of the two")]
)
def test_a_daemon_without_the_key_is_refused(make_cluster, tmp_path, other_key, words):
    insider, outsider = run_ranks(
        cluster_with_keys(make_cluster, tmp_path, KEY, other_key), fail_to_join
    )
    assert outsider.code == errno.ECONNREFUSED
    assert words in outsider.text
    assert "rank 1 never joined" in insider.text


@pytest.mark.parametrize(
    ("key", "mode", "words"), [(KEY[:31], 0o600, "must hold 32"), (KEY, 0o644, "chmod o=")]
)
def test_a_weak_key_stops_the_daemon(make_cluster, tmp_path, key, mode, words):
    cluster = cluster_with_keys(make_cluster, tmp_path, key, hosts=1, start=False)
    (tmp_path / "key0").chmod(mode)
    with pytest.raises(ClusterError, match=words):
        cluster.start()
