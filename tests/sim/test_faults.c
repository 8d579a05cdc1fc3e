/* SPDX-License-Identifier: Apache-2.0 */
/* Daemons, links and ranks that fail under a running job. */
#include "script.h"

#define PHASES 5 /* of the daemons' ticks and heartbeats, against the moment of the fault */
#define OPS 1000

/* Busy with all-reduces, or in every other phase waiting for rank 1 with no packet flowing. */
static struct job *
start_job(struct cluster *cluster, uint32_t phase)
{
	struct job *job = SUMS(cluster, "job", OPS, 0, 1, 2);

	if (phase % 2 == 0) {
		job_start(job);
		job_run_to(job, 2);
	} else {
		script_stall(job, 1);
		cluster_run_for(cluster, phase * 130 * NS_PER_MS);
	}
	return job;
}

static void
a_dead_daemon_is_named(void)
{
	static const uint32_t victims[] = {0, 2}; /* the rendezvous and another host */

	for (uint32_t run = 0; run < ARRAY_SIZE(victims) * DEATHS * PHASES; run++) {
		struct cluster *cluster = script_cluster(4, 1, run);
		struct node *victim = &cluster->nodes[victims[run / PHASES / DEATHS]];
		enum death death = run / PHASES % DEATHS;
		struct job *job = start_job(cluster, run % PHASES);

		node_strike(victim, death);
		script_expect_errors(job, death <= DEATH_KILLED ? NS_PER_S : PEER_TIMEOUT_NS, 0,
				     WORDS(victim->name));
		script_finish(job);
	}
}

static void
a_partition_is_named(void)
{
	static const struct cut cuts[] = {
		{ANY_NODE, 2, .traffic = TRAFFIC_ALL},
		{2, ANY_NODE, .traffic = TRAFFIC_ALL},
		{2, 1, .traffic = TRAFFIC_ALL},
		{2, ANY_NODE, .traffic = TRAFFIC_DATA},
		{1, 2, .traffic = TRAFFIC_DATA},
		{2, 0, .traffic = TRAFFIC_CONTROL},
		{2, 0, TRAFFIC_CONTROL, .only_dialled = true},
	};

	for (uint32_t run = 0; run < ARRAY_SIZE(cuts) * PHASES; run++) {
		const struct cut *cut = &cuts[run / PHASES];
		struct cluster *cluster = script_cluster(3, 0, run);
		/* Only a busy job notices a data cut, and only a waiting one a control cut. */
		uint32_t phase = cut->traffic == TRAFFIC_DATA	   ? 0
				 : cut->traffic == TRAFFIC_CONTROL ? run % PHASES * 2 + 1
								   : run % PHASES;
		struct job *job = start_job(cluster, phase);

		cluster_cut(cluster, *cut);
		script_expect_errors(job, PEER_TIMEOUT_NS, -EHOSTUNREACH, WORDS("node2"));
		script_finish(job);
	}
}

/* Otherwise a lane that still needs the rank would wait for it until the timeout. */
static void
a_departure_counts_what_every_lane_has_finished(void)
{
	static const uint32_t finished[][3] = {{7, 8, 9}, {9, 7, 8}, {1, 0, UINT32_MAX}};
	static const uint32_t expected[] = {7, 7, UINT32_MAX};

	for (uint32_t run = 0; run < ARRAY_SIZE(expected); run++) {
		struct local_rank local = {0};

		for (uint32_t lane = 0; lane < ARRAY_SIZE(finished[run]); lane++) {
			ranks_note_detach(&(struct ranks){.local = &local}, 0,
					  &(struct departure){.finished_ops = finished[run][lane]});
		}
		CU_ASSERT(local.departure.finished_ops == expected[run]);
	}
}

static struct cluster *
cluster_with_timeout(uint32_t timeout_ms, uint64_t seed)
{
	struct cluster *cluster = cluster_open(3, seed);

	for (uint32_t node = 0; node < cluster->node_count; node++) {
		cluster->nodes[node].settings.control.peer_timeout_ms = timeout_ms;
	}
	cluster_start(cluster);
	return cluster;
}

