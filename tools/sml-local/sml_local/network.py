# SPDX-License-Identifier: Apache-2.0
"""The two ways to wire hosts together: a memif cable, or veth pairs on a bridge."""

import itertools
import os
import shutil
import socket
import subprocess
from dataclasses import dataclass

from .process import Command, Supervisor
from .spec import ClusterError, Spec

PREFIX_BITS = 16
QUEUE_BYTES = 4 << 20  # of a shaped link, like a switch port's buffer

# A new namespace inherits these from the machine. Forwarding would echo the DPDK port's frames, and
# netfilter on the bridge costs time for each one.
SYSCTLS_OFF = (
    "ipv4/ip_forward",
    "bridge/bridge-nf-call-iptables",
    "bridge/bridge-nf-call-arptables",
)
HOLD_NAMESPACE = f"""
for name in {" ".join(SYSCTLS_OFF)}; do (echo 0 >/proc/sys/net/$name) 2>/dev/null; done
echo ready
read -r _
"""


def system_tool(name: str, package: str) -> str:
    path = shutil.which(name, path=f"{os.environ.get('PATH', os.defpath)}:/usr/sbin:/sbin")
    if path is None:
        raise ClusterError(f"the veth link needs `{name}`; install the package {package}")
    return path


class Namespace:
    """A network namespace with no name, which ends with the last process inside it."""

    def __init__(self, supervisor: Supervisor, *, parent: Command = (), as_user: bool = False):
        """as_user: become root of a new user namespace, or of the parent's."""
        unshare = [system_tool("unshare", "util-linux"), "--net"]
        if as_user and not parent:
            unshare += ["--user", "--map-root-user"]
        holder = supervisor.start(
            [*parent, *unshare, "/bin/sh", "-c", HOLD_NAMESPACE],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        )
        assert holder.stdout
        answer = holder.stdout.readline().decode(errors="replace").strip()
        if answer != "ready":
            holder.close()
            raise ClusterError(
                f"cannot create a network namespace ({answer}); run as root, allow unprivileged "
                "user namespaces, or use two hosts with --link memif"
            )
        self.pid = holder.pid
        self.as_user = as_user
        self.hop = [system_tool("nsenter", "util-linux"), f"--target={self.pid}", "--net"]
        self.enter = [*self.hop, "--user", "--preserve-credentials"] if as_user else self.hop

    def configure(self, tool: str, *lines: str) -> None:
        """Runs lines of ip or tc commands."""
        result = subprocess.run(
            [*self.enter, system_tool(tool, "iproute2"), "-batch", "-"],
            input="\n".join(lines) + "\n",
            capture_output=True,
            text=True,
            check=False,
        )
        if result.returncode != 0:
            raise ClusterError(f"`{tool}` failed on {'; '.join(lines)!r}: {result.stderr.strip()}")


@dataclass(frozen=True)
class Attachment:
    """One host's place on the network."""

    enter: Command  # put before a command to run it there
    interface: str  # the kernel's
    address: str  # the kernel's
    port_address: str  # the DPDK port's
    device: str | None  # the DPDK port
    bridge_port: str | None = None  # the other end of a veth, in VethNetwork.hub
    hop: Command = ()  # like enter, for a process that is on another host


def _port_address(index: int) -> str:
    return f"10.77.1.{index + 1}"


class MemifNetwork:
    """Data crosses shared memory, and TCP the machine's loopback interface."""

    def __init__(self, supervisor: Supervisor, spec: Spec):
        self._cable = supervisor.directory / "memif.sock" if spec.hosts > 1 else None
        self._reservations: list[socket.socket] = []

    def attach(self, index: int, *, shaped: bool) -> Attachment:
        role = "client" if index else "server"
        # A socket in the file system, unlike an abstract one, is closed to other users.
        device = f"net_memif0,role={role},socket={self._cable},socket-abstract=no"
        return Attachment(
            (), "lo", "127.0.0.1", _port_address(index), device if self._cable else None
        )

    def reserve_tcp_port(self) -> int:
        """A bound socket keeps the port from others, yet lets a server with SO_REUSEADDR listen."""
        reservation = socket.socket()
        self._reservations.append(reservation)
        reservation.bind(("127.0.0.1", 0))
        reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        return int(reservation.getsockname()[1])

    def close(self) -> None:
        for reservation in self._reservations:
            reservation.close()


class VethNetwork:
    """Each host is a namespace whose eth0 leads to a bridge in one more namespace, the hub."""

    def __init__(self, supervisor: Supervisor, spec: Spec):
        self._supervisor = supervisor
        self._spec = spec
        self._tcp_ports = itertools.cycle(range(20000, 32768))  # below the ephemeral range
        try:
            self.hub = Namespace(supervisor)
        except ClusterError:
            self.hub = Namespace(supervisor, as_user=True)
        self.hub.configure(
            "ip", "link add br0 type bridge mcast_snooping 0", *self._bring_up("br0")
        )

    def attach(self, index: int, *, shaped: bool) -> Attachment:
        host = Namespace(self._supervisor, parent=self.hub.enter, as_user=self.hub.as_user)
        bridge_port = f"port{index}"
        address = f"10.77.0.{index + 1}"
        self.hub.configure(
            "ip",
            f"link add {bridge_port} type veth peer name eth0 netns {host.pid}",
            f"link set {bridge_port} master br0",
            *self._bring_up(bridge_port),
        )
        host.configure(
            "ip",
            "link set lo up",
            f"address add {address}/{PREFIX_BITS} dev eth0",
            *self._bring_up("eth0"),
        )
        device = "net_af_packet0,iface=eth0"
        if shaped and (mbps := self._spec.rate_mbps):
            host.configure("tc", self._shaper("eth0", mbps))
            self.hub.configure("tc", self._shaper(bridge_port, mbps))
            device += ",qdisc_bypass=0"
        return Attachment(
            host.enter, "eth0", address, _port_address(index), device, bridge_port, host.hop
        )

    def reserve_tcp_port(self) -> int:
        return next(self._tcp_ports)

    def close(self) -> None:
        """The namespaces end with the supervisor's processes."""

    def _bring_up(self, interface: str) -> list[str]:
        return [
            f"link set {interface} mtu {self._spec.mtu}",
            f"link set {interface} up",
        ]

    @staticmethod
    def _shaper(interface: str, mbps: int) -> str:
        burst = max(mbps * 250, 96 << 10)  # 2 ms, and a whole TCP segmentation offload frame
        return (
            f"qdisc add dev {interface} root tbf rate {mbps}mbit burst {burst} limit {QUEUE_BYTES}"
        )
