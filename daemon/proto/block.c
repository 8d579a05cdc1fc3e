/* SPDX-License-Identifier: Apache-2.0 */
/* Moves one block in one role. A step changes nothing until all that it needs is there. */
#include "proto/lane_state.h"

#include "core/util.h"

#include <string.h>

#define FORMAT_REDUCTION_SHIFT 3
#define FORMAT_BF16_SHIFT 6
#define FORMAT_FIELD_MASK 7
/* The end of a row is copied, so that finishing never waits for an acknowledgement. */
#define COPIED_TAIL_BLOCKS 24

struct block {
	const struct route *route;
	struct wire_record record; /* as sent and as expected, but for its flags */
	struct reduce_format format;
	uint32_t inputs; /* entries of lane->inputs, and likewise outputs */
	uint32_t outputs;
	bool bypass_cache;
	bool in_place;
	bool may_lend;
};

static const uint8_t g_zeros[GROUP_MAX_BLOCK_BYTES];

static bool
reduces(const struct block *block)
{
	return block->route->source == EVERY_RANK;
}

static size_t
element_count(const struct block *block)
{
	return block->record.bytes / reduce_wire_bytes(&block->format);
}

static size_t
buffer_bytes(const struct block *block)
{
	return (size_t)block->record.bytes << block->format.bf16_wire;
}

/* A record of another call is left where it is; lane 0 is about to report the disagreement. */
static const struct wire_record *
peek(struct lane *lane, const struct block *block, uint32_t node, enum stream_id stream)
{
	const struct wire_record *record = link_peek(&lane->links[node], stream);

	if (record == NULL ||
	    memcmp(record, &block->record, offsetof(struct wire_record, flags)) != 0) {
		return NULL;
	}
	return record;
}

static const void *
payload_or_zeros(const struct wire_record *record)
{
	return record->flags & RECORD_ZERO ? g_zeros : record_payload(record);
}

static bool
inputs_are_zero(const struct lane *lane, const struct block *block)
{
	for (uint32_t i = 0; i < block->inputs; i++) {
		if (!reduce_is_zero(lane->inputs[i], buffer_bytes(block))) {
			return false;
		}
	}
	return true;
}

static bool
is_own_contribution(const struct block *block)
{
	return block->inputs == 1 && !block->format.bf16_wire;
}

/* This host's contribution: a rank's own bytes where they will do, else combined into space. */
static const void *
contribution(const struct lane *lane, const struct block *block, void *space)
{
	if (is_own_contribution(block)) {
		return lane->inputs[0];
	}
	reduce_ranks(&block->format, (const void *const *)lane->inputs, block->inputs, space,
		     element_count(block));
	return space;
}

static void
copy_unless_there(void *out, const void *data, size_t bytes)
{
	if (out != data) {
		memmove(out, data, bytes);
	}
}

static void
deliver(struct lane *lane, const struct block *block, const void *result)
{
	/* A result is left out only if every input was zero, these ranks' too. */
	if (result == g_zeros && block->in_place) {
		return;
	}
	for (uint32_t i = 0; i < block->outputs; i++) {
		if (block->format.bf16_wire) {
			reduce_widen(result, lane->outputs[i], element_count(block));
		} else if (block->bypass_cache && lane->outputs[i] != result) {
			reduce_stream_copy(lane->outputs[i], result, block->record.bytes);
		} else {
			copy_unless_there(lane->outputs[i], result, block->record.bytes);
		}
	}
}

static bool
reserve(struct lane *lane, const struct block *block, uint32_t node, enum stream_id stream)
{
	return link_reserve(&lane->links[node], stream,
			    block->record.flags & RECORD_ZERO ? 0 : block->record.bytes);
}

/* Returns where the payload goes, or NULL if it is left out. */
static uint8_t *
append(struct lane *lane, const struct block *block, uint32_t node, enum stream_id stream)
{
	uint8_t *payload = link_append(&lane->links[node], stream, &block->record);

	if (block->record.flags & RECORD_ZERO) {
		counter_add(&lane->setup.stats->zero_blocks, 1);
		return NULL;
	}
	return payload;
}

static bool
lend(struct lane *lane, const struct block *block)
{
	struct loan *loan = NULL;

	if (block->may_lend && is_own_contribution(block) && !(block->record.flags & RECORD_ZERO)) {
		loan = loans_add(&lane->loans, block->record.op, block->record.column);
	}
	if (loan != NULL) {
		/* The driver's or the kernel's copy, which comes later, has few loads in flight. */
		for (uint32_t at = 0; at < block->record.bytes; at += IPC_CACHE_LINE) {
			__builtin_prefetch(lane->inputs[0] + at);
		}
		link_lend(&lane->links[block->route->owner], STREAM_UP, &block->record,
			  lane->inputs[0], loan);
	}
	return loan != NULL;
}

