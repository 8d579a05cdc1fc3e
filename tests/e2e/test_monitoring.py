# SPDX-License-Identifier: Apache-2.0
"""Metrics, captures, traces, ping and top, checked with the programs that read them."""

import contextlib
import fcntl
import http.client
import json
import os
import re
import select
import shutil
import signal
import socket
import struct
import subprocess
import termios
import time

import numpy as np
import pytest

from harness import BIN, ROOT
from harness.binding import Dtype, Op
from harness.clusters import checked_cluster, eventually
from harness.faults import drop_frames
from harness.observing import HOSTILE_NAME, Training, smlctl, smlctl_json, tshark
from harness.ranks import RankJob, run_ranks
from sml_local import ClusterError

ALERTS = ROOT / "monitoring" / "sml-alerts.yml"
CONTROL_CHARACTER = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]")


def needs(program):
    return pytest.mark.skipif(not shutil.which(program), reason=f"{program} is not installed")


@pytest.fixture(scope="module")
def cluster():
    """A job with a hostile name is running. Only host 0's metrics show groups."""
    settings = {"log_level": "info", "port.packing": False}  # captures must show plain values
    with checked_cluster(start=False, settings=settings) as daemons:
        for host in daemons.hosts:
            host.settings["metrics.port"] = daemons.network.reserve_tcp_port()
        daemons.hosts[0].settings["metrics.groups"] = True
        daemons.start()
        job = Training(daemons, name=HOSTILE_NAME)
        yield daemons
        job.finish()


def fetch(host, path="/metrics", method="GET"):
    connection = http.client.HTTPConnection("127.0.0.1", host.settings["metrics.port"], timeout=60)
    with contextlib.closing(connection):
        connection.request(method, path)
        response = connection.getresponse()
        return response.status, response.read().decode()


@needs("promtool")
def test_promtool_accepts_the_metrics_and_the_rules(cluster):
    for host in cluster.hosts:
        subprocess.run(["promtool", "check", "metrics"], input=fetch(host)[1].encode(), check=True)
    subprocess.run(["promtool", "check", "rules", ALERTS], check=True)


def test_metrics_are_documented_and_cover_the_counters_and_the_rules(cluster):
    host = cluster.hosts[0]
    before = host.stats()["counters"]
    page = fetch(host)[1]
    names = set(re.findall(r"^# TYPE (\w+)", page, re.MULTILINE))
    counters = {f"sml_{key}_total" for key in before if key != "bytes"}
    manual = (ROOT / "docs" / "monitoring.md").read_text()
    assert names == counters | set(re.findall(r"`(sml_[a-z_]+)`", manual)) - {"sml_alloc"}
    assert set(re.findall(r"sml_\w+", ALERTS.read_text())) <= names
    sent = int(re.search(r"^sml_tx_bytes_total (\d+)$", page, re.MULTILINE)[1])
    assert 0 < before["tx_bytes"] <= sent <= host.stats()["counters"]["tx_bytes"]


def test_metrics_name_no_group_unless_asked_to(cluster):
    assert 'group="a\\"b' in fetch(cluster.hosts[0])[1]
    assert "group=" not in fetch(cluster.hosts[1])[1]


def test_idle_connections_do_not_block_a_scrape_or_pile_up(cluster):
    host = cluster.hosts[0]
    address = ("127.0.0.1", host.settings["metrics.port"])
    with contextlib.ExitStack() as stack:
        idle = [stack.enter_context(socket.create_connection(address, 60)) for _ in range(100)]
        assert fetch(host)[0] == 200
        assert [connection.recv(1) for connection in idle[:60]] == [b""] * 60
    assert (fetch(host, "/")[0], fetch(host, method="HEAD")) == (404, (200, ""))


def test_a_metrics_port_that_is_taken_stops_the_daemon(make_cluster):
    with socket.create_server(("127.0.0.1", 0)) as other:
        settings = {"metrics.port": other.getsockname()[1]}
        with pytest.raises(ClusterError, match=r"in use\. Change metrics\.port"):
            make_cluster(hosts=1, settings=settings)


def test_a_hostile_name_stays_plain_text(cluster):
    host = cluster.hosts[0]
    assert smlctl_json(host, "status")["groups"][0]["name"] == HOSTILE_NAME
    assert smlctl_json(host, "group", HOSTILE_NAME, "-i", 0.1)["name"] == HOSTILE_NAME
    for text in (
        smlctl(host, "status"),
        smlctl(host, "status", "--json"),
        smlctl(host, "group", "-i", 0.1),
        smlctl(host, "group", HOSTILE_NAME + "?", status=1),
        smlctl(host, "top", "-n", 1, "-i", 0.1),
        smlctl(host, "trace", "-w", "-"),
        fetch(host)[1],
        host.log.read_text(),
    ):
        assert re.search(r'a\\?"b', text)
        assert not CONTROL_CHARACTER.search(text)
        assert "\n} 1" not in text


