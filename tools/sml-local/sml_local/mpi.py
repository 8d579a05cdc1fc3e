# SPDX-License-Identifier: Apache-2.0
"""Starts a job with Open MPI's mpirun, whose own traffic then crosses the cluster's links."""

import os
import shlex
import shutil
from pathlib import Path

from .cluster import Cluster
from .job import Job
from .process import Command
from .spec import ClusterError


def _write_agent(cluster: Cluster) -> Path:
    """What mpirun calls in place of ssh. Open MPI tells hosts apart by their names."""
    lines = ["#!/bin/sh", "address=$1", "shift", "case $address in"]
    for host in cluster.hosts:
        enter = shlex.join(map(str, host.attachment.hop))
        run = f'unshare --uts sh -c "hostname {host.name}; $*"'
        lines.append(f"{host.attachment.address}) exec {enter} {run} ;;")
    agent = cluster.directory / "mpi-agent"
    agent.write_text("\n".join([*lines, "esac", "exit 1", ""]))
    return agent


def launch_with_mpirun(cluster: Cluster, command: Command, *, capture: bool = True) -> Job:
    """The job's one process is mpirun. Its parameters yield to those in the environment."""
    if shutil.which("mpirun") is None:
        raise ClusterError("cannot find mpirun; install the package openmpi-bin")
    first = cluster.hosts[0]
    spec = cluster.spec
    # Hosts on loopback are one machine to Open MPI, which must not use shared memory between them.
    shared_memory = spec.uses_veth or spec.hosts == 1
    parameters = {
        "pml": "ob1",
        "btl": "self,vader,tcp" if shared_memory else "self,tcp",
        "btl_tcp_if_include": first.attachment.interface,
        "oob_tcp_if_include": first.attachment.interface,
        "hwloc_base_binding_policy": "none",
        "rmaps_base_oversubscribe": "1",
        "mpi_yield_when_idle": str(int(len(cluster.placement) > len(os.sched_getaffinity(0)))),
        "orte_tmpdir_base": str(cluster.directory),
    }
    if spec.uses_veth:
        parameters["plm_rsh_agent"] = f"sh {_write_agent(cluster)}"
    variables = {
        f"OMPI_MCA_{name}": os.environ.get(f"OMPI_MCA_{name}", value)
        for name, value in parameters.items()
    }
    # As separate words, a ":" or "--mca" in the command would be taken by mpirun.
    script = f"exec {shlex.join(map(str, command))}"
    programs: list[str] = []
    for host, ranks in zip(cluster.hosts, spec.host_ranks, strict=True):
        programs += [":", "-n", str(ranks)]
        if spec.uses_veth:
            programs += ["--host", f"{host.attachment.address}:{ranks}"]
        programs += [
            "env",
            *(f"{name}={value or ''}" for name, value in host.daemon_variables.items()),
            "sh",
            "-c",
            script,
        ]
    process = first.spawn(
        ["mpirun", "--allow-run-as-root", *programs[1:]],
        env={**variables, **cluster.job_environment(first)},
        **({"log": cluster.new_log()} if capture else {"stdin": None}),
    )
    return Job([process])