static bool
feed(struct lane *lane, struct block *block)
{
	uint8_t *payload;

	block->record.flags = inputs_are_zero(lane, block) ? RECORD_ZERO : 0;
	if (!reserve(lane, block, block->route->owner, STREAM_UP)) {
		return false;
	}
	payload = lend(lane, block) ? NULL : append(lane, block, block->route->owner, STREAM_UP);
	if (payload != NULL) {
		copy_unless_there(payload, contribution(lane, block, payload), block->record.bytes);
	}
	return true;
}

static bool
collect(struct lane *lane, const struct block *block)
{
	const struct wire_record *record = peek(lane, block, block->route->owner, STREAM_DOWN);

	if (record == NULL) {
		return false;
	}
	deliver(lane, block, payload_or_zeros(record));
	link_pop(&lane->links[block->route->owner], STREAM_DOWN);
	return true;
}

/* The hosts from first up to end. */
struct contributors {
	uint32_t first;
	uint32_t end;
};

static struct contributors
contributors_of(const struct lane *lane, const struct block *block)
{
	uint32_t host;

	if (reduces(block)) {
		return (struct contributors){0, lane->layout->hosts};
	}
	host = lane->layout->host_of_rank[block->route->source];
	return (struct contributors){host, host + 1};
}

/* Fills lane->partials for the other hosts, and finds out whether every contribution is zero. */
static bool
gather_contributions(struct lane *lane, struct block *block, struct contributors hosts)
{
	bool zero = true;

	for (uint32_t host = hosts.first; host < hosts.end; host++) {
		const struct wire_record *record;

		if (host == lane->layout->self) {
			continue;
		}
		record = peek(lane, block, host, STREAM_UP);
		if (record == NULL) {
			return false;
		}
		lane->partials[host] = payload_or_zeros(record);
		zero &= record->flags & RECORD_ZERO;
	}
	block->record.flags = zero && inputs_are_zero(lane, block) ? RECORD_ZERO : 0;
	return true;
}

/* Returns the result, which is computed into space if it needs computing. */
static const void *
combine(struct lane *lane, const struct block *block, struct contributors hosts, void *space)
{
	const struct group_layout *layout = lane->layout;

	if (block->record.flags & RECORD_ZERO) {
		return g_zeros; /* every operation makes +0 of +0 */
	}
	if (layout->hosts == 1 && block->inputs > 1 && block->format.reduction != REDUCTION_AVG &&
	    !block->format.bf16_wire) {
		return contribution(lane, block, space); /* the only partial is the result */
	}
	if (block->inputs > 0) {
		lane->partials[layout->self] = contribution(lane, block, lane->scratch);
	}
	if (!reduces(block)) {
		return lane->partials[hosts.first];
	}
	reduce_hosts(&block->format, lane->partials, layout->ranks_of_host, layout->hosts, space,
		     element_count(block));
	return space;
}

static bool
serve(struct lane *lane, struct block *block)
{
	const struct group_layout *layout = lane->layout;
	struct contributors hosts = contributors_of(lane, block);
	const void *result = NULL;

	if (!gather_contributions(lane, block, hosts)) {
		return false;
	}
	for (uint32_t host = 0; host < layout->hosts; host++) {
		if (route_forwards_to(layout, block->route, host) &&
		    !reserve(lane, block, host, STREAM_DOWN)) {
			return false;
		}
	}
	for (uint32_t host = 0; host < layout->hosts; host++) {
		uint8_t *payload = route_forwards_to(layout, block->route, host)
					   ? append(lane, block, host, STREAM_DOWN)
					   : NULL;

		if (payload != NULL) {
			result = result != NULL ? result : combine(lane, block, hosts, payload);
			copy_unless_there(payload, result, block->record.bytes);
		}
	}
	if (result == NULL) {
		bool direct =
			block->outputs > 0 && !block->format.bf16_wire && !block->bypass_cache;

		result = combine(lane, block, hosts, direct ? lane->outputs[0] : lane->scratch);
	}
	deliver(lane, block, result);
	for (uint32_t host = hosts.first; host < hosts.end; host++) {
		if (host != layout->self) {
			link_pop(&lane->links[host], STREAM_UP);
		}
	}
	return true;
}

/* Where in the buffers a block lies. */
struct place {
	const struct op *op;
	uint64_t start;
	uint32_t bytes;
};

/*
 * Stores the addresses of the block in those local ranks that `ranks` selects, and returns how
 * many; -1 if a rank is not ready or is at fault.
 */
