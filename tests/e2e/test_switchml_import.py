# SPDX-License-Identifier: Apache-2.0
"""smlctl import-switchml."""

import json
import subprocess

import pytest

from harness import BIN, ROOT

SAMPLE = (ROOT / "tests" / "switchml" / "switchml.cfg").read_text()


@pytest.fixture
def convert(tmp_path):
    """Whatever it converts must pass `smld --check`."""

    def run(text, *options, encoding="utf-8"):
        source, config = tmp_path / "switchml.cfg", tmp_path / "smld.conf"
        source.write_bytes(text.encode(encoding))
        command = [BIN / "smlctl", "import-switchml", source, *options]
        result = subprocess.run(command, capture_output=True, text=True, check=False)
        if result.returncode == 0:
            output = json.loads(result.stdout)["config"] if "--json" in options else result.stdout
            config.write_text(output)
            subprocess.run([BIN / "smld", "--check", "-c", config], check=True)
        return result

    return run


def test_settings_carry_over(convert):
    config = convert(SAMPLE).stdout
    for setting in (
        'device = "0000:81:00.0"',
        'address = "198.51.100.7/24"',
        "cpus = [10, 11]",
        'controller = "192.0.2.9:50100"',
        "packet_elements = 64",
        "threads = 2",
        "max_outstanding_packets = 128",
        "worker_port = 4100",
    ):
        assert f"\t{setting};\n" in config


def test_each_dropped_setting_is_named(convert):
    result = convert(SAMPLE + "colour = blue\n", "--json")
    dropped = {entry["setting"]: entry["value"] for entry in json.loads(result.stdout)["dropped"]}
    general = "rank num_workers backend scheduler prepostprocessor instant_job_completion timeout"
    dpdk = "extra_eal_options port_id pool_size burst_rx colour"
    assert set(dropped) == {f"general.{name}" for name in general.split()} | {
        f"backend.dpdk.{name}" for name in dpdk.split()
    }
    assert dropped["backend.dpdk.extra_eal_options"] == "--socket-mem 1024"
    assert all(f"dropped {name} = " in result.stderr for name in dropped)


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + SAMPLE.replace("\n", "\r\n"),
        SAMPLE.replace("\n", "\r"),
        SAMPLE.replace(" = ", "=").rstrip(),
        SAMPLE.replace("-w ", "--allow="),
        SAMPLE.replace("10-11", "10, 11"),
        SAMPLE.replace("worker_port = 4100", 'Worker_Port\u00a0= "4100"'),
    ],
    ids=["windows", "carriage-returns", "tight", "allow", "cpu-list", "pasted"],
)
def test_other_spellings_give_the_same(convert, text):
    assert convert(text).stdout == convert(SAMPLE).stdout


def test_rdma_file_needs_the_nic_and_keeps_switchml_defaults(convert):
    text = "[general]\nbackend = rdma\n[backend.rdma]\ndevice_name = mlx5_0\n"
    assert "--address" in convert(text).stderr
    assert "--device" in convert(text, "--address", "10.0.0.1/16").stderr
    result = convert(text, "--address", "10.0.0.1/16", "--device", "0000:3b:00.0")
    assert "threads = 4;" in result.stdout
    assert "dropped backend.rdma.device_name" in result.stderr


def test_sml_ports_move_out_of_the_way(convert):
    assert "udp_port = 7741;" in convert(SAMPLE.replace("4100", "7739")).stdout


@pytest.mark.parametrize(
    ("old", "new", "complaint"),
    [
        ("numel = 64", "numel = 128", ":7: general.packet_numel = 128"),
        ("threads = 2", "threads = 17", ":5: general.num_worker_threads"),
        ("= 128", "= 1", ":6: general.max_outstanding_packets"),
        ("= 128", "= 12x", ":6: general.max_outstanding_packets"),
        ("192.0.2.9", 'a"; socket = "b', ":12: general.controller_ip"),
        ("100.7", "100.255", ":18: backend.dpdk.worker_ip"),
        ("10-11", "10-11,11", ":19: backend.dpdk.cores"),
        ("10-11", "ten", ":19: backend.dpdk.cores"),
        ("--socket-mem", "-w", "--device"),
        ("timeout = 10", "rank = 2", "set twice"),
        ("timeout = 10", "timeout", ":14:"),
    ],
)
def test_bad_input_is_explained(convert, old, new, complaint):
    result = convert(SAMPLE.replace(old, new))
    assert (result.returncode, result.stdout) == (1, "")
    assert complaint in result.stderr


@pytest.mark.parametrize("address", ["10.0.0.1", "10.0.0.1/\n24", "10.0.0.0/24", "127.0.0.1/8"])
def test_a_bad_address_option_is_explained(convert, address):
    result = convert(SAMPLE, "--address", address)
    assert (result.returncode, result.stdout) == (2, "")
    assert "such as 10.0.0.1/24" in result.stderr


def test_an_empty_file_is_explained(convert):
    result = convert("# nothing\n", "--address", "10.0.0.1/16", "--device", "0000:3b:00.0")
    assert (result.returncode, result.stdout) == (1, "")
    assert "has no settings" in result.stderr


def test_utf16_is_explained(convert):
    assert "UTF-16" in convert(SAMPLE, encoding="utf-16").stderr
