# SPDX-License-Identifier: Apache-2.0
"""Jobs under Debian's Slurm, on two nodes that share a folder with the wheel installed."""

import pytest
from machines import JOB_SECONDS, PRIVATE_NOTICE, boot, debian_root, install, losses

from harness.clusters import checked_cluster, counter, eventually
from harness.users import open_to_other_users

pytestmark = pytest.mark.time_limit(2 * JOB_SECONDS)

# Without cgroups, which belong to the machine that runs the test. slurmd must load a plugin for
# them all the same, and that for version 1 does nothing unless it is asked.
SLURM_CONF = """
ClusterName=test
SlurmctldHost=host0
SlurmUser=slurm
StateSaveLocation=/var/lib/slurm/slurmctld
SlurmdSpoolDir=/var/lib/slurm/slurmd
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
MessageTimeout=60
NodeName=host[0-1] CPUs=4
PartitionName=all Nodes=ALL Default=YES
"""
START_NODE = """
cp slurm.conf /etc/slurm
echo CgroupPlugin=cgroup/v1 >/etc/slurm/cgroup.conf
install -d -o munge /run/munge
setpriv --reuid=munge --regid=munge --clear-groups munged
[ "$(hostname)" != host0 ] || slurmctld -D &
exec slurmd -D
"""
BATCH = """#!/bin/sh
#SBATCH --nodes 2 --ntasks-per-node 2 --output batch.log
set -e
srun --exact --ntasks-per-node 1 --ntasks 2 sml-perf -b 1M -e 1M &
srun --exact --ntasks-per-node 1 --ntasks 2 sml-perf -b 4 -e 4
wait $!
first=$(scontrol show hostnames | head -1)
srun --ntasks-per-node 1 --ntasks 2 torchrun --nnodes 2 --rdzv-backend c10d \\
    --rdzv-endpoint $first --rdzv-id $SLURM_JOB_ID train.py --steps 20
"""
AS_INSTALLED = {"control.port": 7730, "socket_group": "*", "control.advertise": None}


class Site:
    def __init__(self, cluster, shared, service):
        self.cluster, self.shared, self.service = cluster, shared, service
        self.nodes = boot(
            cluster, debian_root("python3-venv", "slurm-wlm"), shared, service=service
        )
        self.run = self.nodes[0].run
        (shared / "slurm.conf").write_text(SLURM_CONF)
        daemons = [node.spawn(START_NODE, user=0) for node in self.nodes]
        install(self.nodes[0], shared)

        def is_up():
            assert all(daemon.poll() is None for daemon in daemons), [d.output for d in daemons]
            return self.run("sinfo --noheader --format '%D %T' || true") == "2 idle\n"

        eventually(is_up, "Slurm's nodes")

    def sent_bytes(self):
        return counter(self.cluster.hosts[1], "tx_bytes") if self.service else 0

    def assert_served(self, output, *, sent_before, steps):
        """By the service, or else by a daemon for each step on each node, which has ended."""
        assert output.count(PRIVATE_NOTICE) == (0 if self.service else 2 * steps), output
        if self.service:
            assert self.sent_bytes() - sent_before > 1 << 20
        self.assert_nothing_stays()

    def assert_nothing_stays(self):
        eventually(lambda: not any(node.runs_a_daemon() for node in self.nodes), "their exit")
        for host in self.cluster.hosts if self.service else []:
            eventually(lambda host=host: not host.stats()["groups"], "the groups to end")


@pytest.fixture(scope="module", params=["service", "private"])
def site(request, tmp_path_factory):
    service = request.param == "service"
    with checked_cluster(link="veth", mtu=1500, settings=AS_INSTALLED, start=service) as cluster:
        open_to_other_users(cluster)
        yield Site(cluster, tmp_path_factory.mktemp("shared"), service)


def test_srun_needs_no_variables(site):
    before = site.sent_bytes()
    output = site.run("srun --nodes 2 --ntasks-per-node 2 sml-perf -b 4 -e 4M -f 32")
    assert "ranks 4, hosts 2" in output
    assert "0 OK" in output
    site.assert_served(output, sent_before=before, steps=1)


def test_sbatch_runs_steps_side_by_side_and_then_torchrun(site):
    before = site.sent_bytes()
    (site.shared / "batch.sh").write_text(BATCH)
    output = site.run("sbatch --wait batch.sh || { cat batch.log; false; }; cat batch.log")
    assert output.count("0 OK") == 2
    first, *_, last = losses(output)
    assert last < first
    site.assert_served(output, sent_before=before, steps=3)


def test_a_cancelled_job_leaves_nothing(site):
    job = site.nodes[0].spawn("srun --job-name endless --nodes 2 sml-perf --json -b 1M -e 1M -N 0")
    eventually(lambda: "time_us" in job.output or job.poll() is not None, "the first result")
    assert [node.runs_a_daemon() for node in site.nodes] == [not site.service] * 2, job.output
    site.run("scancel --name endless")
    assert job.wait(JOB_SECONDS)
    site.assert_nothing_stays()
