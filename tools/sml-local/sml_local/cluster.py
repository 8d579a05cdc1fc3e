# SPDX-License-Identifier: Apache-2.0
"""Hosts, their daemons and the jobs that run on them."""

import itertools
import json
import os
import shutil
import signal
import socket
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from . import libconfig
from .job import Job
from .network import PREFIX_BITS, Attachment, Link, MemifNetwork, VethNetwork
from .process import Command, Process, Supervisor, describe_status, poll_until, stop_all
from .spec import ClusterError, Spec

START_SECONDS = 120
STOP_SECONDS = 30
CROWDED_SPIN_US = 50  # a veth wakes its lcore, so polling only takes CPU from the other hosts
UNSHAPED_MBPS = 10_000  # what a veth reports

Environment = Mapping[str, str | None]  # None removes a variable


class Host:
    """A machine of the cluster. Changes to settings and smld apply when its daemon next starts."""

    def __init__(self, cluster: "Cluster", name: str, attachment: Attachment):
        self._cluster = cluster
        self.name = name
        self.attachment = attachment
        self.directory = cluster.directory / name
        self.directory.mkdir()
        self.socket = self.directory / "smld.sock"
        self.log = cluster.directory / f"{name}.log"
        self.control_port = cluster.network.reserve_tcp_port()
        self.control_address = f"{attachment.control_ip}:{self.control_port}"
        self.settings: dict[str, Any] = {}
        self.smld: Path | None = None  # in place of the cluster's, such as another release's
        self.daemon: Process | None = None  # None once stopped or killed on purpose

    @property
    def daemon_variables(self) -> Environment:
        """What leads a rank to this host's daemon."""
        if not self._cluster.spec.is_private:
            return {"SML_SOCKET": str(self.socket), "SML_DAEMON": None}
        return {
            "SML_SOCKET": None,
            "SML_DAEMON": "private",
            "SML_DAEMON_CONFIG": str(self.directory / "smld.conf"),
            "SML_DAEMON_LOG": str(self.log),
        }

    def environment(self, env: Environment | None = None) -> dict[str, str]:
        """The variables of a process on this host, with env's changes."""
        variables = {
            **os.environ,
            "PATH": self._cluster.search_path,
            **self.daemon_variables,
            "GLOO_SOCKET_IFNAME": self.attachment.interface,
            "NCCL_SOCKET_IFNAME": self.attachment.interface,
            **(env or {}),
        }
        return {name: value for name, value in variables.items() if value is not None}

    def spawn(self, command: Command, *, env: Environment | None = None, **options: Any) -> Process:
        """Starts a command on this host, with Supervisor.start()'s options."""
        return self._cluster.supervisor.start(
            [*self.attachment.enter, *command], env=self.environment(env), **options
        )

    def run(
        self, command: Command, *, timeout: float = 60, env: Environment | None = None
    ) -> Process:
        """Runs a command to its end. The result has poll() for the status, and output."""
        process = self.spawn(command, env=env, log=self._cluster.new_log())
        status = process.wait(timeout)
        process.close()
        if status is None:
            raise ClusterError(f"{command[0]} still ran after {timeout} s:\n{process.output}")
        return process

    def start_daemon(self, *, wait: bool = True) -> None:
        config = self.directory / "smld.conf"
        config.write_text(libconfig.render(self.settings), errors="surrogateescape")
        if self._cluster.spec.is_private:
            self.log.touch()
            return
        self.daemon = self.spawn(
            [self.smld or self._cluster.find_program("smld"), "-c", config],
            # DPDK keeps files in the first. With the others smld would take itself for a service.
            env={
                "RUNTIME_DIRECTORY": str(self.directory),
                "NOTIFY_SOCKET": None,
                "JOURNAL_STREAM": None,
            },
            log=self.log,
        )
        if wait:
            self.wait_until_ready()

    def wait_until_ready(self) -> None:
        daemon = self.daemon
        assert daemon
        ready = poll_until(lambda: daemon.poll() is not None or self._accepts(), START_SECONDS)
        if (status := daemon.poll()) is not None or not ready:
            self.kill_daemon()
            what = (
                f"was not ready in {START_SECONDS} s" if status is None else describe_status(status)
            )
            raise ClusterError(f"smld on {self.name} {what}:\n{daemon.output.rstrip()}")

    def stop_daemon(self, number: int = signal.SIGTERM) -> int:
        """Returns the daemon's exit status."""
        daemon, self.daemon = self.daemon, None
        assert daemon
        stop_all([daemon], STOP_SECONDS, number)
        return daemon.close()

    def kill_daemon(self) -> None:
        self.stop_daemon(signal.SIGKILL)

    def restart_daemon(self) -> None:
        if self.daemon:
            self.stop_daemon()
        self.start_daemon()

    def stats(self, command: str = "status", **arguments: Any) -> dict[str, Any]:
        """One reply from the daemon's stats socket."""
        with socket.socket(socket.AF_UNIX) as connection:
            connection.settimeout(STOP_SECONDS)
            connection.connect(f"{self.socket}.stats")
            connection.sendall(json.dumps({"command": command, **arguments}).encode() + b"\n")
            with connection.makefile("rb") as replies:
                return dict(json.loads(replies.readline()))

    def _accepts(self) -> bool:
        with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as probe:
            probe.setblocking(False)
            return probe.connect_ex(str(self.socket)) == 0


