# SPDX-License-Identifier: Apache-2.0
"""Assertions for rank programs, whose environments have no pytest."""

import contextlib
import os
import re
import signal
import threading
import time

LIMIT_SECONDS = 120


@contextlib.contextmanager
def raises(kind, pattern=""):
    try:
        yield
    except kind as error:
        assert re.search(pattern, str(error)), f"{pattern!r} is not in {str(error)!r}"
    else:
        raise AssertionError(f"{kind} was not raised")


def eventually(condition):
    deadline = time.monotonic() + LIMIT_SECONDS
    while not condition():
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.005)


@contextlib.contextmanager
def interrupted(number=signal.SIGINT, handler=signal.default_int_handler, kind=KeyboardInterrupt):
    """The block must wait until the signal that this sends, and raise its handler's exception."""
    previous = signal.signal(number, handler)
    with raises(kind):
        threading.Timer(0.5, os.kill, (os.getpid(), number)).start()
        yield
    signal.signal(number, previous)


def is_shared(address):
    """Whether the address lies in memory that was passed as a descriptor."""
    with open("/proc/self/maps") as maps:
        for line in maps:
            start, end = (int(bound, 16) for bound in line.split()[0].split("-"))
            if start <= address < end:
                return "/memfd:" in line
    return False
