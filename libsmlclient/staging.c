/* SPDX-License-Identifier: Apache-2.0 */
#include "libsmlclient/staging.h"

#include "libsmlclient/group.h"

/* Below this many steps in a window, copying and the network would take turns. */
#define MIN_STEPS_PER_WINDOW 4

static bool
needs_staging(const struct sml_request *request, const struct side *side)
{
	return side->span.bytes > 0 &&
	       (side->block == NULL ||
		(uintptr_t)side->memory % dtype_bytes(request->call.dtype) != 0);
}

/* Returns the end of the side's space. */
static uint64_t
lay_out(struct side *side, uint64_t offset, uint64_t window_bytes)
{
	uint64_t bytes = 0;

	if (!side->staged) {
		return offset;
	}
	side->staged_offset = offset;
	if (side->uneven == NULL) {
		side->staged_stride = roundup(MIN(side->row_bytes, window_bytes), IPC_CACHE_LINE);
		return offset + side->rows * side->staged_stride;
	}
	for (uint32_t r = 0; r < side->rows; r++) {
		side->uneven[r].staged_offset = bytes;
		bytes += roundup(MIN(side->uneven[r].bytes, window_bytes), IPC_CACHE_LINE);
	}
	return offset + bytes;
}

static void
choose_window(struct sml_request *request, uint32_t rows, struct staging_sizes sizes)
{
	const struct sml_group *group = request->group;
	struct staging *staging = &request->staging;
	uint64_t marks_bytes = (uint64_t)rows * group->mark_bytes;
	uint64_t window = MAX(sizes.window / marks_bytes,
			      howmany(group->min_window_bytes, group->mark_bytes));

	staging->marks = (uint32_t)howmany(MAX(request->in.row_bytes, request->out.row_bytes),
					   group->mark_bytes);
	staging->step =
		(uint32_t)MAX(MIN(sizes.step / marks_bytes, window / MIN_STEPS_PER_WINDOW), 1);
	/* Whole steps are drained and filled, so the daemon's least window needs one to spare. */
	window = MAX(window, howmany(group->min_window_bytes, group->mark_bytes) + staging->step);
	staging->window = (uint32_t)roundup(window, staging->step);
}

void
staging_plan(struct sml_request *request, struct staging_sizes sizes)
{
	struct side *in = &request->in, *out = &request->out;
	struct staging *staging = &request->staging;
	bool in_place = in->span.bytes > 0 && in->memory == out->memory;
	uint64_t window_bytes;
	bool shared;

	in->staged |= needs_staging(request, in);
	out->staged = needs_staging(request, out);
	if (in->uneven != NULL) {
		staging->bytes = roundup(in->rows * sizeof(struct ipc_split), IPC_CACHE_LINE);
	}
	if (!in->staged && !out->staged) {
		return;
	}
	shared = in->staged && out->staged &&
		 (request->call.collective == COLLECTIVE_ALLREDUCE ||
		  request->call.collective == COLLECTIVE_REDUCE ||
		  request->call.collective == COLLECTIVE_BROADCAST);
	staging->output_is_input = in_place && request->call.collective == COLLECTIVE_BROADCAST;
	choose_window(request, shared ? 1 : in->staged * in->rows + out->staged * out->rows, sizes);
	window_bytes = (uint64_t)staging->window * request->group->mark_bytes;
	staging->bytes = lay_out(in, staging->bytes, window_bytes);
	staging->bytes = lay_out(out, shared ? 0 : staging->bytes, window_bytes);
}

static struct ipc_buffer
describe_side(const struct sml_request *request, const struct side *side)
{
	uint64_t window_bytes = (uint64_t)request->staging.window * request->group->mark_bytes;
	const char *heap = request->heap->base;

	if (side->staged) {
		return (struct ipc_buffer){request->staging.space.offset + side->staged_offset,
					   side->staged_stride,
					   side->row_bytes > window_bytes ? window_bytes : 0};
	}
	if (side->span.bytes == 0) {
		return (struct ipc_buffer){0};
	}
	return (struct ipc_buffer){(uint64_t)(side->memory + side->span.offset - heap),
				   side->uneven == NULL ? side->row_bytes : 0, 0};
}

static uint64_t
split_offset(const struct side *side, uint32_t r)
{
	const struct row *row = &side->uneven[r];

	if (row->bytes == 0) {
		return 0;
	}
	return side->staged ? row->staged_offset : row->offset - side->span.offset;
}

void
staging_describe(const struct sml_request *request, struct ipc_descriptor *descriptor)
{
	const struct side *in = &request->in, *out = &request->out;

	*descriptor = (struct ipc_descriptor){.call = request->call,
					      .in = describe_side(request, in),
					      .out = describe_side(request, out),
					      .posted_ns = clock_now_ns(),
					      .tag = request->tag,
					      .accepts_shorter = request->received != NULL};
	if (in->uneven != NULL) {
		struct ipc_split *table = (void *)request->staging.memory;

		descriptor->splits = request->staging.space.offset;
		for (uint32_t r = 0; r < in->rows; r++) {
			table[r] = (struct ipc_split){split_offset(in, r), in->uneven[r].bytes,
						      split_offset(out, r), out->uneven[r].bytes};
		}
	}
}

uint32_t
staging_step_end(const struct staging *staging, uint32_t mark)
{
	return MIN(mark - mark % staging->step + staging->step, staging->marks);
}

void
staging_place(struct sml_request *request, struct extent space)
{
	request->staging.space = space;
	request->staging.memory = request->heap->base + space.offset;
}

struct piece
staging_piece(const struct sml_request *request, const struct side *side, uint32_t r,
	      uint32_t first_mark, uint32_t end_mark)
{
	uint64_t mark_bytes = request->group->mark_bytes;
	struct row row = side_row(side, r);
	uint64_t start = first_mark * mark_bytes, end = MIN(end_mark * mark_bytes, row.bytes);

	if (start >= end) {
		return (struct piece){0};
	}
	return (struct piece){side->memory + row.offset + start,
			      request->staging.memory + side->staged_offset + row.staged_offset +
				      first_mark % request->staging.window * mark_bytes,
			      end - start};
}

static void
copy_marks(const struct sml_request *request, const struct side *side, uint32_t first, uint32_t end)
{
	for (uint32_t r = 0; side->staged && r < side->rows; r++) {
		struct piece piece = staging_piece(request, side, r, first, end);

		if (piece.bytes > 0 && side == &request->in) {
			memcpy(piece.staged, piece.memory, piece.bytes);
		} else if (piece.bytes > 0) {
			memcpy(piece.memory, piece.staged, piece.bytes);
		}
	}
}

bool
staging_fill(struct sml_request *request)
{
	struct staging *staging = &request->staging;
	uint32_t end = MIN(staging->drained + staging->window, staging->marks);

	if (staging->filled >= end) {
		return false;
	}
	if (request->in.staged) {
		end = MIN(end, staging_step_end(staging, staging->filled));
		copy_marks(request, &request->in, staging->filled, end);
	}
	staging->filled = end;
	return true;
}

bool
staging_drain(struct sml_request *request, uint32_t finished_marks)
{
	struct staging *staging = &request->staging;
	uint32_t end = MIN(finished_marks, staging->marks);

	if (staging->drained >= end) {
		return false;
	}
	if (request->out.staged && !staging->output_is_input) {
		request->out.row_bytes = request->message_bytes;
		end = MIN(end, staging_step_end(staging, staging->drained));
		copy_marks(request, &request->out, staging->drained, end);
	}
	staging->drained = end;
	return true;
}
