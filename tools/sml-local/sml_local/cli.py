# SPDX-License-Identifier: Apache-2.0
"""The sml-local command."""

import argparse
import contextlib
import json
import shutil
import signal
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from types import FrameType
from typing import Any

from .cluster import Cluster, Host
from .job import Job
from .mpi import launch_with_mpirun
from .process import Process, describe_status, poll_until, stop_all
from .spec import ClusterError, Spec

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)
RANK_STOP_SECONDS = 5
EXIT_FAILURE = 1
EXIT_NOT_FOUND = 127

DESCRIPTION = """\
Runs a cluster of real smld daemons on this machine, and COMMAND once for each
rank, with torchrun's variables, SML_SOCKET and SML_RENDEZVOUS set. Exits with
the status of the first rank that fails, and leaves nothing behind.
"""
EXAMPLES = """\
examples:
  sml-local -- sml-perf -b 4 -e 64M -f 16
  sml-local -n 3 --ranks-per-host 1,3,2 --loss 1 -- python3 train.py
  sml-local --rate 100mbit --delay 50+5 -- sml-perf -b 8M -e 8M -n 3 -w 1
  sml-local -n 8 --rate 500mbit --aggregators 1 -- sml-perf -b 32M -e 32M
"""


class SignalledError(Exception):
    def __init__(self, number: int):
        self.number = number


def _say(text: str) -> None:
    print(f"sml-local: {text}", file=sys.stderr, flush=True)


def _counts(text: str) -> int | list[int]:
    try:
        counts = [int(part) for part in text.split(",")]
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is not a number or a list like 1,3,2") from None
    return counts[0] if len(counts) == 1 else counts


def _seconds(text: str) -> float:
    with contextlib.suppress(ValueError):
        if float(text) >= 0:
            return float(text)
    raise argparse.ArgumentTypeError(f"{text!r} is not a number of seconds, like 0 or 2.5")


def _setting(text: str) -> tuple[str, Any]:
    key, equals, value = text.partition("=")
    if not equals or not all(part.isidentifier() for part in key.split(".")):
        raise argparse.ArgumentTypeError(f"{text!r} is not of the form memory.window_kib=512")
    try:
        return key, json.loads(value)
    except ValueError:
        return key, value


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="sml-local",
        usage="%(prog)s [OPTION...] -- COMMAND...",
        description=DESCRIPTION,
        epilog=EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )

    def option(names: str, text: str, **how: Any) -> None:
        parser.add_argument(*names.split(), help=text, **how)

    per_host = {"type": _counts, "default": 1}
    option("-n --hosts", "training hosts (2, or as many as a list below has)", type=int)
    option("--ranks-per-host", "one number, or a list like 1,3,2 (1)", metavar="R", **per_host)
    option("--lcores", "of each daemon: one number or a list (1)", metavar="L", **per_host)
    option("--nics", "links of each host: one number or a list (1)", metavar="K", **per_host)
    option(
        "--link",
        "memif: shared memory between two hosts (the default where it is enough); veth: a network "
        "namespace for each host, its eth0 on one bridge; udp: the same, with daemons on "
        "ordinary sockets",
        choices=("memif", "veth", "udp"),
    )
    option(
        "--daemon",
        "service: one runs on each host; private: none does, so the ranks start their own",
        choices=("service", "private"),
        default=Spec.daemon,
    )
    option("--mtu", "of every link (%(default)s)", metavar="BYTES", type=int, default=Spec.mtu)
    option("--rate", "shape each link of a training host both ways, like 500mbit")
    option(
        "--delay",
        "milliseconds added to the round trip between hosts, for TCP too; JITTER adds up to so "
        "many more at random, which reorders packets",
        metavar="MS[+JITTER]",
    )
    option("--racks", "bridges that consecutive hosts share (1)", metavar="R", type=int, default=1)
    option("--uplink", "shape each rack's link to the others both ways", metavar="RATE")
    option("--uplink-delay", "like --delay, but only between racks", metavar="MS[+JITTER]")
    option("--loss", "of the datagrams each daemon gets", metavar="PERCENT", type=float, default=0)
    option("--aggregators", "spare hosts that take the sums", metavar="K", type=int, default=0)
    option("--switchml", "sum in a software SwitchML switch", action="store_true")
    option("--mpirun", "start the ranks with Open MPI's mpirun", action="store_true")
    option("--pin", "tie each lcore to one of the allowed CPUs, in turn", action="store_true")
    option(
        "--set",
        "a setting of every daemon; may be repeated",
        metavar="KEY=VALUE",
        type=_setting,
        action="append",
        default=[],
    )
    option(
        "--grace",
        "how long the other ranks may go on after one has failed (%(default)s)",
        metavar="SECONDS",
        type=_seconds,
        default=10,
    )
    option("-v --verbose", "show all that the daemons log", action="store_true")
    parser.add_argument("command", nargs=argparse.REMAINDER, help=argparse.SUPPRESS)
    return parser