static int
locate(struct lane *lane, const struct place *place, enum side side, uint32_t ranks, uint32_t row)
{
	uint8_t **addresses = side == SIDE_IN ? lane->inputs : lane->outputs;
	struct member *first = ranks >= OWNERS_RANKS ? lane->members : lane_member(lane, ranks);
	uint32_t count = ranks >= OWNERS_RANKS ? lane->member_count : first != NULL;

	for (uint32_t i = 0; i < count; i++) {
		struct posting *posting = op_posting(lane, place->op, &first[i]);

		if (!posting_ready(posting, place->start + place->bytes,
				   group_mark_bytes(lane->layout))) {
			return -1;
		}
		addresses[i] =
			member_bytes(&first[i], posting, side, row, place->start, place->bytes);
		if (addresses[i] == NULL) {
			lane_fail_offence(lane, &first[i]);
			return -1;
		}
	}
	return (int)count;
}

/* NO_ROW if two local ranks disagree on it, which lane 0 reports. */
#define NO_ROW UINT64_MAX

static uint64_t
row_bytes(struct lane *lane, const struct op *op, const struct route *route)
{
	struct member *source, *target;
	uint64_t in = 0, out = 0;

	if (op->call.collective != COLLECTIVE_ALLTOALLV) {
		return call_row_bytes(&op->call);
	}
	source = lane_member(lane, route->source);
	target = lane_member(lane, route->target);
	if (source != NULL) {
		in = member_row_bytes(source, op_posting(lane, op, source), SIDE_IN, route->in_row);
	}
	if (target != NULL) {
		out = member_row_bytes(target, op_posting(lane, op, target), SIDE_OUT,
				       route->out_row);
	}
	return source != NULL && target != NULL && in != out ? NO_ROW : MAX(in, out);
}

bool
block_step(struct lane *lane, struct op *op, uint32_t column, enum role role,
	   const struct route *route)
{
	const struct call *call = &op->call;
	uint64_t row = row_bytes(lane, op, route);
	struct place place = {op, (uint64_t)(column - COLUMN_DATA) * op->block_span, 0};
	struct block block = {
		.route = route,
		.record = {.op = op->number, .column = column, .signature = op->signature},
		.format = {call->dtype, call->reduction, call->bf16_wire},
		.bypass_cache = op->bypass_cache,
		.in_place = op->in_place,
	};
	int inputs = 0, outputs = 0;

	if (row == NO_ROW || place.start >= row) {
		return row != NO_ROW;
	}
	place.bytes = (uint32_t)MIN(row - place.start, op->block_span);
	if (role != ROLE_COLLECT) {
		inputs = locate(lane, &place, SIDE_IN, route->source, route->in_row);
	}
	if (role != ROLE_FEED) {
		outputs = locate(lane, &place, SIDE_OUT, route->target, route->out_row);
	}
	if (inputs < 0 || outputs < 0) {
		return false;
	}
	block.may_lend = lane->setup.lends_input &&
			 row - place.start > (uint64_t)COPIED_TAIL_BLOCKS * lane->layout->lanes *
						     op->block_span;
	block.inputs = (uint32_t)inputs;
	block.outputs = (uint32_t)outputs;
	block.record.bytes = (uint16_t)(place.bytes >> call->bf16_wire);
	block.record.format = (uint8_t)(call->dtype | call->reduction << FORMAT_REDUCTION_SHIFT |
					call->bf16_wire << FORMAT_BF16_SHIFT);
	if (role == ROLE_FEED) {
		return feed(lane, &block);
	}
	return role == ROLE_SERVE ? serve(lane, &block) : collect(lane, &block);
}

bool
block_aggregate(struct lane *lane)
{
	const struct wire_record *first = link_peek(&lane->links[0], STREAM_UP);
	struct route route = {
		.source = EVERY_RANK, .owner = lane->layout->self, .target = EVERY_RANK};
	struct call call = {.collective = COLLECTIVE_ALLREDUCE};
	struct block block = {.route = &route};

	if (first == NULL) {
		return false;
	}
	call.dtype = first->format & FORMAT_FIELD_MASK;
	call.reduction = first->format >> FORMAT_REDUCTION_SHIFT & FORMAT_FIELD_MASK;
	call.bf16_wire = first->format >> FORMAT_BF16_SHIFT;
	block.record = *first;
	block.format = (struct reduce_format){call.dtype, call.reduction, call.bf16_wire};
	return call_check(&call, 1) == NULL &&
	       first->bytes % reduce_wire_bytes(&block.format) == 0 && serve(lane, &block);
}
