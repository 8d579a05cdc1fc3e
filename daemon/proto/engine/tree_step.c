/* SPDX-License-Identifier: Apache-2.0 */
#include "proto/engine/tree_step.h"

#include "proto/engine/agreement.h"
#include "proto/engine/block_data.h"
#include "proto/engine/hop.h"

#define MAX_AWAITED_BYTES (4 * MIB) /* of headers */

static bool
is_own_input(const struct lane *lane, uint32_t node)
{
	return lane->hop.from_hosts && node == lane->layout->self;
}

static bool
make_room(struct lane *lane, const struct wire_record *record)
{
	for (uint32_t i = 0; i < lane->hop.target_count; i++) {
		if (!hop_make_room(lane, lane->hop.targets[i], lane->hop.out, record)) {
			return false;
		}
	}
	return true;
}

static void
pass_on(struct lane *lane, const struct wire_record *record, const void *payload)
{
	struct outgoing outgoing = {record, .payload = payload};
	const struct hop *hop = &lane->hop;

	for (uint32_t i = 0; i < hop->target_count; i++) {
		hop_emit(lane, hop->targets[i], hop->out, &outgoing);
	}
	for (uint32_t i = 0; i < hop->source_count; i++) {
		if (!is_own_input(lane, hop->sources[i])) {
			hop_pop(lane, hop->sources[i], hop->in);
		}
	}
}

static bool
step_call(struct lane *lane, struct op *op, uint32_t column, enum role role)
{
	struct wire_record expected = {op->number, column, .bytes = sizeof(op->call)};
	bool complete = true;

	/* Looks past a missing host, so that a late rank does not hide a wrong one. */
	for (uint32_t i = 0; i < lane->hop.source_count; i++) {
		uint32_t node = lane->hop.sources[i];

		if (!is_own_input(lane, node)) {
			const struct wire_record *record =
				hop_peek(lane, node, lane->hop.in, &expected);

			complete &= record != NULL &&
				    agreement_check(lane, op, node, record_values(record));
		}
	}
	if (!complete || !make_room(lane, &expected)) {
		return false;
	}
	pass_on(lane, &expected, &op->call);
	if (role == ROLE_RELAY) {
		op->agreed_ns = lane->set.now_ns;
	}
	return true;
}

/*
 * Fills lane->partials in the order of the sources, and marks the block if all are zero. With
 * `lists`, each source has a record of its whole branch's contributions, and they go by host.
 */
static bool
gather(struct lane *lane, struct block *block, bool lists)
{
	const struct tree *tree = &lane->layout->tree;
	const struct hop *hop = &lane->hop;
	uint8_t flags = RECORD_ZERO;

	for (uint32_t i = 0; i < hop->source_count; i++) {
		struct wire_record expected = block->record;
		const struct wire_record *record;

		if (is_own_input(lane, hop->sources[i])) {
			continue;
		}
		expected.bytes *= lists ? tree_width(tree, i) : 1;
		record = hop_peek(lane, hop->sources[i], hop->in, &expected);
		if (record == NULL) {
			return false;
		}
		flags &= record->flags;
		for (uint32_t place = 0; place < (lists ? tree_width(tree, i) : 1); place++) {
			lane->partials[lists ? tree_host_at(tree, i, place) : i] =
				(const uint8_t *)record_values(record) +
				(size_t)place * block->record.bytes;
		}
	}
	block->record.flags = flags != 0 && block_inputs_are_zero(lane, block) ? RECORD_ZERO : 0;
	return true;
}

static void
add_own_input(struct lane *lane, const struct block *block, void *space)
{
	for (uint32_t i = 0; block->inputs > 0 && i < lane->hop.source_count; i++) {
		if (is_own_input(lane, lane->hop.sources[i])) {
			lane->partials[i] = block_contribution(lane, block, space);
		}
	}
}

static const void *
concatenate(struct lane *lane, const struct block *block)
{
	size_t bytes = block->record.bytes;

	add_own_input(lane, block,
		      lane->scratch + lane->layout->tree.place_of[lane->layout->self] * bytes);
	for (uint32_t i = 0; i < lane->hop.source_count; i++) {
		copy_unless_there(lane->scratch + i * bytes, lane->partials[i], bytes);
	}
	return lane->scratch;
}

static const void *
sum_rack(struct lane *lane, const struct block *block)
{
	const struct tree *tree = &lane->layout->tree;
	uint32_t rack = lane->layout->node[lane->layout->self].team;

	reduce_rack(&block->format, lane->partials, &tree->host_ranks[tree->start[rack]],
		    tree_width(tree, rack), lane->scratch, block_count(block));
	return lane->scratch;
}

