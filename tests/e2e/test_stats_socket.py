# SPDX-License-Identifier: Apache-2.0
"""The stats socket: its documented fields, its limits, and what it keeps from other users."""

import contextlib
import errno
import json
import re
import socket

import pytest

from harness import ROOT
from harness.clusters import checked_cluster, eventually
from harness.faults import assert_serves_a_new_job, check_sum
from harness.observing import Training, leaves, smlctl, smlctl_json, start_waiting
from harness.programs import join_in_vain
from harness.ranks import RankJob, run_ranks
from harness.users import as_nobody, connect_as_nobody, needs_root, open_to_other_users

STATUS = b'{"command":"status"}\n'
GROUP_PLACES = ("groups[].", "ended_groups[].", "nodes[].report.group.")


@pytest.fixture(scope="module")
def cluster():
    with checked_cluster(settings={"socket_group": "*"}) as daemons:
        open_to_other_users(daemons)
        yield daemons


class Connection(socket.socket):
    def __init__(self, host, user=contextlib.nullcontext):
        super().__init__(socket.AF_UNIX)
        with user():
            self.connect(f"{host.socket}.stats")
        self.settimeout(60)
        self._replies = self.makefile("rb")

    def __exit__(self, *_):
        self._replies.close()
        self.close()

    def replies(self):
        return map(json.loads, self._replies)

    def ask(self, command, **arguments):
        self.sendall(json.dumps({"command": command, **arguments}).encode() + b"\n")
        return next(self.replies())


def paths_in(reply):
    """A switch that is not in use is no field, and nor is the cause of no failure."""
    optional = ("switchml", "cause")
    return {path for path, value in leaves(reply) if value or not path.endswith(optional)}


def documented_fields():
    """By the heading of each table of fields. A table's title may give a prefix for its rows."""
    fields, heading, prefix = {}, None, None
    for line in (ROOT / "docs" / "stats.md").read_text().splitlines():
        cell = line.split("|")[1] if line.startswith("|") else None
        if line.startswith("## "):
            heading = line[3:].strip("`")
        elif cell is None:
            prefix = None
        elif title := re.fullmatch(r" Field(?: of `(.*)`)? ", cell):
            prefix = f"{title[1]}." if title[1] else ""
        elif prefix is not None:
            for name in re.findall("`(.*?)`", cell):
                fields.setdefault(heading, set()).add(prefix + name)
    return fields


def abort_the_group(rank):
    rank.group.abort("To show a cause.")


def test_the_fields_are_exactly_those_documented(make_cluster):
    cluster = make_cluster(switchml=True, host_settings={1: {"testing.loss_percent": 5.0}})
    host, other = cluster.hosts
    seen = {}

    def note(heading, reply):
        for path in paths_in(reply) - {"schema"}:
            place = next((p for p in GROUP_PLACES if path.startswith(p)), None)
            if place and not heading.startswith("smlctl"):
                seen.setdefault("A group", set()).add(path.removeprefix(place))
            else:
                seen.setdefault(heading, set()).add(path)
        return reply

    def note_peers():
        """Only a group that has carried data is sure to know its paths."""
        return note("status", {"peers": host.stats()["peers"]})["peers"]

    with Connection(host) as connection:
        connection.ask("capture")
        job = Training(cluster, count=1 << 18, delays={}, env={"SML_SWITCHML": "off"})
        note("frames", connection.ask("frames"))
    eventually(lambda: note("smlctl group", smlctl_json(host, "group"))["lossy_links"], "loss")
    eventually(lambda: any("path" in peer for peer in note_peers()), "a measured path")
    note("smlctl top", smlctl_json(host, "top", "-n", 1, "-i", 0.1))
    job.finish()
    eventually(lambda: not host.stats()["groups"], "the group to end")

    run_ranks(cluster, abort_the_group)
    start_waiting(cluster)
    group = note("status", host.stats())["groups"][0]["id"]
    note("group", host.stats("group", id=group))
    note("smlctl group", smlctl_json(host, "group", "-i", 0.1))
    note("trace", host.stats("trace", id=group))
    note("ping", host.stats("ping", host=other.control_address))
    added = smlctl_json(host, "ping", "host1", "--bandwidth", "-c", 500, status=1)
    note("smlctl ping", {key: added[key] for key in added.keys() - seen["ping"]})
    note("log_level", host.stats("log_level"))
    note("drain` and `resume", host.stats("drain"))
    note("drain` and `resume", host.stats("resume"))
    documented = documented_fields()
    for heading in seen.keys() | documented.keys():
        assert seen.get(heading) == documented.get(heading), heading


@pytest.mark.parametrize(
    ("request_bytes", "words"),
    [
        (b"status\n", "one line of JSON"),
        (b"\n", "one line of JSON"),
        (b'{"command":"\xff"}\n', "one line of JSON"),
        (b'{"command":"reboot"}\n', "The commands are status"),
        (b"[" * 3000 + b"\n", "one line of JSON"),
        (b'{"command":"drain","ifidle":true}\n', "no argument"),
        (b'{"command":"drain","if_idle":"yes"}\n', "no argument"),
        (b'{"command":"log_level","level":"loud"}\n', "no level"),
        (b'{"command":"group"}\n', "No group"),
        (b'{"command":"trace","id":"0"}\n', "No group"),
        (b'{"command":"frames"}\n', '"capture"'),
        (b'{"command":"ping"}\n', '"host"'),
        (b'{"command":"ping","host":"127.0.0.1","size":9001}\n', "from 66 to 9000"),
    ],
)
def test_a_bad_request_is_explained_and_changes_nothing(cluster, request_bytes, words):
    with Connection(cluster.hosts[0]) as connection:
        connection.sendall(request_bytes)
        assert words in next(connection.replies())["error"]
        assert connection.ask("status")["draining"] is False


