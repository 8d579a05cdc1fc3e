# SPDX-License-Identifier: Apache-2.0
"""A QEMU guest and a daemon outside it, in the private network namespace that make provides.

The guest's card N is nicN at 10.77.N.2, and is wired to tapN at 10.77.N.1 on this side.
"""

import json
import os
import shlex
import subprocess
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

SOURCE = Path(__file__).resolve().parents[2]
BUILD = SOURCE / os.environ.get("BUILD", "build")
LOGS = BUILD / "vm"
VIRTIO = "virtio-net-pci,disable-legacy=on,iommu_platform=on"
CARDS = [VIRTIO, VIRTIO, "e1000", VIRTIO]
# The timer check fails, and panics, whenever the emulator is kept waiting.
KERNEL_OPTIONS = "root=/dev/vda rw console=ttyS0 quiet no_timer_check mitigations=off"
KERNEL_OPTIONS += " intel_iommu=on iommu=pt"
PATIENCE_S = 600  # an emulated guest on a busy machine
# Emulated CPUs stall for seconds, which is no reason to call a peer dead.
PATIENT_SETTINGS = "control: { peer_timeout_ms = 60000; };\n"


def pci(card):
    return f"0000:00:0{card + 4}.0"


def wait_for(condition, what):
    deadline = time.monotonic() + PATIENCE_S
    while not (result := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}; see {LOGS}"
        time.sleep(1)
    return result


def run(command, status=0, **options):
    result = subprocess.run(
        command, capture_output=True, timeout=PATIENCE_S, check=False, **options
    )
    output = result.stdout.decode()
    assert status in (None, result.returncode), f"{command[-1]}: {output}{result.stderr.decode()}"
    return output


@contextmanager
def running(command, **options):
    with subprocess.Popen(command, **options) as process:
        try:
            yield process
        finally:
            process.terminate()


def make_taps():
    links = json.loads(run(["ip", "-json", "link"]))
    assert not any("UP" in link["flags"] for link in links), "run these with `make test-vm`"
    run(["ip", "link", "set", "lo", "up"])
    for n in range(len(CARDS)):
        script = f"tuntap add tap{n} mode tap\naddress add 10.77.{n}.1/24 dev tap{n}\n"
        run(["ip", "-batch", "-"], input=f"{script}link set tap{n} up\n".encode())


class Guest:
    def __init__(self, image, disk, iommu):
        self.image = image
        self.disk = disk
        self.iommu = iommu
        self.name = "iommu" if iommu else "no-iommu"
        self.emulator = None

    def qemu(self):
        options = f"""qemu-system-x86_64 -accel tcg,thread=multi -cpu max -smp 2 -m 2G
            -machine q35,kernel-irqchip=split -nodefaults -display none -no-reboot
            {"-device intel-iommu,intremap=on,caching-mode=on" if self.iommu else ""}
            -device virtio-blk-pci,drive=disk,addr=2""".split()
        for n, card in enumerate(CARDS):
            options += [
                *("-netdev", f"tap,id=n{n},ifname=tap{n},script=no,downscript=no,vnet_hdr=off"),
                *("-device", f"{card},netdev=n{n},addr={n + 4},mac=52:54:00:77:0{n}:02,romfile="),
            ]
        return [
            *options,
            *("-drive", f"file={self.disk},format=raw,cache=unsafe,if=none,id=disk"),
            *("-kernel", f"{self.image}/vmlinuz", "-initrd", f"{self.image}/initrd"),
            *("-append", KERNEL_OPTIONS),
            *("-serial", f"file:{LOGS}/console-{self.name}.log"),
        ]

    def ssh(self, command, card=0):
        options = "BatchMode=yes StrictHostKeyChecking=no UserKnownHostsFile=/dev/null"
        options += " LogLevel=error ConnectTimeout=60 ServerAliveInterval=30"
        if card == 0:  # logging in takes the guest seconds
            options += (
                f" ControlMaster=auto ControlPersist=60 ControlPath=/run/sml-vm-{self.emulator.pid}"
            )
        return [
            *("ssh", "-F", "none", "-i", f"{self.image}/key", f"root@10.77.{card}.2"),
            *(f"-o{option}" for option in options.split()),
            command,
        ]

    def run(self, command, status=0, stdin=b""):
        return run(self.ssh(command), status, input=stdin)

    def json(self, command, status=0):
        return json.loads(self.run(f"{command} --json", status))

    def write(self, path, text):
        self.run(f"cat >{path}", stdin=text.encode())

    def boot(self):
        def answers():
            assert self.emulator.poll() is None, "QEMU has ended"
            return self.run("hostname", None)

        self.emulator = subprocess.Popen(self.qemu())
        wait_for(answers, "the guest to boot")
        self.run("systemctl is-system-running --wait", None)

    def reboot(self):
        """In a new QEMU, so that only the disk carries anything over."""
        self.run("systemctl reboot", None)
        self.emulator.wait(PATIENCE_S)
        self.boot()

    def driver(self, card):
        return Path(self.run(f"readlink /sys/bus/pci/devices/{pci(card)}/driver").strip()).name

    def install(self):
        (package,) = BUILD.glob("deb/sml_*.deb")
        self.run(
            "cat >sml.deb && dpkg -i sml.deb && useradd -G sml ada", stdin=package.read_bytes()
        )


