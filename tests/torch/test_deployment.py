# SPDX-License-Identifier: Apache-2.0
"""The backend as users install and launch it."""

import re
import subprocess

import pytest

from harness import ROOT
from harness.clusters import counter
from jobs import (
    ENVIRONMENT,
    EXAMPLE,
    JOB_SECONDS,
    SCRIPTS,
    assert_example_trained,
    python,
    run,
)
from sml_local.job import Job

pytestmark = [pytest.mark.slow, pytest.mark.time_limit(JOB_SECONDS + 60)]

# Hides the cluster's files, then shows the socket's directory at its usual place.
ENTER_POD = """
set -e
mount -t tmpfs none /run
mount -t tmpfs none /dev/shm
mkdir /run/sml
mount --bind "$1" /run/sml
mount -t tmpfs none "$2"
shift 2
test $$ = 1
exec "$@"
"""


def site_packages(interpreter):
    code = "import sysconfig; print(sysconfig.get_path('purelib'))"
    return subprocess.check_output([interpreter, "-c", code], text=True).strip()


def test_the_client_alone_runs_the_example_on_the_service(make_cluster, tmp_path):
    interpreter = tmp_path / "venv" / "bin" / "python"
    subprocess.run([python(), "-m", "venv", tmp_path / "venv"], check=True)
    install = [interpreter, "-m", "pip", "install", "--no-cache-dir", ROOT / "python"]
    subprocess.run(["env", "PKG_CONFIG=false", *install], check=True, cwd=tmp_path)  # no DPDK
    # PyTorch is borrowed from the cached environment, which has no smlclient.
    with open(f"{site_packages(interpreter)}/pytorch.pth", "w") as paths:
        paths.write(site_packages(python()))
    command = ["env", "-C", tmp_path, interpreter, EXAMPLE, "--backend", "sml"]
    assert_example_trained(run(make_cluster(hosts=2), command, PYTHONPATH=None)[0])


def test_ranks_in_pods_need_only_the_socket_directory(make_cluster):
    cluster = make_cluster(hosts=2, link="veth")
    pods = [cluster.network.attach(100 + index, shaped=False) for index in range(2)]
    ranks = []
    for host, pod, variables in zip(
        cluster.hosts, pods, cluster.rank_environments([0, 1]), strict=True
    ):
        isolate = ["unshare", "--pid", "--mount", "--ipc", "--mount-proc", "--kill-child"]
        enter = ["sh", "-c", ENTER_POD, "sh", host.directory, cluster.directory]
        variables.update(
            ENVIRONMENT, MASTER_ADDR=pods[0].address, SML_SOCKET=None, SML_RENDEZVOUS=None
        )
        command = [*pod.enter, *isolate, *enter, python(), EXAMPLE]
        ranks.append(host.spawn(command, env=variables, log=cluster.new_log()))
    assert_example_trained(Job(ranks).finish(JOB_SECONDS).outputs[0])
    assert all(counter(host, "tx_bytes") > 10_000_000 for host in cluster.hosts)


def test_torchrun_recovers_from_killed_ranks(make_cluster):
    torchrun = (
        'exec "$0" -m torch.distributed.run --max-restarts 2 --nnodes 2 --node-rank $RANK '
        '--master-addr $MASTER_ADDR --master-port $MASTER_PORT "$1"'
    )
    outputs = run(
        make_cluster(hosts=2), ["sh", "-c", torchrun, python(), SCRIPTS / "restartable.py"]
    )
    for output in outputs:
        assert "attempt 2 ended with gradient 0.5" in output
    assert re.search(r"sml: .*[Rr]ank 1\b", outputs[0])
