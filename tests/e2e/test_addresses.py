# SPDX-License-Identifier: Apache-2.0
"""Hosts find each other with no address configured, whatever their default routes say."""

import errno
import os
import subprocess

import pytest

from harness.binding import error_of
from harness.clusters import checked_cluster, eventually
from harness.faults import assert_errors, check_sum
from harness.programs import create_token
from harness.ranks import RankJob, run_ranks

NAT = """link add nat0 type veth peer name nat1
link set nat0 up
link set nat1 up
address add 10.0.2.15/24 dev nat0
route add default via 10.0.2.2
"""
UNSET = {
    "control.listen": None,
    "control.advertise": None,
    "control.port": None,
    "port.address": None,
}
NO_HINTS = dict.fromkeys(["SML_RENDEZVOUS", "GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"])


def configure(host, commands):
    subprocess.run(
        [*host.attachment.enter, "ip", "-batch", "-"], input=commands, text=True, check=True
    )


@pytest.fixture(scope="module", params=["service", "private"])
def vagrant(request):
    """Every host's default route is a NAT adapter with the same address."""
    with checked_cluster(
        link="udp", daemon=request.param, hosts=3, settings=UNSET, start=False
    ) as cluster:
        for host in cluster.hosts:
            configure(host, NAT)
        cluster.start()
        yield cluster


def sum_and_split(rank, group):
    check_sum(group)
    check_sum(group.split(min(rank.index, 1), 0))


def join_by_name(rank, master):
    if rank.index == 0 and master:
        os.environ["MASTER_ADDR"] = master
    sum_and_split(rank, rank.group)


def join_by_token(rank, file, fields):
    if rank.index == 0:
        file.with_suffix(".new").write_text(rank.client.create_token())
        file.with_suffix(".new").rename(file)
    eventually(file.exists, "the token")
    sum_and_split(rank, rank.client.join(token=file.read_text(), **fields))


@pytest.mark.parametrize("master", [None, "127.0.1.1"], ids=["routed", "own name is loopback"])
def test_ranks_meet_at_master_addr(vagrant, master):
    run_ranks(vagrant, join_by_name, master, env=NO_HINTS)


@pytest.mark.parametrize(
    ("variables", "fields", "address"),
    [
        ({}, {}, "10.77.0.1"),
        (
            {"MASTER_ADDR": None, "SML_SOCKET_IFNAME": "eth0", "GLOO_SOCKET_IFNAME": "nat0"},
            {},
            "10.77.0.1",
        ),
        (
            {"MASTER_ADDR": None, "GLOO_SOCKET_IFNAME": "ib0,eth0", "NCCL_SOCKET_IFNAME": "nat"},
            {},
            "10.77.0.1",
        ),
        ({"MASTER_ADDR": None, "NCCL_SOCKET_IFNAME": "^nat,docker"}, {}, "10.77.0.1"),
        ({"MASTER_ADDR": None}, {"rendezvous": "10.77.0.1"}, "10.0.2.15"),
    ],
)
def test_a_token_leads_to_its_daemon(vagrant, tmp_path, variables, fields, address):
    run_ranks(vagrant, join_by_token, tmp_path / "token", fields, env=NO_HINTS | variables)
    assert f"/{address}:" in (tmp_path / "token").read_text()


def fail_to_join(rank, token):
    """A third rank never comes, so the group cannot form before its daemons check the token."""
    return error_of(rank.client.join, token=token, rank=rank.index, size=3)


def test_a_token_that_leads_elsewhere_is_refused(vagrant):
    unknown = NO_HINTS | {"MASTER_ADDR": None}
    [token] = run_ranks(vagrant, create_token, placement=[0], env=unknown)
    errors = run_ranks(vagrant, fail_to_join, token, placement=[1, 2], env=unknown)
    assert_errors(errors, codes=[errno.EHOSTUNREACH], words=["10.0.2.15", "sml_socket_ifname"])

    bystander = RankJob(
        vagrant, stay_connected, placement=[2], env=NO_HINTS | {"SML_SOCKET_IFNAME": "eth0"}
    )
    bystander.wait_for("connected")
    [other] = run_ranks(
        vagrant, create_token, placement=[2], env=NO_HINTS | {"SML_SOCKET_IFNAME": "eth0"}
    )
    crossed = f"{other.rpartition('/')[0]}/{token.rpartition('/')[2]}"
    errors = run_ranks(vagrant, fail_to_join, crossed, placement=[1, 1], env=unknown)
    assert_errors(errors, codes=[errno.EHOSTUNREACH], words=["host2, which did not make it"])
    bystander.resume("connected")
    bystander.results()


def stay_connected(rank):
    rank.client.create_token()
    rank.pause("connected")


@pytest.mark.parametrize("daemon", ["service", "private"])
def test_hosts_with_only_ipv6(make_cluster, tmp_path, daemon):
    cluster = make_cluster(link="udp", daemon=daemon, hosts=3, settings=UNSET, start=False)
    for number, host in enumerate(cluster.hosts, 1):
        configure(host, f"address flush dev eth0\naddress add fd00::{number}/64 dev eth0 nodad\n")
    cluster.start()
    variables = NO_HINTS | {"MASTER_ADDR": "fd00::1"}
    run_ranks(cluster, join_by_name, None, env=variables)
    run_ranks(cluster, join_by_token, tmp_path / "token", {}, env=NO_HINTS | {"MASTER_ADDR": None})
    assert "/[fd00::1]:" in (tmp_path / "token").read_text()


def test_a_private_daemon_and_a_service_share_a_group(make_cluster, tmp_path):
    cluster = make_cluster(link="veth")
    for first in range(2):
        run_ranks(cluster, join_mixed, tmp_path / f"token{first}", first)


def join_mixed(rank, file, private_rank):
    if rank.index == private_rank:
        os.environ["SML_DAEMON"] = "private"
    join_by_token(rank, file, {})
