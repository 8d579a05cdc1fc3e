# SPDX-License-Identifier: Apache-2.0
"""The checks under ranks/, on real daemons."""

import pytest

from jobs import JOB_SECONDS, RELEASES, run_checks, run_forked

pytestmark = pytest.mark.time_limit(JOB_SECONDS + 60)

PLACEMENTS = {
    "2 ranks": {"hosts": 2},
    "3 ranks": {"hosts": 2, "ranks": [2, 1]},
    "3 hosts": {"hosts": 3},
    "4 ranks": {"hosts": 2, "ranks": 2, "lcores": 2},
}
QUICK = [("3 ranks", "newest"), ("2 ranks", "oldest")]
PARTS = {
    "results": ["parity", "calls", "training", "hooks"],
    "control": ["lifecycle", "subgroups", "timeouts", "tools"],
}
SUITE_SHARDS = 4


@pytest.mark.parametrize("part", PARTS)
@pytest.mark.parametrize(
    ("placement", "release"),
    [
        pytest.param(
            placement, release, marks=() if (placement, release) in QUICK else pytest.mark.slow
        )
        for placement in PLACEMENTS
        for release in RELEASES
    ],
)
def test_backend(make_cluster, placement, release, part):
    run_checks(make_cluster(**PLACEMENTS[placement]), release, *PARTS[part])


def test_arrays_without_pytorch(make_cluster):
    run_checks(make_cluster(hosts=2, ranks=[1, 2]), "newest", "arrays")


@pytest.mark.slow
@pytest.mark.parametrize("shard", range(SUITE_SHARDS))
def test_pytorchs_own_suite(make_cluster, shard):
    cluster = make_cluster(**PLACEMENTS["3 ranks"])
    run_forked(cluster, "newest", "pytorch_suite.py", str(shard), str(SUITE_SHARDS))


@pytest.mark.parametrize("release", RELEASES)
def test_a_device_without_a_driver_table(make_cluster, release):
    run_checks(make_cluster(hosts=2), release, "other_device")
