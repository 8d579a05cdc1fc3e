# SPDX-License-Identifier: Apache-2.0
"""The sml-local command: what ranks get, how it ends, and that it leaves nothing behind."""

import contextlib
import fcntl
import json
import os
import pty
import signal
import socket
import subprocess
import sys
import tempfile
import termios
import time
from pathlib import Path
from unittest import mock

import pytest

from harness import BIN, BUILD
from harness.clusters import eventually
from harness.ranks import RankJob
from sml_local.process import Process, stop_all

SML_LOCAL = [BIN / "sml-local", "--set", "memory.buffers_mib=32"]
ONE_SUM = "sml-perf -b 1M -e 1M -n 2 -w 0 --json"
DATAGRAMS = 100

# The signal comes when the child runs, but before its owner has learnt of it. The child drops the
# variable that marks it, so that only its process group can lead the janitor to it.
SIGNALLED_WHILE_STARTING = """
import os, signal, subprocess, sys
from sml_local.process import OWNER_VARIABLE, Supervisor

def start_and_signal(*arguments, popen=subprocess.Popen, **options):
    del options["env"][OWNER_VARIABLE]
    popen(*arguments, **options)
    os.kill(os.getpid(), int(sys.argv[1]))

signal.signal(signal.SIGTERM, lambda *_: sys.exit(9))
supervisor = Supervisor()
try:
    supervisor.start(["sleep", "600"])
    subprocess.Popen = start_and_signal
    supervisor.start(["sleep", "600"])
finally:
    supervisor.close()
"""


@pytest.fixture
def scratch():
    """$TMPDIR for sml-local, which must end up empty and in no process's environment."""
    with tempfile.TemporaryDirectory(dir="/tmp") as directory:
        yield directory
        eventually(lambda: not processes_using(directory), "every process to end")
        assert not os.listdir(directory)


def processes_using(directory):
    found = []
    for path in Path("/proc").glob("[0-9]*/environ"):
        with contextlib.suppress(OSError):
            if f"TMPDIR={directory}".encode() in path.read_bytes().split(b"\0"):
                found.append(path)
    return found


def sml_local(scratch, options, script, **keywords):
    return subprocess.run(
        [*SML_LOCAL, *options.split(), "--", "sh", "-c", script],
        env={**os.environ, "TMPDIR": scratch},
        capture_output=True,
        text=True,
        timeout=200,
        check=False,
        **keywords,
    )


def test_ranks_get_torchruns_variables(scratch):
    script = 'echo "$RANK $WORLD_SIZE $LOCAL_RANK $LOCAL_WORLD_SIZE $SML_SOCKET $MASTER_ADDR"'
    result = sml_local(scratch, "--ranks-per-host 1,2,1", script)
    assert result.returncode == 0, result.stderr
    *numbers, sockets, masters = zip(
        *map(str.split, sorted(result.stdout.splitlines())), strict=True
    )
    assert ["".join(column) for column in numbers] == ["0123", "4444", "0010", "1221"]
    assert sockets[1] == sockets[2]
    assert len(set(sockets)) == 3
    assert len(set(masters)) == 1


def test_only_rank_0_gets_the_input(scratch):
    result = sml_local(scratch, "-n 2", 'echo "$RANK:$(cat)"', input="text")
    assert sorted(result.stdout.split()) == ["0:text", "1:"]


def test_rank_0_can_read_a_terminal(scratch):
    keyboard, terminal = pty.openpty()
    os.write(keyboard, b"typed\n")
    result = sml_local(
        scratch,
        "-n 1",
        "head -n 1",
        stdin=terminal,
        start_new_session=True,
        preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),
    )
    os.close(keyboard)
    os.close(terminal)
    assert result.stdout == "typed\n"


@pytest.mark.parametrize(
    "options",
    [
        "-n 1",
        "-n 2",
        "-n 3 --rate 1gbit --aggregators 1 --loss 1",
        "--delay 2",
        "--delay 2+1 --rate 1gbit --loss 1",
    ],
)
def test_a_healthy_run_is_quiet(scratch, options):
    result = sml_local(scratch, options, ONE_SUM)
    assert (result.returncode, result.stderr) == (0, "")
    assert json.loads(result.stdout)["wrong"] == 0


def test_the_example_runs(scratch):
    result = sml_local(scratch, "-n 2", f"{BUILD}/examples/hello")
    assert result.returncode == 0, result.stderr
    assert sorted(result.stdout.splitlines()) == [f"rank {n} of 2: the sum is 3" for n in range(2)]


@pytest.mark.parametrize("link", ["memif", "veth"])
def test_ranks_started_by_mpirun_join(scratch, link):
    result = sml_local(scratch, f"--mpirun --link {link} --ranks-per-host 2,1", ONE_SUM)
    assert result.returncode == 0, result.stderr
    record = json.loads(result.stdout)
    assert (record["ranks"], record["hosts"], record["wrong"]) == (3, 2, 0)


@pytest.mark.parametrize("delay", [None, 1])
def test_the_rate_binds_the_daemons_frames(make_cluster, delay):
    cluster = make_cluster(rate="100mbit", delay=delay)
    record = json.loads(cluster.run(ONE_SUM.split()).outputs[0])
    assert record["algbw_gb_per_s"] < 1.25 * 0.0125  # load can only lower it; tbf allows a burst


