/* SPDX-License-Identifier: Apache-2.0 */
#include "cost.h"

#include <malloc.h>

static size_t
allocated_bytes(void)
{
	struct mallinfo2 info = mallinfo2();

	return info.uordblks + info.hblkhd;
}

struct cost
cost_of_join(struct job *job)
{
	struct cost cost = {.bytes_before = allocated_bytes()};

	job_start(job);
	job_run_to(job, 0);
	cost.join_packets = job->cluster->packets / job->size;
	return cost;
}

void
cost_add_first_op(struct cost *cost, struct job *job)
{
	const struct peer *peer;

	job_run_to(job, 1);
	cost->op_packets = job->cluster->packets / job->size - cost->join_packets;
	cost->kib = (allocated_bytes() - cost->bytes_before) / KIB / job->size;
	LIST_FOREACH (peer, &job->ranks[1].node->daemon->control.peers.all, entry) {
		cost->connections++;
	}
}

void
cost_print(const struct cost *cost, const struct job *job)
{
	printf("On %u hosts, a daemon has %u connections and %lu KiB. It sends %lu packets to "
	       "join, and %lu for an operation on %lu bytes.\n",
	       job->size, cost->connections, cost->kib, cost->join_packets, cost->op_packets,
	       job->workload.ops->row_bytes);
	fflush(stdout);
}
