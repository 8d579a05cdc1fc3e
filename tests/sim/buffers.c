/* SPDX-License-Identifier: Apache-2.0 */
#include "buffers.h"

#include "proto/engine/route.h"
#include "tests/unit/random.h"
#include "util/util.h"

#include <string.h>
#include <sys/mman.h>

#define GUARD_BYTES 64
#define POISON 0x5b

static bool
is_poison(const uint8_t *data, uint64_t bytes)
{
	return bytes == 0 || (data[0] == POISON && memcmp(data, data + 1, bytes - 1) == 0);
}

void
arena_init(struct arena *arena, uint8_t *heap, uint64_t start)
{
	*arena = (struct arena){heap, start, start};
}

bool
arena_close(struct arena *arena)
{
	bool clean = is_poison(arena->base + arena->start, arena->used - arena->start);

	madvise(arena->base + arena->start, ARENA_BYTES, MADV_DONTNEED);
	mprotect(arena->base + arena->start, ARENA_BYTES, PROT_NONE);
	return clean;
}

static uint64_t
arena_take(struct arena *arena, uint64_t bytes, uint32_t skew)
{
	uint64_t start = arena->used;

	arena->used += roundup(GUARD_BYTES + skew + bytes + GUARD_BYTES, IPC_CACHE_LINE);
	memset(arena->base + start, POISON, arena->used - start);
	return start + GUARD_BYTES + skew;
}

static uint32_t
mark_bytes(const struct buffers *buffers)
{
	return group_mark_bytes(buffers->workload->layout);
}

static uint64_t
longest_row(const struct buffers *buffers)
{
	return MAX(buffers->op->row_bytes, call_row_bytes(&buffers->descriptor.call));
}

static struct ipc_buffer
place_side(struct buffers *buffers, uint32_t rows, bool staged, uint64_t *random)
{
	uint32_t element = dtype_bytes(buffers->op->call.dtype);
	uint64_t window = staged ? (uint64_t)buffers->window * mark_bytes(buffers) : 0;
	uint64_t stride = staged ? window + GUARD_BYTES : longest_row(buffers);

	if (rows == 0) {
		return (struct ipc_buffer){0};
	}
	return (struct ipc_buffer){
		arena_take(buffers->arena, rows * stride, element * random_below(random, 8)),
		stride, window};
}

/* The smaller buffer becomes this rank's row of the larger. */
static void
place_in_place(struct buffers *buffers, bool staged, uint64_t *random)
{
	struct ipc_descriptor *descriptor = &buffers->descriptor;

	descriptor->in = descriptor->out =
		place_side(buffers, MAX(buffers->in_rows, buffers->out_rows), staged, random);
	if (buffers->in_rows < buffers->out_rows) {
		descriptor->in.offset += buffers->rank * descriptor->in.row_stride;
	} else if (buffers->out_rows < buffers->in_rows) {
		descriptor->out.offset += buffers->rank * descriptor->out.row_stride;
	}
}

/* alltoallv's rows lie in reverse order, so that its table matters. */
static uint64_t
row_offset(const struct buffers *buffers, const struct ipc_buffer *buffer, uint32_t row)
{
	bool uneven = buffers->op->call.collective == COLLECTIVE_ALLTOALLV;

	return (uneven ? buffers->in_rows - 1 - row : row) * buffer->row_stride;
}

static void
write_splits(struct buffers *buffers)
{
	struct ipc_descriptor *descriptor = &buffers->descriptor;
	struct ipc_split *table;

	descriptor->splits = arena_take(buffers->arena, buffers->in_rows * sizeof(*table), 0);
	table = (struct ipc_split *)(buffers->arena->base + descriptor->splits);
	for (uint32_t row = 0; row < buffers->in_rows; row++) {
		table[row] = (struct ipc_split){
			row_offset(buffers, &descriptor->in, row),
			workload_input(buffers->workload, buffers->op, buffers->rank, row).length,
			row_offset(buffers, &descriptor->out, row),
			workload_output(buffers->workload, buffers->op, buffers->rank, row).length,
		};
	}
}

