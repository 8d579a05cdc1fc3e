# SPDX-License-Identifier: Apache-2.0
"""sml_set_timeout(): an operation's own timeout in place of its group's."""

import errno

import numpy as np

from harness.binding import Dtype, call, error_of
from harness.ranks import run_ranks


def call_alone(rank):
    """Rank 1 never calls. Returns what ended each group on rank 0."""
    data, errors = np.zeros(1, np.uint8), []
    for name, arguments in (("barrier", ()), ("recv", (data, 1, Dtype.U8, 1, 0, None))):
        group = rank.group.split(0, 0)
        if group.rank == 0:
            request = group.start(name, *arguments)
            assert error_of(call, "set_timeout", request.handle, -2).code == errno.EINVAL
            call("set_timeout", request.handle, 100)
            errors.append(error_of(request.wait))
        rank.group.run("barrier")
    return errors


def test_a_short_timeout_names_the_late_rank(make_cluster):
    collective, receive = run_ranks(make_cluster(hosts=2), call_alone)[0]
    for error in (collective, receive):
        assert error.code == errno.ETIMEDOUT
        assert "timed out after 0.1 s, waiting for rank 1" in error.text
