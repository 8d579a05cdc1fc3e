# SPDX-License-Identifier: Apache-2.0
"""What pip installs, from the wheel and from the source."""

import os
import re
import socket
import subprocess
import sys
import zipfile

import pytest
from machines import (
    JOB_SECONDS,
    PRIVATE_NOTICE,
    boot,
    debian_root,
    install,
    losses,
    output,
    wheel,
)

from harness import BIN, BUILD, ROOT
from harness.clusters import eventually
from sml_local import Job

pytestmark = pytest.mark.time_limit(3 * JOB_SECONDS)

UBUNTU_22_04_GLIBC = 35
PROGRAMS = {"smld", "smlctl", "sml-perf", "sml-local", "sml-delay", "sml-switch"}
LIBRARIES = {
    "dpdk",
    "jansson",
    "libconfig",
    "libevent",
    "libgcrypt20",
    "libsodium",
    "nghttp2",
    "numactl",
}


def files_of(path):
    with zipfile.ZipFile(path) as archive:
        return {name for name in archive.namelist() if not name.endswith("/")}


def test_the_wheel_runs_on_ubuntu_22_04_and_has_its_licences():
    report = output(f"{os.environ['TORCH_ENVS']}/torch-build/bin/auditwheel", "show", wheel())
    for text in (report, wheel().name):
        assert int(re.search(r"manylinux_2_(\d+)", text)[1]) <= UBUNTU_22_04_GLIBC
    files = files_of(wheel())
    assert {f"smlclient/bin/{name}" for name in PROGRAMS} <= files
    licences = {name.partition(".dist-info/licenses/")[2] for name in files}
    assert {"LICENSE", "NOTICE", "LGPL-2.1", *(f"{x}.copyright" for x in LIBRARIES)} <= licences


def test_a_user_with_only_the_wheel_trains_to_gloos_loss(make_cluster, tmp_path):
    root = debian_root("python3-venv")
    assert not list(root.glob("usr/lib/*/librte_*"))
    machines = boot(make_cluster(link="veth", mtu=1500, start=False), root, tmp_path)
    install(machines[0], tmp_path)

    def train(backend, port):
        torchrun = f"torchrun --nnodes 2 --master-addr host0 --master-port {port}"
        ranks = [
            machine.spawn(f"{torchrun} --node-rank {number} train.py --backend {backend}")
            for number, machine in enumerate(machines)
        ]
        return Job(ranks).finish(JOB_SECONDS).outputs

    ours, gloo = train("sml", 29500), train("gloo", 29501)
    assert len(losses(ours[0])) == 100
    assert losses(ours[0]) == losses(gloo[0])
    assert [text.count(PRIVATE_NOTICE) for text in ours] == [1, 1]
    eventually(lambda: not any(machine.runs_a_daemon() for machine in machines), "their exit")

    assert "0 OK" in machines[0].run("sml-local -- sml-perf -b 1M -e 1M")


def test_the_wheels_daemon_tells_systemd_that_it_is_ready(make_cluster):
    cluster = make_cluster(hosts=1)
    (host,) = cluster.hosts
    host.stop_daemon()
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind(str(cluster.directory / "notify"))
        systemd.settimeout(60)
        host.spawn(
            [BUILD / "bundle" / "bin" / "smld", "-c", host.directory / "smld.conf"],
            env={"NOTIFY_SOCKET": systemd.getsockname()},
        )
        assert systemd.recv(100).startswith(b"READY=1")


@pytest.fixture
def environment(tmp_path):
    """The bin folder of a new virtual environment."""
    output(sys.executable, "-m", "venv", tmp_path / "venv")
    return tmp_path / "venv" / "bin"


@pytest.mark.parametrize(
    "source", [ROOT / "python", f"git+file://{ROOT}#subdirectory=python"], ids=["folder", "git"]
)
def test_the_source_gives_what_the_wheel_has(environment, tmp_path, source):
    quickly = {**os.environ, "CFLAGS": "-O0"}
    output(environment / "pip", "wheel", "--no-cache-dir", source, cwd=tmp_path, env=quickly)
    (built,) = tmp_path.glob("*.whl")
    assert files_of(built) == files_of(wheel())
    output(environment / "pip", "install", built)
    assert output(environment / "smld", "--version") == output(BIN / "smld", "--version")


def test_without_dpdk_the_source_gives_a_client_that_says_how_to_get_a_daemon(environment):
    without = {**os.environ, "PKG_CONFIG": "false"}
    output(environment / "pip", "install", "--no-cache-dir", ROOT / "python", env=without)
    assert not PROGRAMS & {path.name for path in environment.iterdir()}
    attempt = subprocess.run(
        [environment / "python", "-c", "import smlclient; smlclient.connect()"],
        env={"PATH": environment, "SML_DAEMON": "private"},
        capture_output=True,
        text=True,
        check=False,
    )
    assert "make build-packages" in attempt.stderr