def _spec(arguments: argparse.Namespace) -> Spec:
    hosts = arguments.hosts
    if hosts is None:
        counts = (arguments.ranks_per_host, arguments.lcores, arguments.nics)
        lists = [x for x in counts if isinstance(x, list)]
        hosts = len(lists[0]) if lists else Spec.hosts
    return Spec(
        hosts=hosts,
        ranks=arguments.ranks_per_host,
        lcores=arguments.lcores,
        nics=arguments.nics,
        link=arguments.link,
        daemon=arguments.daemon,
        mtu=arguments.mtu,
        rate=arguments.rate,
        delay=arguments.delay,
        racks=arguments.racks,
        uplink=arguments.uplink,
        uplink_delay=arguments.uplink_delay,
        loss=arguments.loss,
        aggregators=arguments.aggregators,
        switchml=arguments.switchml,
        pin=arguments.pin,
        settings={"log_level": "info" if arguments.verbose else "warning", **dict(arguments.set)},
    )


class Monitor:
    """Passes on what the daemons log, and reports processes that fail."""

    def __init__(self, hosts: Sequence[Host], job: Job, grace_seconds: float, mpirun: bool):
        self._log_offsets = dict.fromkeys(hosts, 0)
        self._job = job
        self._mpirun = mpirun  # is then the job's only process
        self._grace_seconds = grace_seconds
        self._deadline = float("inf")
        self._reported: set[Process] = set()
        self.status = 0  # of the first rank that failed, as a shell would give it

    def poll(self) -> bool:
        """Returns whether the job is over."""
        finished = self._job.finished
        self._relay_logs()
        for host in self._log_offsets:
            if host.daemon:
                self._report_failure(f"the daemon of {host.name}", host.daemon)
        for rank, process in enumerate(self._job.ranks):
            status = self._report_failure("mpirun" if self._mpirun else f"rank {rank}", process)
            if status and not self.status:
                self.status = status if status > 0 else 128 - status
                self._deadline = time.monotonic() + self._grace_seconds
        if not finished and time.monotonic() >= self._deadline:
            _say(f"stopping the ranks that still run {self._grace_seconds:g} s later (--grace)")
            return True
        return finished

    def _report_failure(self, name: str, process: Process) -> int | None:
        status = process.poll()
        if status and process not in self._reported:
            self._reported.add(process)
            _say(f"{name} {describe_status(status)}")
        return status

    def _relay_logs(self) -> None:
        for host, offset in self._log_offsets.items():
            with host.log.open("rb") as log:
                log.seek(offset)
                lines = [line for line in log if line.endswith(b"\n")]
            self._log_offsets[host] += sum(map(len, lines))
            for line in lines:
                print(f"[{host.name}] {line.decode(errors='replace')}", end="", file=sys.stderr)


def _run(spec: Spec, command: Sequence[str], arguments: argparse.Namespace) -> int:
    with Cluster(spec, Path(sys.argv[0]).resolve().parent, start=False) as cluster:
        if shutil.which(command[0], path=cluster.search_path) is None:
            _say(f"cannot run {command[0]}: it is not an executable file, here or on PATH")
            return EXIT_NOT_FOUND
        cluster.start()
        launch = launch_with_mpirun if arguments.mpirun else Cluster.launch
        job = launch(cluster, command, capture=False)
        switches = [cluster.switch] if cluster.switch else []
        monitor = Monitor(cluster.daemon_hosts + switches, job, arguments.grace, arguments.mpirun)
        try:
            poll_until(monitor.poll, None)
        except SignalledError as error:
            stop_all(job.ranks, RANK_STOP_SECONDS, error.number)
            raise
        stop_all(job.ranks, RANK_STOP_SECONDS)
        return monitor.status


def _raise_signalled(number: int, _frame: FrameType | None) -> None:
    for other in STOP_SIGNALS:
        signal.signal(other, signal.SIG_DFL)  # a second one ends us, and the janitor cleans up
    raise SignalledError(number)


def main() -> None:
    parser = _parser()
    arguments = parser.parse_args()
    command = arguments.command[1:] if arguments.command[:1] == ["--"] else arguments.command
    if not command:
        parser.error("give the command to run, as in: sml-local -- sml-perf")
    try:
        spec = _spec(arguments)
    except ClusterError as error:
        parser.error(str(error))
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # if it is ignored, no child leaves a status
    for number in STOP_SIGNALS:
        if signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
            signal.signal(number, _raise_signalled)
    try:
        sys.exit(_run(spec, command, arguments))
    except SignalledError as error:
        sys.exit(128 + error.number)
    except ClusterError as error:
        _say(str(error))
        sys.exit(EXIT_FAILURE)
