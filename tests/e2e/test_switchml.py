# SPDX-License-Identifier: Apache-2.0
"""Real daemons and the software SwitchML switch: results, fallbacks and failures."""

import errno
import signal
import subprocess
import time

import numpy as np
import pytest

from harness import BIN
from harness.binding import Dtype, Offload, Op, error_of
from harness.clusters import counter
from harness.ranks import RankJob, run_ranks

# Also how long a silent switch or controller is waited for.
SHORT_TIMEOUT = {"control.peer_timeout_ms": 5000}
DTYPES = {np.float32: Dtype.F32, np.int32: Dtype.I32, np.float64: Dtype.F64}


def allreduce(group, data, op=Op.SUM):
    group.run("allreduce", data, data, len(data), DTYPES[data.dtype.type], op)
    return data


def sum_ranks(rank, points=()):
    """Sums once, and again after each pause. Pauses at the end, for the statistics."""
    for point in [*points, "done"]:
        data = allreduce(rank.group, np.full(5000, rank.index + 1, np.int32))
        assert (data == rank.size * (rank.size + 1) // 2).all()
        rank.pause(point)


def finish(job, host):
    """The status of the host's newest group, taken just before the job ends."""
    job.wait_for("done")
    group = min(host.stats()["groups"], key=lambda group: group["age_ns"])
    job.resume("done")
    job.results()
    return group


def mixed_jobs(rank, hosts):
    random = np.random.default_rng(1)
    heap = rank.client.alloc(40_000, np.int32)
    for job in range(300):
        count = int(40_000 ** random.random())
        op = Op.AVG if job % 4 == 0 else Op.SUM
        share = rank.size if op == Op.AVG else 1
        if job % 3 == 0:
            inputs = random.integers(-(2**31), 2**31, (rank.size, count), np.int32)
            exact, bound = np.trunc(inputs.sum(0, np.int32) / share), 0
        else:
            scale = 2.0 ** random.integers(-80, 80)
            inputs = (random.standard_normal((rank.size, count)) * scale).astype(np.float32)
            exact = inputs.sum(0, np.float64) / share
            largest = np.abs(inputs).sum(0, np.float64).max()  # no host's partial exceeds it
            bound = (hosts**2 * 2.0**-31 + hosts * 2.0**-22) * largest
        data = heap[:count].view(inputs.dtype) if job % 2 else np.empty(count, inputs.dtype)
        data[:] = inputs[rank.index]
        assert (np.abs(allreduce(rank.group, data, op) - exact) <= bound).all(), f"job {job}"
    rank.pause("done")


@pytest.mark.parametrize(
    ("ranks", "lcores", "loss", "settings"),
    [
        ([1, 1], 1, 0, {}),
        ([2, 1, 1], [2, 1, 1], 5, {"switchml.threads": 3, "switchml.packet_elements": 64}),
    ],
    ids=["plain", "lossy"],
)
def test_300_mixed_jobs_stay_within_the_error_bound(make_cluster, ranks, lcores, loss, settings):
    cluster = make_cluster(
        hosts=len(ranks),
        ranks=ranks,
        lcores=lcores,
        switchml=True,
        switch_arguments=["--loss", str(loss)],
        settings=settings,
    )
    stats = finish(RankJob(cluster, mixed_jobs, len(ranks)), cluster.hosts[0])["switchml"]
    assert (stats["workers"], stats["operations"]) == (len(ranks), 300)
    assert stats["retransmits"] > 0 or not loss


def sum_special_values(rank):
    data = np.zeros(4 * 256, np.float32)
    if rank.index == 1:
        data[[256, 512, 768]] = np.nan, np.inf, -np.inf
    allreduce(rank.group, data)
    assert not data[:256].any()
    assert np.isnan(data[256:]).all()
    rank.pause("done")


def test_zero_blocks_give_zero_and_nan_and_inf_give_nan(make_cluster):
    cluster = make_cluster(switchml=True)
    group = finish(RankJob(cluster, sum_special_values), cluster.hosts[0])
    assert group["switchml"]["nan_blocks"] == 3


def sum_more_than_the_staging_window(rank):
    values = (np.arange(3_000_001) % 1024).astype(np.float32)
    data = values.copy() if rank.index else rank.client.alloc(len(values), np.float32)
    data[:] = values
    return np.array_equal(allreduce(rank.group, data), 2 * values)


def test_staged_and_heap_memory_mix_in_a_long_job(make_cluster):
    settings = {"switchml.threads": 2, "switchml.max_outstanding_packets": 1024}
    cluster = make_cluster(switchml=True, mtu=1500, settings=settings)
    assert run_ranks(cluster, sum_more_than_the_staging_window) == [True, True]
    assert counter(cluster.hosts[0], "switchml_operations") == 1


def mix_switch_and_hosts(rank):
    doubles = np.full(3000, 1 + 2.0**-40)
    largest, summed = np.full((2, 3000), rank.index + 1, np.int32)
    requests = [
        rank.group.start("allreduce", doubles, doubles, 3000, Dtype.F64, Op.SUM),
        rank.group.start("allreduce", summed, summed, 3000, Dtype.I32, Op.SUM),
        rank.group.start("allreduce", largest, largest, 3000, Dtype.I32, Op.MAX),
        rank.group.start("barrier"),
    ]
    assert all(request.wait() for request in requests)
    assert (set(doubles), set(summed), set(largest)) == ({2 + 2.0**-39}, {3}, {2})
    rank.pause("done")


def test_other_types_and_operations_run_on_the_hosts(make_cluster):
    cluster = make_cluster(switchml=True)
    stats = finish(RankJob(cluster, mix_switch_and_hosts), cluster.hosts[1])["switchml"]
    assert (stats["operations"], stats["host_operations"]) == (1, 3)


def test_a_job_that_does_not_opt_in_stays_off_the_switch(make_cluster):
    cluster = make_cluster(switchml=True)
    group = finish(RankJob(cluster, sum_ranks, env={"SML_SWITCHML": None}), cluster.hosts[0])
    assert (group["switchml"], group["notes"]) == (None, "")


def test_a_second_job_runs_on_the_hosts_and_the_next_gets_the_switch(make_cluster):
    cluster = make_cluster(hosts=3, switchml=True)
    first = RankJob(cluster, sum_ranks, ["running"], placement=[0, 1])
    first.wait_for("running")
    # Its first host is free, and would reset the switch if it called the controller.
    second = finish(RankJob(cluster, sum_ranks, placement=[2, 1]), cluster.hosts[2])
    assert second["switchml"] is None
    assert "one group at a time" in second["notes"]
    first.resume("running")
    assert finish(first, cluster.hosts[0])["switchml"]["operations"] == 2
    assert finish(RankJob(cluster, sum_ranks), cluster.hosts[1])["switchml"]["operations"] == 1


def require_the_switch(rank):
    return error_of(rank.client.join, switchml=Offload.REQUIRE).text


@pytest.mark.parametrize(
    ("spec", "reason"),
    [
        ({"switch_arguments": ["--fault", "refuse"]}, "ports.yaml"),
        ({"switch_arguments": ["--fault", "mute-controller"]}, "did not answer Broadcast"),
        ({"switch_arguments": ["--fault", "mute-switch"]}, "did not answer port 4000"),
        ({"host_settings": {1: {"switchml.controller": "127.0.0.1:1"}}}, "Connection refused"),
        ({"host_settings": {1: {"switchml.controller": ""}}}, "no switchml.controller"),
        ({"host_settings": {1: {"switchml.threads": 2}}}, "switchml.threads"),
    ],
    ids=["refusing", "mute-controller", "mute-switch", "absent", "unset", "unequal"],
)
def test_an_unusable_switch_is_left_out_unless_required(make_cluster, spec, reason):
    cluster = make_cluster(switchml=True, settings=SHORT_TIMEOUT, **spec)
    group = finish(RankJob(cluster, sum_ranks), cluster.hosts[0])
    assert group["switchml"] is None
    assert reason in group["notes"]
    assert all(reason in text for text in run_ranks(cluster, require_the_switch))


def test_too_many_hosts_sum_among_themselves(make_cluster):
    cluster = make_cluster(hosts=17, switchml=True, mtu=1500, settings={"memory.buffers_mib": 16})
    group = finish(RankJob(cluster, sum_ranks), cluster.hosts[0])
    assert group["switchml"] is None
    assert "16 hosts, not 17" in group["notes"]


def sum_until_it_fails(rank):
    def repeat():
        while True:
            assert (allreduce(rank.group, np.ones(100_000, np.float32)) == rank.size).all()
            rank.reach("summing")

    return error_of(repeat)


def assert_blames_the_switch(job):
    for error in job.results():
        assert error.code == errno.EHOSTUNREACH
        assert "SwitchML switch" in error.text


def test_a_switch_that_dies_fails_the_job_and_the_next_does_without(make_cluster):
    cluster = make_cluster(switchml=True, settings=SHORT_TIMEOUT)
    job = RankJob(cluster, sum_until_it_fails)
    job.wait_for("summing")
    cluster.switch.stop_daemon(signal.SIGKILL)
    assert_blames_the_switch(job)
    assert finish(RankJob(cluster, sum_ranks), cluster.hosts[0])["switchml"] is None


def test_a_job_evicted_by_one_on_other_hosts_fails_and_never_sums_wrongly(make_cluster):
    cluster = make_cluster(hosts=4, switchml=True, settings=SHORT_TIMEOUT)
    first = RankJob(cluster, sum_until_it_fails, placement=[0, 1])
    first.wait_for("summing")
    second = RankJob(cluster, sum_ranks, placement=[2, 3])
    assert finish(second, cluster.hosts[2])["switchml"]["operations"] == 1
    assert_blames_the_switch(first)


def arrive_late(rank, seconds):
    group = rank.group
    time.sleep(seconds * rank.index)
    return allreduce(group, np.ones(10, np.float32))[0]


def test_a_late_rank_is_not_mistaken_for_a_dead_switch(make_cluster):
    cluster = make_cluster(switchml=True, settings=SHORT_TIMEOUT)
    assert run_ranks(cluster, arrive_late, 6) == [2, 2]
    assert counter(cluster.hosts[0], "switchml_operations") == 1


def disagree_on_the_count(rank):
    return error_of(allreduce, rank.group, np.ones(100 + rank.index, np.float32)).text


def test_ranks_that_disagree_fail_although_the_switch_cannot_tell(make_cluster):
    for text in run_ranks(make_cluster(switchml=True), disagree_on_the_count):
        assert "Ranks disagree" in text


@pytest.mark.parametrize("text", ["", "switch", "::1", "127.0.0.1:5x", "127.0.0.1:65536"])
def test_the_switch_explains_a_bad_listen_address(text):
    command = [BIN / "sml-switch", "--listen", text]
    result = subprocess.run(command, capture_output=True, text=True, timeout=60, check=False)
    assert result.returncode == 2
    assert "--listen takes" in result.stderr
