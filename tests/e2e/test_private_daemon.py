# SPDX-License-Identifier: Apache-2.0
"""Jobs that start their own daemon, on hosts where no service is installed."""

import errno
import json
import os
import shutil
import signal
from pathlib import Path

import pytest

from harness import BIN, LIBRARY
from harness.binding import Client, error_of
from harness.clusters import KEY, checked_cluster, eventually, key_settings
from harness.faults import assert_errors, check_sum, start_summing, sum_until_asked
from harness.programs import connect_in_vain, create_token
from harness.ranks import RankJob, run_ranks, sanitizer_prefix
from harness.users import NOBODY, needs_root
from sml_local.usage import resident_mib

NO_SETTINGS = {"SML_DAEMON_CONFIG": None, "SML_DAEMON_LOG": None, "SML_RENDEZVOUS": None}
ANNOUNCEMENT = "sml: Started a private daemon"


@pytest.fixture(scope="module")
def hosts():
    with checked_cluster(daemon="private", hosts=3, settings={"memory.buffers_mib": None}) as made:
        yield made


@pytest.fixture
def cluster(hosts, request):
    """Each test is a batch job of its own, so it does not meet an earlier one's daemons."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PBS_JOBID", request.node.name)
        yield hosts


def daemons_on(host):
    """Of this test."""
    network = os.readlink(f"/proc/{host.attachment.namespace_pid}/ns/net")
    job = f"PBS_JOBID={os.environ['PBS_JOBID']}\0".encode()
    found = []
    for process in Path("/proc").glob("[0-9]*"):
        try:
            if (
                b"\0--private=" in (process / "cmdline").read_bytes()
                and os.readlink(process / "ns/net") == network
                and job in (process / "environ").read_bytes()
            ):
                found.append(int(process.name))
        except OSError:
            continue
    return found


def assert_nothing_is_left(cluster):
    for host in cluster.hosts:
        sockets = Path(f"/proc/{host.attachment.namespace_pid}/net/unix")
        eventually(lambda s=sockets: "@sml" not in s.read_text(), "the sockets to go")
        eventually(lambda h=host: not daemons_on(h), "the daemon to exit")


def split_and_sum(rank):
    check_sum(rank.group)
    check_sum(rank.group.split(rank.index % 2, 0))
    check_sum(rank.client.join())
    with pytest.raises(ChildProcessError):
        os.waitpid(-1, os.WNOHANG)
    rank.pause("summed")


def test_a_job_with_no_settings_and_one_cpu(cluster):
    allowed = os.sched_getaffinity(0)
    job = RankJob(
        cluster,
        on_one_cpu,
        min(allowed),
        placement=[0, 0, 0, 1, 2],
        env={
            **NO_SETTINGS,
            "GLOO_SOCKET_IFNAME": None,
            "NCCL_SOCKET_IFNAME": None,
            "HOME": "/proc",
        },
    )
    job.wait_for("summed")
    for host in cluster.hosts:
        [daemon] = daemons_on(host)
        for task in Path(f"/proc/{daemon}/task").iterdir():
            assert os.sched_getaffinity(int(task.name)) == {min(allowed)}
        assert sanitizer_prefix() or resident_mib(daemon) < 64
    status = json.loads(cluster.hosts[0].run(["smlctl", "status", "--json"]).output)
    assert (status["pid"], len(status["clients"])) == (*daemons_on(cluster.hosts[0]), 3)
    job.resume("summed")
    job.results()
    assert [rank.output.count(ANNOUNCEMENT) for rank in job.ranks].count(1) == 3
    assert_nothing_is_left(cluster)


def on_one_cpu(rank, cpu):
    os.sched_setaffinity(0, {cpu})
    split_and_sum(rank)


def test_a_job_outlives_the_rank_that_started_its_daemon(cluster):
    first = start_summing(cluster, placement=[0, 1])
    second = start_summing(cluster, sum_until_asked, placement=[1, 0])
    assert len(daemons_on(cluster.hosts[0])) == 1
    first.ranks[0].signal(signal.SIGKILL, descendants=True)
    assert_errors(first.results([1]), codes=[errno.ECONNRESET], words=["rank 0", "killed"])
    second.resume("summing")
    second.results()
    third = start_summing(cluster)
    for rank in third.ranks:
        rank.signal(signal.SIGKILL, descendants=True)
    assert_nothing_is_left(cluster)


def fail_and_start_again(rank):
    def keep_summing():
        while True:
            check_sum(rank.group)

    check_sum(rank.group)
    rank.reach("summing")
    error = error_of(keep_summing)
    check_sum(Client().join(name="again"))
    return error


def test_a_killed_daemon_fails_its_job_and_is_replaced(cluster):
    job = start_summing(cluster, fail_and_start_again)
    os.kill(*daemons_on(cluster.hosts[1]), signal.SIGKILL)
    errors = job.results()
    assert_errors([errors[1]], codes=[errno.ECONNRESET], words=["died"])
    assert_errors(errors[::2], codes=[errno.EHOSTUNREACH], words=["host1"])


def shrink_without_rank_0(rank):
    check_sum(rank.group)
    if rank.index != 0:
        check_sum(rank.group.shrink([0]))


def test_survivors_meet_at_another_private_daemon(cluster):
    run_ranks(cluster, shrink_without_rank_0)


def join_from_a_daemon_each(rank):
    os.environ["SLURM_JOB_ID"] = str(rank.index)
    check_sum(rank.client.join(name="spread"))
    rank.pause("summed")


def test_batch_jobs_have_a_daemon_each_which_can_share_a_group(cluster):
    job = RankJob(cluster, join_from_a_daemon_each, placement=[0, 0, 1])
    job.wait_for("summed")
    assert len(daemons_on(cluster.hosts[0])) == 2
    assert "choose one with --socket" in cluster.hosts[0].run(["smlctl", "status"]).output
    job.resume("summed")
    job.results()


def join_after_an_earlier_job(rank):
    if rank.index == 0:
        rank.pause("late")
    check_sum(rank.client.join(name="step"))


def test_a_job_does_not_meet_at_the_daemon_of_the_job_before(cluster):
    """That one lingers for a second, and would take the early rank's enrolment with it."""
    host, options = cluster.hosts[0], {"placement": [0, 1], "env": NO_SETTINGS}
    first = RankJob(cluster, join_after_an_earlier_job, **options)
    first.resume("late")
    first.results()
    eventually(lambda: '"uid"' not in host.run(["smlctl", "status", "--json"]).output, "no client")
    options["env"] = {**NO_SETTINGS, "PBS_JOBID": "next"}
    second = RankJob(cluster, join_after_an_earlier_job, **options)
    eventually(lambda: not daemons_on(host), "the first job's daemon to end")
    second.resume("late")
    second.results()


