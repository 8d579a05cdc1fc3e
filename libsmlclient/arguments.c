/* SPDX-License-Identifier: Apache-2.0 */
#include "libsmlclient/arguments.h"

#include <stdlib.h>

#define MAX_OFFSET_BYTES (UINT64_C(1) << 56)

struct run {
	uintptr_t start, end;
	bool is_output;
};

static int
refuse(const struct call *call, const char *problem)
{
	char text[CALL_TEXT_BYTES];

	fail(-EINVAL, "Cannot run %s: %s.", call_describe(call, text), problem);
	return -EINVAL;
}

/* Keeps a value that does not fit in a byte out of range. */
static uint8_t
narrow(unsigned value)
{
	return (uint8_t)MIN(value, UINT8_MAX);
}

static int
read_call(const struct sml_group *group, const struct sml_call *given, struct call *call)
{
	const char *problem;
	unsigned wire;

	*call = (struct call){.collective = narrow(given->collective)};
	if (call->collective != COLLECTIVE_BARRIER) {
		call->dtype = narrow(given->dtype);
		call->count = call->collective != COLLECTIVE_ALLTOALLV ? given->count : 0;
	}
	if (call_has_root(call) || call_is_transfer(call)) {
		call->root = given->root;
	}
	if (call_reduces(call)) {
		call->reduction = narrow(given->op);
		if ((unsigned)given->wire > SML_WIRE_INT8) {
			return refuse(call, "the wire is not one of enum sml_wire");
		}
		wire = given->wire == SML_WIRE_DEFAULT ? group->options.wire
						       : given->wire - SML_WIRE_EXACT;
		call->wire = call_fits_wire(call, wire) ? (uint8_t)wire : WIRE_NATIVE;
	}
	problem = call_check(call, group->options.join.size);
	/* The test of dtype is for static analysis, which cannot see into call_check(). */
	return problem == NULL && call->dtype < DTYPE_COUNT ? 0 : refuse(call, problem);
}

static void
read_even_side(struct side *side, const struct call *call, const void *memory, uint32_t rows)
{
	if (rows > 0) {
		*side = (struct side){.memory = (char *)memory,
				      .rows = rows,
				      .row_bytes = call_row_bytes(call),
				      .span = {0, rows * call_row_bytes(call)}};
	}
}

static int
read_uneven_rows(struct side *side, const struct call *call, const size_t *counts,
		 const size_t *offsets)
{
	uint64_t element = dtype_bytes(call->dtype), next = 0, low = UINT64_MAX, high = 0;

	if (counts == NULL) {
		return refuse(call, "in_counts and out_counts must not be NULL");
	}
	for (uint32_t r = 0; r < side->rows; r++) {
		uint64_t offset = offsets != NULL ? offsets[r] : next;
		struct row *row = &side->uneven[r];

		if (counts[r] == 0) {
			continue;
		}
		if (counts[r] > CALL_MAX_ROW_BYTES / element ||
		    offset > MAX_OFFSET_BYTES / element) {
			return refuse(call,
				      "a count is above the limit of 1 TiB a rank, or an offset "
				      "lies beyond any memory");
		}
		next = offset + counts[r];
		*row = (struct row){.offset = offset * element, .bytes = counts[r] * element};
		side->row_bytes = MAX(side->row_bytes, row->bytes);
		low = MIN(low, row->offset);
		high = MAX(high, row->offset + row->bytes);
	}
	if (high > 0) {
		side->span = (struct extent){low, high - low};
	}
	return 0;
}

static int
compare_runs(const void *left, const void *right)
{
	const struct run *a = left, *b = right;

	return (a->start > b->start) - (a->start < b->start);
}

static size_t
list_runs(const struct side *side, bool is_output, struct run *runs)
{
	size_t count = 0;

	for (uint32_t r = 0; r < side->rows; r++) {
		uintptr_t start = (uintptr_t)side->memory + side->uneven[r].offset;

		if (side->uneven[r].bytes > 0) {
			runs[count++] =
				(struct run){start, start + side->uneven[r].bytes, is_output};
		}
	}
	return count;
}

/* Input runs may overlap each other. An output run may overlap nothing. */
static int
check_uneven_overlap(const struct sml_request *request)
{
	struct run *runs = calloc((size_t)request->in.rows + request->out.rows + 1, sizeof(*runs));
	uintptr_t any_end = 0, output_end = 0;
	bool overlaps = false;
	size_t count;

	if (runs == NULL) {
		return fail_no_memory();
	}
	count = list_runs(&request->in, false, runs);
	count += list_runs(&request->out, true, runs + count);
	qsort(runs, count, sizeof(*runs), compare_runs);
	for (size_t i = 0; i < count; i++) {
		overlaps |= runs[i].start < (runs[i].is_output ? any_end : output_end);
		any_end = MAX(any_end, runs[i].end);
		output_end = runs[i].is_output ? runs[i].end : output_end;
	}
	free(runs);
	return overlaps ? refuse(&request->call, "a run of the output overlaps another run") : 0;
}

