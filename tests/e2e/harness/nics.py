# SPDX-License-Identifier: Apache-2.0
"""Hosts whose NIC is a double of a real one, and ways to look at a port from outside."""

import json

from . import BUILD
from .clusters import commands_prefixed, eventually


def start_on_double(host, model, fault=""):
    """Starts the host's daemon on a model from tests/flow/models.h. Returns its reset trigger."""
    trigger = host.directory / "reset"
    environment = [
        f"LD_PRELOAD={BUILD / 'tests' / 'nic-double.so'}",
        f"DOUBLE_MODEL={model}",
        f"DOUBLE_FAULT={fault}",
        f"DOUBLE_RESET={trigger}",
        "ASAN_OPTIONS=verify_asan_link_order=0",
    ]
    host.settings["port.device"] = "net_null0"
    with commands_prefixed(host, "env", *environment):
        host.start_daemon()
    return trigger


def share_kernel_address(host):
    host.settings["port.kernel_interface"] = "eth0"
    host.settings["port.address"] = f"{host.attachment.address}/16"


def allreduce(cluster, size="2M", **options):
    job = cluster.run(["sml-perf", "-b", size, "-e", size, "-n", "3", "--json"], **options)
    rows = [json.loads(line) for line in job.outputs[0].splitlines()]
    assert rows
    assert all(row["wrong"] == 0 for row in rows)


def port(host):
    return host.stats()["port"]


def wait_for_link(host, up):
    eventually(lambda: port(host)["link_up"] == up, f"link_up to be {up} on {host.name}")


def shell(host, script):
    process = host.run(["sh", "-ec", f"PATH=$PATH:/usr/sbin:/sbin; {script}"])
    assert process.poll() == 0, process.output
    return process.output


def mac_of(host):
    return json.loads(shell(host, "ip -json link show eth0"))[0]["address"]
