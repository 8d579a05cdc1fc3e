/* SPDX-License-Identifier: Apache-2.0 */
#include "job.h"

#include "proto/link/wire.h"
#include "util/alloc.h"
#include "util/util.h"

#include <stdlib.h>

#define HANG_NS (40 * NS_PER_S)
#define RANKS_SHOWN 8

/* Keeps every job reachable, so that none counts as a leak. */
static struct kept_job {
	struct job job;
	struct kept_job *older;
} * g_jobs;

/* As the rendezvous will number the hosts: by their lowest rank. */
static struct group_layout *
lay_out(const struct cluster *cluster, const uint16_t *placement, uint32_t size)
{
	uint16_t numbers[GROUP_MAX_NODES] = {0};
	uint32_t hosts = 0, mtu = GROUP_MAX_MTU, features = cluster_features(cluster);
	struct group_layout *layout;
	struct error error;

	for (uint32_t rank = 0; rank < size; rank++) {
		if (numbers[placement[rank]] == 0) {
			numbers[placement[rank]] = (uint16_t)++hosts;
		}
		mtu = MIN(mtu, cluster->nodes[placement[rank]].settings.port.mtu);
	}
	layout = group_layout_create(size, hosts);
	layout->features = features;
	layout->has_tree = features & FEATURE_TREES;
	layout->has_runs = features & FEATURE_RUNS;
	layout->sums_in_racks = cluster->sums_in_racks;
	layout->lanes = 1;
	layout->mtu = mtu;
	layout->sealed = cluster->nodes[placement[0]].settings.control.seal;
	for (uint32_t rank = 0; rank < size; rank++) {
		layout->host_of_rank[rank] = numbers[placement[rank]] - 1;
		memcpy(layout->node[layout->host_of_rank[rank]].rack,
		       cluster->nodes[placement[rank]].info.rack, NODE_NAME_BYTES);
	}
	if (group_layout_finish(layout, &error) != 0) {
		cluster_broken(cluster, "%s", error.text);
	}
	return layout;
}

struct job *
job_create(struct cluster *cluster, const char *name, const uint16_t *placement, uint32_t size)
{
	struct kept_job *kept = must_alloc(1, sizeof(*kept));
	struct job *job = &kept->job;
	struct ipc_join join = {.size = size,
				.timeout_ms = -1,
				.aggregators = IPC_OFFLOAD_TRY,
				.switchml = IPC_OFFLOAD_OFF,
				.features = IPC_FEATURES |
					    (cluster->sums_in_racks ? IPC_JOIN_RACKS : 0)};

	kept->older = g_jobs;
	g_jobs = kept;
	*job = (struct job){cluster, lay_out(cluster, placement, size),
			    .ranks = must_alloc(size, sizeof(*job->ranks)), .size = size,
			    .newest_op = NO_OP};
	snprintf(join.name, sizeof(join.name), "%s", name);
	snprintf(join.rendezvous, sizeof(join.rendezvous), "%s",
		 cluster->nodes[placement[0]].address);
	for (; join.rank < size; join.rank++) {
		job->ranks[join.rank] = (struct rank){job, &cluster->nodes[placement[join.rank]],
						      join.rank, .join = join};
	}
	return job;
}

void
job_set_timeout(struct job *job, int32_t timeout_ms)
{
	for (uint32_t rank = 0; rank < job->size; rank++) {
		job->ranks[rank].join.timeout_ms = timeout_ms;
	}
}

void
job_start(struct job *job)
{
	job->cluster->last_work_ns = cluster_now_ns(job->cluster);
	for (uint32_t rank = 0; rank < job->size; rank++) {
		if (job->ranks[rank].phase == PHASE_UNSTARTED) {
			rank_start(&job->ranks[rank]);
		}
	}
}

