# SPDX-License-Identifier: Apache-2.0
"""The two ways to wire hosts together: a memif cable, or veth pairs on a bridge."""

import itertools
import os
import shutil
import socket
import subprocess
from collections.abc import Callable
from dataclasses import dataclass

from .process import Command, Supervisor
from .spec import ClusterError, Spec, parse_delay, parse_rate

PREFIX_BITS = 16
QUEUE_BYTES = 4 << 20  # of a shaped link, like a switch port's buffer
TAP_FRAMES = 16384  # that can wait for the delay line to get a CPU
ETHERNET_HEADER_BYTES = 14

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
class Link:
    """One of a host's NICs."""

    interface: str  # the kernel's
    port_address: str  # the DPDK port's
    device: str  # the DPDK port
    bridge_port: str  # the other end, in VethNetwork.hub


@dataclass(frozen=True)
class Attachment:
    """One host's place on the network."""

    enter: Command  # put before a command to run it there
    interface: str  # the kernel's
    address: str  # the kernel's
    port_address: str  # the DPDK port's
    device: str | None  # the DPDK port
    bridge_port: str | None = None  # the other end of its link, in VethNetwork.hub
    hop: Command = ()  # like enter, for a process that is on another host
    namespace_pid: int | None = None  # a process in the host's namespaces, for setns()
    more_links: tuple[Link, ...] = ()  # after the one above
    management_address: str | None = None  # with several NICs: for the daemons' TCP

    @property
    def control_ip(self) -> str:
        return self.management_address or self.address


def _address(index: int, rail: int = 0) -> str:
    return f"10.{77 + rail}.0.{index + 1}"


def _port_address(index: int, rail: int = 0) -> str:
    return f"10.{77 + rail}.1.{index + 1}"


