/* SPDX-License-Identifier: Apache-2.0 */
#include "script.h"

#include "util/alloc.h"

#define MAX_CLOSED_NODES 128

struct job *
script_sums(struct cluster *cluster, const char *name, uint32_t ops, const uint16_t *placement,
	    uint32_t size)
{
	struct job *job = job_create(cluster, name, placement, size);

	workload_repeat(&job->workload, job->layout, ALLREDUCE, 0, ops, &cluster->random);
	return job;
}

struct job *
script_job(struct cluster *cluster, const char *name, uint32_t hosts)
{
	uint16_t placement[GROUP_MAX_HOSTS];

	for (uint32_t host = 0; host < hosts; host++) {
		placement[host] = (uint16_t)host;
	}
	return job_create(cluster, name, placement, hosts);
}

struct cluster *
script_cluster(uint32_t nodes, uint32_t aggregators, uint64_t seed)
{
	struct cluster *cluster = cluster_open(nodes, seed);

	cluster_use_aggregators(cluster, nodes - aggregators);
	cluster_start(cluster);
	return cluster;
}

void
script_stall(struct job *job, uint32_t culprit)
{
	job->workload.misconduct = MISCONDUCT_STUCK;
	job->workload.culprit = culprit;
	job->workload.troubled = 1;
	job_start(job);
	job_run_to(job, 1);
	cluster_run_for(job->cluster, NS_PER_S);
}

void
script_release(struct job *job)
{
	job->workload.troubled = NO_OP;
	rank_wake(&job->ranks[job->workload.culprit]);
}

static void
check_error(const struct rank *rank, uint64_t due_ns, int code, const char *const *words)
{
	const struct error *error = &rank->error;
	bool right = code != 0 ? error->code == code
			       : error->code == -EHOSTUNREACH || error->code == -ECONNRESET;

	for (; *words != NULL; words++) {
		right &= blame_mentions(error, "%s", *words);
	}
	if (!right || rank->settled_ns > due_ns) {
		printf("rank %u, %+.3f s from its deadline, error %d: %s\n", rank->number,
		       (double)(int64_t)(rank->settled_ns - due_ns) / NS_PER_S, -error->code,
		       error->text);
	}
	CU_ASSERT(right);
	CU_ASSERT(rank->settled_ns <= due_ns);
}

void
script_expect_errors(struct job *job, uint64_t within_ns, int code, const char *const *words)
{
	uint64_t due_ns = cluster_now_ns(job->cluster) + within_ns;
	uint32_t checked = 0;

	job_run(job);
	for (const struct rank *rank = job->ranks; rank < job->ranks + job->size; rank++) {
		if (rank->phase >= PHASE_FINISHED && rank->phase != PHASE_GONE) {
			check_error(rank, due_ns, code, words);
			checked++;
		}
	}
	CU_ASSERT(checked > 0);
}

void
script_close(struct cluster *cluster)
{
	if (cluster->node_count <= MAX_CLOSED_NODES) {
		cluster_close(cluster);
	}
}

void
script_finish(struct job *job)
{
	struct cluster *cluster = job->cluster;
	uint16_t *placement = must_alloc(job->size, sizeof(*placement));

	for (uint32_t rank = 0; rank < job->size; rank++) {
		placement[rank] = (uint16_t)job->ranks[rank].node->index;
	}
	job_end(job);
	cluster_run_for(cluster, 2 * NS_PER_S);
	cluster_heal(cluster);
	job_complete(script_sums(cluster, "next", 1, placement, job->size));
	cluster_run_for(cluster, NS_PER_S);
	for (uint32_t node = 0; node < cluster->node_count; node++) {
		CU_ASSERT(LIST_EMPTY(&cluster->nodes[node].daemon->control.groups.all));
	}
	cluster_close(cluster);
	free(placement);
}