void
buffers_place(struct buffers *buffers, uint64_t *random)
{
	const struct group_layout *layout = buffers->workload->layout;
	struct ipc_descriptor *descriptor = &buffers->descriptor;
	const struct call *call = &descriptor->call;
	uint32_t run = call_is_transfer(call)
			       ? 1
			       : route_run(layout, call, route_data_pattern(layout, call));
	uint32_t window = run - 1 + RANDOM_PICK(random, 1, 2, 3, 8);
	uint32_t staged_sides = RANDOM_PICK(random, 0, 0, 1, 2, 3, 3);

	buffers->in_rows = call_in_rows(&descriptor->call, buffers->rank, layout->size);
	buffers->out_rows = call_out_rows(&descriptor->call, buffers->rank, layout->size);
	buffers->marks = buffers->window = howmany(longest_row(buffers), mark_bytes(buffers));
	if (staged_sides != 0 && !buffers->workload->plain && window < buffers->marks) {
		buffers->window = window;
	} else {
		staged_sides = 0;
	}
	buffers->start = buffers->arena->used;
	if (buffers->in_rows > 0 && buffers->out_rows > 0 &&
	    descriptor->call.collective < COLLECTIVE_ALLTOALL &&
	    (random_chance(random, 50) || buffers->workload->plain)) {
		place_in_place(buffers, staged_sides != 0, random);
	} else {
		descriptor->in = place_side(buffers, buffers->in_rows, staged_sides & 1, random);
		descriptor->out = place_side(buffers, buffers->out_rows, staged_sides & 2, random);
	}
	if (descriptor->call.collective == COLLECTIVE_ALLTOALLV) {
		write_splits(buffers);
	}
	buffers->end = buffers->arena->used;
}

/* One mark of one row: where it lies, and what belongs there. */
struct piece {
	uint8_t *place;
	struct bytes content;
};

static struct piece
find_piece(const struct buffers *buffers, bool is_output, uint32_t row, uint32_t mark)
{
	const struct ipc_buffer *buffer =
		is_output ? &buffers->descriptor.out : &buffers->descriptor.in;
	struct bytes whole = (is_output ? workload_output : workload_input)(
		buffers->workload, buffers->op, buffers->rank, row);
	uint64_t start = MIN((uint64_t)mark * mark_bytes(buffers), whole.length);

	return (struct piece){
		buffers->arena->base + buffer->offset + row_offset(buffers, buffer, row) +
			(buffer->window > 0 ? start % buffer->window : start),
		{whole.data + start, MIN(whole.length - start, mark_bytes(buffers))},
	};
}

void
buffers_fill(struct buffers *buffers, uint32_t end_mark)
{
	for (; buffers->filled < end_mark; buffers->filled++) {
		for (uint32_t row = 0; row < buffers->in_rows; row++) {
			struct piece piece = find_piece(buffers, false, row, buffers->filled);

			memcpy(piece.place, piece.content.data, piece.content.length);
		}
	}
}

static void
take_piece(struct buffers *buffers, bool is_output, uint32_t row)
{
	struct piece piece = find_piece(buffers, is_output, row, buffers->drained);
	bool overwritten = !is_output && buffers->out_rows > 0 &&
			   find_piece(buffers, true, buffers->out_rows > 1 ? buffers->rank : 0,
				      buffers->drained)
					   .place == piece.place;

	if (!overwritten && buffers->wrong[0] == '\0' &&
	    memcmp(piece.place, piece.content.data, piece.content.length) != 0) {
		snprintf(buffers->wrong, sizeof(buffers->wrong), "%s in row %u, mark %u",
			 is_output ? "wrong output" : "changed input", row, buffers->drained);
	}
	memset(piece.place, POISON, piece.content.length);
}

void
buffers_drain(struct buffers *buffers, uint32_t end_mark)
{
	for (; buffers->drained < end_mark; buffers->drained++) {
		for (uint32_t row = 0; row < buffers->out_rows; row++) {
			take_piece(buffers, true, row);
		}
		for (uint32_t row = 0; row < buffers->in_rows; row++) {
			take_piece(buffers, false, row);
		}
	}
}

void
buffers_release(struct buffers *buffers)
{
	uint8_t *base = buffers->arena->base;

	if (buffers->drained < buffers->marks) {
		memset(base + buffers->start, POISON, buffers->end - buffers->start);
	} else if (buffers->descriptor.splits != 0) {
		memset(base + buffers->descriptor.splits, POISON,
		       buffers->in_rows * sizeof(struct ipc_split));
	}
	/* Measurements have buffers too large to keep. */
	if (buffers->workload->plain && buffers->arena->used == buffers->end) {
		buffers->arena->used = buffers->start;
	}
}
