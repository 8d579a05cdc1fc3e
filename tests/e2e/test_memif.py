# SPDX-License-Identifier: Apache-2.0
"""A memif link whose ends come and go while the survivor polls it flat out."""

import json
import signal

import pytest

from harness import BUILD
from harness.clusters import eventually
from sml_local import libconfig


def start_echo(cluster, index):
    """port-echo in place of the host's daemon."""
    host, peer = cluster.hosts[index], cluster.hosts[1 - index]
    config = host.directory / "echo.conf"
    config.write_text(libconfig.render(host.settings))
    command = [BUILD / "tests" / "port-echo", config, peer.attachment.port_address, "300"]
    return host.spawn(command, log=cluster.new_log())


def report(echo):
    assert echo.poll() is None, echo.output
    lines = [line for line in echo.output.splitlines() if line.endswith("}")]
    return json.loads(lines[-1]) if lines else None


@pytest.mark.parametrize("survivor_index", [0, 1], ids=["server", "client"])
def test_a_killed_peer_is_survived_and_replaced(make_cluster, survivor_index):
    cluster = make_cluster(lcores=2, start=False)
    survivor = start_echo(cluster, survivor_index)
    eventually(lambda: report(survivor), "the survivor to start alone")
    for lcores in [1, 2, 5, 3]:
        cluster.hosts[1 - survivor_index].settings["lcores.count"] = lcores
        peer = start_echo(cluster, 1 - survivor_index)
        goal = report(survivor)["echoes"] + 5000
        eventually(lambda goal=goal: report(survivor)["echoes"] > goal, "echoes")
        assert (report(peer) or {"wrong": 0})["wrong"] == 0
        peer.close()
        eventually(lambda: not report(survivor)["link_up"], "the link to go down")
    eventually(lambda: report(survivor)["buffers_in_use"] == 0, "every buffer to come back")
    assert (report(survivor)["wrong"], report(survivor)["malformed"]) == (0, 0)
    survivor.signal(signal.SIGTERM)
    assert survivor.wait(60) == 0, survivor.output


def test_a_stopped_peer_does_not_keep_the_other_from_ending(make_cluster):
    cluster = make_cluster(start=False)
    server, client = start_echo(cluster, 0), start_echo(cluster, 1)
    eventually(lambda: (report(client) or {}).get("echoes"), "echoes")
    server.signal(signal.SIGSTOP)
    client.signal(signal.SIGTERM)
    assert client.wait(60) == 0, client.output
