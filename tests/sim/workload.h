/* SPDX-License-Identifier: Apache-2.0 */
/* The job's operations in one global order, with their inputs and the outputs that they must give.
 */
#pragma once

#include "scenario.h"

#define NO_OP UINT32_MAX

/* A collective, or a message from `sender` to call.root. */
struct op {
	struct call call;
	uint64_t row_bytes;   /* alltoallv: of the longest row */
	uint32_t *pair_bytes; /* alltoallv: by sender * size + receiver */
	uint8_t **inputs;     /* by rank: its rows, end to end */
	uint8_t *reduced;

	uint32_t sender;
	int32_t tag;
	uint64_t capacity; /* of the receive, in elements */
	bool accepts_shorter;

	bool ends_batch;    /* ranks wait only between batches, and reorder messages within one */
	struct op *variant; /* what the culprit calls instead */
};

struct workload {
	const struct group_layout *layout;
	struct op *ops;
	uint32_t count;
	uint32_t troubled; /* the op at which the culprit is late, stuck, gone or different */
	bool whole_host;   /* its host's other ranks are different in the same way */
};

struct bytes {
	const uint8_t *data;
	uint64_t length;
};

void workload_choose(struct workload *workload, const struct scenario *scenario,
		     const struct group_layout *layout, uint64_t *random);
void workload_print(const struct workload *workload, FILE *out);

struct bytes workload_input(const struct workload *workload, const struct op *op, uint32_t rank,
			    uint32_t row);
struct bytes workload_output(const struct workload *workload, const struct op *op, uint32_t rank,
			     uint32_t row);
