/* SPDX-License-Identifier: Apache-2.0 */
#include "proto/engine/block.h"

#include "proto/engine/block_data.h"
#include "proto/engine/hop.h"

#define SHORT_BLOCK_BYTES 2048

/* A record of another call is left where it is; lane 0 is about to report the disagreement. */
static const struct wire_record *
peek(struct lane *lane, const struct block *block, uint32_t node, enum stream_id stream)
{
	const struct wire_record *record = records_peek(lane, node, stream);

	return record_matches(record, &block->record) ? record : NULL;
}

/* NULL if the block must be copied. */
static struct zero_copy_block *
add_zero_copy(struct lane *lane, const struct block *block, enum role role)
{
	if (!block->zero_copy || block_is_narrowed(block) || block->record.flags & RECORD_ZERO) {
		return NULL;
	}
	return zero_copy_add(&lane->zero_copy[role], block->record.op, lane->cursors[role].column);
}

/*
 * Its start is tested for zeros. A short block is fetched whole, since the transport's copy would
 * wait for each line in turn.
 */
static void
prefetch_next_input(const struct lane *lane, const struct block *block)
{
	uint32_t span = block->op->block_span;
	size_t others = block->following > 0 ? 0 : (lane->layout->lanes - 1) * block->op->run;

	prefetch_bytes(lane->inputs[0] + (others + 1) * span, span <= SHORT_BLOCK_BYTES ? span : 1);
}

static bool
send_zero_copy(struct lane *lane, const struct block *block)
{
	struct zero_copy_block *entry =
		block->inputs == 1 ? add_zero_copy(lane, block, ROLE_SEND) : NULL;

	if (entry != NULL) {
		prefetch_next_input(lane, block);
		link_send_zero_copy(&lane->links[block->route->owner], STREAM_UP, &block->record,
				    lane->inputs[0], entry);
	}
	return entry != NULL;
}

static bool
send_to_aggregator(struct lane *lane, const struct block *block)
{
	if (!hop_make_room(lane, block->route->owner, STREAM_UP, &block->record)) {
		return false;
	}
	hop_emit(lane, block->route->owner, STREAM_UP,
		 &(struct outgoing){&block->record,
				    .payload = block_contribution(lane, block, lane->scratch)});
	return true;
}

static bool
send_block(struct lane *lane, struct block *block)
{
	uint8_t *payload;

	block->record.flags = block_inputs_are_zero(lane, block) ? RECORD_ZERO : 0;
	if (group_is_aggregator(lane->layout, block->route->owner)) {
		return send_to_aggregator(lane, block);
	}
	if (!records_make_room(lane, block->route->owner, STREAM_UP, &block->record)) {
		return false;
	}
	if (records_reshape(lane, block->route->owner, &block->record)) {
		records_put(lane, block->route->owner, STREAM_UP,
			    &(struct outgoing){
				    &block->record,
				    .payload = block_contribution(lane, block, lane->scratch)});
		return true;
	}
	payload = send_zero_copy(lane, block)
			  ? NULL
			  : records_append(lane, block->route->owner, STREAM_UP, &block->record);
	if (payload != NULL) {
		copy_unless_there(payload, block_contribution(lane, block, payload),
				  block->record.bytes);
	}
	return true;
}

static bool
receive_block(struct lane *lane, const struct block *block)
{
	const struct wire_record *record =
		hop_peek(lane, block->route->owner, STREAM_DOWN, &block->record);

	if (record == NULL) {
		return false;
	}
	block_deliver(lane, block, record_values(record));
	hop_pop(lane, block->route->owner, STREAM_DOWN);
	return true;
}

/* Fills lane->partials for the other hosts, and finds out whether every contribution is zero. */
static bool
gather_contributions(struct lane *lane, struct block *block)
{
	bool zero = true;

	for (uint32_t host = block->first_host; host < block->end_host; host++) {
		const struct wire_record *record;

		if (host == lane->layout->self) {
			continue;
		}
		record = peek(lane, block, host, STREAM_UP);
		if (record == NULL) {
			return false;
		}
		lane->partials[host] = record_values(record);
		zero &= record->flags & RECORD_ZERO;
	}
	block->record.flags = zero && block_inputs_are_zero(lane, block) ? RECORD_ZERO : 0;
	return true;
}

/* Returns the result, which is computed into space if it needs computing. */
static const void *
combine(struct lane *lane, const struct block *block, void *space)
{
	const struct group_layout *layout = lane->layout;

	if (block->record.flags & RECORD_ZERO) {
		return g_zero_block; /* every reduction of +0 with +0 gives +0 */
	}
	if (layout->hosts == 1 && block->inputs > 1 && block->format.reduction != REDUCTION_AVG &&
	    !block_is_narrowed(block)) {
		return block_contribution(lane, block, space); /* the only partial is the result */
	}
	if (block->inputs > 0) {
		lane->partials[layout->self] = block_contribution(lane, block, lane->scratch);
	}
	if (!block_reduces(block)) {
		return lane->partials[block->first_host];
	}
	reduce_hosts(&block->format, lane->partials, layout->ranks_of_host, layout->hosts, space,
		     block_count(block));
	return space;
}

