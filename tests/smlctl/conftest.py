# SPDX-License-Identifier: Apache-2.0
"""Runs the real smlctl on a FakeHost."""

import contextlib
import json
import os
import socket
import subprocess
import tempfile
import threading

import pytest
from fake_host import BUILD, FakeHost
from fake_programs import PROGRAMS

# Passes a call to the test's own process, which is far quicker than starting Python for each.
STUB = """#!/bin/sh
/usr/bin/mkfifo "$SMLCTL_ROOT/calls/$$.status"
printf '%s\\0' $$ "${0##*/}" "$@" >"$SMLCTL_ROOT/request"
read -r status <"$SMLCTL_ROOT/calls/$$.status"
/bin/cat "$SMLCTL_ROOT/calls/$$.output"
exit "$status"
"""


class Smlctl:
    def __init__(self, host):
        self.host = host
        self.program = BUILD / "bin/smlctl"
        self.calls = []
        # From the beginning of a command line to what happens instead, the next time only.
        self.instead = {}
        self.process = None
        for name in PROGRAMS:
            host.write(f"/bin/{name}", STUB)
            host.path(f"/bin/{name}").chmod(0o755)
        os.mkfifo(host.path("request"))
        host.path("calls").mkdir()

    def serve(self):
        while words := self.host.read("request").split("\0")[:-1]:
            call = f"calls/{words.pop(0)}"
            line = " ".join(words)
            self.calls.append(line)
            start = next((start for start in self.instead if line.startswith(start)), None)
            program = self.instead.pop(start) if start else PROGRAMS[words[0]]
            try:
                self.host.follow_vf_counts()
                output, status = program(self.host, *words[1:]), 0
            except Exception as error:
                output, status = str(error), 1
            self.host.write(
                f"{call}.output", output if isinstance(output, str) else json.dumps(output)
            )
            self.host.write(f"{call}.status", f"{status}\n")
            self.host.path(f"{call}.status").unlink()

    def __call__(self, *arguments, status=0, **environment):
        """Gives the object that --json prints, else all the text."""
        kept = {key: value for key, value in os.environ.items() if key.endswith("SAN_OPTIONS")}
        self.process = subprocess.Popen(
            [self.program, *arguments],
            env={"SMLCTL_ROOT": str(self.host.root), **kept, **environment},
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )
        output, errors = self.process.communicate(timeout=120)
        self.host.follow_vf_counts()
        assert self.process.returncode == status, output + errors
        return json.loads(output) if "--json" in arguments else output + errors


@pytest.fixture
def host():
    # pytest's own folders make socket paths too long.
    with tempfile.TemporaryDirectory() as root:
        yield FakeHost(root)


@pytest.fixture
def smlctl(host):
    runner = Smlctl(host)
    server = threading.Thread(target=runner.serve, daemon=True)
    server.start()
    yield runner
    host.write("request", "")
    server.join()


@pytest.fixture
def daemon(host):
    """Call it to have smld running. It returns the reply to "status", for the test to change."""
    status = {"groups": [], "port": {"link_up": True, "mtu": 9000}}
    listener = socket.socket(socket.AF_UNIX)

    def serve():
        with contextlib.suppress(OSError):
            while True:
                with listener.accept()[0] as connection:
                    connection.recv(4096)
                    connection.sendall(json.dumps(status).encode() + b"\n")

    def start():
        host.path("/run/sml").mkdir(parents=True)
        listener.bind(str(host.path("/run/sml/smld.sock.stats")))
        listener.listen()
        threading.Thread(target=serve, daemon=True).start()
        host.unit()["ActiveState"] = "active"
        return status

    with listener:
        yield start
        with contextlib.suppress(OSError):
            listener.shutdown(socket.SHUT_RDWR)
