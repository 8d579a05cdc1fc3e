# SPDX-License-Identifier: Apache-2.0
"""The checks under ranks/, on real daemons."""

import pytest

from jobs import JOB_SECONDS, RELEASES, run_checks

pytestmark = pytest.mark.time_limit(JOB_SECONDS + 60)

PLACEMENTS = {
    "2 ranks": {"hosts": 2},
    "3 ranks": {"hosts": 3},
    "4 ranks": {"hosts": 2, "ranks": 2, "lcores": 2},
}


@pytest.mark.parametrize("release", RELEASES)
@pytest.mark.parametrize("placement", PLACEMENTS)
def test_backend(make_cluster, placement, release):
    modules = ["parity", "calls", "lifecycle", "training"]
    run_checks(make_cluster(**PLACEMENTS[placement]), release, *modules)


def test_arrays_without_pytorch(make_cluster):
    run_checks(make_cluster(hosts=2, ranks=[1, 2]), "newest", "arrays")