def test_requests_are_answered_in_order_after_the_input_ends(cluster):
    with Connection(cluster.hosts[0]) as connection:
        connection.sendall(STATUS * 500 + b'{"command":"log_level"}')
        connection.shutdown(socket.SHUT_WR)
        assert ["pid" in reply for reply in connection.replies()] == [True] * 500 + [False]


def test_an_endless_request_ends_its_connection(cluster):
    with Connection(cluster.hosts[0]) as connection:
        connection.sendall(b" " * 4096)
        assert ["4096 bytes" in reply["error"] for reply in connection.replies()] == [True]


def test_connections_that_never_read_delay_no_job_and_no_other_request(cluster):
    host = cluster.hosts[0]
    with contextlib.ExitStack() as stack:
        for _ in range(24):
            connection = stack.enter_context(Connection(host))
            connection.setblocking(False)
            with contextlib.suppress(BlockingIOError):
                while True:
                    connection.send(STATUS * 1000)
        assert_serves_a_new_job(cluster)
        assert host.stats()["pid"] == host.daemon.pid


@needs_root
def test_one_user_cannot_take_every_connection(cluster):
    host = cluster.hosts[0]
    with contextlib.ExitStack() as stack:
        connections = [stack.enter_context(Connection(host, as_nobody)) for _ in range(33)]
        refusal = next(connections[-1].replies())
        assert "too many" in refusal["error"]
        assert refusal["schema"] == 1
        assert "pid" in host.stats()


def sum_as_nobody(rank):
    check_sum(connect_as_nobody(rank).join(name="nobody's", rank=0, size=1))
    rank.pause("summed")


@needs_root
def test_a_user_sees_only_their_own_work_and_changes_nothing(cluster):
    host = cluster.hosts[0]
    Training(cluster, name="secret, ended").finish()
    eventually(lambda: not host.stats()["groups"], "the group to end")
    job = Training(cluster, name="secret")
    own = RankJob(cluster, sum_as_nobody, placement=[0])
    own.wait_for("summed")
    everything = host.stats()
    with Connection(host, as_nobody) as connection:
        status = connection.ask("status")
        assert "secret" not in json.dumps(status)
        assert [client["pid"] for client in status["clients"]] == [own.ranks[0].pid]
        assert [group["name"] for group in status["groups"]] == ["nobody's"]
        assert (status["peers"], status["work"]["groups"]) == ([], 2)
        for group in everything["groups"] + everything["ended_groups"]:
            for command in ("group", "trace"):
                refused = "error" in connection.ask(command, id=group["id"])
                assert refused == (group["name"] != "nobody's")
        other = cluster.hosts[1].control_address
        assert connection.ask("ping", host=other, count=1)["reached"]
        assert "sudo" in connection.ask("ping", host=other, interval_us=0)["error"]
        for command in ("capture", "frames", "drain", "resume", "log_level"):
            assert "sudo" in connection.ask(command)["error"]
    own.resume("summed")
    own.results()
    job.finish()


def test_drain_refuses_new_jobs_and_waits_for_running_ones(make_cluster):
    cluster = make_cluster()
    host = cluster.hosts[0]
    job = Training(cluster)
    smlctl(host, "drain", "--if-idle", status=4)
    assert not host.stats()["draining"]
    assert "still has 1 group" in smlctl(host, "drain", "--wait", "--timeout", 0.1, status=1)

    waiter = host.spawn(["smlctl", "drain", "--wait"], log=cluster.new_log())
    (error,) = run_ranks(cluster, join_in_vain, placement=[0])
    assert (error.code, "draining" in error.text) == (errno.ECONNREFUSED, True)
    assert waiter.poll() is None
    job.finish()
    assert waiter.wait(60) == 0
    assert host.stats()["groups"] == []

    smlctl(host, "resume")
    assert_serves_a_new_job(cluster)
    eventually(lambda: host.run(["smlctl", "drain", "--if-idle"]).poll() == 0, "an idle drain")
    assert host.stats()["draining"]


def test_a_draining_aggregator_hands_over_its_job_and_takes_no_other(make_cluster):
    cluster = make_cluster(hosts=3, aggregators=1)
    (aggregator,) = cluster.aggregators
    first = Training(cluster, name="first", count=100_000)

    def groups():
        return {group["name"]: group for group in cluster.hosts[0].stats()["groups"]}

    smlctl(aggregator, "drain", "--wait")
    second = Training(cluster, name="second")
    for group in groups().values():
        assert (group["aggregators"], "draining" in group["notes"]) == (0, True)
    first.finish()
    second.finish()


def test_the_log_level_changes_at_run_time(cluster):
    host = cluster.hosts[0]
    for level, is_logged in (("info", True), ("error", False)):
        assert smlctl(host, "log-level", level) == smlctl(host, "log-level") == f"{level}\n"
        Training(cluster, name=f"at {level}").finish()
        assert (f"at {level}" in host.log.read_text()) == is_logged