/* What the step passes on, once everything has been gathered. */
static const void *
compute(struct lane *lane, const struct block *block, enum role role)
{
	const struct group_layout *layout = lane->layout;
	bool by_rack = layout->sums_in_racks;

	if (block->record.flags & RECORD_ZERO) {
		return g_zero_block;
	}
	if (role == ROLE_COMBINE && block->op->pattern == PATTERN_TREE_LISTS) {
		return concatenate(lane, block);
	}
	add_own_input(lane, block, lane->scratch);
	if (!block_reduces(block) || (role != ROLE_REDUCE && !lane->hop.from_hosts)) {
		return lane->partials[0];
	}
	if (role == ROLE_COMBINE) {
		return sum_rack(lane, block);
	}
	reduce_hosts(&block->format, lane->partials,
		     by_rack ? layout->tree.branch_ranks : layout->ranks_of_host,
		     by_rack ? layout->tree.branches : layout->hosts, lane->scratch,
		     block_count(block));
	return lane->scratch;
}

bool
tree_step(struct lane *lane, struct op *op, uint32_t column, enum role role,
	  const struct route *route)
{
	bool lists = op->pattern == PATTERN_TREE_LISTS;
	struct block block = {.op = op, .route = route};
	struct wire_record record;
	enum block_state state;
	const void *payload;

	if (column < COLUMN_DATA) {
		return step_call(lane, op, column, role);
	}
	state = block_open(lane, &block, column, lane->hop.from_hosts, role == ROLE_RELAY);
	if (state != BLOCK_READY || !gather(lane, &block, lists && role == ROLE_REDUCE)) {
		return state == BLOCK_ABSENT;
	}
	record = block.record;
	record.bytes *= lists && role == ROLE_COMBINE ? lane->hop.source_count : 1;
	if (!make_room(lane, &record)) {
		return false;
	}
	payload = compute(lane, &block, role);
	block_deliver(lane, &block, payload);
	pass_on(lane, &record, payload);
	return true;
}

/* ---- On a rack's aggregator ---- */

/* The rack's hosts but for one, which may be NO_NODE. Returns how many. */
static uint32_t
list_team(const struct group_layout *layout, uint32_t but, uint16_t *hosts)
{
	uint32_t count = 0;

	for (uint32_t place = 0; place < group_team_hosts(layout); place++) {
		if (group_team_host(layout, place) != but) {
			hosts[count++] = (uint16_t)group_team_host(layout, place);
		}
	}
	return count;
}

/* Gives the rack's sum to the block's owner, and notes that a result will come from there. */
static bool
aggregate_up(struct lane *lane)
{
	const struct group_layout *layout = lane->layout;
	const struct wire_record *first = records_peek(lane, group_team_host(layout, 0), STREAM_UP);
	struct backlog *awaited = &lane->own_queue[STREAM_DOWN];
	struct hop *hop = &lane->hop;
	struct block block = {0};

	if (first == NULL || !record_read_format(first, &block.format) ||
	    awaited->bytes > MAX_AWAITED_BYTES) {
		return false;
	}
	block.record = *first;
	hop->source_count = list_team(layout, NO_NODE, hop->sources);
	hop->target_count = 1;
	hop->targets[0] =
		(uint16_t)group_team_host(layout, lane_turn(lane, first->op, first->column, 1));
	hop->in = hop->out = STREAM_UP;
	if (!gather(lane, &block, false) || !make_room(lane, &block.record)) {
		return false;
	}
	pass_on(lane, &block.record,
		block.record.flags & RECORD_ZERO ? NULL : sum_rack(lane, &block));
	block.record.flags = RECORD_ZERO;
	backlog_push(awaited, &block.record, NULL)->node = hop->targets[0];
	return true;
}

static bool
aggregate_down(struct lane *lane)
{
	const struct kept_record *awaited = backlog_head(&lane->own_queue[STREAM_DOWN]);
	struct hop *hop = &lane->hop;
	struct block block = {0};

	if (awaited == NULL) {
		return false;
	}
	block.record = awaited->record;
	hop->source_count = 1;
	hop->sources[0] = (uint16_t)awaited->node;
	hop->target_count = list_team(lane->layout, awaited->node, hop->targets);
	hop->in = hop->out = STREAM_DOWN;
	if (!gather(lane, &block, false) || !make_room(lane, &block.record)) {
		return false;
	}
	pass_on(lane, &block.record, lane->partials[0]);
	backlog_pop(&lane->own_queue[STREAM_DOWN]);
	return true;
}

bool
tree_aggregate(struct lane *lane)
{
	bool worked = aggregate_up(lane);

	return aggregate_down(lane) || worked;
}
