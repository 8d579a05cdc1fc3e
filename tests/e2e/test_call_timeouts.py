# SPDX-License-Identifier: Apache-2.0
"""An operation's own timeout in place of its group's, and a wait that ends before it does."""

import errno
from ctypes import byref, c_void_p

import numpy as np

from harness.binding import Dtype, call, declarations, error_of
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


def post_and_wait(rank):
    """Rank 1 is late for the first barrier, until rank 0 has run out of time."""
    group, request, token = rank.group, c_void_p(), np.zeros(1, np.uint8)
    barrier = byref(declarations.Call(0, declarations.BARRIER))
    if group.rank == 0:
        error = error_of(call, "post_and_wait", group.handle, barrier, 1, byref(request))
        assert error.code == errno.EAGAIN
        group.run("send", token, 1, Dtype.U8, 1, 0)
        call("wait", request, -1)
    else:
        group.run("recv", token, 1, Dtype.U8, 0, 0, None)
        group.run("barrier")
    call("post_and_wait", group.handle, barrier, -1, byref(request))
    assert error_of(call, "post_and_wait", group.handle, barrier, 1, None).code == errno.EINVAL
    return request.value


def test_post_and_wait_leaves_a_request_only_when_the_time_runs_out(make_cluster):
    assert run_ranks(make_cluster(hosts=2), post_and_wait) == [None, None]
