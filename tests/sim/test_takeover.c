/* SPDX-License-Identifier: Apache-2.0 */
/* Aggregators that go and come under a running job. Every result is checked, bit for bit. */
#include "mishap.h"
#include "script.h"

#define HOSTS 4
#define SLOW_MBPS 4 /* so that a few operations last for seconds */

struct shape {
	uint32_t aggregators;
	uint32_t mbps;
	bool in_racks; /* a second rack of two hosts follows the first */
	bool staged;
	bool sealed;
};

static struct job *
create_job(struct shape shape, uint32_t ops, uint64_t seed)
{
	uint32_t hosts = HOSTS + 2 * shape.in_racks;
	struct cluster *cluster = cluster_open(hosts + shape.aggregators, seed);
	struct job *job;

	cluster->sums_in_racks = shape.in_racks;
	for (struct node *node = cluster->nodes; node < cluster->nodes + cluster->node_count;
	     node++) {
		node_set_rack(node, node->index >= HOSTS && node->index < hosts);
		node->settings.port.speed_mbps =
			shape.mbps * (node->index < hosts ? 1 : 1 + seed % 4);
		node->settings.lcores.count = 1 + seed / 4 % 2;
	}
	if (shape.sealed) {
		cluster_seal(cluster);
	}
	cluster_use_aggregators(cluster, hosts);
	job = script_job(cluster, "job", hosts);
	workload_repeat(&job->workload, job->layout,
			(struct call){6000, .collective = COLLECTIVE_ALLREDUCE}, 0, ops,
			&cluster->random);
	job->workload.plain = !shape.staged;
	return job;
}

static struct job *
start_job(struct shape shape, uint32_t ops, uint64_t seed)
{
	struct job *job = create_job(shape, ops, seed);

	cluster_start(job->cluster);
	job_start(job);
	job_run_to(job, 1);
	return job;
}

static struct node *
aggregator_of(const struct job *job, uint32_t index)
{
	return &job->cluster->nodes[job->size + index];
}

/* Each run loses it a little later, up to the last packets of a job whose hosts then leave. */
static void
an_aggregator_is_lost_at_every_point(void)
{
	for (uint32_t run = 0; run < 200; run++) {
		struct shape shape = {1 + run % 2, 1000, run % 3 == 0, .staged = run % 5 == 0};
		struct job *job = start_job(shape, 2, run);
		uint32_t mishap = run % 7 % 2 == 0 ? DEATH_KILLED : run % MISHAPS;
		bool is_prompt = mishap <= DEATH_KILLED || mishap == MISHAP_DRAINED;
		uint64_t struck_ns;

		job_run_packets(job, run);
		struck_ns = cluster_now_ns(job->cluster);
		mishap_strike(aggregator_of(job, 0), mishap, run / 2 % HOSTS);
		job_complete(job);
		CU_ASSERT(cluster_now_ns(job->cluster) - struck_ns <
			  (is_prompt ? NS_PER_S / 2 : PEER_TIMEOUT_NS));
		cluster_close(job->cluster);
	}
}

/* That host's ranks have their result, and have left, before the others notice anything. */
static void
a_host_that_has_finished_stays_until_the_others_have(void)
{
	for (uint32_t host = 0; host < HOSTS; host++) {
		struct job *job = create_job((struct shape){1, .mbps = 1000}, 2, 3);

		workload_repeat(&job->workload, job->layout,
				(struct call){1000, .collective = COLLECTIVE_ALLREDUCE}, 0, 2,
				&job->cluster->random);
		cluster_start(job->cluster);
		script_stall(job, 0);
		mishap_strike(aggregator_of(job, 0), MISHAP_DATA_TO_HOST, host);
		script_release(job);
		cluster_run_for(job->cluster, NS_PER_S);
		CU_ASSERT(job->ranks[(host + 1) % HOSTS].phase == PHASE_FINISHED);
		CU_ASSERT(job->ranks[host].phase == PHASE_WORKING);
		job_complete(job);
		cluster_run_for(job->cluster, NS_PER_S);
		script_finish(job);
	}
}