@contextmanager
def booted(iommu):
    image = run([SOURCE / "tests/vm/build-image"]).strip()
    with tempfile.NamedTemporaryFile(dir=LOGS) as disk:
        run(["cp", "--sparse=always", f"{image}/disk.img", disk.name])
        guest = Guest(image, disk.name, iommu)
        try:
            guest.boot()
            guest.install()
            yield guest
            journal = guest.run("journalctl --no-pager --merge", None)
            (LOGS / f"journal-{guest.name}.log").write_text(journal)
        finally:
            if guest.emulator is not None:
                guest.emulator.terminate()
                guest.emulator.wait()


def perf(rank, socket, program, options):
    return [
        *(
            "env",
            f"RANK={rank}",
            "WORLD_SIZE=2",
            "SML_RENDEZVOUS=10.77.0.1:7730",
            "MASTER_PORT=29500",
        ),
        *(f"SML_SOCKET={socket}", f"SML_TIMEOUT_MS={PATIENCE_S * 500}"),
        *(program, "--json", "-w", "1", "-n", "2", *options),
    ]


@contextmanager
def outside_daemon(card, folder, lcores=1):
    """Gives the socket of a daemon at the other end of a card's wire."""
    socket, config = folder / "smld.sock", folder / "smld.conf"
    config.write_text(
        f'socket = "{socket}"; lcores: {{ count = {lcores}; shared = true; }}; {PATIENT_SETTINGS}'
        f'port: {{ device = "net_af_packet0,iface=tap{card}"; kernel_interface = "tap{card}";'
        f' address = "10.77.{card}.1/24"; }};\n'
    )
    with (
        open(LOGS / "outside.log", "a") as log,
        running([BUILD / "bin/smld", "-c", config], stdout=log, stderr=log) as daemon,
    ):
        wait_for(lambda: daemon.poll() is not None or socket.exists(), "the daemon")
        assert daemon.poll() is None, f"see {LOGS}/outside.log"
        yield socket


def allreduce(guest, card, folder, socket="/run/sml/smld.sock", lcores=1):
    """Runs a checked all-reduce over a card, and gives the guest daemon's status."""
    sizes = ("-b", "4", "-e", "1M", "-f", "64")
    with (
        outside_daemon(card, folder, lcores) as outside,
        running(guest.ssh(shlex.join(perf(1, socket, "sml-perf", sizes)))) as inside,
    ):
        lines = run(perf(0, outside, BUILD / "bin/sml-perf", sizes)).splitlines()
        assert inside.wait(PATIENCE_S) == 0
    results = [json.loads(line) for line in lines]
    assert max(result["bytes"] for result in results) == 1 << 20
    assert not any(result["wrong"] for result in results)
    status = guest.json(f"smlctl status --socket {socket}")
    assert status["counters"]["tx_packets"] > (1 << 20) / 1500
    return status
