/* SPDX-License-Identifier: Apache-2.0 */
#include "speed.h"

#define WARM_UP_OPS 2

struct cluster *
speed_open_cluster(uint32_t hosts, uint32_t mbps, uint32_t mtu)
{
	struct cluster *cluster = cluster_open(hosts, 1);

	cluster->conditions.never_preempted = true;
	for (struct node *node = cluster->nodes; node < cluster->nodes + hosts; node++) {
		node->settings.port.speed_mbps = mbps;
		node->settings.port.mtu = mtu;
		node->settings.port.packing = CHOICE_NO;
		node->buffers =
			(uint32_t)(node->settings.memory.buffers_mib * MIB * 7 / 8 / (mtu + 400));
	}
	return cluster;
}

/* How many buffers' worth a host sends. Its ranks combine their sums, and share what they gather.
 */
static double
buffers_sent(struct timed_call timed, uint32_t hosts)
{
	double others = (hosts - 1.0) / hosts;

	if (timed.collective == COLLECTIVE_ALLREDUCE) {
		return 2 * others;
	}
	return timed.collective == COLLECTIVE_ALLTOALL ? timed.ranks * others : others;
}

double
speed_percent_of_ideal(struct cluster *cluster, struct timed_call timed)
{
	uint32_t size = cluster->node_count * timed.ranks;
	uint64_t rows = timed.collective == COLLECTIVE_ALLREDUCE ? 1 : MAX(size, 1);
	uint64_t start_ns, end_ns = 0;
	uint16_t placement[IPC_MAX_RANKS] = {0};
	double wire_bytes;
	struct job *job;

	for (uint32_t rank = 0; rank < size; rank++) {
		placement[rank] = (uint16_t)(rank / timed.ranks);
	}
	job = job_create(cluster, "timed", placement, size);
	wire_bytes = buffers_sent(timed, cluster->node_count) * (double)timed.bytes *
		     (job->layout->block_bytes + SML_HEADER_BYTES + FRAME_OVERHEAD_BYTES) /
		     job->layout->block_bytes;
	workload_repeat(
		&job->workload, job->layout,
		(struct call){timed.bytes / rows / sizeof(float), .collective = timed.collective},
		0, WARM_UP_OPS + timed.count, &cluster->random);
	job->workload.plain = true;
	job_start(job);
	job_run_to(job, WARM_UP_OPS);
	start_ns = cluster_now_ns(cluster);
	job_complete(job);
	for (uint32_t rank = 0; rank < size; rank++) {
		end_ns = MAX(end_ns, job->ranks[rank].settled_ns);
	}
	return 100 * timed.count * wire_bytes * 8000 / cluster->nodes[0].settings.port.speed_mbps /
	       (double)(end_ns - start_ns);
}
