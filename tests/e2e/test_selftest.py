# SPDX-License-Identifier: Apache-2.0
"""smlctl selftest passes a sound NIC, and names each fault that a double hides."""

import json
import re

import pytest

from harness.clusters import checked_cluster, eventually
from harness.nics import shell, start_on_double
from harness.observing import smlctl

CHECKS = ["path", "steering", "large-frames", "wake-up", "checksums", "throughput"]


@pytest.fixture(scope="module")
def cluster():
    settings = {"port.speed_mbps": 4}
    with checked_cluster(
        link="veth", mtu=1508, lcores=2, settings=settings, start=False
    ) as cluster:
        cluster.hosts[1].start_daemon()
        yield cluster


@pytest.fixture
def host(cluster):
    yield cluster.hosts[0]
    assert cluster.hosts[0].stop_daemon() == 0


def selftest(host, other, *options):
    command = ["smlctl", "selftest", other.control_address, "--seconds", "0.1", *options]
    return host.run(command, timeout=120)


def report_with(failures, host, other, *options):
    """A busy machine upsets the timed checks, so this waits for these failures and their words."""
    checks = {}

    def attempt():
        process = selftest(host, other, "--json", *options)
        report = json.loads(process.output)
        checks.clear()
        checks.update({check["check"]: check for check in report["checks"]})
        assert (process.poll() == 0) == report["passed"]
        wrong = [name for name, check in checks.items() if check["result"] != "pass"]
        print(report)
        return (
            wrong == list(failures)
            and report["passed"] == (not failures)
            and all(re.search(words, checks[name]["detail"]) for name, words in failures.items())
        )

    eventually(attempt, f"only {failures} to fail", timeout=200)
    return checks


def test_a_sound_nic_passes_and_its_report_is_anonymous(cluster, host):
    start_on_double(host, "ice")
    assert list(report_with({}, host, cluster.hosts[1])) == CHECKS
    text = selftest(host, cluster.hosts[1]).output
    assert re.search(
        r"sml \S+, DPDK \d\d\.\d\d.*\nfirmware +double 1\.0\nport +net_ice", text, re.S
    )
    assert not re.search(r"10\.77\.|host[01]|(\w\w:){5}", text)
    assert "no port1" in smlctl(host, "selftest", "elsewhere", "--rail", 1, status=1)


FAULTS = {
    "steering": ("steering", "although the NIC took rules"),
    "jumbo": ("large-frames", "Packets of 1500 bytes pass"),
    "corruption": ("checksums", r" [1-9]\d* payloads were damaged"),
    "interrupts": ("wake-up", "to wake lcore 0"),
    "checksums": ("checksums", r"found [1-9]\d* of this one's frames"),
}


@pytest.mark.parametrize("faults", ["steering,jumbo,corruption", "interrupts,checksums"])
def test_faults_fail_their_checks_and_no_others(cluster, host, faults):
    start_on_double(host, "ice", faults)
    expected = dict(FAULTS[fault] for fault in faults.split(","))
    report_with(expected, host, cluster.hosts[1])


def test_the_named_rail_is_tested_and_a_slow_one_fails(make_cluster):
    settings = {"port.speed_mbps": 4, "port1.speed_mbps": 1000}
    host, other = make_cluster(link="veth", nics=2, lcores=2, settings=settings).hosts
    shell(host, "tc qdisc add dev eth1 root tbf rate 50mbit burst 64k limit 4m")
    report_with({"throughput": "each way"}, host, other, "--rail", "1")