/* Once every link has room. Returns the result, or NULL if sending did not need it computed. */
static const void *
forward(struct lane *lane, const struct block *block)
{
	struct outgoing result = {.record = &block->record};

	for (uint32_t host = 0; host < lane->layout->hosts; host++) {
		bool forwards = route_forwards_to(lane->layout, block->route, host);
		bool reshapes = forwards && records_reshape(lane, host, &block->record);
		uint8_t *payload = forwards && !reshapes
					   ? records_append(lane, host, STREAM_DOWN, &block->record)
					   : NULL;

		if (result.payload == NULL && (reshapes || payload != NULL)) {
			result.payload = combine(lane, block, reshapes ? lane->scratch : payload);
		}
		if (reshapes) {
			records_put(lane, host, STREAM_DOWN, &result);
		} else if (payload != NULL) {
			copy_unless_there(payload, result.payload, block->record.bytes);
		}
	}
	return result.payload;
}

/* In place of forward(): computes the result into the output, and sends it from there. */
static const void *
forward_zero_copy(struct lane *lane, const struct block *block, struct zero_copy_block *entry)
{
	copy_unless_there(lane->outputs[0], combine(lane, block, lane->outputs[0]),
			  block->record.bytes);
	for (uint32_t host = 0; host < lane->layout->hosts; host++) {
		if (route_forwards_to(lane->layout, block->route, host)) {
			link_send_zero_copy(&lane->links[host], STREAM_DOWN, &block->record,
					    lane->outputs[0], entry);
		}
	}
	return lane->outputs[0];
}

static bool
reduce_block(struct lane *lane, struct block *block)
{
	const struct group_layout *layout = lane->layout;
	/* Then the result stays in the rank's window for another round trip. */
	bool lends_output = block->outputs > 0 && block->route->target == EVERY_RANK;
	struct zero_copy_block *entry;
	const void *result;

	block->first_host = block_reduces(block) ? 0 : layout->host_of_rank[block->route->source];
	block->end_host = block_reduces(block) ? layout->hosts : block->first_host + 1;
	if (!gather_contributions(lane, block)) {
		return false;
	}
	for (uint32_t host = 0; host < layout->hosts; host++) {
		if (!route_forwards_to(layout, block->route, host)) {
			continue;
		}
		if (!records_make_room(lane, host, STREAM_DOWN, &block->record)) {
			return false;
		}
		lends_output = lends_output && link_is_short(&lane->links[host]) &&
			       !records_reshape(lane, host, &block->record);
	}
	entry = lends_output ? add_zero_copy(lane, block, ROLE_REDUCE) : NULL;
	result = entry != NULL ? forward_zero_copy(lane, block, entry) : forward(lane, block);
	if (result == NULL) {
		bool direct =
			block->outputs > 0 && !block_is_narrowed(block) && !block->op->bypass_cache;

		result = combine(lane, block, direct ? lane->outputs[0] : lane->scratch);
	}
	block_deliver(lane, block, result);
	for (uint32_t host = block->first_host; host < block->end_host; host++) {
		if (host != layout->self) {
			records_pop(lane, host, STREAM_UP);
		}
	}
	return true;
}

static bool
move_block(struct lane *lane, struct block *block, enum role role)
{
	if (role == ROLE_SEND) {
		return send_block(lane, block);
	}
	return role == ROLE_REDUCE ? reduce_block(lane, block) : receive_block(lane, block);
}

uint32_t
block_step(struct lane *lane, struct op *op, enum role role, const struct route *route,
	   uint32_t most)
{
	const struct cursor *cursor = &lane->cursors[role];
	struct block block = {.op = op, .route = route, .following = most - 1};
	enum block_state state = block_open(lane, &block, cursor->column + cursor->moved,
					    role != ROLE_RECEIVE, role != ROLE_SEND);
	uint32_t moved = 0;

	if (state != BLOCK_READY) {
		return state == BLOCK_ABSENT ? most : 0;
	}
	for (bool more = true; more && move_block(lane, &block, role); moved++) {
		more = block_next(lane, &block);
	}
	return moved;
}

bool
block_aggregate(struct lane *lane)
{
	const struct wire_record *first = records_peek(lane, 0, STREAM_UP);
	struct route route = {
		.source = EVERY_RANK, .owner = lane->layout->self, .target = EVERY_RANK};
	struct block block = {.route = &route};

	if (first == NULL) {
		return false;
	}
	block.record = *first;
	return record_read_format(first, &block.format) && reduce_block(lane, &block);
}
