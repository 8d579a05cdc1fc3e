/* SPDX-License-Identifier: Apache-2.0 */
/* The job's operations in one global order, with their inputs and expected outputs. */
#pragma once

#include "ipc/rings.h"
#include "plan/layout.h"

#include <stdio.h>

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
	bool any_source; /* its tag is its sender's alone, or that of a run of equal messages */
	uint32_t place;	 /* in such a run, how many messages come before this one */
	bool claimed;	 /* a receive has reported this message's sender */

	bool ends_batch;    /* ranks wait only between batches, and reorder messages within one */
	struct op *variant; /* what the culprit calls instead */
};

/* What one rank does wrong at one op. */
enum misconduct {
	MISCONDUCT_NONE,
	MISCONDUCT_LATE,
	MISCONDUCT_STUCK,
	MISCONDUCT_LEAVES,
	MISCONDUCT_DIFFERS,
};

struct workload {
	const struct group_layout *layout;
	enum misconduct misconduct;
	uint32_t culprit;
	uint64_t lateness_ns;
	struct op *ops;
	uint32_t count;
	uint32_t troubled; /* the op at which the culprit misbehaves, or NO_OP */
	bool in_step;	   /* every rank waits between batches */
	bool plain;	   /* buffers are in place, and ready when posted */
	bool lingers;	   /* ranks stay in the group after their last op */
	bool any_source;   /* receives may leave out their source */
	bool whole_host;   /* every rank on the culprit's host calls the variant */
};

struct bytes {
	const uint8_t *data;
	uint64_t length;
};

void workload_choose(struct workload *workload, const struct group_layout *layout,
		     enum misconduct misconduct, uint32_t culprit, uint32_t allreduce_percent,
		     uint64_t *random);

/* One call on dense data, `count` times in a row. A message goes from `sender`. */
void workload_repeat(struct workload *workload, const struct group_layout *layout, struct call call,
		     uint32_t sender, uint32_t count, uint64_t *random);
void workload_print(const struct workload *workload, FILE *out);

struct bytes workload_input(const struct workload *workload, const struct op *op, uint32_t rank,
			    uint32_t row);
struct bytes workload_output(const struct workload *workload, const struct op *op, uint32_t rank,
			     uint32_t row);
