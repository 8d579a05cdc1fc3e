/* SPDX-License-Identifier: Apache-2.0 */
/*
 * One block's place in the local ranks' memory, and what is read and written there. It is inline
 * because every packet passes through it.
 */
#pragma once

#include "proto/engine/fault.h"
#include "proto/engine/records.h"

struct block {
	const struct op *op; /* NULL on an aggregator */
	const struct route *route;
	uint64_t start;		   /* within its row */
	struct wire_record record; /* to send and to expect; a received one's flags may differ */
	struct reduce_format format;
	uint32_t following; /* full blocks that lie right behind it, and are ready too */
	uint32_t inputs;    /* entries of lane->inputs, and likewise outputs */
	uint32_t outputs;
	uint32_t first_host; /* the contributors, for the owner */
	uint32_t end_host;
	bool zero_copy;
};

enum block_state {
	BLOCK_WAITS, /* for a rank, or the lane has halted */
	BLOCK_ABSENT,
	BLOCK_READY,
};

static inline bool
block_reduces(const struct block *block)
{
	return block->route->source == EVERY_RANK;
}

static inline bool
block_is_narrowed(const struct block *block)
{
	return block->format.wire != WIRE_NATIVE;
}

/* Of elements. */
static inline size_t
block_count(const struct block *block)
{
	return reduce_wire_count(&block->format, block->record.bytes);
}

static inline void
copy_unless_there(void *out, const void *data, size_t bytes)
{
	if (out != data) {
		memmove(out, data, bytes);
	}
}

#define COPIED_TAIL_BLOCKS 24
#define MIN_UNCOPIED_BYTES (256 * KIB) /* of a row */

/*
 * The end of a row is copied, so that finishing never waits for an acknowledgement. In a series of
 * large calls on a short path, the next one's packets bring that in good time. A block that
 * needs padding is always copied.
 */
static inline bool
block_is_in_tail(const struct lane *lane, const struct block *block, uint64_t row_bytes)
{
	uint64_t tail_blocks = COPIED_TAIL_BLOCKS * lane->layout->lanes + block->following;

	return row_bytes - block->start <= tail_blocks * block->op->block_span &&
	       (lane->admitted - block->op->number == 1 || row_bytes < MIN_UNCOPIED_BYTES ||
		lane->set.rtt_ns >= SHORT_PATH_NS || block->record.bytes % RECORD_ALIGN != 0);
}

static inline size_t
block_buffer_bytes(const struct block *block)
{
	return block_is_narrowed(block) ? block_count(block) * dtype_bytes(block->format.dtype)
					: block->record.bytes;
}

static inline bool
block_inputs_are_zero(const struct lane *lane, const struct block *block)
{
	for (uint32_t i = 0; i < block->inputs; i++) {
		if (!reduce_is_zero(lane->inputs[i], block_buffer_bytes(block))) {
			return false;
		}
	}
	return true;
}

/* Returns this host's contribution: a lone rank's input, or all inputs combined into `space`. */
static inline const void *
block_contribution(const struct lane *lane, const struct block *block, void *space)
{
	if (block->inputs == 1 && !block_is_narrowed(block)) {
		return lane->inputs[0];
	}
	reduce_ranks(&block->format, (const void *const *)lane->inputs, block->inputs, space,
		     block_count(block));
	return space;
}

static inline void
block_deliver(struct lane *lane, const struct block *block, const void *result)
{
	/* A result is left out only if every input was zero, so these buffers hold it already. */
	if (block->outputs == 0 || (result == g_zero_block && block->op->in_place)) {
		return;
	}
	for (uint32_t i = 0; i < block->outputs; i++) {
		if (block_is_narrowed(block)) {
			reduce_widen(&block->format, result, lane->outputs[i], block_count(block));
		} else if (block->op->bypass_cache && lane->outputs[i] != result) {
			reduce_stream_copy(lane->outputs[i], result, block->record.bytes);
		} else {
			copy_unless_there(lane->outputs[i], result, block->record.bytes);
		}
	}
}

/*
 * Stores the addresses of the block in those local ranks that `ranks` selects, and returns how
 * many; -1 if a rank is not ready or is at fault. It may lower `following`.
 */
