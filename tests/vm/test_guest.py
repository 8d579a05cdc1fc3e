# SPDX-License-Identifier: Apache-2.0
"""The Debian package on real drivers. A class has one guest, and its tests build on each other."""

import os
import subprocess

import lab
import pytest
from lab import PATIENT_SETTINGS, allreduce, pci

VIRTIO, E1000, SHARED = 1, 2, 3
NET_ADMIN, NET_RAW = 1 << 12, 1 << 13
CONFIG = "/etc/sml/smld.conf"
SOCKET = "/run/sml/smld.sock"
SECOND_SOCKET = "/run/sml/smld@nic2.sock"
HUGEPAGES = "cat /proc/sys/vm/nr_hugepages"


def privileges(guest, socket=SOCKET):
    """The daemon's user and its effective capabilities."""
    pid = guest.json(f"smlctl status --socket {socket}")["pid"]
    user, mask = guest.run(
        f"ps -o user= {pid}; awk '/CapEff/ {{print $2}}' /proc/{pid}/status"
    ).split()
    return user, int(mask, 16)


def findings(guest):
    return {finding["check"] for finding in guest.json("smlctl doctor", 1)["findings"]}


class TestWithIommu:
    @pytest.fixture(scope="class")
    def guest(self):
        with lab.booted(iommu=True) as guest:
            for path in (CONFIG, "/etc/sml/smld@nic2.conf"):
                guest.write(path, PATIENT_SETTINGS)
            yield guest

    def test_nics_in_use_are_refused(self, guest):
        assert "default route" in guest.json("smlctl setup nic0", 4)["error"]
        assert "login from 10.77.1.1" in lab.run(
            guest.ssh("env -u SSH_CONNECTION smlctl setup nic1 --json", card=VIRTIO), 4
        )

    def test_a_daemon_that_cannot_start_is_rolled_back(self, guest):
        guest.write(CONFIG, 'socket_group = "nobody-at-all";\n')
        assert "nobody-at-all" in guest.json("smlctl setup nic1", 1)["error"]
        assert "10.77.1.2/24" in guest.run("ip address show nic1 up")
        assert guest.run(HUGEPAGES) == "0\n"
        guest.write(CONFIG, PATIENT_SETTINGS)

    def test_virtio_under_vfio(self, guest, tmp_path):
        guest.run("ip address add 10.78.0.2/24 dev nic1")
        guest.run("ip route add 10.79.0.0/24 via 10.77.1.1 metric 7")
        guest.run("smlctl setup nic1")
        assert guest.driver(VIRTIO) == "vfio-pci"
        assert privileges(guest) == ("smld", 0)
        assert guest.json("smlctl setup nic1")["changes"] == []
        allreduce(guest, VIRTIO, tmp_path)

    def test_e1000_under_vfio_with_a_second_daemon(self, guest, tmp_path):
        assert guest.json("smlctl setup nic2")["socket"] == SECOND_SOCKET
        assert guest.driver(E1000) == "vfio-pci"
        allreduce(guest, E1000, tmp_path, SECOND_SOCKET)
        guest.run("smlctl doctor")

    def test_the_socket_goes_by_group_and_its_folder_stays(self, guest):
        guest.run("runuser -u ada -- smlctl status")
        guest.run("runuser -u nobody -- smlctl status", 3)
        assert guest.run("cd /; runuser -u ada -- find /dev/vfio -name '[0-9]*' -writable") == ""
        inode = guest.run("stat -c %i /run/sml")
        guest.run("systemctl stop smld smld@nic2 && systemctl start smld smld@nic2")
        assert guest.run("stat -c %i /run/sml") == inode

    def test_an_upgrade_restarts_only_the_idle_daemon(self, guest):
        def pids():
            return guest.run("systemctl show --value -p MainPID smld smld@nic2").split()

        busy, idle = pids()
        job = "-E RANK=0 -E WORLD_SIZE=1 -E MASTER_ADDR=127.0.0.1 sml-perf -b 4 -e 4 -N 0"
        guest.run(f"systemd-run --unit job --uid ada -p CPUQuota=5% -p StandardOutput=null {job}")
        lab.wait_for(lambda: guest.json("smlctl status")["groups"], "the job")
        assert "smld.service" in guest.run("dpkg -i --force-confold sml.deb")
        assert pids()[0] == busy
        assert pids()[1] not in (idle, "0")
        assert "running group" in guest.json("smlctl teardown nic1", 4)["error"]
        guest.run("systemctl is-active job && systemctl stop job")

    def test_the_watchdog_replaces_a_stuck_daemon(self, guest):
        guest.run("systemctl kill --signal=STOP smld")
        restarted = "NRestarts=1\nActiveState=active\n"
        show = "systemctl show -p NRestarts -p ActiveState smld"
        lab.wait_for(lambda: guest.run(show) == restarted, "the watchdog")

    def test_both_work_after_a_reboot(self, guest, tmp_path):
        guest.reboot()
        allreduce(guest, VIRTIO, tmp_path)
        allreduce(guest, E1000, tmp_path, SECOND_SOCKET)

    def test_doctor_on_a_real_host(self, guest):
        guest.run("systemctl stop smld && chmod 0 /dev/vfio/[0-9]*")
        guest.run("systemctl set-property --runtime smld AllowedCPUs=0")
        guest.run("echo 0 >/proc/sys/vm/nr_hugepages")
        assert findings(guest) == {"permissions", "cpuset", "hugepages", "daemon"}
        guest.run("systemctl set-property --runtime smld AllowedCPUs=")

    def test_teardown_restores_drivers_and_addresses(self, guest):
        guest.run("smlctl teardown --all")
        assert (guest.driver(VIRTIO), guest.driver(E1000)) == ("virtio-pci", "e1000")
        assert "10.78.0.2/24" in guest.run("ip address show nic1")
        assert "via 10.77.1.1 dev nic1 metric 7" in guest.run("ip route show 10.79.0.0/24")
        for card in (VIRTIO, E1000):
            assert lab.run(guest.ssh("hostname", card)) == "guest\n"
        assert guest.run(f"cat {CONFIG}; {HUGEPAGES}") == f"{PATIENT_SETTINGS}0\n"

    def test_tcp_survives_on_a_shared_nic(self, guest, tmp_path):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        with lab.running(guest.ssh("cat", SHARED), **pipes) as session:

            def echoes():
                line = os.urandom(4096).hex().encode() + b"\n"
                session.stdin.write(line)
                session.stdin.flush()
                return session.stdout.readline() == line

            assert echoes()
            assert "slower than TCP" in guest.run("smlctl setup nic3 --shared 2>&1")
            assert privileges(guest) == ("smld", NET_ADMIN)
            assert allreduce(guest, SHARED, tmp_path)["port"]["driver"] == "udp"
            assert echoes()
            guest.run("smlctl setup nic3 --gateway 10.77.3.1")
            assert privileges(guest) == ("smld", NET_ADMIN | NET_RAW)
            assert allreduce(guest, SHARED, tmp_path)["port"]["driver"] == "net_af_packet"
            assert echoes()
            guest.run("smlctl teardown")
            assert echoes()

    def test_tap_isolation_gives_each_lcore_its_lanes(self, guest, tmp_path):
        guest.write(CONFIG, f'{PATIENT_SETTINGS}port: {{ device = "net_tap0,remote=nic3"; }};\n')
        guest.run("smlctl setup nic3 --shared --lcores 2")
        status = allreduce(guest, SHARED, tmp_path, lcores=2)
        assert status["port"]["steering"] == "isolated"
        assert [lcore["rx_packets"] > 100 for lcore in status["lcores"]] == [True, True]
        assert [lcore["rx_handed_over"] for lcore in status["lcores"]] == [0, 0]

        assert lab.run(guest.ssh("hostname", SHARED)) == "guest\n"
        # The tap driver isolates only once it has started, so a few frames may have come before.
        foreign = guest.json("smlctl status")["counters"]["rx_foreign"]
        assert foreign == status["counters"]["rx_foreign"]
        guest.run("smlctl teardown")
        assert lab.run(guest.ssh("hostname", SHARED)) == "guest\n"


class TestWithoutIommu:
    @pytest.fixture(scope="class")
    def guest(self):
        with lab.booted(iommu=False) as guest:
            guest.write(CONFIG, PATIENT_SETTINGS)
            yield guest

    def test_no_iommu_is_an_opt_in(self, guest, tmp_path):
        assert "--no-iommu" in guest.json("smlctl setup nic1", 4)["error"]
        guest.run("smlctl setup nic1 --no-iommu && smlctl doctor")
        assert guest.json("smlctl status")["port"]["device"] == pci(VIRTIO)
        allreduce(guest, VIRTIO, tmp_path)

    def test_removing_the_package_gives_the_nic_back(self, guest):
        guest.run("dpkg --purge sml")
        assert lab.run(guest.ssh("hostname", VIRTIO)) == "guest\n"
        assert guest.driver(VIRTIO) == "virtio-pci"
        assert guest.run("find /etc /var/lib -name '*smld*'; pgrep smld", None) == ""