/* The client library notices a frozen daemon by itself, so the simulator has nothing to check. */
static bool
has_settled(const struct job *job)
{
	for (uint32_t number = 0; job->unsettled > 0 && number < job->size; number++) {
		const struct rank *rank = &job->ranks[number];

		if (rank->phase != PHASE_UNSTARTED && rank->phase < PHASE_FINISHED &&
		    rank->process->daemon->state != DAEMON_FROZEN) {
			return false;
		}
	}
	return true;
}

void
job_run_to(struct job *job, uint32_t op)
{
	struct cluster *cluster = job->cluster;
	uint64_t since_ns = cluster_now_ns(cluster);

	while ((job->newest_op == NO_OP || job->newest_op < op) && !has_settled(job)) {
		events_run_next(&cluster->events);
		if (cluster_now_ns(cluster) - MAX(cluster->last_work_ns, since_ns) > HANG_NS) {
			job_print(job);
			cluster_broken(cluster, "hang: no lane has worked since %.6f s",
				       (double)cluster->last_work_ns / NS_PER_S);
		}
	}
}

void
job_run_packets(struct job *job, uint64_t packets)
{
	struct cluster *cluster = job->cluster;
	uint64_t end = cluster->packets + packets, end_ns = cluster_now_ns(cluster) + NS_PER_S;

	while (cluster->packets < end && cluster_now_ns(cluster) < end_ns && job->unsettled > 0) {
		events_run_next(&cluster->events);
	}
}

void
job_run(struct job *job)
{
	job_run_to(job, NO_OP);
}

void
job_complete(struct job *job)
{
	job_start(job);
	job_run(job);
	for (const struct rank *rank = job->ranks; rank < job->ranks + job->size; rank++) {
		if (rank->phase != PHASE_FINISHED) {
			cluster_broken(job->cluster, "rank %u of \"%s\" did not finish: %s",
				       rank->number, rank->join.name, rank->error.text);
		}
	}
}

void
job_ask_to_shrink(struct job *job, uint32_t excluded_rank)
{
	struct ipc_request request = {.type = IPC_SURVIVORS};

	if (excluded_rank < job->size) {
		request.excluded[excluded_rank / 8] = (uint8_t)(1U << excluded_rank % 8);
	}
	for (struct rank *rank = job->ranks; rank < job->ranks + job->size; rank++) {
		if (rank->phase == PHASE_FAILED && rank->number != excluded_rank &&
		    !rank->process->client.closed) {
			rank_set_phase(rank, PHASE_SHRINKING);
			rank_ask(rank, request);
		}
	}
}

struct job *
job_shrink(struct job *job, uint32_t excluded_rank)
{
	uint16_t placement[IPC_MAX_RANKS];
	struct job *shrunk;
	uint32_t size = 0;

	job_ask_to_shrink(job, excluded_rank);
	job_run(job);
	for (const struct rank *rank = job->ranks; rank < job->ranks + job->size; rank++) {
		if (rank->phase == PHASE_SHRUNK) {
			placement[size++] = (uint16_t)rank->node->index;
		}
	}
	if (size == 0) {
		return NULL;
	}
	shrunk = job_create(job->cluster, "", placement, size);
	size = 0;
	for (const struct rank *rank = job->ranks; rank < job->ranks + job->size; rank++) {
		if (rank->phase != PHASE_SHRUNK) {
			continue;
		}
		if (rank->join.rank != size || rank->join.size != shrunk->size) {
			cluster_broken(job->cluster,
				       "survivor %u of %u is told that it is %u of %u", size,
				       shrunk->size, rank->join.rank, rank->join.size);
		}
		shrunk->ranks[size].join = rank->join;
		shrunk->ranks[size++].process = rank->process;
	}
	return shrunk;
}

void
job_end(struct job *job)
{
	for (uint32_t rank = 0; rank < job->size; rank++) {
		rank_exit(&job->ranks[rank]);
	}
}

void
job_print(const struct job *job)
{
	for (uint32_t rank = 0; rank < MIN(job->size, RANKS_SHOWN); rank++) {
		rank_print(&job->ranks[rank]);
	}
}
