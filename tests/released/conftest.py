# SPDX-License-Identifier: Apache-2.0
"""Each test runs once for each release that `make test-released` has built."""

import os

import pytest
from trees import Tree

from harness import ROOT

pytest_plugins = ["e2e.conftest", "smlctl.conftest"]


@pytest.fixture(scope="session", params=os.environ["RELEASE_FOLDERS"].split(), ids=os.path.basename)
def old(request):
    return Tree(ROOT / request.param, ROOT / request.param / "build")
