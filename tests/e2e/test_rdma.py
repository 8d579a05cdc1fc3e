# SPDX-License-Identifier: Apache-2.0
"""Daemons on the verbs transport, with a double of libibverbs. tests/vm has the real one."""

import json
import os
import re
import subprocess
from pathlib import Path

import pytest

from harness import BIN, BUILD
from harness.cases import check_cases, every_collective
from harness.clusters import checked_cluster, commands_prefixed, counter
from harness.faults import check_sum
from harness.programs import connect_in_vain, join_in_vain
from harness.ranks import run_ranks


def double(fabric):
    """The environment of a daemon whose device is on that fabric. With 0 it has none."""
    return {
        "LD_PRELOAD": f"{BUILD}/tests/verbs-double.so",
        "ASAN_OPTIONS": "verify_asan_link_order=0",
        "VERBS_DOUBLE": str(fabric),
    }


def start_with_double(host):
    variables = [f"{name}={value}" for name, value in double(1).items()]
    with commands_prefixed(host, "env", *variables):
        host.start_daemon()


def test_services_run_every_collective_and_refuse_a_host_on_udp(make_cluster):
    settings = {"memory.buffers_mib": 8}
    cluster = make_cluster(
        hosts=3, lcores=[2, 1, 1], link="udp", loss=1, settings=settings, start=False
    )
    for host in cluster.hosts[:2]:
        host.settings.update({"port.device": "verbs,traffic_class=106", "port.mtu": None})
        start_with_double(host)
    cluster.start()
    check_cases(cluster, every_collective(50_000), placement=[0, 1])
    assert cluster.hosts[0].stats()["port"]["mtu"] == 4122
    assert counter(cluster.hosts[0], "retransmits") + counter(cluster.hosts[1], "retransmits") > 0
    for error in run_ranks(cluster, join_in_vain, placement=[0, 2]):
        assert "(RoCE v2 over IPv4)" in error.text
        assert "share no network" in error.text


@pytest.fixture(scope="module")
def hosts():
    with checked_cluster(daemon="private", settings={"memory.buffers_mib": 8}) as made:
        yield made


@pytest.fixture
def cluster(hosts, request, monkeypatch):
    """Each test is a batch job of its own, so it does not meet an earlier one's daemons."""
    monkeypatch.setenv("PBS_JOBID", request.node.name)
    return hosts


def private_sockets():
    return set(re.findall(r"(@sml-private/\S+)\.stats", Path("/proc/net/unix").read_text()))


def sum_twice(rank, environments):
    """Gives the groups' notes, and the bytes that each of the daemon's ports has sent."""
    os.environ.update(environments[rank.index])
    earlier = private_sockets()
    check_sum(rank.group, 100_000)
    check_sum(rank.client.join())
    [socket] = private_sockets() - earlier
    command = [BIN / "smlctl", "status", "--json", "--socket", socket]
    status = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    rank.group.run("barrier")
    sent = {rail["driver"]: rail["tx_bytes"] for rail in status["rails"]}
    return sorted(group["notes"] for group in status["groups"]), sent


def with_rdma(fabric, arguments="1"):
    return {**double(fabric), "SML_RDMA": arguments}


def test_private_daemons_use_rdma_when_all_can(cluster):
    environments = [with_rdma(1), with_rdma(1, "device=double0,service_level=3")]
    for notes, sent in run_ranks(cluster, sum_twice, environments):
        assert notes == ["", ""]
        assert sent["udp"] == 0
        assert sent["verbs"] > 100_000


@pytest.mark.parametrize(
    ("second", "words"),
    [
        (with_rdma(1, "0"), "has a port on RoCE v2 over IPv4, and"),
        (with_rdma(0), "libibverbs finds no RDMA device"),
        (with_rdma(1, "pkey=7"), "is not in the partition"),
    ],
    ids=["off", "no-device", "cannot-open"],
)
def test_one_host_without_rdma_means_udp_and_a_note(cluster, second, words):
    for notes, sent in run_ranks(cluster, sum_twice, [with_rdma(1), second]):
        assert [words in note and "RDMA was left out" in note for note in notes] == [True, True]
        assert sent["udp"] > 100_000
        assert not sent.get("verbs")


def test_a_wrong_setting_is_an_error(cluster):
    variables = {"SML_RDMA": "trafic_class=106", "SML_DAEMON_LOG": None}
    for error in run_ranks(cluster, connect_in_vain, env=variables):
        assert "SML_RDMA" in error.text
        assert "traffic_class=0..255" in error.text
