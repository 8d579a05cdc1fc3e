# SPDX-License-Identifier: Apache-2.0
"""Libraries, programs and Python packages of one release on the parts of another."""

import errno
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from trees import NEW, cluster_of, pair

from harness import binding
from harness.cases import assert_outputs, every_collective, every_reduction, run_cases
from harness.faults import check_sum
from harness.ranks import run_ranks

CASES = [*every_reduction(3000), *every_collective(0, 1, 20_001, 400_001)]


@pytest.fixture(scope="module", params=["old daemons", "new daemons"])
def cluster(request, old):
    with cluster_of([old if request.param == "old daemons" else NEW] * 2) as running:
        yield running


def use_library(rank, libraries):
    binding.LIBRARY = libraries[rank.index]
    client, group = rank.client, rank.group
    assert os.path.realpath(libraries[rank.index]) in Path("/proc/self/maps").read_text()
    outputs = run_cases(client, group, CASES, in_flight=4)
    check_sum(group.split(rank.index % 2, 0))
    group.run("barrier")
    rank_0_is_done = group.split(0, 0)
    rank_0_is_done.run("barrier")
    if rank.index == 0:
        group.abort("on purpose")
    error = binding.error_of(group.run, "barrier")
    assert (error.code, "on purpose" in error.text) == (errno.ECANCELED, True), error.text
    check_sum(group.shrink())
    return outputs


@pytest.mark.parametrize("first", ["old", "new"])
def test_libraries_of_both_releases_share_a_daemon_and_a_group(cluster, old, first):
    libraries = [tree.library for tree in pair(old, first)] * 2
    placement = [0, 0, 1, 1]
    outputs = run_ranks(cluster, use_library, libraries, placement=placement)
    assert_outputs(CASES, outputs, placement)


def on_todays_library(program):
    variables = {"LD_LIBRARY_PATH": str(NEW.library.parent)}
    loaded = subprocess.check_output(["ldd", program], env={**os.environ, **variables}, text=True)
    assert f"=> {NEW.library}" in loaded
    return variables


def test_the_released_example_runs_on_todays_library(cluster, old):
    hello = old.build / "examples" / "hello"
    outputs = cluster.run([hello], env=on_todays_library(hello)).outputs
    assert outputs == [f"rank {rank} of 2: the sum is 3\n" for rank in range(2)]


@pytest.mark.parametrize("collective", ["all_reduce", "alltoall", "sendrecv"])
def test_the_released_sml_perf_runs_on_todays_library(cluster, old, collective):
    perf = old.program("sml-perf")
    command = [perf, collective, "-b8", "-e2M", "-f64", "-n2", "-w0", "--json"]
    output = cluster.run(command, env=on_todays_library(perf)).outputs[0]
    assert [json.loads(line)["wrong"] for line in output.splitlines()] == [0] * 4


@pytest.mark.parametrize(("package", "library"), [("old", "old"), ("old", "new"), ("new", "new")])
def test_the_releases_checks_of_the_numpy_api_pass(cluster, old, tmp_path, package, library):
    trees = {"old": old, "new": NEW}
    ignored = shutil.ignore_patterns("*.so")
    shutil.copytree(
        trees[package].source / "python/smlclient", tmp_path / "smlclient", ignore=ignored
    )
    (tmp_path / "smlclient" / "libsmlclient.so").symlink_to(trees[library].library)
    job = cluster.run(
        [sys.executable, old.source / "tests/torch/ranks/runner.py", "arrays"],
        env={"PYTHONPATH": str(tmp_path), "OPENBLAS_NUM_THREADS": "1"},
        placement=[0, 1, 1],
    )
    for output in job.outputs:
        assert re.search(r"^all \d+ checks passed$", output, re.M), output


def test_every_released_symbol_is_still_exported(old):
    def symbols(tree):
        command = ["nm", "--dynamic", "--defined-only", "--format=just-symbols", tree.library]
        return set(subprocess.check_output(command, text=True).split())

    assert {"sml_connect@@SML_0.1"} < symbols(old) <= symbols(NEW)
