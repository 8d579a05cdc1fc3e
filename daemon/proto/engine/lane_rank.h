/* SPDX-License-Identifier: Apache-2.0 */
/* A lane's access to a local rank's buffers. It checks everything that the rank wrote. */
#pragma once

#include "plan/lane_setup.h"

struct lane_rank {
	struct rank_memory memory; /* rings is NULL once the rank is detached */
	uint32_t rank;
	uint32_t transfers_taken;
	uint32_t transfers_open;
	const char *invalid; /* NULL, or why an operation that it posted is invalid */
};

/* The lane's own copy of an operation. */
struct posting {
	struct ipc_descriptor descriptor;
	const struct ipc_op *shared;
	uint32_t ready; /* the largest count of ready marks that the lane has read */
};

enum side { SIDE_IN, SIDE_OUT };

/* Copies and checks an operation. Returns false after setting `invalid`. */
bool lane_rank_take(struct lane_rank *local, const struct group_layout *layout,
		    const struct ipc_op *shared, struct posting *posting);

/* Whether the rank has made the first `end` bytes of every row ready. */
bool posting_ready(struct posting *posting, uint64_t end, uint32_t mark_bytes);

/* How much of a row is known to be ready from `start` on, and lies in one piece. */
uint64_t posting_reach(const struct posting *posting, enum side side, uint64_t start,
		       uint32_t mark_bytes);

/* The length of one row. */
uint64_t lane_rank_row_bytes(struct lane_rank *local, const struct posting *posting, enum side side,
			     uint32_t row);

/* Bytes of a row that lie in one piece, as a mark does, or NULL after setting `invalid`. */
uint8_t *lane_rank_bytes(struct lane_rank *local, const struct posting *posting, enum side side,
			 uint32_t row, uint64_t start, uint32_t bytes);
