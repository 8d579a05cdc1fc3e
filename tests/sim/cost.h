/* SPDX-License-Identifier: Apache-2.0 */
/* What a join and a first operation cost the average daemon. */
#pragma once

#include "job.h"

struct cost {
	uint64_t join_packets;
	uint64_t op_packets;
	uint64_t kib; /* with the simulator's own sockets and packets in flight */
	uint32_t connections;
	size_t bytes_before;
};

/* Starts the job, and runs it until it has formed. */
struct cost cost_of_join(struct job *job);

/* Runs it on, until a rank posts its second operation. */
void cost_add_first_op(struct cost *cost, struct job *job);
void cost_print(const struct cost *cost, const struct job *job);
