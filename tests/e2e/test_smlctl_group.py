# SPDX-License-Identifier: Apache-2.0
"""`smlctl group` names what holds a job up: in real jobs, then from made-up reports."""

import json
import signal
import socket
import subprocess
import threading

import pytest

from harness import BIN
from harness.clusters import eventually
from harness.observing import Training, smlctl, smlctl_json

MS = 10**6
SECOND = 10**9


def one_line(text):
    return " ".join(text.split())


def test_a_late_rank_is_named_on_another_host(make_cluster):
    cluster = make_cluster(hosts=4)
    job = Training(cluster, delays={2: 0.2})

    def is_named():
        result = smlctl_json(cluster.hosts[0], "group", "training")
        late_ns = result["ranks"][2].get("mean_late_ns", 0)
        return (result["limit"], result["late_ranks"]) == ("rank", [2]) and late_ns > 150 * MS

    eventually(is_named, "rank 2 to be named", timeout=120)
    eventually(
        lambda: "Rank 2 on host2 is late" in one_line(smlctl(cluster.hosts[3], "group")),
        "the sentence",
    )
    job.finish()


def test_a_lossy_link_is_named_on_another_host(make_cluster):
    cluster = make_cluster(hosts=4, host_settings={2: {"testing.loss_percent": 2.0}})
    job = Training(cluster, count=1 << 20, delays={})

    def is_named():
        result = smlctl_json(cluster.hosts[0], "group", "training")
        return result["lossy_host"] == "host2" and any(
            finding.startswith("The link of host2") and "sent to it" in finding
            for finding in result["findings"]
        )

    eventually(is_named, "host2's link to be named", timeout=120)
    job.finish()


def test_a_stopped_rank_and_a_stopped_daemon_are_named(make_cluster):
    cluster = make_cluster(hosts=3, ranks=[1, 2, 1], aggregators=1)
    job = Training(cluster, delays={0: 0.01})
    job.ranks[2].signal(signal.SIGSTOP)

    def is_named(host):
        result = smlctl_json(host, "group", "-i", 0.2)
        return (result["limit"], result["awaited_ranks"]) == ("stalled", [2])

    for host in (cluster.hosts[2], cluster.aggregators[0]):
        eventually(lambda host=host: is_named(host), "rank 2 to be awaited")
    assert "for rank 2 on host1 to post it" in one_line(
        smlctl(cluster.hosts[0], "group", "-i", 0.1)
    )

    cluster.hosts[2].daemon.signal(signal.SIGSTOP)
    try:
        result = smlctl_json(cluster.hosts[0], "group", "-i", 0.1)
    finally:
        cluster.hosts[2].daemon.signal(signal.SIGCONT)
    assert [node["answered"] for node in result["nodes"]] == [True, True, False, True]
    assert "host2 did not answer" in result["findings"][0]


def test_a_group_that_is_gone_is_explained(make_cluster):
    cluster = make_cluster(hosts=1, ranks=2)
    host = cluster.hosts[0]
    assert "no group" in smlctl(host, "group", status=1)
    job = Training(cluster)
    job.ranks[1].signal(signal.SIGKILL)
    eventually(lambda: host.stats()["ended_groups"], "the group to end")
    assert "failed: Rank 1" in smlctl(host, "group", "training", status=1)
    assert "no group" in smlctl(host, "group", "other", status=1)


def made_up_nodes(seconds, *, hosts=4, moving=0.0, waits=None, gbps=0, busy=0.0, lossy=(), rare=()):
    """After so many seconds at 10 operations a second, on links of 100 Gb/s. moving, busy and
    each rank's waits are shares of the time. Links in rare are slow, and only lately lossy."""
    ns = seconds * SECOND

    def link(source, target):
        if (source, target) in rare:
            return {"node": target, "tx_packets": 50 * seconds, "retransmits": seconds - 100}
        resends = 200 * seconds * ((source, target) in lossy)
        return {"node": target, "tx_packets": 10_000 * seconds, "retransmits": resends}

    def report(host):
        waited_ns = int(ns * (waits or {}).get(host, 0))
        rank = {"rank": host, "waited_ns": waited_ns, "posted": 10 * seconds, "pending": 0}
        group = {"id": "ab" * 8, "name": "job", "age_ns": ns, "operations": 10 * seconds}
        return {
            "group": {**group, "moving_ns": int(ns * moving), "ranks": [rank]},
            "links": [link(host, other) for other in range(min(hosts, 8)) if other != host],
            "lcore_busy_ns": [0, int(ns * busy)],
            "uptime_ns": ns,
            "port_rx_bytes": int(gbps * ns / 8),
        }

    return [
        {"host": f"h{host}", "speed_mbps": 100_000, "asked": True, "report": report(host)}
        for host in range(hosts)
    ]


def examine(tmp_path, *arguments, **job):
    samples = [made_up_nodes(seconds, **job) for seconds in (100, 102)]
    return examine_samples(tmp_path, samples, *arguments)


def examine_samples(tmp_path, samples, *arguments):
    replies = [{"groups": [samples[0][0]["report"]["group"]]}, *({"nodes": n} for n in samples)]
    return ask_made_up_daemon(tmp_path, replies, "group", "-i", "0.1", *arguments)