@needs_root
def test_two_users_share_no_daemon(cluster):
    assert_nothing_is_left(cluster)  # an earlier test's daemon stays for a second
    own = start_summing(cluster, sum_until_asked)
    copy = cluster.directory / "for-everyone"
    for folder, files in (
        ("bin", [BIN / "smld", BIN / "sml-perf"]),
        ("lib", LIBRARY.parent.glob("libsmlclient.so*")),
    ):
        (copy / folder).mkdir(parents=True)
        for file in files:
            shutil.copy(file, copy / folder)
    for path in (cluster.directory, copy, *copy.rglob("*")):
        path.chmod(0o755)
    become = ["setpriv", f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups"]
    job = cluster.run([*become, copy / "bin/sml-perf", "-b4", "-e4", "-n2"], env=NO_SETTINGS)
    assert all(ANNOUNCEMENT in output for output in job.outputs)

    words = Path(f"/proc/{cluster.hosts[0].attachment.namespace_pid}/net/unix").read_text().split()
    sockets = {word for word in words if word.startswith("@sml-private/0/") and "." not in word}
    assert sockets
    for name in sockets:
        variables = {"SML_DAEMON": None, "SML_SOCKET": name, "SML_RANK": "0", "SML_SIZE": "1"}
        intruder = cluster.hosts[0].run([*become, copy / "bin/sml-perf"], env=variables)
        assert "stopped or died" in intruder.output
    own.resume("summing")
    own.results()


def meet_at(rank, address):
    return error_of(rank.client.join, rendezvous=address, timeout_ms=300)


def test_another_job_is_not_admitted(cluster):
    own = start_summing(cluster, sum_until_asked, placement=[0])
    [token] = run_ranks(cluster, create_token, placement=[0])
    address = token.split("/")[1]
    errors = run_ranks(cluster, meet_at, address, placement=[1, 2])
    assert_errors(errors, codes=[errno.ETIMEDOUT], words=["admits only its own job"])
    own.resume("summing")
    own.results()


def join_with_key(rank, files):
    os.environ["SML_KEY_FILE"] = files[rank.index]
    rank.client.create_token()
    if files[0] == files[1]:
        return check_sum(rank.group)
    if rank.index == 1:
        return error_of(rank.client.join, timeout_ms=60_000)
    return rank.client.join()  # keeps the rendezvous open until the test ends


def test_a_key_keeps_out_daemons_that_lack_it(cluster, tmp_path):
    good, other = (
        key_settings(tmp_path / name, text)["control.key_file"]
        for name, text in (("good", KEY), ("other", KEY[::-1]))
    )
    run_ranks(cluster, join_with_key, [good, good], placement=[0, 1])
    job = RankJob(cluster, join_with_key, [good, other], placement=[0, 1])
    [error] = job.results([1])
    job.ranks[0].signal(signal.SIGKILL)
    assert "key differs" in error.text


@pytest.mark.parametrize(
    ("variables", "words"),
    [
        ({"SML_DAEMON": "mine"}, "auto, service or private"),
        ({"SML_DAEMON": "auto", "SML_SOCKET": "/nowhere"}, "No smld daemon is listening"),
        ({"SML_SOCKET_IFNAME": "ib7"}, "no such interface"),
        ({"SML_KEY_FILE": "/nowhere"}, "did not start: SML_KEY_FILE is /nowhere"),
        ({"SML_KEY_FILE": "/etc/passwd", **NO_SETTINGS}, "chmod"),
        ({"SML_SEAL": "1", **NO_SETTINGS}, "SML_SEAL needs a key"),
        ({"SML_DAEMON_CONFIG": "/etc/passwd"}, "did not start: /etc/passwd:1"),
    ],
)
def test_every_rank_is_told_why_it_has_no_daemon(cluster, variables, words):
    for error in run_ranks(cluster, connect_in_vain, placement=[0, 0, 0], env=variables):
        assert words in error.text


def test_an_empty_log_variable_is_like_none(cluster):
    variables = {**NO_SETTINGS, "SML_DAEMON_LOG": "", "SML_KEY_FILE": "/etc/passwd"}
    [empty], [unset] = (
        run_ranks(cluster, connect_in_vain, placement=[0], env=variables | change)
        for change in ({}, NO_SETTINGS)
    )
    assert empty.text == unset.text


# The library also looks one folder higher, where a sanitized build finds the plain one.
HIDE_SMLD = "; ".join(
    f"mount --bind /dev/null {smld}"
    for smld in (BIN / "smld", BIN.parents[1] / "bin" / "smld")
    if smld.exists()
)


@pytest.mark.parametrize(
    ("prepare", "words"),
    [
        ("true", ANNOUNCEMENT),
        ("mkdir /run/sml", ANNOUNCEMENT),
        ("export SML_DAEMON=service", "/run/sml/smld.sock"),
        ("mkdir /run/sml; mount -t tmpfs none /run/sml", "No smld daemon is listening"),
        ("mkdir /run/sml; touch /run/sml/smld.sock", "No smld daemon is listening"),
        ("mkdir /etc/sml; touch /etc/sml/smld.conf", "No smld daemon is listening"),
        (HIDE_SMLD, "Install the manylinux wheel"),
    ],
)
def test_by_default_an_installed_service_is_never_passed_over(cluster, prepare, words):
    script = f"""mount -t tmpfs none /run; mount -t tmpfs none /etc; {prepare}
        PATH=/nowhere exec {BIN}/sml-perf -b4 -e4 -n1"""
    variables = {**NO_SETTINGS, "SML_DAEMON": None, "SML_RANK": "0", "SML_SIZE": "1"}
    assert (
        words in cluster.hosts[0].run(["unshare", "-m", "sh", "-ec", script], env=variables).output
    )