class Cluster:
    """Use it in a `with` block, or call close(). Any number of clusters can run at once."""

    def __init__(self, spec: Spec, bin_dir: Path | None = None, *, start: bool = True):
        """bin_dir holds smld and leads PATH. Without start there are links but no daemons yet."""
        self.spec = spec
        folders = [str(bin_dir.resolve())] if bin_dir else []
        self.search_path = os.pathsep.join([*folders, os.environ.get("PATH", os.defpath)])
        self.hosts: list[Host] = []
        self.aggregators: list[Host] = []
        self.switch: Host | None = None  # its daemon is sml-switch
        self._log_numbers = itertools.count()
        self.supervisor = Supervisor()
        self.directory = self.supervisor.directory
        try:
            self.network: MemifNetwork | VethNetwork = (
                VethNetwork(self.supervisor, spec, self.find_program)
                if spec.uses_veth
                else MemifNetwork(self.supervisor, spec)
            )
        except BaseException:
            self.supervisor.close()
            raise
        try:
            self._add_hosts()
            if start:
                self.start()
        except BaseException:
            self.close()
            raise

    def __enter__(self) -> "Cluster":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def daemon_hosts(self) -> list[Host]:
        return self.hosts + self.aggregators

    @property
    def placement(self) -> list[int]:
        """The index of each rank's host."""
        return [host for host, ranks in enumerate(self.spec.host_ranks) for _ in range(ranks)]

    def find_program(self, name: str) -> str:
        beside = Path(self.search_path.split(os.pathsep)[0]).parent / "sbin"
        path = shutil.which(name, path=f"{self.search_path}:{beside}:/usr/sbin")
        if path is None:
            raise ClusterError(f"cannot find {name}; build it with `make`, or put it on PATH")
        return path

    def new_log(self) -> Path:
        return self.directory / f"output{next(self._log_numbers)}.log"

    def start(self) -> None:
        """Starts every daemon that is not running."""
        if self.switch and not self.switch.daemon:
            self._start_switch(self.switch)
        waiting = [host for host in self.daemon_hosts if not host.daemon]
        for host in waiting:
            host.start_daemon(wait=not self.spec.uses_veth)  # a memif client needs its server
        for host in filter(lambda host: host.daemon, waiting):
            host.wait_until_ready()

    def stop(self) -> dict[str, int]:
        """Stops the daemons, and returns the status of each that did not end cleanly, by host."""
        daemons = {host.name: host.daemon for host in self.daemon_hosts if host.daemon}
        stop_all(list(daemons.values()), STOP_SECONDS)
        for host in self.daemon_hosts:
            host.daemon = None
        return {name: status for name, daemon in daemons.items() if (status := daemon.close())}

    def close(self) -> None:
        try:
            self.stop()
        finally:
            self.network.close()
            self.supervisor.close()

    def job_environment(self, rendezvous: Host) -> dict[str, str]:
        """What the ranks of a job need under any launcher."""
        address = (
            rendezvous.attachment.control_ip if self.spec.is_private else rendezvous.control_address
        )
        variables = {"SML_RENDEZVOUS": address}
        variables["OMP_NUM_THREADS"] = os.environ.get("OMP_NUM_THREADS", "1")  # as torchrun does
        if self.switch:
            variables["SML_SWITCHML"] = os.environ.get("SML_SWITCHML", "try")
        return variables

    def rank_environments(self, placement: Sequence[int]) -> list[dict[str, str]]:
        """What torchrun would set for each rank of a new job, and where the job meets."""
        first = self.hosts[placement[0]]
        shared = {
            "WORLD_SIZE": str(len(placement)),
            "MASTER_ADDR": first.attachment.address,
            "MASTER_PORT": str(self.network.reserve_tcp_port()),
            **self.job_environment(first),
        }
        return [
            {
                **shared,
                "RANK": str(rank),
                "GROUP_RANK": str(host),
                "LOCAL_RANK": str(placement[:rank].count(host)),
                "LOCAL_WORLD_SIZE": str(placement.count(host)),
            }
            for rank, host in enumerate(placement)
        ]

    def launch(
        self,
        command: Command,
        *,
        placement: Sequence[int] | None = None,
        env: Environment | None = None,
        capture: bool = True,
        **options: Any,
    ) -> Job:
        """Starts a command once for each rank. Without capture, ranks share our output and rank 0
        gets our input."""
        placement = self.placement if placement is None else placement
        ranks = []
        for rank, variables in enumerate(self.rank_environments(placement)):
            streams: dict[str, Any] = {}
            if capture:
                streams["log"] = self.new_log()
            elif rank == 0:
                streams["stdin"] = None
            host = self.hosts[placement[rank]]
            ranks.append(
                host.spawn(command, env={**variables, **(env or {})}, **streams, **options)
            )
        return Job(ranks)

    def run(self, command: Command, *, timeout: float = 120, **options: Any) -> Job:
        """launch(), then Job.finish()."""
        return self.launch(command, **options).finish(timeout)

    def _add_hosts(self) -> None:
        spec = self.spec
        indices = itertools.count()

        def add(name: str, nics: int = 1, *, shaped: bool = False) -> Host:
            return Host(self, name, self.network.attach(next(indices), shaped=shaped, nics=nics))

        self.hosts = [add(f"host{i}", nics, shaped=True) for i, nics in enumerate(spec.host_nics)]
        self.aggregators = [
            add(f"aggregator{i}", max(spec.host_nics)) for i in range(spec.aggregators)
        ]
        self.switch = add("switch") if spec.switchml else None

        lcores = spec.host_lcores + [max(spec.host_lcores)] * spec.aggregators
        allowed = sorted(os.sched_getaffinity(0))
        cpus = itertools.cycle(allowed)
        crowded = spec.uses_veth and sum(lcores) > len(allowed)
        for index, host in enumerate(self.daemon_hosts):
            host.settings = {
                **({} if spec.is_private else self._service_settings(host)),
                **(self._port_settings(host) if spec.has_rails or not spec.is_private else {}),
                "host_name": host.name,
                "rack": f"rack{spec.rack_of(index)}" if spec.racks > 1 else None,
                "lcores.count": lcores[index],
                "lcores.cpus": list(itertools.islice(cpus, lcores[index])) if spec.pin else None,
                "lcores.shared": True,
                "lcores.spin_us": CROWDED_SPIN_US if crowded else None,
                "testing.loss_percent": float(spec.loss) or None,
                **spec.settings,
                **spec.host_settings.get(index, {}),
            }

    def _service_settings(self, host: Host) -> dict[str, Any]:
        settings: dict[str, Any] = {
            "socket": str(host.socket),
            "control.listen": host.attachment.control_ip,
            "control.advertise": host.attachment.control_ip,
            "control.port": host.control_port,
        }
        if host.attachment.device is None:
            return settings
        if host in self.aggregators:
            settings["aggregator.serve"] = True
        elif self.aggregators:
            settings["aggregator.use"] = [other.control_address for other in self.aggregators]
        if self.switch and host in self.hosts:
            settings["switchml.controller"] = self.switch.control_address
        return settings

    def _port_settings(self, host: Host) -> dict[str, Any]:
        if host.attachment.device is None:
            return {}
        speed_mbps = self.spec.rate_mbps or UNSHAPED_MBPS
        if host in self.aggregators:
            speed_mbps *= self.spec.hosts
        settings: dict[str, Any] = {"port.mtu": self.spec.mtu}
        links: list[Attachment | Link] = [host.attachment, *host.attachment.more_links]
        for rail, link in enumerate(links):
            section = f"port{rail or ''}"
            settings[f"{section}.device"] = link.device
            settings[f"{section}.address"] = f"{link.port_address}/{PREFIX_BITS}"
            settings[f"{section}.speed_mbps"] = speed_mbps
        return settings

    def _start_switch(self, host: Host) -> None:
        host.daemon = host.spawn(
            [
                self.find_program("sml-switch"),
                *("--interface", host.attachment.interface),
                *("--address", host.attachment.port_address),
                *("--listen", host.control_address),
                *self.spec.switch_arguments,
            ],
            log=host.log,
            stdout=subprocess.PIPE,
        )
        assert host.daemon.stdout
        if host.daemon.stdout.readline() != b"ready\n":
            raise ClusterError(f"sml-switch did not start:\n{host.daemon.output.rstrip()}")