def cross_the_link(rank):
    """Rank 1 times TCP's round trips, then sends numbered datagrams. Rank 0 gives their order."""
    address = (os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"]))
    with socket.socket(type=socket.SOCK_DGRAM) as udp:
        if rank.index == 0:
            udp.bind(address)
            with socket.create_server(address):
                rank.reach("listening")
                return [udp.recv(1)[0] for _ in range(DATAGRAMS)]
        rank.pause("listening")
        trips_ms = []
        for _ in range(8):
            start = time.monotonic()
            socket.create_connection(address).close()
            trips_ms.append((time.monotonic() - start) * 1000)
        for number in range(DATAGRAMS):
            udp.sendto(bytes([number]), address)
        return trips_ms


@pytest.mark.parametrize(("delay", "reorders"), [("60", False), ("60+20", True)])
def test_the_delay_binds_tcp_and_only_jitter_reorders(make_cluster, delay, reorders):
    job = RankJob(make_cluster(delay=delay, start=False), cross_the_link)
    job.wait_for("listening")
    job.resume("listening")
    order, trips_ms = job.results()
    assert 60 <= min(trips_ms) < 120  # it is added once; load would have to hit every trip
    assert sorted(order) == list(range(DATAGRAMS))
    assert (order != sorted(order)) == reorders


def test_the_delay_binds_the_daemons_frames(make_cluster):
    job = make_cluster(delay=30).run(["sml-perf", "-b4", "-e4", "-n3", "-w1", "--json"])
    assert json.loads(job.outputs[0])["time_us"] > 10_000  # at least one way, 15 ms


@pytest.mark.parametrize(("ending", "status"), [("exit 7", 7), ("kill -9 $$", 137)])
def test_a_failed_rank_ends_the_others(scratch, ending, status):
    result = sml_local(scratch, "--grace 0.2", f'[ "$RANK" = 1 ] && {ending}; sleep 600')
    assert result.returncode == status
    assert "rank 1" in result.stderr


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_signal_leaves_nothing_behind(scratch, number):
    with subprocess.Popen(
        [*SML_LOCAL, "--link", "veth", "--", "sh", "-c", "sleep 600 & echo started; sleep 600"],
        env={**os.environ, "TMPDIR": scratch},
        stdout=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # noqa: PLW1509
    ) as launcher:
        assert [launcher.stdout.readline() for _ in range(2)] == [b"started\n"] * 2
        assert len(processes_using(scratch)) >= 7
        launcher.send_signal(number)
        assert launcher.wait(60) == (-number if number == signal.SIGKILL else 128 + number)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_a_signal_while_a_child_starts_leaves_nothing_behind(scratch, number):
    result = subprocess.run(
        [sys.executable, "-c", SIGNALLED_WHILE_STARTING, str(number.value)],
        env={**os.environ, "TMPDIR": scratch, "PYTHONPATH": str(BIN / "sml-local")},
        timeout=60,
        check=False,
    )
    assert result.returncode == (-number if number == signal.SIGKILL else 9)


def test_no_sigcont_follows_the_request_to_end():
    """It would cancel the stop that LeakSanitizer waits for, and hang the exiting daemon."""
    process = mock.Mock(Process)
    stop_all([process], timeout=0)
    sent = [call.args[0] for call in process.signal.call_args_list]
    assert sent == [signal.SIGCONT, signal.SIGTERM]


def test_a_process_that_left_its_group_is_ended_too(scratch):
    stray = "setsid sh -c 'echo started; exec sleep 600 >&- 2>&-'"
    result = sml_local(scratch, "-n 1", f"{{ {stray} & }} | head -n 1")
    assert result.stdout == "started\n"


def test_an_ignored_sigchld_hides_no_status(scratch):
    result = sml_local(
        scratch, "-n 1", "exit 7", preexec_fn=lambda: signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    )
    assert result.returncode == 7, result.stderr


def test_mpirun_leaves_the_commands_words_alone(scratch):
    result = sml_local(scratch, "--mpirun -n 1 -- echo a : --mca b $c", "d")
    assert result.stdout == "a : --mca b $c -- sh -c d\n", result.stderr


def test_mpiruns_failure_is_not_blamed_on_rank_0(scratch):
    result = sml_local(scratch, "--mpirun", "exit $OMPI_COMM_WORLD_RANK")
    assert result.returncode == 1
    assert "sml-local: mpirun" in result.stderr


def test_a_daemon_that_cannot_start_says_why(scratch):
    result = sml_local(scratch, "--set port.mut=1500", "true")
    assert result.returncode == 1
    assert "port.mtu" in result.stderr


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("-n 0", "hosts must be from 1"),
        ("-n 3 --link memif", "use --link veth"),
        ("-n 3 --ranks-per-host 1,2", "2 rank counts were given for 3 hosts"),
        ("--rate fast", "like 500mbit"),
        ("--delay 50ms", "like 50, or 50+5"),
        ("--delay 9999+2", "up to 10000"),
        ("--delay 1 --link memif", "use --link veth"),
        ("--loss nan", "from 0 to 100"),
        ("--grace nan", "not a number of seconds"),
        ("--mtu 100", "from 576"),
    ],
)
def test_a_bad_command_line_is_explained(scratch, options, message):
    result = sml_local(scratch, options, "true")
    assert result.returncode == 2
    assert message in result.stderr
