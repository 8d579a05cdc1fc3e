# SPDX-License-Identifier: Apache-2.0
"""What operators rely on: configuration, set-up records, flags, fields, metrics."""

import json
import os
import re
import shutil
import subprocess
import urllib.request

import pytest
from fake_host import SPARE
from trees import NEW, cluster_of

from harness.clusters import eventually
from harness.observing import Training, leaves, start_waiting


def output(*command):
    return subprocess.check_output(command, text=True)


def test_the_releases_configuration_files_are_valid(old):
    shipped = old.source / "conf" / "smld.conf"
    with_every_key = sorted(old.source.glob("tests/e2e/released/*.conf"))
    assert with_every_key
    for path in [shipped, *with_every_key, old.source / "tests/unit/data/version-1.conf"]:
        output(NEW.program("smld"), "-c", path, "--check")


def test_the_released_launcher_configures_todays_daemon(old, tmp_path):
    shutil.copy(old.program("sml-local"), tmp_path)  # it prefers the programs beside it
    command = [tmp_path / "sml-local", "--link", "veth", "--", "sml-perf", "-b1M", "-e1M", "--json"]
    path = os.pathsep.join([str(NEW.build / "bin"), os.environ["PATH"]])
    record = subprocess.check_output(command, env={**os.environ, "PATH": path})
    assert json.loads(record)["wrong"] == 0


def test_a_set_up_of_the_release_is_repeated_and_undone(old, host, smlctl):
    host.add_route("10.2.0.0/16", "eth1", gateway="10.1.0.254", metric=5, table="7")
    before = host.snapshot()
    smlctl.program = old.program("smlctl")
    smlctl("setup", "eth1")
    output(NEW.program("smld"), "-c", host.path("/etc/sml/smld.conf"), "--check")

    smlctl.program = NEW.program("smlctl")
    host.reboot()
    smlctl("prepare")
    assert (host.driver(SPARE), host.hugepages(1) > 10) == ("vfio-pci", True)
    smlctl("teardown")
    assert host.snapshot() == before


def test_every_released_command_and_flag_is_still_there(old):
    commands = re.findall(r"^  ([a-z][a-z-]+)  ", output(old.program("smlctl"), "--help"), re.M)
    assert "status" in commands
    programs = [[name] for name in os.listdir(old.build / "bin")]
    for name, *words in programs + [["smlctl", command] for command in commands]:
        released, today = (
            set(re.findall(r"(?<![\w-])--?[a-zA-Z][\w-]*", output(path, *words, "--help")))
            for path in (old.program(name), NEW.program(name))
        )
        assert released <= today, [name, *words]


def metric_names(host):
    """Each metric's name and type, and each sample's name and labels."""
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(f"http://127.0.0.1:{host.settings['metrics.port']}/metrics") as response:
        page = response.read().decode()
    names = set(re.findall(r"^# TYPE .*", page, re.M))
    for name, labels in re.findall(r"^(\w+)(.*)", page, re.M):
        names |= {name, *(f"{name} {label}" for label in re.findall(r'(\w+)="', labels))}
    return names


def fields_seen(daemons, programs):
    """Every field and metric, with its type, that these programs show of these daemons."""
    seen = set()

    def note(source, reply):
        for path, value in leaves(reply):
            if value is not None:
                seen.add(f"{source}: {path} is {type(value).__name__}")
        return reply

    with cluster_of([daemons] * 2, start=False, settings={"metrics.groups": True}) as cluster:
        host, other = cluster.hosts
        host.settings["metrics.port"] = cluster.network.reserve_tcp_port()
        cluster.start()

        def smlctl(*arguments):
            process = host.run([programs.program("smlctl"), *arguments, "--json"])
            assert process.poll() == 0, process.output
            note(f"smlctl {arguments[0]}", json.loads(process.output))

        job = Training(cluster)
        smlctl("group", "-i", "0.3")
        smlctl("top", "-n", "1", "-i", "0.1")
        smlctl("capture", "-c", "1", "-w", cluster.new_log())
        smlctl("trace", "-w", cluster.new_log())
        smlctl("ping", other.control_address, "-c", "5")
        job.finish()
        eventually(lambda: not host.stats()["groups"], "the group to end")

        start_waiting(cluster)
        group = note("status", host.stats())["groups"][0]["id"]
        note("group", host.stats("group", id=group))
        smlctl("group", "-i", "0.1")  # only now is a call sure to be pending
        seen |= metric_names(host)
        note("trace", host.stats("trace", id=group))
        note("ping", host.stats("ping", host=other.control_address, count=5))
        for command in ("status", "log-level", "resume"):
            smlctl(command)
        for command in ("log_level", "drain", "resume"):
            note(command, host.stats(command))

    with cluster_of([daemons] * 2, switchml=True) as cluster:
        job = Training(cluster)
        note("switchml", cluster.hosts[0].stats()["groups"][0]["switchml"])
        job.finish()
        perf = cluster.run([programs.program("sml-perf"), "-b4", "-e4", "--json"])
        # It prints a time that happens to be whole without a fraction.
        note("sml-perf", json.loads(perf.outputs[0], parse_int=float))
    return seen


@pytest.fixture(scope="module")
def released_fields(old):
    # smlctl lists these only when it finds a fault, as it may on a busy machine.
    fields = {field for field in fields_seen(old, old) if "lossy_" not in field}
    assert {"status: counters.tx_bytes is int", "# TYPE sml_tx_bytes_total counter"} < fields
    return fields


@pytest.mark.parametrize(("daemons", "programs"), [("new", "new"), ("new", "old"), ("old", "new")])
def test_every_released_field_and_metric_keeps_its_name_and_type(
    old, released_fields, daemons, programs
):
    trees = {"old": old, "new": NEW}
    assert released_fields - fields_seen(trees[daemons], trees[programs]) == set()
