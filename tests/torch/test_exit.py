# SPDX-License-Identifier: Apache-2.0
"""Processes and daemons that end without tidying up."""

import re

from harness.clusters import eventually
from jobs import ENVIRONMENT, JOB_SECONDS, SCRIPTS, python, run


def test_exit_with_open_groups_neither_hangs_nor_crashes(make_cluster):
    outputs = run(make_cluster(hosts=2), [python(), SCRIPTS / "untidy_exit.py"])
    # The receive fails if rank 1 leaves before rank 0 has given up on it.
    assert re.fullmatch(r"done\n(sml: An operation failed unnoticed: Rank 1 .*\n)?", outputs[0])
    assert outputs[1] == "done\n"


def test_init_works_again_after_the_daemon_restarts(make_cluster):
    cluster = make_cluster(hosts=1, ranks=2)
    restarted = cluster.directory / "restarted"
    job = cluster.launch([python(), SCRIPTS / "reconnect.py", restarted], env=ENVIRONMENT)
    eventually(
        lambda: job.finished or all("running" in output for output in job.outputs),
        "the ranks to start",
        JOB_SECONDS,
    )
    cluster.hosts[0].kill_daemon()
    cluster.hosts[0].start_daemon()
    restarted.touch()
    job.finish(JOB_SECONDS)
    assert all("failed: sml: " in output and "sum 2" in output for output in job.outputs)