def join_many(rank, names):
    for name in names:
        rank.client.join(name=name)
    rank.pause("joined")


def test_top_fits_80_by_24_and_restores_the_terminal(make_cluster):
    cluster = make_cluster(hosts=1)
    RankJob(cluster, join_many, [HOSTILE_NAME * 8, *map(str, range(16))]).wait_for("joined")
    keyboard, terminal = os.openpty()
    fcntl.ioctl(terminal, termios.TIOCSWINSZ, struct.pack("4H", 24, 80, 0, 0))
    modes = termios.tcgetattr(terminal)
    command = [BIN / "smlctl", "top", "--socket", cluster.hosts[0].socket, "-i", "0.1"]
    environment = {**os.environ, "TERM": "xterm"}
    output = b""
    with subprocess.Popen(command, stdin=terminal, stdout=terminal, env=environment) as top:
        while output.count(b"\x1b[H") < 2 and select.select([keyboard], [], [], 60)[0]:
            output += os.read(keyboard, 65536)
        os.write(keyboard, b"q")
        while top.poll() is None:
            if select.select([keyboard], [], [], 0.05)[0]:
                os.read(keyboard, 65536)
    assert (top.returncode, termios.tcgetattr(terminal)) == (0, modes)
    os.close(keyboard)
    os.close(terminal)
    frame = re.sub(r"\x1b\[(2K|7?m|J)|\r", "", output.split(b"\x1b[H")[1].decode())
    lines = frame.split("\n")
    assert (len(lines), {len(line) for line in lines}) == (24, {80})
    assert not CONTROL_CHARACTER.search(frame)
    assert 'a"b' in frame
    assert "and 3 more" in frame


def overlap_and_send(rank):
    group = rank.client.join(name="traced")
    buffers = [np.ones(5000, np.float32) for _ in range(3)]
    time.sleep(0.3 * rank.index)
    requests = [group.start("allreduce", b, b, b.size, Dtype.F32, Op.MAX) for b in buffers]
    assert all(request.wait() for request in requests)
    if rank.index == 0:
        group.run("send", buffers[0], 10, Dtype.F32, 1, 77)
    else:
        group.run("recv", buffers[0], 10, Dtype.F32, 0, 77, None)
    group.leave()


def test_a_trace_shows_an_ended_group_as_nested_slices(cluster, tmp_path):
    host, file = cluster.hosts[0], tmp_path / "trace.json"
    started_us = time.time() * 1e6
    run_ranks(cluster, overlap_and_send)
    assert smlctl_json(host, "trace", "traced", "-w", file)["operations"] == 3
    slices = [event for event in json.loads(file.read_text())["traceEvents"] if event["ph"] == "X"]
    track_ends = {}
    for whole, waiting, moving in zip(*[iter(slices)] * 3, strict=True):
        assert whole["name"] == "allreduce(5000 f32, max)"
        assert track_ends.get(whole["tid"], started_us) <= whole["ts"] < time.time() * 1e6
        assert (waiting["ts"], waiting["dur"] + moving["dur"]) == (whole["ts"], whole["dur"])
        track_ends[whole["tid"]] = whole["ts"] + whole["dur"]
    assert len(slices) == 9


@contextlib.contextmanager
def capturing(cluster, file, *options):
    host = cluster.hosts[0]
    capture = host.spawn(["smlctl", "capture", "-w", file, *options], log=cluster.new_log())
    eventually(lambda: file.exists() or capture.poll() is not None, "the capture to start")
    try:
        yield
    finally:
        capture.signal(signal.SIGINT)
    assert capture.wait(60) == 0, capture.output


@needs("tshark")
def test_tshark_decodes_a_capture(cluster, tmp_path):
    host, file = cluster.hosts[0], tmp_path / "sml.pcapng"
    with capturing(cluster, file, "--snaplen", "0"):
        assert "another capture" in smlctl(host, "capture", "-w", tmp_path / "second", status=1)
        run_ranks(cluster, overlap_and_send)
    status = host.stats()
    group = [g["id"] for g in status["ended_groups"] + status["groups"] if g["name"] == "traced"][
        -1
    ]
    for condition in (
        "smld.call.collective == 0 && smld.call.count == 5000 && smld.call.reduction == 3",
        "smld.op == 2 && smld.block == 0 && smld.data[0:4] == 00:00:80:3f",
        "smld.transfer.tag == 77 && smld.transfer.capacity == 40 && smld.transfer.receiver == 1",
        "smld.sender == 0 && frame.packet_flags_direction == 2",
        "smld.sender == 1 && frame.packet_flags_direction == 1",
    ):
        assert tshark(file, "-Y", f"smld.group == 0x{group} && {condition}"), condition
    assert tshark(file, "-Y", "_ws.malformed || _ws.lua.error || (udp && !smld)") == ""
    assert file.stat().st_mode & 0o077 == 0


