/* SPDX-License-Identifier: Apache-2.0 */
#include "proto/engine/lane_rank.h"

#include "util/util.h"

#include <string.h>

/* A lane moves less than a granule at a time, so the two ends tell. */
static bool
touches_hole(const _Atomic bool *holes, uint64_t offset, uint64_t bytes)
{
	return holes != NULL && bytes > 0 &&
	       (holes[offset / IPC_HEAP_GRANULE] || holes[(offset + bytes - 1) / IPC_HEAP_GRANULE]);
}

static uint8_t *
heap_bytes(struct lane_rank *local, uint64_t offset, uint64_t bytes)
{
	uint64_t limit = atomic_load_explicit(local->memory.heap_limit, memory_order_relaxed);

	if (offset > limit || bytes > limit - offset ||
	    touches_hole(local->memory.heap_holes, offset, bytes)) {
		local->invalid = "a buffer lies outside its heap";
		return NULL;
	}
	return local->memory.heap + offset;
}

bool
lane_rank_take(struct lane_rank *local, const struct group_layout *layout,
	       const struct ipc_op *shared, struct posting *posting)
{
	const struct ipc_descriptor *descriptor = &posting->descriptor;
	uint32_t mark_bytes = group_mark_bytes(layout);

	memcpy(&posting->descriptor, &shared->descriptor, sizeof(posting->descriptor));
	/* Stops the compiler from checking the shared original instead of the copy. */
	atomic_signal_fence(memory_order_seq_cst);
	posting->shared = shared;
	posting->ready = 0;
	local->invalid = call_check(&descriptor->call, layout->size);
	if (descriptor->in.window % mark_bytes != 0 || descriptor->out.window % mark_bytes != 0) {
		local->invalid = "a staging window is not a whole number of marks";
	}
	return local->invalid == NULL;
}

bool
posting_ready(struct posting *posting, uint64_t end, uint32_t mark_bytes)
{
	if ((uint64_t)posting->ready * mark_bytes < end) {
		uint32_t ready =
			atomic_load_explicit(&posting->shared->ready, memory_order_acquire);

		posting->ready = MAX(posting->ready, ready);
	}
	return (uint64_t)posting->ready * mark_bytes >= end;
}

uint64_t
posting_reach(const struct posting *posting, enum side side, uint64_t start, uint32_t mark_bytes)
{
	uint64_t window =
		(side == SIDE_IN ? posting->descriptor.in : posting->descriptor.out).window;
	uint64_t ready = (uint64_t)posting->ready * mark_bytes - start;

	return window > 0 ? MIN(ready, window - start % window) : ready;
}

static struct ipc_split
read_split(struct lane_rank *local, const struct posting *posting, uint32_t row)
{
	const uint8_t *entry =
		heap_bytes(local, posting->descriptor.splits + row * sizeof(struct ipc_split),
			   sizeof(struct ipc_split));
	struct ipc_split split = {0};

	if (entry != NULL) {
		memcpy(&split, entry, sizeof(split));
		atomic_signal_fence(memory_order_seq_cst);
	}
	return split;
}

uint64_t
lane_rank_row_bytes(struct lane_rank *local, const struct posting *posting, enum side side,
		    uint32_t row)
{
	struct ipc_split split;
	uint64_t bytes;

	if (posting->descriptor.call.collective != COLLECTIVE_ALLTOALLV) {
		return call_row_bytes(&posting->descriptor.call);
	}
	split = read_split(local, posting, row);
	bytes = side == SIDE_IN ? split.in_bytes : split.out_bytes;
	if (bytes > CALL_MAX_ROW_BYTES) {
		local->invalid = "a count is above the limit of 1 TiB a rank";
		return 0;
	}
	return bytes;
}

uint8_t *
lane_rank_bytes(struct lane_rank *local, const struct posting *posting, enum side side,
		uint32_t row, uint64_t start, uint32_t bytes)
{
	const struct ipc_descriptor *descriptor = &posting->descriptor;
	const struct ipc_buffer *buffer = side == SIDE_IN ? &descriptor->in : &descriptor->out;
	uint64_t row_offset = row * buffer->row_stride;

	if (descriptor->call.collective == COLLECTIVE_ALLTOALLV) {
		struct ipc_split split = read_split(local, posting, row);

		row_offset = side == SIDE_IN ? split.in_offset : split.out_offset;
	}
	/* A sum that wraps still lands inside this rank's own heap, or is refused. */
	return heap_bytes(local,
			  buffer->offset + row_offset +
				  (buffer->window > 0 ? start % buffer->window : start),
			  bytes);
}