static inline int
block_locate(struct lane *lane, struct block *block, enum side side, uint32_t ranks, uint32_t row)
{
	uint8_t **addresses = side == SIDE_IN ? lane->inputs : lane->outputs;
	struct lane_rank *first =
		ranks >= OWNERS_RANKS ? lane->locals : lane_local_rank(lane, ranks);
	uint32_t count = ranks >= OWNERS_RANKS ? lane->local_count : first != NULL;
	uint32_t mark_bytes = group_mark_bytes(lane->layout), span = block->op->block_span;

	for (uint32_t i = 0; i < count; i++) {
		struct posting *posting = op_posting(lane, block->op, &first[i]);

		if (!posting_ready(posting, block->start + block_buffer_bytes(block), mark_bytes)) {
			return -1;
		}
		if (block->following > 0) {
			uint64_t reach = posting_reach(posting, side, block->start, mark_bytes);

			block->following = (uint32_t)MIN(block->following, reach / span - 1);
		}
		addresses[i] = lane_rank_bytes(&first[i], posting, side, row, block->start,
					       (uint32_t)block_buffer_bytes(block) +
						       block->following * span);
		if (addresses[i] == NULL) {
			lane_fail_invalid(lane, &first[i]);
			return -1;
		}
	}
	return (int)count;
}

#define NO_ROW UINT64_MAX

/* The length of the route's row. NO_ROW if two local ranks disagree on it, which lane 0 reports. */
static inline uint64_t
block_row_bytes(struct lane *lane, const struct op *op, const struct route *route)
{
	struct lane_rank *source, *target;
	uint64_t in = 0, out = 0;

	if (op->call.collective != COLLECTIVE_ALLTOALLV) {
		return call_row_bytes(&op->call);
	}
	source = lane_local_rank(lane, route->source);
	target = lane_local_rank(lane, route->target);
	if (source != NULL) {
		in = lane_rank_row_bytes(source, op_posting(lane, op, source), SIDE_IN,
					 route->in_row);
	}
	if (target != NULL) {
		out = lane_rank_row_bytes(target, op_posting(lane, op, target), SIDE_OUT,
					  route->out_row);
	}
	return source != NULL && target != NULL && in != out ? NO_ROW : MAX(in, out);
}

/*
 * Fills in a block that has its op and route, and finds its inputs or outputs. `following` starts
 * as the most that the caller wants.
 */
static inline enum block_state
block_open(struct lane *lane, struct block *block, uint32_t column, bool reads, bool writes)
{
	const struct op *op = block->op;
	const struct route *route = block->route;
	const struct call *call = &op->call;
	uint64_t row = block_row_bytes(lane, op, route);
	int inputs = 0, outputs = 0;

	block->start = (uint64_t)(column - COLUMN_DATA) * op->block_span;
	if (row == NO_ROW || block->start >= row) {
		return row == NO_ROW ? BLOCK_WAITS : BLOCK_ABSENT;
	}
	block->format = (struct reduce_format){call->dtype, call->reduction, call->wire};
	block->record = (struct wire_record){op->number, column, op->signature,
					     (uint16_t)MIN(row - block->start, op->block_span),
					     .format = record_format(call)};
	if (block_is_narrowed(block)) {
		block->record.bytes = (uint16_t)reduce_wire_bytes(
			&block->format, block->record.bytes / dtype_bytes(call->dtype));
	}
	if (row - block->start < (uint64_t)(block->following + 1) * op->block_span) {
		block->following = (uint32_t)MAX((row - block->start) / op->block_span, 1) - 1;
	}
	if (reads) {
		inputs = block_locate(lane, block, SIDE_IN, route->source, route->in_row);
	}
	if (writes) {
		outputs = block_locate(lane, block, SIDE_OUT, route->target, route->out_row);
	}
	if (inputs < 0 || outputs < 0) {
		return BLOCK_WAITS;
	}
	block->zero_copy = lane->setup.zero_copy && !block_is_in_tail(lane, block, row);
	block->inputs = (uint32_t)inputs;
	block->outputs = (uint32_t)outputs;
	return BLOCK_READY;
}

/* Moves on to a following block. False if there is none. */
static inline bool
block_next(struct lane *lane, struct block *block)
{
	if (block->following == 0) {
		return false;
	}
	block->following--;
	block->record.column++;
	for (uint32_t i = 0; i < block->inputs; i++) {
		lane->inputs[i] += block->op->block_span;
	}
	for (uint32_t i = 0; i < block->outputs; i++) {
		lane->outputs[i] += block->op->block_span;
	}
	return true;
}
