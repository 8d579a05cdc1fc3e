# SPDX-License-Identifier: Apache-2.0
"""Each line of the manual's table of frameworks. Hosts are network namespaces with no way out,
because some frameworks report their use."""

import os
import re
import tempfile
from pathlib import Path

import pytest

from harness.clusters import counter
from jobs import ENVIRONMENT, JOB_SECONDS, SCRIPTS, python, run, run_forked

pytestmark = [pytest.mark.slow, pytest.mark.time_limit(JOB_SECONDS + 60)]

# Half of the gradients over the steps of scripts/regression.py, since they may travel packed.
GRADIENT_BYTES = 20 * 512 * 512 * 4 // 2
SETTINGS = {
    "trainer": {"SML_TORCH_REPLACE": "gloo,nccl"},
    "accelerate": {"SML_TORCH_REPLACE": "gloo,nccl"},
    # It looks for torchrun's variable to learn that the ranks are already started.
    "lightning": {"SML_TORCH_REPLACE": "gloo,nccl", "TORCHELASTIC_RUN_ID": "test"},
    "deepspeed": {},
}


def assert_trained_alike(outputs):
    reports = [re.search(r"^backend .*", output, re.M)[0] for output in outputs]
    assert reports[0].startswith("backend sml trained True")
    assert reports == [reports[0]] * 2


@pytest.mark.parametrize("framework", SETTINGS)
def test_a_framework_trains_on_sml(make_cluster, tmp_path, framework):
    cluster = make_cluster(hosts=2, link="veth")
    command = ["env", "-C", tmp_path, python(), SCRIPTS / f"with_{framework}.py"]
    compiling = {  # DeepSpeed builds an extension at its first start
        "PATH": f"{python().parent}:{os.environ['PATH']}",
        "TORCH_EXTENSIONS_DIR": str(python().parents[1] / "extensions"),
    }
    outputs = run(cluster, command, **compiling, **SETTINGS[framework])

    assert_trained_alike(outputs)
    replaces = "SML_TORCH_REPLACE" in SETTINGS[framework]
    assert [output.count("SML_TORCH_REPLACE: ") for output in outputs] == [replaces, 0]
    for host in cluster.hosts:
        assert counter(host, "tx_bytes") >= GRADIENT_BYTES


def test_ray_train(make_cluster):
    host = make_cluster(hosts=2, link="veth").hosts[0]
    with tempfile.TemporaryDirectory() as folder:  # a short path, for Ray's sockets
        command = [python(), SCRIPTS / "with_ray.py", host.attachment.address, folder]
        paths = f"{ENVIRONMENT['PYTHONPATH']}:{SCRIPTS}"
        variables = {**ENVIRONMENT, "PYTHONPATH": paths, "RAY_USAGE_STATS_ENABLED": "0"}
        driver = host.run(command, env=variables, timeout=JOB_SECONDS)
        assert driver.poll() == 0, driver.output
        assert_trained_alike([Path(folder, f"rank{rank}").read_text() for rank in range(2)])
    status = host.stats()
    assert sum(g["bytes"] for g in status["groups"] + status["ended_groups"]) >= GRADIENT_BYTES


def test_torchft_survives_a_killed_replica_and_takes_it_back(make_cluster):
    cluster = make_cluster(hosts=3, link="veth")
    run_forked(cluster, "newest", "torchft_replicas.py")
    assert all(counter(host, "tx_bytes") > 1 << 20 for host in cluster.hosts)
