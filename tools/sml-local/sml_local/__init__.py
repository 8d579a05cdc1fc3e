# SPDX-License-Identifier: Apache-2.0
"""A cluster of real smld daemons on one machine, for sml-local, the tests and the benchmarks."""

from .cluster import Cluster, Host
from .job import Job
from .mpi import launch_with_mpirun
from .process import Process
from .spec import ClusterError, Spec

__all__ = ["Cluster", "ClusterError", "Host", "Job", "Process", "Spec", "launch_with_mpirun"]
