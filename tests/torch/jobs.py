# SPDX-License-Identifier: Apache-2.0
"""Where the programs and their environments are."""

import json
import os
import re
from pathlib import Path

from harness import BUILD, ROOT

HERE = Path(__file__).resolve().parent
EXAMPLE = ROOT / "examples" / "train.py"
SCRIPTS = HERE / "scripts"
RELEASES = ["newest", "oldest"]
JOB_SECONDS = 900
ENVIRONMENT = {
    "PYTHONPATH": str(BUILD / "python"),
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "SML_TORCH_REPLACE": None,
    "SML_WIRE": None,
}


def python(release="newest"):
    return Path(os.environ["TORCH_ENVS"], f"torch-{release}", "bin", "python")


def run(cluster, command, **variables):
    """Each rank's output. Every rank must succeed."""
    return cluster.run(command, env={**ENVIRONMENT, **variables}, timeout=JOB_SECONDS).outputs


def run_forked(cluster, release, program, *arguments):
    """The output of a program under ranks/ that forks its ranks. Each has its host's daemon,
    but all are on the first host's network."""
    ranks = cluster.rank_environments(cluster.placement)
    for variables, host in zip(ranks, cluster.placement, strict=True):
        variables["SML_SOCKET"] = str(cluster.hosts[host].socket)
    process = cluster.hosts[0].run(
        [python(release), HERE / "ranks" / program, *arguments],
        env={**ENVIRONMENT, "RANK_ENVIRONMENTS": json.dumps(ranks)},
        timeout=JOB_SECONDS,
    )
    print(process.output)
    assert process.poll() == 0, process.output[-20_000:]
    return process.output


def run_checks(cluster, release, *modules):
    output = run_forked(cluster, release, "runner.py", "--fork", *modules)
    assert re.search(r"^all \d+ checks passed$", output, re.M), output


def assert_example_trained(output):
    assert float(re.search(r"test accuracy (\S+)", output)[1]) > 0.85, output