static void
a_dead_host_is_named_within_the_configured_time(void)
{
	static const uint32_t timeouts_ms[] = {1000, 1250, 3000, 20000};

	for (uint32_t run = 0; run < ARRAY_SIZE(timeouts_ms) * PHASES; run++) {
		struct cluster *cluster = cluster_with_timeout(timeouts_ms[run / PHASES], run);
		struct job *job = start_job(cluster, run % PHASES);

		node_strike(&cluster->nodes[2], DEATH_POWER);
		script_expect_errors(job, timeouts_ms[run / PHASES] * NS_PER_MS, -EHOSTUNREACH,
				     WORDS("node2"));
		script_finish(job);
	}
}

/* One host is cut off, or all are; while they sum, wait for a rank, or are still joining. */
static void
an_outage_of_80_percent_of_the_timeout_is_survived(void)
{
	static const uint32_t timeouts_ms[] = {3000, 5000, 20000};

	for (uint32_t run = 0; run < ARRAY_SIZE(timeouts_ms) * 4 * PHASES; run++) {
		uint32_t timeout_ms = timeouts_ms[run % ARRAY_SIZE(timeouts_ms)];
		uint32_t phase = run / ARRAY_SIZE(timeouts_ms);
		struct cluster *cluster = cluster_with_timeout(timeout_ms, run);
		struct job *job = SUMS(cluster, "job", 20, 0, 1, 2);

		if (phase % 4 < 2) {
			job_start(job);
			job_run_to(job, 2);
		} else if (phase % 4 == 2) {
			script_stall(job, 1);
			cluster_run_for(cluster, phase * 30 * NS_PER_MS);
		} else {
			job_start(job);
			cluster_run_for(cluster, phase * 4 * NS_PER_US);
		}
		cluster_isolate(cluster, run % 2 == 0 ? 2 : ANY_NODE);
		cluster_run_for(cluster, timeout_ms * NS_PER_MS * 8 / 10);
		cluster->cut_count = 0;
		cluster_run_for(cluster, phase % 4 == 2 ? timeout_ms * NS_PER_MS * 3 : 0);
		script_release(job);
		job_complete(job);
		cluster_run_for(cluster, timeout_ms * NS_PER_MS); /* until TCP has caught up */
		script_finish(job);
	}
}

static void
a_host_that_dies_just_after_an_outage_is_named_in_time(void)
{
	for (uint32_t pause_ms = 0; pause_ms < 3000; pause_ms += 300) {
		struct cluster *cluster = script_cluster(3, 0, pause_ms);
		struct job *job = start_job(cluster, 1);

		cluster_isolate(cluster, 2);
		cluster_run_for(cluster, PEER_TIMEOUT_NS * 8 / 10);
		cluster->cut_count = 0;
		cluster_run_for(cluster, pause_ms * NS_PER_MS);
		node_strike(&cluster->nodes[2], DEATH_POWER);
		script_expect_errors(job, PEER_TIMEOUT_NS, -EHOSTUNREACH, WORDS("node2"));
		script_finish(job);
	}
}

static void
a_killed_rank_is_named(void)
{
	for (uint32_t phase = 0; phase < PHASES; phase++) {
		struct job *job = start_job(script_cluster(3, 0, phase), phase);

		rank_exit(&job->ranks[2]);
		script_expect_errors(job, NS_PER_S, -ECONNRESET, WORDS("rank 2 on host node2"));
		script_finish(job);
	}
}

/* Rank 0 goes, while rank 1 waits for it in a barrier, a receive or a send. */
static void
a_rank_that_exits_between_operations_is_named(void)
{
	static const struct {
		struct call call;
		uint32_t sender;
	} waits[] = {
		{{.collective = COLLECTIVE_BARRIER}, 0},
		{{10, 1, .collective = COLLECTIVE_SEND}, 0},
		{{10, 0, .collective = COLLECTIVE_SEND}, 1},
	};

	for (uint32_t i = 0; i < ARRAY_SIZE(waits); i++) {
		struct cluster *cluster = script_cluster(2, 0, i);
		struct job *job = script_job(cluster, "job", 2);

		workload_repeat(&job->workload, job->layout, waits[i].call, waits[i].sender, 2,
				&cluster->random);
		script_stall(job, 0);
		rank_exit(&job->ranks[0]);
		script_expect_errors(job, NS_PER_S, -ECONNRESET, WORDS("rank 0 on host node0"));
		script_finish(job);
	}
}

