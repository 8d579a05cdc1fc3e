# SPDX-License-Identifier: Apache-2.0
"""Jobs to break, ways to break them, and what must hold afterwards."""

import subprocess
import threading
import time

import numpy as np

from sml_local.network import system_tool

from .binding import Dtype, Op, error_of
from .cases import Case, check_cases
from .ranks import RankJob


def check_sum(group, count=10_000):
    data = np.full(count, group.rank + 1, np.int32)
    group.run("allreduce", data, data, count, Dtype.I32, Op.SUM)
    assert (data == group.size * (group.size + 1) // 2).all()


def sum_until_it_fails(rank):
    def keep_summing():
        while True:
            check_sum(rank.group, 200_000)

    check_sum(rank.group)
    rank.reach("summing")
    return error_of(keep_summing)


def sum_until_asked(rank):
    """Until RankJob.resume("summing"). Every sum is checked."""
    check_sum(rank.group)
    waiter = threading.Thread(target=rank.pause, args=["summing"])
    waiter.start()
    going_on = np.ones(1, np.int32)
    while going_on[0]:
        check_sum(rank.group, 50_000)
        going_on[0] = waiter.is_alive()
        rank.group.run("allreduce", going_on, going_on, 1, Dtype.I32, Op.MIN)
        time.sleep(0.005)


def start_summing(cluster, function=sum_until_it_fails, *arguments, **options):
    job = RankJob(cluster, function, *arguments, **options)
    job.wait_for("summing")
    return job


def assert_errors(errors, *, codes, words):
    """When they must come is checked in the simulator, whose time is exact."""
    for error in errors:
        assert error.code in codes, error.text
        assert all(word in error.text.lower() for word in words), error.text


def assert_serves_a_new_job(cluster, **options):
    check_cases(cluster, [Case(count=100_000), Case("alltoall", count=3000)], **options)


def drop_frames(cluster, *matches, sets=""):
    """Has the bridge drop what these nftables expressions match. With none, it drops nothing."""
    rules = "".join(f"{match} drop\n" for match in matches)
    script = f"""flush ruleset
        table bridge faults {{
            {sets}
            chain frames {{ type filter hook forward priority 0;\n{rules} }}
        }}\n"""
    command = [*cluster.network.hub.enter, system_tool("nft", "nftables"), "-f", "-"]
    subprocess.run(command, input=script, text=True, check=True)


def drop_tcp_for(cluster, seconds):
    """The kernel ends the outage, so a busy machine does not make it longer."""
    expiring = f"type inet_proto; flags timeout; elements = {{ tcp timeout {seconds}s }}"
    drop_frames(cluster, "ip protocol @cut", sets=f"set cut {{ {expiring}; }}")


def leaving(host):
    return f"iifname {host.attachment.bridge_port}"


def reaching(host):
    return f"oifname {host.attachment.bridge_port}"