def ask_made_up_daemon(tmp_path, replies, *arguments):
    def serve():
        with listener.accept()[0] as connection, connection.makefile("rb") as requests:
            for reply, _ in zip(replies, requests, strict=False):
                connection.sendall(json.dumps(reply).encode() + b"\n")

    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(f"{tmp_path}/s.stats")
        listener.listen()
        threading.Thread(target=serve, daemon=True).start()
        command = [BIN / "smlctl", *arguments, "--socket", tmp_path / "s"]
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout


@pytest.mark.parametrize(
    ("job", "limit", "late_ranks"),
    [
        ({"moving": 0.1, "gbps": 9}, "compute", []),
        ({"moving": 0.8, "gbps": 75, "busy": 0.7}, "link", []),
        ({"moving": 0.8, "gbps": 20, "busy": 0.75}, "lcores", []),
        ({"moving": 0.8, "gbps": 20, "busy": 0.2}, "latency", []),
        ({"waits": dict.fromkeys(range(4), 0.9)}, "latency", []),
        ({"waits": {0: 0.8, 1: 0.8, 2: 0.8}}, "rank", [3]),
        ({"waits": {0: 0.8, 2: 0.8}}, "rank", [1, 3]),
        ({"waits": {0: 0.8}}, "compute", []),
        ({"waits": {0: 0.2, 1: 0.2, 2: 0.2}}, "compute", [3]),
        ({"moving": 0.9, "lossy": [(0, 1)]}, "loss", []),
    ],
)
def test_verdict(tmp_path, job, limit, late_ranks):
    result = json.loads(examine(tmp_path, "--json", **job))
    assert (result["limit"], result["late_ranks"]) == (limit, late_ranks)
    assert sum(result["time_shares"].values()) == pytest.approx(1)


@pytest.mark.parametrize(
    ("lossy", "host", "words"),
    [
        ([(0, 1), (2, 1), (3, 1)], "h1", "2.0% of those sent to it"),
        ([(1, 0), (1, 2), (1, 3)], "h1", "sent from it"),
        ([(1, 0), (0, 1), (1, 2), (2, 1)], "h1", "sent to and from it"),
        ([(2, 3)], None, "from h2 to h3"),
        ([(a, b) for a in range(4) for b in range(4)], None, "the worst of 12"),
    ],
)
def test_where_packets_are_lost(tmp_path, lossy, host, words):
    result = json.loads(examine(tmp_path, "--json", lossy=lossy))
    assert result["lossy_host"] == host
    assert words in result["findings"][0]


def test_a_few_new_resends_count_only_where_they_meet(tmp_path):
    for rare, host in (([(3, 0), (3, 1), (3, 2)], "h3"), ([(0, 1), (2, 3)], None)):
        result = json.loads(examine(tmp_path, "--json", rare=rare))
        assert (result["lossy_host"], len(result["findings"])) == (host, int(host is not None))
        (tmp_path / "s.stats").unlink()


@pytest.mark.parametrize(
    ("first_sample", "stuck", "limit"),
    [(102, True, "stalled"), (100, True, None), (102, False, "idle")],
)
def test_a_rank_that_started_late_is_not_blamed(tmp_path, first_sample, stuck, limit):
    """Rank 3 made the others wait at the start. Now rank 1 is stuck, or nothing runs."""
    waits = {0: 0.8, 1: 0.8, 2: 0.8}
    samples = [made_up_nodes(seconds, waits=waits) for seconds in (first_sample, 102)]
    for host in (0, 2, 3) if stuck else ():
        (rank,) = samples[1][host]["report"]["group"]["ranks"]
        rank.update(posted=rank["posted"] + 1, pending=1, call="barrier", call_ns=1500 * MS)
    result = json.loads(examine_samples(tmp_path, samples, "--json"))
    assert (result["late_ranks"], result["awaited_ranks"]) == ([], [1] if stuck else [])
    assert "mean_late_ns" not in result["ranks"][3]
    assert not any("is late" in finding for finding in result["findings"])
    assert limit in (None, result["limit"])


@pytest.mark.parametrize(
    ("counters", "listed"),
    [
        ({"tx_dropped": 1, "tx_packets": 20}, "none"),
        ({"tx_dropped": 500, "tx_packets": 10**9}, "none"),
        ({"tx_dropped": 500, "tx_packets": 10**4}, "tx_dropped=500"),
        ({"tx_dropped": 1, "rx_malformed": 1}, "rx_malformed=1"),
        ({"rx_forged": 2, "rx_replayed": 1}, "rx_forged=2 rx_replayed=1"),
    ],
)
def test_status_lists_only_drops_that_need_action(tmp_path, counters, listed):
    output = ask_made_up_daemon(tmp_path, [{"counters": counters}], "status")
    assert f"Errors   {listed}" in output.splitlines()


def test_a_large_job_fits_a_screen_or_two(tmp_path):
    waits = {host: 0.8 for host in range(1024) if host != 700}
    lines = examine(tmp_path, hosts=1024, waits=waits).splitlines()
    assert len(lines) < 50
    assert max(map(len, lines)) <= 80
    assert any(line.split()[:2] == ["700", "h700"] for line in lines)
