# SPDX-License-Identifier: Apache-2.0
"""Two daemons in one guest, on the real libibverbs and Soft-RoCE. The tests build on each other."""

import json
import shlex
import subprocess
from contextlib import ExitStack, contextmanager

import lab
import pytest

COLLECTIVES = (
    "all_reduce reduce reduce_scatter broadcast all_gather gather scatter alltoall alltoallv"
    " sendrecv barrier"
)
SIZES = "-b 64 -e 256K -f 64 -w 0 -n 1"
ENDLESS = "-b 64K -e 64K -N 0"
ADDRESS = "10.88.0.1"
UNITS = ["smld", "smld@b"]
SERVICES = [f"SML_SOCKET=/run/sml/{unit}.sock SML_RENDEZVOUS={ADDRESS}:7730" for unit in UNITS]
LCORES = "lcores: { count = 2; shared = true; spin_us = 100; }; memory: { buffers_mib = 8; };"
PATIENT = "peer_timeout_ms = 60000;"


@pytest.fixture(scope="module")
def guest():
    with lab.booted(iommu=False) as guest:
        guest.run(
            "systemctl stop smld; modprobe rdma_rxe && ip link add roce mtu 9000 type dummy &&"
            f" ip address add {ADDRESS}/24 dev roce && ip link set roce up &&"
            " rdma link add rxe0 type rxe netdev roce"
        )
        yield guest


def configure(guest, rest=""):
    for n, unit in enumerate(UNITS):
        guest.write(
            f"/etc/sml/{unit}.conf",
            f'socket = "/run/sml/{unit}.sock"; host_name = "{unit}"; {LCORES} {rest}\n'
            f'control: {{ port = {7730 + n}; {PATIENT} }}; port: {{ device = "verbs"; }};\n',
        )


def rank_command(rank, prefix, script):
    """Runs the script as a user without privileges."""
    job = f"RANK={rank} WORLD_SIZE=2 MASTER_ADDR={ADDRESS} SML_TIMEOUT_MS=100000"
    user = f"prlimit --memlock={64 << 20} setpriv --reuid=ada --regid=ada --init-groups"
    return f"cd /; {user} env {job} {prefix} sh -ec {shlex.quote(script)} 2>&1"


@contextmanager
def ranks(guest, prefixes, script):
    with ExitStack() as stack:
        yield [
            stack.enter_context(
                lab.running(
                    guest.ssh(rank_command(rank, prefix, script)), stdout=subprocess.PIPE, text=True
                )
            )
            for rank, prefix in enumerate(prefixes)
        ]


def run_checked(guest, prefixes, script):
    """Gives the objects that rank 0 printed, after each rank has checked its results."""
    with ranks(guest, prefixes, script) as job:
        outputs = [rank.communicate(timeout=lab.PATIENCE_S)[0] for rank in job]
        assert [rank.returncode for rank in job] == [0, 0], outputs
    results = [json.loads(line) for line in outputs[0].splitlines() if line.startswith("{")]
    assert not any(result.get("wrong") for result in results)
    return results


def packets_received(guest):
    """As the kernel's RDMA device has counted them."""
    return int(guest.run("cat /sys/class/infiniband/rxe0/ports/1/hw_counters/rcvd_pkts"))


def test_doctor_names_the_sandbox_and_its_fix_works(guest):
    configure(guest)
    guest.run("systemctl start smld", 1)
    assert "DeviceAllow=char-infiniband_verbs rw" in guest.run("journalctl --no-pager -u smld")
    finding, _ = guest.json("smlctl doctor --socket /run/sml/smld@b.sock", 1)["findings"]
    setting = finding["fix"].partition("[Service] ")[2]
    for unit in UNITS:
        folder = f"/etc/systemd/system/{unit}.service.d"
        guest.run(f"mkdir -p {folder}; printf '[Service]\\n{setting}\\n' >{folder}/rdma.conf")
    guest.run(f"systemctl daemon-reload && systemctl restart {' '.join(UNITS)} && smlctl doctor")
    port = guest.json("smlctl status")["port"]
    assert (port["device"], port["address"], port["mtu"]) == ("rxe0:1", ADDRESS, 4122)


def test_every_collective(guest):
    before = packets_received(guest)
    script = f"for name in {COLLECTIVES}; do sml-perf $name --json {SIZES}; done"
    results = run_checked(guest, SERVICES, script)
    assert {result["collective"] for result in results} == set(COLLECTIVES.split())
    status = guest.json("smlctl status")
    assert packets_received(guest) - before > status["counters"]["rx_packets"] > 500
    for lcore in status["lcores"]:
        assert lcore["rx_packets"] > 100
        assert lcore["rx_handed_over"] == 0


def test_loss_is_repaired(guest):
    configure(guest, "testing: { loss_percent = 10; };")
    guest.run(f"systemctl restart {' '.join(UNITS)}")
    assert run_checked(guest, SERVICES, "sml-perf --json -b 1M -e 1M -w 0 -n 1")
    counters = guest.json("smlctl status")["counters"]
    assert counters["rx_test_dropped"] > 10
    assert counters["retransmits"] > 10


def test_a_killed_peer_is_named_and_its_successor_works(guest):
    with ranks(guest, SERVICES, f"sml-perf --json {ENDLESS}") as job:
        assert json.loads(job[0].stdout.readline())["wrong"] == 0
        guest.run("systemctl kill --signal=KILL smld@b")
        outputs = [rank.communicate(timeout=lab.PATIENCE_S)[0] for rank in job]
        assert all(rank.returncode != 0 for rank in job)
    assert "smld@b" in outputs[0]
    guest.run("systemctl restart smld@b")
    assert run_checked(guest, SERVICES, f"sml-perf --json {SIZES}")
    guest.run(f"systemctl stop {' '.join(UNITS)}")


def run_privately(guest, second=""):
    """Each rank is a batch job of its own, and so has its own daemon. Gives the first's log."""
    guest.write("/tmp/private.conf", f"control: {{ {PATIENT} }};")
    guest.run("while pgrep -x smld >/dev/null; do sleep 1; done; rm -f /tmp/*.log")
    prefixes = [
        f"SML_DAEMON=private PBS_JOBID={rank} SML_DAEMON_LOG=/tmp/{rank}.log"
        f" SML_DAEMON_CONFIG=/tmp/private.conf {second if rank else ''}"
        for rank in range(2)
    ]
    assert run_checked(guest, prefixes, f"sml-perf --json {SIZES}")
    return guest.run("cat /tmp/0.log")


def test_an_unprivileged_private_daemon_chooses_rdma(guest):
    guest.run(rank_command(0, "", "smlctl doctor --rdma"))
    before = packets_received(guest)
    assert "left out" not in run_privately(guest)
    assert packets_received(guest) - before > 2 * (256 << 10) / 4096


def test_too_little_locked_memory_on_one_host_means_udp(guest):
    small = "prlimit --memlock=1048576"
    assert "[memlock]" in guest.run(rank_command(0, small, "smlctl doctor --rdma"), 1)
    before = packets_received(guest)
    assert "the memlock limit is 1024 KiB" in run_privately(guest, small)
    assert packets_received(guest) == before


def test_a_host_without_the_library_means_udp(guest):
    guest.run("rm /usr/lib/*/libibverbs.so.1*")
    assert "RDMA needs libibverbs" in run_privately(guest)
