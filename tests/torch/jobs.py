# SPDX-License-Identifier: Apache-2.0
"""Where the programs and their environments are."""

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


def run_checks(cluster, release, *modules):
    outputs = run(cluster, [python(release), HERE / "ranks" / "runner.py", *modules])
    print(outputs[0])
    for output in outputs:
        assert re.search(r"^all \d+ checks passed$", output, re.M), output


def assert_example_trained(output):
    assert float(re.search(r"test accuracy (\S+)", output)[1]) > 0.85, output
