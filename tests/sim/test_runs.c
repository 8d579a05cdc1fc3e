/* SPDX-License-Identifier: Apache-2.0 */
/* Tensors large enough to move in runs, which the seeds seldom draw. Every result is checked. */
#include "mishap.h"
#include "proto/engine/route.h"
#include "script.h"

#define HOSTS 3
#define OPS 3

/* The seed also picks the lanes, the ranks' buffers and what the network loses. */
static struct job *
start_job(struct call call, uint32_t aggregators, uint32_t seed)
{
	struct cluster *cluster = cluster_open(HOSTS + aggregators, seed);
	struct job *job;

	cluster->conditions.loss_percent = seed / 4 % 2;
	for (struct node *node = cluster->nodes; node < cluster->nodes + cluster->node_count;
	     node++) {
		node->settings.port.mtu = GROUP_MIN_MTU;
		node->settings.port.packing = CHOICE_NO;
		node->settings.lcores.count = 1 + seed % 2;
		node->settings.memory.window_kib = 16; /* so that senders stop within runs */
		node->zero_copy = true;
	}
	cluster_use_aggregators(cluster, HOSTS);
	job = script_job(cluster, "job", HOSTS);
	call.count = (call.wire == WIRE_NATIVE ? 133000 : 266000) + seed;
	workload_repeat(&job->workload, job->layout, call, 0, OPS, &cluster->random);
	job->workload.plain = seed / 2 % 2;
	CU_ASSERT(route_run(job->layout, &call, route_data_pattern(job->layout, &call)) >= 6);
	cluster_start(cluster);
	job_start(job);
	return job;
}

static void
every_collective_is_right(void)
{
	for (uint32_t seed = 0; seed < 3 * COLLECTIVE_ALLTOALLV; seed++) {
		struct job *job = start_job((struct call){.collective = seed / 3}, 0, seed);

		job_complete(job);
		cluster_close(job->cluster);
	}
}

/* Results go out from the rank's window, which must not be filled again before they arrive. */
static void
an_allreduce_is_right_on_each_wire(void)
{
	for (uint32_t seed = 0; seed < 16; seed++) {
		struct job *job = start_job(
			(struct call){.wire = seed < 8 ? WIRE_NATIVE : WIRE_BF16 + seed % 2}, 0,
			seed);

		job_complete(job);
		cluster_close(job->cluster);
	}
}

static void
owners_change_within_a_run(void)
{
	for (uint32_t seed = 0; seed < 16; seed++) {
		struct job *job = start_job((struct call){0}, 1, seed);

		job_run_to(job, 1);
		job_run_packets(job, 101 * seed);
		mishap_strike(&job->cluster->nodes[HOSTS], seed / 8 ? DEATH_KILLED : MISHAP_DRAINED,
			      0);
		job_complete(job);
		cluster_close(job->cluster);
	}
}

RUN_TESTS(TEST(every_collective_is_right), TEST(an_allreduce_is_right_on_each_wire),
	  TEST(owners_change_within_a_run))