static void
a_timeout_names_the_late_rank_and_the_operation(void)
{
	struct cluster *cluster = script_cluster(3, 0, 1);
	struct job *job = SUMS(cluster, "job", 2, 0, 1, 1, 2);
	uint64_t stalled_ns;

	job_set_timeout(job, 8000);
	script_stall(job, 2);
	stalled_ns = cluster->last_work_ns;
	script_expect_errors(job, 7200 * NS_PER_MS, -ETIMEDOUT,
			     WORDS("Operation 1, allreduce(20000 f32, sum)",
				   "waiting for rank 2 on host node1."));
	CU_ASSERT(job->ranks[0].settled_ns >= stalled_ns + 7990 * NS_PER_MS);
	script_finish(job);
}

static void
an_abort_reaches_every_rank_at_once(void)
{
	struct job *job = start_job(script_cluster(3, 0, 1), 0);

	rank_ask(&job->ranks[1], (struct ipc_request){IPC_ABORT, .reason = ABORT_REASON});
	script_expect_errors(job, 50 * NS_PER_MS, -ECANCELED,
			     WORDS("Rank 1 on host node1 aborted the group: " ABORT_REASON));
	script_finish(job);
}

static void
sum_among_survivors(struct job *shrunk, uint32_t size)
{
	CU_ASSERT_FATAL(shrunk != NULL && shrunk->size == size);
	workload_repeat(&shrunk->workload, shrunk->layout, ALLREDUCE, 0, 2,
			&shrunk->cluster->random);
	job_complete(shrunk);
}

static void
survivors_shrink_without_rank_0(void)
{
	for (enum death death = 0; death <= DEATHS; death++) {
		struct cluster *cluster = script_cluster(3, 0, death);
		struct job *job = SUMS(cluster, "job", OPS, 0, 1, 1, 2);

		job_start(job);
		job_run_to(job, 2);
		if (death < DEATHS) {
			node_strike(&cluster->nodes[0], death);
		} else {
			rank_exit(&job->ranks[0]);
		}
		job_run(job);
		cluster_run_for(cluster, 10 * NS_PER_MS);
		sum_among_survivors(job_shrink(job, NO_RANK), 3);
		script_finish(job);
	}
}

static struct job *
aborted_job(int32_t timeout_ms)
{
	struct job *job = SUMS(script_cluster(2, 0, 1), "job", OPS, 0, 0, 1);

	job_set_timeout(job, timeout_ms);
	job_start(job);
	job_run_to(job, 2);
	rank_ask(&job->ranks[0], (struct ipc_request){.type = IPC_ABORT});
	job_run(job);
	return job;
}

static void
a_rank_that_never_asks_to_shrink_is_named_and_can_be_excluded(void)
{
	struct job *job = aborted_job(5000);

	rank_set_phase(&job->ranks[1], PHASE_GONE); /* it hangs */
	job_ask_to_shrink(job, NO_RANK);
	script_expect_errors(job, 5100 * NS_PER_MS, -ETIMEDOUT, WORDS("rank 1 on host node0"));
	sum_among_survivors(job_shrink(job, 1), 2);
	script_finish(job);
}

static void
a_survivor_that_dies_before_it_rejoins_is_not_waited_for_without_end(void)
{
	struct job *job = aborted_job(-1);
	struct job *shrunk = job_shrink(job, NO_RANK);

	rank_start(&shrunk->ranks[0]);
	rank_start(&shrunk->ranks[1]);
	script_expect_errors(shrunk, 4 * PEER_TIMEOUT_NS, -ETIMEDOUT, WORDS("rank 2 never joined"));
	script_finish(job);
}

RUN_TESTS(TEST(a_dead_daemon_is_named), TEST(a_partition_is_named),
	  TEST(a_departure_counts_what_every_lane_has_finished),
	  TEST(a_dead_host_is_named_within_the_configured_time),
	  TEST(an_outage_of_80_percent_of_the_timeout_is_survived),
	  TEST(a_host_that_dies_just_after_an_outage_is_named_in_time),
	  TEST(a_killed_rank_is_named), TEST(a_rank_that_exits_between_operations_is_named),
	  TEST(a_timeout_names_the_late_rank_and_the_operation),
	  TEST(an_abort_reaches_every_rank_at_once), TEST(survivors_shrink_without_rank_0),
	  TEST(a_rank_that_never_asks_to_shrink_is_named_and_can_be_excluded),
	  TEST(a_survivor_that_dies_before_it_rejoins_is_not_waited_for_without_end))
