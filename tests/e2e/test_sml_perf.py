# SPDX-License-Identifier: Apache-2.0
"""sml-perf: its output, and that its checks pass right results and catch wrong ones."""

import json
import subprocess

import pytest

from harness import BIN, BUILD
from harness.cases import COLLECTIVES
from harness.clusters import checked_cluster

QUICK = ["-n", "2", "-w", "1"]


@pytest.fixture(scope="module")
def cluster():
    with checked_cluster(ranks=[2, 1]) as cluster:
        yield cluster


def records(cluster, arguments):
    job = cluster.run(["sml-perf", "--json", *QUICK, *arguments.split()])
    assert not any(job.outputs[1:])
    return [json.loads(line) for line in job.outputs[0].splitlines()]


@pytest.mark.parametrize("collective", [*COLLECTIVES, "sendrecv"])
def test_every_collective(cluster, collective):
    rows = records(cluster, f"{collective} -b 12 -e 3M -f 512 -r 2 -m 2")
    assert [(row["bytes"], row["wrong"]) for row in rows] == [(12, 0), (6144, 0), (3 << 20, 0)]


def test_a_barrier_has_one_row(cluster):
    [row] = records(cluster, "barrier -b 4 -e 4K -f 2")
    assert row["bytes"] == 0
    assert 0 < row["min_us"] <= row["time_us"] <= row["p99_us"] <= row["max_us"]


@pytest.mark.parametrize(
    "arguments", ["--wire bf16", "--wire int8", "--memory malloc --zeros 50 --zero-run 8K"]
)
def test_every_type_and_operation(cluster, arguments):
    rows = records(cluster, f"-d all -o all -b 80K -e 80K --placement in {arguments}")
    assert len({(row["type"], row["op"]) for row in rows}) == 4 * 5 + 4 * 8
    assert {row["wrong"] for row in rows} == {0}


@pytest.mark.parametrize(
    "arguments", ["normal -o avg", "autocast --wire bf16 --zeros 20", "random -o all"]
)
def test_floats_whose_sum_depends_on_the_order_are_checked_exactly(cluster, arguments):
    command = f"sml-perf --json -d all -b 128K -e 128K -n 1 -w 0 --distribution {arguments}"
    output = cluster.run(command.split(), placement=[1, 0, 1, 0, 1]).outputs[0]
    rows = [json.loads(line) for line in output.splitlines()]
    assert {(row["distribution"], row["wrong"]) for row in rows} == {(arguments.split()[0], 0)}


def test_the_table_has_the_columns_of_nccl_tests(cluster):
    output = cluster.run(["sml-perf", "all_gather_perf", "-b3M", "-e3M", *QUICK]).outputs[0]
    [row] = [line.split() for line in output.splitlines() if not line.startswith("#")]
    assert row[:5] == [str(3 << 20), str(1 << 18), "float", "none", "-1"]
    for time, algbw, busbw, wrong in (map(float, row[5:9]), map(float, row[9:])):
        assert algbw == pytest.approx((3 << 20) / time / 1e3, rel=0.01, abs=0.01)
        assert busbw == pytest.approx(algbw * 2 / 3, abs=0.01)
        assert wrong == 0
    assert "# Out of bounds values : 0 OK" in output


def wrong_after_tampering(cluster, call, how):
    preload = f"LD_PRELOAD={BUILD}/tests/tamper.so ASAN_OPTIONS=verify_asan_link_order=0"
    perf = f"sml-perf {call} -b 1M -e 1M -n 5 -w 0 --placement out --json"
    job = cluster.launch(["sh", "-c", f'[ "$RANK" = 2 ] && export TAMPER={how}; {preload} {perf}'])
    assert job.wait(120)
    assert job.statuses == [1, 1, 1], job.report()
    return json.loads(job.outputs[0].splitlines()[0])["wrong"]


@pytest.mark.parametrize("call", ["all_reduce --distribution normal", "all_reduce", "broadcast"])
@pytest.mark.parametrize(("how", "least"), [("bit", 1), ("misplaced", 250), ("stale", 250)])
def test_one_spoiled_block_of_one_call_on_one_rank_is_caught(cluster, call, how, least):
    assert least <= wrong_after_tampering(cluster, call, how) <= 256


@pytest.mark.parametrize("distribution", ["whole", "normal"])
def test_the_int8_wire_is_held_to_its_bound(cluster, distribution):
    arguments = f"--wire int8 --distribution {distribution}"
    rows = records(cluster, f"{arguments} -d all -o avg -b 128K -e 128K")
    assert {(row["wire"], row["wrong"]) for row in rows} == {("int8", 0)}
    assert 200 <= wrong_after_tampering(cluster, f"all_reduce {arguments}", "misplaced") <= 256


@pytest.mark.parametrize(
    ("script", "message"),
    [
        ("sml-perf -b 4 -e 4 --json >/dev/full", "cannot write the results"),
        ("SML_WIRE=fp8 sml-perf -b 4 -e 4", "SML_WIRE"),
    ],
)
def test_a_run_that_is_not_as_asked_fails(cluster, script, message):
    job = cluster.launch(["sh", "-c", script], placement=[0])
    assert job.wait(120)
    assert job.statuses == [1], job.report()
    assert message in job.outputs[0]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("allsum", "'allsum' is not a collective"),
        ("-b 4X", "--minbytes takes a size"),
        ("-b -4", "--minbytes takes a size"),
        ("-b 2M -e 1M", "must not be above"),
        ("-n 0", "--iters takes a whole number from 1"),
        ("-d uint32", "--datatype takes float"),
        ("-o xor", "needs an integer type"),
        ("-g 8", "each rank is a process"),
        ("--wire fp8", "--wire takes exact|bf16|int8"),
        ("--distribution flat", "--distribution takes whole|normal|autocast|random"),
        ("--wire int8 --distribution random", "cannot be checked"),
        ("--zeros 101", "from 0 to 100"),
        ("sendrecv --placement in", "cannot run in place"),
    ],
)
def test_a_bad_command_line_is_explained(arguments, message):
    command = [BIN / "sml-perf", *arguments.split()]
    result = subprocess.run(command, capture_output=True, text=True, timeout=60, check=False)
    assert result.returncode == 2
    assert message in result.stderr