/* Small operations take turns among the owners, so an aggregator can miss several in a row. */
static bool
serves_within(struct job *job, const struct node *aggregator, uint64_t wait_ns)
{
	uint64_t before;

	cluster_run_for(job->cluster, wait_ns);
	before = aggregator->nics->bytes_sent;
	job_run_to(job, job->newest_op + 24);
	CU_ASSERT(job->unsettled > 0);
	return aggregator->nics->bytes_sent - before > 4 * call_row_bytes(&job->workload.ops->call);
}

static void
one_that_comes_back_serves_again(void)
{
	for (uint32_t run = 0; run < MISHAPS; run++) {
		struct shape shape = {1, SLOW_MBPS, run % 3 == 1, .staged = run % 2};
		struct job *job = start_job(shape, 300, run);
		struct node *aggregator = aggregator_of(job, 0);

		mishap_strike(aggregator, run, run % HOSTS);
		CU_ASSERT(!serves_within(job, aggregator, PEER_TIMEOUT_NS));
		cluster_heal(job->cluster);
		CU_ASSERT(serves_within(job, aggregator, 6 * NS_PER_S));
		mishap_strike(aggregator, DEATH_KILLED, 0);
		job_run_to(job, job->newest_op + 2);
		CU_ASSERT(job->unsettled == job->size);
		script_finish(job);
	}
}

static void
one_that_is_added_serves_a_running_group(void)
{
	for (uint32_t run = 0; run < 8; run++) {
		struct job *job = create_job(
			(struct shape){1, SLOW_MBPS, run % 2, .sealed = run % 4 == 2}, 200, run);
		struct cluster *cluster = job->cluster;

		for (struct node *node = cluster->nodes;
		     node < cluster->nodes + cluster->node_count; node++) {
			node->settings.aggregator.use_count = 0;
			node_set_rails(node, 1 + run / 4, false);
		}
		cluster->conditions.rails_apart = true;
		cluster_start(cluster);
		job_start(job);
		job_run_to(job, 1);
		CU_ASSERT(!serves_within(job, aggregator_of(job, 0), NS_PER_S));
		cluster->nodes[0].settings.aggregator.use_count = 1;
		CU_ASSERT(serves_within(job, aggregator_of(job, 0), 2 * NS_PER_S));
		script_finish(job);
	}
}

static void
a_group_that_requires_one_fails_only_with_the_last(void)
{
	struct job *job = create_job((struct shape){3, .mbps = SLOW_MBPS}, 200, 1);

	for (uint32_t rank = 0; rank < job->size; rank++) {
		job->ranks[rank].join.aggregators = IPC_OFFLOAD_REQUIRE;
	}
	cluster_start(job->cluster);
	job_start(job);
	job_run_to(job, 1);
	mishap_strike(aggregator_of(job, 0), DEATH_KILLED, 0);
	mishap_strike(aggregator_of(job, 1), MISHAP_DRAINED, 0);
	CU_ASSERT(!serves_within(job, aggregator_of(job, 1), NS_PER_S));
	mishap_strike(aggregator_of(job, 2), MISHAP_DRAINED, 0);
	CU_ASSERT(serves_within(job, aggregator_of(job, 2), NS_PER_S));
	mishap_strike(aggregator_of(job, 2), DEATH_KILLED, 0);
	script_expect_errors(job, NS_PER_S, 0,
			     WORDS("requires an aggregator", "node6 was its last"));
	script_finish(job);
}

static void
a_group_with_an_older_daemon_fails_as_it_did(void)
{
	struct job *job = create_job((struct shape){1, .mbps = SLOW_MBPS}, 200, 1);

	job->cluster->nodes[2].info.features = 0;
	cluster_start(job->cluster);
	job_start(job);
	job_run_to(job, 1);
	mishap_strike(aggregator_of(job, 0), DEATH_KILLED, 0);
	script_expect_errors(job, NS_PER_S, 0, WORDS("aggregator node4"));
	script_finish(job);
}

RUN_TESTS(TEST(an_aggregator_is_lost_at_every_point),
	  TEST(a_host_that_has_finished_stays_until_the_others_have),
	  TEST(one_that_comes_back_serves_again), TEST(one_that_is_added_serves_a_running_group),
	  TEST(a_group_that_requires_one_fails_only_with_the_last),
	  TEST(a_group_with_an_older_daemon_fails_as_it_did))
