# SPDX-License-Identifier: Apache-2.0
import shutil

import lab
import pytest


@pytest.fixture(scope="session", autouse=True)
def _wires():
    shutil.rmtree(lab.LOGS, ignore_errors=True)
    lab.LOGS.mkdir(parents=True)
    lab.make_taps()
