# SPDX-License-Identifier: Apache-2.0
"""Real daemons against recordings of SwitchML's stock client; see tests/switchml/captures."""

import os
import socket
import struct
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from harness import ROOT
from harness.binding import Dtype, Op
from harness.clusters import eventually
from harness.nics import mac_of, shell
from harness.ranks import run_ranks

CAPTURES = Path(os.environ.get("SWITCHML_CAPTURES", ROOT / "tests" / "switchml" / "captures"))
SHAPES = {"n2-t1-k256": (2, 1, 256), "n2-t2-k64": (2, 2, 64), "n3-t1-k64": (3, 1, 64)}
WINDOW = 4
ETH_P_IP = 0x0800
SWITCH_PORT = (48864).to_bytes(2, "big")


def settings_for(name):
    _, threads, elements = SHAPES[name]
    return {
        "switchml.threads": threads,
        "switchml.packet_elements": elements,
        "switchml.max_outstanding_packets": WINDOW * threads,
    }


def recorded_frames(name):
    data, at = (CAPTURES / name / "frames.pcap").read_bytes(), 24
    while at < len(data):
        (size,) = struct.unpack_from("<I", data, at + 8)
        yield data[at + 16 : at + 16 + size]
        at += 16 + size


def recorded_outputs(name):
    paths = sorted((CAPTURES / name).glob("job*-rank0.out"))
    return [np.fromfile(path, path.name.split("-")[1]) for path in paths]


def run_recorded_jobs(rank, name):
    for job, expected in enumerate(recorded_outputs(name)):
        i = np.arange(len(expected))
        data = (2654435761 * (i + 1) * (2 * rank.index + 1) + 1000003 * job).astype(np.int32)
        dtype = Dtype.F32 if expected.dtype == np.float32 else Dtype.I32
        if dtype == Dtype.F32:
            exponent = (7 * (i // 100) + 3 * rank.index + job) % 40 - 40 - i % 13
            data = np.ldexp(data >> 8, exponent).astype(np.float32)
        rank.group.run("allreduce", data, data, len(data), dtype, Op.SUM)
        assert data.tobytes() == expected.tobytes(), f"job {job}"


def is_request(frame):
    return frame[23] == socket.IPPROTO_UDP and frame[36:38] == SWITCH_PORT


def requests_by_key(frames):
    """By the last byte of the source address, the source port, the job and the packet number."""
    return {(f[29], f[34:36], f[43], f[44:48]): f for f in frames if is_request(f)}


def is_probe(frame):
    return frame[49] % (2 * WINDOW) == WINDOW


def comparable(frame, name):
    """Without addresses, checksums and what the stock client leaves unset."""
    _, threads, elements = SHAPES[name]
    output = recorded_outputs(name)[frame[43]]
    thread, packet = int.from_bytes(frame[34:36], "big") - 4000, frame[44]
    length = len(output) // threads + (thread < len(output) % threads)
    blocks = -(-length // elements)
    lag = min(blocks, WINDOW) if output.dtype == np.float32 else 0
    values = min(elements, length - (packet - lag) * elements) if packet >= lag else 0
    exponent = frame[50] if lag and packet < blocks else None
    headers = frame[12:15], frame[16:18], frame[23], frame[34:40], frame[42:50]
    return len(frame), headers, exponent, frame[52 : 52 + 4 * values]


def has_valid_checksums(frame):
    def adds_up(data):
        return int(np.frombuffer(data, ">u2").sum()) % 0xFFFF == 0

    pseudo_header = frame[26:34] + b"\0\x11" + frame[38:40]
    return adds_up(frame[14:34]) and any(frame[40:42]) and adds_up(pseudo_header + frame[34:])


def open_interface():
    interface = socket.socket(socket.AF_PACKET, socket.SOCK_RAW, socket.htons(ETH_P_IP))
    interface.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1 << 22)
    interface.bind(("eth0", ETH_P_IP))
    return interface


def record(path):
    interface = open_interface()
    with open(path, "wb", buffering=0) as file:
        while True:
            frame = interface.recv(2048)
            if is_request(frame) and not is_probe(frame):
                file.write(frame)


def spawn(host, function, *arguments):
    """Runs a function of this file on a host."""
    call = f"import {__name__} as m; m.{function.__name__}(*{arguments!r})"
    return host.spawn([sys.executable, "-c", call], env={"PYTHONPATH": os.pathsep.join(sys.path)})


@pytest.mark.parametrize("name", SHAPES)
def test_frames_and_outputs_equal_the_stock_clients(make_cluster, name):
    cluster = make_cluster(hosts=SHAPES[name][0], switchml=True, settings=settings_for(name))
    stock = requests_by_key(recorded_frames(name))
    size, path = 52 + 4 * SHAPES[name][2], cluster.directory / "frames"

    def sent():
        data = path.read_bytes()
        return requests_by_key(data[at - size : at] for at in range(size, len(data) + 1, size))

    spawn(cluster.switch, record, str(path))
    eventually(path.exists, "the recorder")
    run_ranks(cluster, run_recorded_jobs, name)
    eventually(lambda: sent().keys() == stock.keys(), "the stock client's set of packets")
    for key, frame in sent().items():
        assert comparable(frame, name) == comparable(stock[key], name)
        assert has_valid_checksums(frame)


def call_controller(controller, method, request):
    service = "Session" if method == "UdpSession" else "Sync"
    url = f"http://{controller}/switchml_proto.{service}/{method}"
    command = ["nghttp", "-d", "-", "-H", "content-type: application/grpc", url]
    body = struct.pack(">BI", 0, len(request)) + request
    subprocess.run(command, input=body, stdout=subprocess.DEVNULL, check=True)


def replay_last_worker(name, controller, switch_addresses):
    """Makes the recorded calls, and sends each recorded request after the replies before it."""
    rank, interface, answered = SHAPES[name][0] - 1, open_interface(), set()
    switch_mac, switch_ip = map(bytes.fromhex, switch_addresses)
    for line in (CAPTURES / name / "grpc.txt").read_text().splitlines():
        caller, method, request, _ = line.split()
        if int(caller) == rank:
            call_controller(controller, method, bytes.fromhex(request))
    for frame in recorded_frames(name):
        if is_request(frame) and frame[29] == rank + 1:
            interface.send(switch_mac + frame[6:30] + switch_ip + frame[34:])
        elif not is_request(frame) and frame[33] == rank + 1:
            while frame[36:38] + frame[42:50] not in answered:
                reply = interface.recv(2048)
                answered.add(reply[36:38] + reply[42:50])


@pytest.mark.parametrize("name", ["n2-t2-k64", "n3-t1-k64"])
def test_a_recorded_stock_worker_shares_a_session(make_cluster, name):
    workers = SHAPES[name][0]
    settings = {**settings_for(name), "switchml.stock_workers": 1}
    cluster = make_cluster(hosts=workers, switchml=True, settings=settings)
    switch, stock = cluster.switch, cluster.hosts[-1]
    stock.stop_daemon()
    shell(stock, f"ip link set eth0 address 02:00:00:00:00:{workers:02x}")
    mac = mac_of(switch).replace(":", "")
    addresses = mac, socket.inet_aton(switch.attachment.port_address).hex()
    replay = spawn(stock, replay_last_worker, name, switch.control_address, addresses)
    run_ranks(cluster, run_recorded_jobs, name, placement=range(workers - 1))
    eventually(lambda: replay.poll() == 0, "the stock worker to finish")
