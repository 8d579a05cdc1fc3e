/* SPDX-License-Identifier: Apache-2.0 */
/* A lane's guarded view of a local rank's buffers. Nothing that the rank wrote is believed. */
#pragma once

#include "core/lane_setup.h"

struct member {
	struct rank_memory memory; /* rings is NULL once the rank is detached */
	uint32_t rank;
	uint32_t transfers_taken;
	const char *offence; /* what the rank got wrong, once it has */
};

/* The lane's own copy of an operation. */
struct posting {
	struct ipc_descriptor descriptor;
	const struct ipc_op *shared;
	uint32_t ready; /* the most marks yet seen */
};

enum side { SIDE_IN, SIDE_OUT };

/* Copies and checks an operation. Returns false after setting the offence. */
bool member_take(struct member *member, const struct group_layout *layout,
		 const struct ipc_op *shared, struct posting *posting);

/* Whether the rank has made the first `end` bytes of every row ready. */
bool posting_ready(struct posting *posting, uint64_t end, uint32_t mark_bytes);

/* The length of one row. */
uint64_t member_row_bytes(struct member *member, const struct posting *posting, enum side side,
			  uint32_t row);

/* Bytes within one mark of a row, or NULL after setting the offence. */
uint8_t *member_bytes(struct member *member, const struct posting *posting, enum side side,
		      uint32_t row, uint64_t start, uint32_t bytes);
