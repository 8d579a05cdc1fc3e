# SPDX-License-Identifier: Apache-2.0
"""The daemons' TCP protocol, for a test that plays another daemon on loopback."""

import json
import socket
import struct

TIMEOUT_SECONDS = 60


def frame(message):
    text = json.dumps(message).encode()
    return struct.pack(">I", len(text)) + text


def hello(**changes):
    return {
        "type": "hello",
        "version_min": 1,
        "version_max": 1,
        "daemon": 42,
        "name": "stranger",
        "address": "127.0.0.1:1",
        "lcores": 1,
        "ip": 0,
        "mac": "",
        "udp_port": 0,
        "mtu": 0,
        "speed_mbps": 0,
        **changes,
    }


def connect(host):
    return socket.create_connection(("127.0.0.1", host.control_port), TIMEOUT_SECONDS)


def messages(connection):
    """What a daemon without a cluster key sends, until it closes the connection."""
    with connection.makefile("rb") as stream:
        while len(header := stream.read(4)) == 4:
            yield json.loads(stream.read(*struct.unpack(">I", header)))


def assert_closed(connection):
    try:
        while connection.recv(4096):
            pass
    except ConnectionResetError:
        pass
