# SPDX-License-Identifier: Apache-2.0
"""Fixtures for tests of real daemons. $BUILD names the build folder under test."""

import contextlib
import os
import signal

import pytest

from harness.binding import load_library
from harness.clusters import checked_cluster, running_clusters
from harness.ranks import jobs_of_this_test

DEFAULT_TIME_LIMIT_SECONDS = 300
LOG_TAIL_CHARACTERS = 6000


@pytest.fixture
def make_cluster():
    """Takes the fields of sml_local.Spec. A daemon that then fails to exit cleanly fails the test,
    unless the test ended it with Host.stop_daemon() or Host.kill_daemon()."""
    with contextlib.ExitStack() as stack:
        yield lambda **spec: stack.enter_context(checked_cluster(**spec))


@pytest.fixture(autouse=True)
def only_ranks_load_the_library():
    """A sanitized library would end pytest without a message, so every build checks."""
    yield
    loaded = load_library.cache_info().currsize
    load_library.cache_clear()
    assert not loaded, "pytest itself loaded libsmlclient: make the call in a rank"


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    """Tests that share a module's fixture go to one worker, and first, since together they take
    long. The others go one by one to whichever worker is free."""
    if not hasattr(config, "workerinput"):
        return

    def shares_a_fixture(item):
        fixtures = item._fixtureinfo.name2fixturedefs.values()
        return any(definitions[-1].scope == "module" for definitions in fixtures)

    for item in filter(shares_a_fixture, items):
        item.add_marker(pytest.mark.xdist_group(item.path.stem))
    items.sort(key=shares_a_fixture, reverse=True)


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_protocol(item):
    marker = item.get_closest_marker("time_limit")
    seconds = marker.args[0] if marker else DEFAULT_TIME_LIMIT_SECONDS
    signal.signal(signal.SIGALRM, lambda *_: pytest.fail(f"still running after {seconds} s"))
    signal.setitimer(signal.ITIMER_REAL, seconds, seconds)  # again, should the clean-up hang too
    yield
    signal.setitimer(signal.ITIMER_REAL, 0)


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_call():
    """Ends a failed test's ranks, which would fail the later tests of a shared cluster."""
    jobs_of_this_test.clear()
    if (yield).excinfo:
        for job in jobs_of_this_test:
            job.close()


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport():
    report = (yield).get_result()
    if report.skipped and os.environ.get("CI"):
        report.outcome = "failed"
        report.longrepr = f"no test may be skipped in CI: {report.longrepr}"
    if report.failed:
        for host in (host for cluster in running_clusters for host in cluster.daemon_hosts):
            if host.log.exists():
                tail = host.log.read_text(errors="replace")[-LOG_TAIL_CHARACTERS:]
                report.sections.append((f"log of {host.name}", tail))