class MemifNetwork:
    """Data crosses shared memory, and TCP the machine's loopback interface."""

    def __init__(self, supervisor: Supervisor, spec: Spec):
        self._cable = supervisor.directory / "memif.sock" if spec.hosts > 1 else None
        self._reservations: list[socket.socket] = []

    def attach(self, index: int, *, shaped: bool, nics: int = 1) -> Attachment:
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
    """Each host is a namespace whose eth0 leads to a bridge in one more namespace, the hub.

    Further NICs have a bridge and a subnet each. Daemons then meet on a management network, as in
    a real cluster, so that no NIC's loss takes their connections with it.
    With racks, hosts are on the bridges rackN, whose port uplinkN leads to downlinkN on br0.
    """

    def __init__(self, supervisor: Supervisor, spec: Spec, find_program: Callable[[str], str]):
        self._supervisor = supervisor
        self._spec = spec
        self._find_program = find_program
        self._tcp_ports = itertools.cycle(range(20000, 32768))  # below the ephemeral range
        try:
            self.hub = Namespace(supervisor)
        except ClusterError:
            self.hub = Namespace(supervisor, as_user=True)
        bridges = [f"br{rail}" for rail in range(max(spec.host_nics))]
        for bridge in bridges + ["management"] * spec.has_rails:
            self.hub.configure(
                "ip", f"link add {bridge} type bridge mcast_snooping 0", *self._bring_up(bridge)
            )
        for rack in range(spec.racks if spec.racks > 1 else 0):
            self._add_rack(rack)

    def attach(self, index: int, *, shaped: bool, nics: int = 1) -> Attachment:
        host = Namespace(self._supervisor, parent=self.hub.enter, as_user=self.hub.as_user)
        first, *more = (self._add_link(host, index, rail, shaped=shaped) for rail in range(nics))
        management = f"10.76.0.{index + 1}" if self._spec.has_rails else None
        if management:
            self._plug(host, "mgmt", management, "management", f"mgmt{index}")
        return Attachment(
            host.enter,
            first.interface,
            _address(index),
            first.port_address,
            first.device,
            first.bridge_port,
            host.hop,
            host.pid,
            tuple(more),
            management,
        )

    def reserve_tcp_port(self) -> int:
        return next(self._tcp_ports)

    def close(self) -> None:
        """The namespaces end with the supervisor's processes."""

    def _add_rack(self, rack: int) -> None:
        bridge, uplink, downlink = f"rack{rack}", f"uplink{rack}", f"downlink{rack}"
        delay = self._spec.uplink_delay
        self.hub.configure(
            "ip",
            f"link add {bridge} type bridge mcast_snooping 0",
            *self._cable(downlink, uplink, None if delay is None else parse_delay(str(delay))),
            f"link set {uplink} master {bridge}",
            f"link set {downlink} master br0",
            *(line for name in (bridge, uplink, downlink) for line in self._bring_up(name)),
        )
        if self._spec.uplink is not None:
            mbps = parse_rate(self._spec.uplink)
            self.hub.configure("tc", self._shaper(uplink, mbps), self._shaper(downlink, mbps))

    def _add_link(self, host: Namespace, index: int, rail: int, *, shaped: bool) -> Link:
        interface = f"eth{rail}"
        bridge_port = f"port{index}r{rail}" if rail else f"port{index}"
        bridge = f"rack{self._spec.rack_of(index)}" if self._spec.racks > 1 else f"br{rail}"
        self._plug(host, interface, _address(index, rail), bridge, bridge_port)
        device = f"net_af_packet{rail},iface={interface}"
        if shaped and (mbps := self._spec.rate_mbps):
            host.configure("tc", self._shaper(interface, mbps))
            self.hub.configure("tc", self._shaper(bridge_port, mbps, self._spec.queue_kib))
            device += ",qdisc_bypass=0"
        if self._spec.link == "udp" or self._spec.is_private:
            return Link(interface, _address(index, rail), "udp", bridge_port)
        return Link(interface, _port_address(index, rail), device, bridge_port)

    def _plug(
        self, host: Namespace, interface: str, address: str, bridge: str, bridge_port: str
    ) -> None:
        self.hub.configure(
            "ip",
            *self._cable(bridge_port, interface, self._spec.delay_ms, host),
            f"link set {bridge_port} master {bridge}",
            *self._bring_up(bridge_port),
        )
        host.configure(
            "ip",
            "link set lo up",
            f"address add {address}/{PREFIX_BITS} dev {interface}",
            *self._bring_up(interface),
        )

    def _cable(
        self,
        bridge_port: str,
        interface: str,
        delay_ms: tuple[float, float] | None,
        host: Namespace | None = None,
    ) -> list[str]:
        """The hub's ip commands that join a port to an interface. A delay line starts here."""
        where = f"netns {(host or self.hub).pid}"
        if delay_ms is None:
            return [f"link add {bridge_port} type veth peer name {interface} {where}"]
        one_way = [str(ms / 2) for ms in delay_ms]
        line = self._supervisor.start(
            [*self.hub.enter, self._find_program("sml-delay"), interface, bridge_port, *one_way],
            log=self._supervisor.directory / f"{bridge_port}.log",
            stdout=subprocess.PIPE,
        )
        assert line.stdout
        if line.stdout.readline() != b"ready\n":
            raise ClusterError(f"the delay line did not start:\n{line.output.rstrip()}")
        return [
            f"link set {bridge_port} txqueuelen {TAP_FRAMES}",
            f"link set {interface} txqueuelen {TAP_FRAMES}",
            f"link set {interface} {where}",
        ]

    def _bring_up(self, interface: str) -> list[str]:
        return [
            f"link set {interface} mtu {self._spec.mtu}",
            f"link set {interface} up",
        ]

    def _shaper(self, interface: str, mbps: int, queue_kib: int | None = None) -> str:
        burst = max(mbps * 250, 96 << 10)  # 2 ms, and a whole TCP segmentation offload frame
        limit = QUEUE_BYTES
        if queue_kib:
            # tbf cuts up what exceeds its burst. A short queue then drops packets, not trains.
            burst = max(mbps * 32, 2 * (self._spec.mtu + ETHERNET_HEADER_BYTES))  # about 250 µs
            limit = queue_kib << 10
        return f"qdisc add dev {interface} root tbf rate {mbps}mbit burst {burst} limit {limit}"