@needs("tshark")
def test_tshark_marks_packed_records_and_the_int8_wire(make_cluster, tmp_path):
    cluster, file = make_cluster(settings={"port.packing": True}), tmp_path / "packed.pcapng"
    with capturing(cluster, file, "--snaplen", "0"):
        for wire in ("exact", "int8"):
            cluster.run(f"sml-perf -b 256K -e 256K -n 1 -w 0 --wire {wire}".split())
    for condition in (
        "smld.packed == 1 && smld.split == 1 && !(smld.int8_wire == 1)",
        "smld.int8_wire == 1 && smld.call.int8_wire == 1 && !(smld.call.bf16_wire == 1)",
    ):
        assert tshark(file, "-Y", condition), condition
    assert tshark(file, "-Y", "_ws.malformed || _ws.lua.error") == ""


def send_a_large_message(rank):
    data = np.ones(1 << 18, np.float32)
    if rank.index == 0:
        rank.group.run("send", data, data.size, Dtype.F32, 1, 0)
    else:
        rank.group.run("recv", data, data.size, Dtype.F32, 0, 0, None)


@needs("tshark")
def test_tshark_knows_stripes_and_standings(make_cluster, tmp_path):
    cluster, file = make_cluster(hosts=3, lcores=2, aggregators=1), tmp_path / "steps.pcapng"
    with capturing(cluster, file):
        cluster.run(["sml-perf", "-b", "1M", "-e", "1M", "-n", "2", "-w", "0"])
        run_ranks(cluster, send_a_large_message, placement=[0, 1])
    summaries = tshark(file, "-V")
    assert "stripes" in summaries
    assert "take-over standing" in summaries
    assert "unknown step" not in summaries


@needs("tshark")
def test_tshark_decodes_switchml_frames(make_cluster, tmp_path):
    cluster, file = make_cluster(switchml=True), tmp_path / "switchml.pcapng"
    with capturing(cluster, file):
        Training(cluster).finish()
    assert tshark(file, "-Y", "smld.op == 0")
    rows = tshark(file, "-Y", "switchml.size == 3", "-Tfields", "-eudp.srcport", "-eswitchml.slot")
    assert {row.split()[0] for row in rows.splitlines()} == {"4000", "48864"}
    assert tshark(file, "-Y", "_ws.malformed || _ws.lua.error") == ""


def test_a_capture_stops_at_its_count_or_when_its_file_is_full(cluster, tmp_path):
    host = cluster.hosts[0]
    assert "No space" in smlctl(host, "capture", "-w", "/dev/full", status=1)
    assert smlctl_json(host, "capture", "-c", 7, "-w", tmp_path / "seven")["frames"] == 7


def test_ping_measures_a_healthy_path(cluster):
    host, other = cluster.hosts
    result = smlctl_json(host, "ping", other.control_address, "-c", 20, "--bandwidth")
    assert (result["host"], result["received"], result["path_mtu"]) == ("host1", 20, 9000)
    assert 0 < result["rtt_min_ns"] <= result["rtt_mean_ns"] <= result["rtt_max_ns"]
    assert result["bits_per_s"] > 0
    assert "this daemon" in smlctl(host, "ping", host.control_address, status=1)
    closed = f"127.0.0.1:{cluster.network.reserve_tcp_port()}"
    assert "smld runs there" in smlctl(host, "ping", closed, status=1)


def test_ping_finds_loss_a_narrow_path_and_a_firewall(make_cluster):
    cluster = make_cluster(link="veth")
    host, other = cluster.hosts

    def ping():
        return smlctl_json(host, "ping", other.control_address, "-c", 100, status=1)

    drop_frames(cluster, f"ip daddr {other.attachment.port_address} numgen inc mod 10 == 5")
    assert 0.08 < ping()["loss_share"] < 0.3
    drop_frames(cluster, "udp dport 7740 ip length > 4321")
    eventually(lambda: ping()["path_mtu"] == 4321, "the path's MTU", timeout=120)
    drop_frames(cluster, "udp dport 7740")
    assert ping()["reached"] is False


def test_daemons_stop_cleanly_during_a_ping(make_cluster):
    cluster = make_cluster()
    for asker, asked, stopped in (
        cluster.hosts + cluster.hosts[:1],
        cluster.hosts + cluster.hosts[1:],
    ):
        answered = asker.stats()["counters"]["rx_packets"]
        command = ["smlctl", "ping", asked.control_address, "-c", "5000", "-i", "0.01"]
        ping = asker.spawn(command, log=cluster.new_log())
        eventually(lambda a=asker, n=answered: a.stats()["counters"]["rx_packets"] > n, "an answer")
        assert stopped.stop_daemon() == 0
        assert ping.wait(30) in (1, 3)
        stopped.start_daemon()
        eventually(lambda: all(h.stats()["port"]["link_up"] for h in cluster.hosts), "the link")