static int
read_uneven_sides(struct sml_request *request, const struct sml_call *given)
{
	const struct call *call = &request->call;
	uint32_t rank = request->group->options.join.rank;

	request->in.uneven = request->uneven_rows;
	request->out.uneven = request->uneven_rows + request->in.rows;
	if (read_uneven_rows(&request->in, call, given->in_counts, given->in_offsets) != 0 ||
	    read_uneven_rows(&request->out, call, given->out_counts, given->out_offsets) != 0) {
		return -EINVAL;
	}
	if (request->in.uneven[rank].bytes != request->out.uneven[rank].bytes) {
		return refuse(call, "in_counts and out_counts differ at this rank's own entry");
	}
	return 0;
}

static int
check_even_overlap(struct sml_request *request)
{
	struct side *small = request->in.rows < request->out.rows ? &request->in : &request->out;
	struct side *large = small == &request->in ? &request->out : &request->in;
	uintptr_t small_start = (uintptr_t)small->memory, large_start = (uintptr_t)large->memory;
	uint64_t own_run = small->rows < large->rows
				   ? request->group->options.join.rank * large->row_bytes
				   : 0;

	if (small->span.bytes == 0 || small_start >= large_start + large->span.bytes ||
	    large_start >= small_start + small->span.bytes) {
		return 0;
	}
	if (small_start != large_start && small_start != large_start + own_run) {
		return refuse(&request->call, "in and out overlap, but the call is not in place");
	}
	/* The daemon would overwrite input that it has yet to send. */
	request->in.staged = request->call.collective == COLLECTIVE_ALLTOALL ||
			     small_start != large_start + own_run;
	return 0;
}

static int
hold_buffer(struct sml_request *request, struct side *side)
{
	struct heap *heap = request->heap;

	if (side->span.bytes == 0 || !heap_contains(heap, side->memory + side->span.offset)) {
		return 0;
	}
	side->block = heap_hold(heap, side->memory + side->span.offset, side->span.bytes);
	if (side->block == NULL) {
		return refuse(
			&request->call,
			side == &request->in
				? "in runs past the end of its sml_alloc() buffer, or was freed"
				: "out runs past the end of its sml_alloc() buffer, or was freed");
	}
	return 0;
}

static int
read_sides(struct sml_request *request, const struct sml_call *given)
{
	const struct ipc_join *join = &request->group->options.join;
	const struct call *call = &request->call;
	bool uneven = call->collective == COLLECTIVE_ALLTOALLV;
	int rc;

	read_even_side(&request->in, call, given->in, call_in_rows(call, join->rank, join->size));
	read_even_side(&request->out, call, given->out,
		       call_out_rows(call, join->rank, join->size));
	if (uneven && read_uneven_sides(request, given) != 0) {
		return -EINVAL;
	}
	if (request->in.span.bytes > 0 && given->in == NULL) {
		return refuse(call, "in is NULL");
	}
	if (request->out.span.bytes > 0 && given->out == NULL) {
		return refuse(call, "out is NULL");
	}
	rc = uneven ? check_uneven_overlap(request) : check_even_overlap(request);
	if (rc == 0) {
		rc = hold_buffer(request, &request->in);
	}
	return rc != 0 ? rc : hold_buffer(request, &request->out);
}

int
arguments_read(struct sml_group *group, const struct sml_call *given, struct sml_request **request)
{
	size_t uneven_rows = given->collective == SML_ALLTOALLV ? 2 * group->options.join.size : 0;
	struct sml_request *made = calloc(1, sizeof(*made) + uneven_rows * sizeof(struct row));
	int rc;

	if (made == NULL) {
		return fail_no_memory();
	}
	made->group = group;
	made->heap = &group->client->heap;
	made->tag = given->collective >= SML_SEND ? given->tag : 0;
	made->received = given->collective == SML_RECV ? given->received : NULL;
	made->source = given->collective == SML_RECV ? given->source : NULL;
	made->sender = given->root;
	rc = read_call(group, given, &made->call);
	if (rc == 0 && made->call.wire == WIRE_INT8 && !(group->features & IPC_FEATURE_INT8)) {
		rc = fail(-ENOTSUP,
			  "Cannot use the int8 wire: a daemon in this group is too old for it. "
			  "Upgrade them all, or choose another wire.");
	}
	if (rc == 0 && call_has_any_source(&made->call) &&
	    !(group->features & IPC_FEATURE_ANY_SOURCE)) {
		rc = fail(-ENOTSUP,
			  "Cannot receive from any source: a daemon or a rank's library in this "
			  "group is too old for it. Upgrade them all, or name the source.");
	}
	if (rc == 0) {
		rc = read_sides(made, given);
	}
	if (rc != 0) {
		request_free(made);
		return rc;
	}
	made->message_bytes = made->out.row_bytes;
	*request = made;
	return 0;
}
