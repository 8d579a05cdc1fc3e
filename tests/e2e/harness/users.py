# SPDX-License-Identifier: Apache-2.0
"""Acting as a second user, whatever the umask and wherever the checkout lies."""

import contextlib
import os

import pytest

from .binding import load_library

NOBODY = 65534

needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="acts as a second user")


def open_to_other_users(cluster):
    for folder in (cluster.directory, *(host.directory for host in cluster.hosts)):
        folder.chmod(0o755)


@contextlib.contextmanager
def as_nobody():
    os.seteuid(NOBODY)
    try:
        yield
    finally:
        os.seteuid(0)


def connect_as_nobody(rank):
    load_library()  # nobody may be unable to read the build folder
    with as_nobody():
        return rank.client
