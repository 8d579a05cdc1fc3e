/* SPDX-License-Identifier: Apache-2.0 */
#include "proto/engine/collective.h"

#include "proto/engine/agreement.h"
#include "proto/engine/block.h"
#include "proto/engine/fault.h"
#include "proto/engine/takeover.h"
#include "proto/engine/tree_step.h"
#include "util/util.h"

#define STEP_COST 32		      /* of a step that moves a block; a skipped step costs 1 */
#define TRAIN_BYTES (UINT16_MAX - 64) /* what a transport sends as one large frame */
#define MAX_TRAIN_BLOCKS 64
#define MAX_TRAINS_PER_POLL 8
#define CACHE_BYPASS_BYTES (16 * MIB)

static uint32_t
first_column(const struct lane *lane)
{
	return lane->setup.index == 0 ? COLUMN_OPEN : COLUMN_DATA + lane->setup.index;
}

void
collectives_init(struct lane *lane)
{
	lane->finished = lane->admitted = lane->setup.first_op;
	lane->position = ipc_position(lane->finished, 0);
	lane->roles = lane->layout->tree.branches > 1 ? ROLE_COUNT : FLAT_ROLES;
	for (enum role role = 0; role < ROLE_COUNT; role++) {
		lane->cursors[role] = (struct cursor){lane->finished, .column = first_column(lane)};
	}
}

static uint32_t
hash_call(const struct call *call)
{
	uint64_t words[2];

	memcpy(words, call, sizeof(words));
	words[0] *= HASH_MULTIPLIER;
	return (uint32_t)(((words[0] ^ words[0] >> 32 ^ words[1]) * HASH_MULTIPLIER) >> 32);
}

/* Returns the length of the longest, and sets the balance. */
static uint64_t
measure_rows(struct lane *lane, struct op *op)
{
	uint64_t longest = call_row_bytes(&op->call);

	op->balance = 0;
	for (uint32_t i = 0; op->call.collective == COLLECTIVE_ALLTOALLV && i < lane->local_count;
	     i++) {
		struct lane_rank *local = &lane->locals[i];

		for (uint32_t row = 0; row < lane->layout->size; row++) {
			uint64_t in = lane_rank_row_bytes(local, &op->postings[i], SIDE_IN, row);
			uint64_t out = lane_rank_row_bytes(local, &op->postings[i], SIDE_OUT, row);

			longest = MAX(longest, MAX(in, out));
			op->balance += agreement_hash_count(local->rank, row, in) -
				       agreement_hash_count(row, local->rank, out);
		}
		if (local->invalid != NULL) {
			lane_fail_invalid(lane, local);
		}
	}
	return op->call.collective == COLLECTIVE_BARRIER ? 0 : longest;
}

static bool
writes_over_input(const struct posting *posting)
{
	const struct ipc_descriptor *descriptor = &posting->descriptor;

	return descriptor->in.offset == descriptor->out.offset &&
	       descriptor->in.window == descriptor->out.window;
}

/* Copies the next collective from every local rank, and checks that they agree. */
static void
admit(struct lane *lane)
{
	struct op *op = lane_op(lane, lane->admitted);
	const struct call *first = &op->postings[0].descriptor.call;
	uint64_t row_bytes;

	op->in_place = true;
	for (uint32_t i = 0; i < lane->local_count; i++) {
		struct lane_rank *local = &lane->locals[i];
		const struct ipc_op *shared =
			&local->memory.rings->ops[lane->admitted % IPC_RING_OPS];
		const struct call *call = &op->postings[i].descriptor.call;

		if (lane_rank_take(local, lane->layout, shared, &op->postings[i]) &&
		    call_is_transfer(call)) {
			local->invalid = "a send or receive stands among the collectives";
		}
		if (local->invalid != NULL) {
			lane_fail_invalid(lane, local);
			return;
		}
		if (memcmp(call, first, sizeof(*call)) != 0) {
			lane_fail_mismatch(lane, lane->admitted, lane->locals[0].rank, first,
					   local->rank, call);
			return;
		}
		op->in_place &= call->collective == COLLECTIVE_ALLREDUCE &&
				writes_over_input(&op->postings[i]);
	}
	op->call = *first;
	op->pattern = route_data_pattern(lane->layout, first);
	op->number = lane->admitted++;
	op->signature = hash_call(first);
	op->block_span = route_block_span(lane->layout, first);
	op->run = route_run(lane->layout, first, op->pattern);
	op->on_switch = lane->setup.with_switch != NULL && lane_switch(lane)->takes(first);
	row_bytes = op->on_switch ? 0 : measure_rows(lane, op);
	op->end_column = COLUMN_DATA + (uint32_t)howmany(row_bytes, op->block_span);
	/* Large output is written past the cache, unless it is there as input or for staging. */
	op->bypass_cache =
		call_out_rows(first, (uint32_t)first->root, lane->layout->size) * row_bytes >=
			CACHE_BYPASS_BYTES &&
		op->postings[0].descriptor.out.window == 0 && !writes_over_input(&op->postings[0]);
	op->agreed_ns = lane->set.now_ns;
}

/* How many more collectives every local rank has posted. Notes whether any rank is waiting. */
static uint32_t
count_posted(struct lane *lane)
{
	uint32_t common = LANE_OPS - (lane->admitted - lane->finished);
	bool waiting = false;

	for (uint32_t i = 0; i < lane->local_count; i++) {
		struct lane_rank *local = &lane->locals[i];
		uint32_t posted = lane->admitted;

		if (local->memory.rings != NULL) {
			posted = atomic_load_explicit(&local->memory.rings->ops_posted,
						      memory_order_acquire);
		}
		if (posted - lane->admitted > IPC_RING_OPS) {
			local->invalid = "its count of posted operations is impossible";
			lane_fail_invalid(lane, local);
			return 0;
		}
		common = MIN(common, posted - lane->admitted);
		waiting |= posted != lane->finished;
	}
	if (waiting && !lane->waiting) {
		lane->progress_ns = lane->set.now_ns;
	}
	lane->waiting = waiting;
	return common;
}

static bool
has_passed(const struct cursor *cursor, const struct op *op, uint32_t column)
{
	return position_before(position_of(op->number, column), cursor_position(cursor));
}

/* How far a role has come, and needs the ranks' buffers no more for resends. */
static struct cursor
released_by(const struct lane *lane, enum role role)
{
	const struct zero_copy_block *entry =
		role <= ROLE_REDUCE ? zero_copy_oldest(&lane->zero_copy[role]) : NULL;

	return entry != NULL ? (struct cursor){entry->op, .column = entry->column}
			     : lane->cursors[role];
}

/* Of `most` columns from this one on, how many need not wait for another role. */
static uint32_t
columns_allowed(const struct lane *lane, const struct op *op, enum role role, uint32_t column,
		uint32_t most)
{
	struct cursor sent;

	if (column == COLUMN_CONFIRM) {
		return (role != ROLE_SEND && role != ROLE_COMBINE) ||
		       agreement_uses_balances(lane->layout) ||
		       has_passed(&lane->cursors[ROLE_REDUCE], op, COLUMN_SIZES);
	}
	if (role != ROLE_REDUCE || column < COLUMN_DATA || op->pattern != PATTERN_EXCHANGE) {
		return most;
	}
	/* In place, the result overwrites input that the other hosts need too. */
	sent = op->in_place ? released_by(lane, ROLE_SEND) : lane->cursors[ROLE_SEND];
	if (!has_passed(&sent, op, column)) {
		return 0;
	}
	return sent.op == op->number ? MIN(sent.column - column, most) : most;
}

/*
 * A stream must be filled in the order of the steps. Outside the tree, ROLE_SEND and ROLE_REDUCE
 * fill streams that ROLE_COMBINE and ROLE_RELAY fill within it, so there each waits for the other.
 */
static bool
must_wait_for_stream(const struct lane *lane, const struct op *op, const struct step *step,
		     const struct route *route)
{
	static const enum role others[ROLE_COUNT] = {
		[ROLE_SEND] = ROLE_COMBINE,
		[ROLE_COMBINE] = ROLE_SEND,
		[ROLE_REDUCE] = ROLE_RELAY,
		[ROLE_RELAY] = ROLE_REDUCE,
	};
	uint32_t column = MIN(lane->cursors[step->role].column, COLUMN_DATA);
	bool is_flat = step->pattern < PATTERN_TREE;
	bool shares =
		step->role >= FLAT_ROLES ||
		(step->role == ROLE_SEND && (is_flat || step->pattern == PATTERN_TREE_RESULTS)) ||
		(step->role == ROLE_REDUCE && is_flat && route->target != OWNERS_RANKS);

	return shares && position_before(cursor_position(&lane->cursors[others[step->role]]),
					 position_of(op->number, column));
}

/* Returns for how many of `most` columns it has taken the step. */
static inline uint32_t
take_step(struct lane *lane, struct op *op, const struct step *step, const struct route *route,
	  uint32_t most, bool has_tree)
{
	uint32_t column = lane->cursors[step->role].column;

	most = columns_allowed(lane, op, step->role, column, most);
	if (most == 0 || (has_tree && must_wait_for_stream(lane, op, step, route))) {
		return 0;
	}
	if (has_tree && step->pattern >= PATTERN_TREE && lane->hop.source_count > 0) {
		return tree_step(lane, op, column, step->role, route);
	}
	return column < COLUMN_DATA ? agreement_step(lane, op, column, step->role, route)
				    : block_step(lane, op, step->role, route, most);
}

/* The column after the run that this one is in. */
static uint32_t
run_end(const struct op *op, uint32_t column)
{
	return column < COLUMN_DATA || op->run == 1
		       ? column + 1
		       : column + op->run - (column - COLUMN_DATA) % op->run;
}

/* Where the lane goes on, after a run that ends before `end`. */
static uint32_t
next_column(const struct lane *lane, const struct op *op, uint32_t end)
{
	if (end > COLUMN_DATA) {
		return end + (lane->layout->lanes - 1) * op->run;
	}
	return op->call.collective == COLLECTIVE_ALLTOALLV ? end : COLUMN_DATA;
}

/*
 * Takes a role's next step for up to `most` blocks, and returns its cost; 0 if the role must wait.
 * It is compiled twice, so that a group without a tree pays nothing for one.
 */
static inline __attribute__((always_inline)) uint32_t
advance(struct lane *lane, enum role role, uint32_t most, bool has_tree)
{
	struct cursor *cursor = &lane->cursors[role];
	struct op *op = lane_op(lane, cursor->op);
	/* A cursor comes to an operation before its runs are known. */
	uint32_t column = cursor->column =
		lane->setup.index == 0
			? cursor->column
			: MAX(cursor->column, COLUMN_DATA + lane->setup.index * op->run);
	struct step step = {
		.pattern = column == COLUMN_OPEN || column == COLUMN_CONFIRM
				   ? route_call_pattern(lane->layout)
				   : op->pattern,
		.role = role,
		.root = (uint32_t)op->call.root,
		.turn = lane_turn(lane, op->number, column, op->run),
		.index = cursor->step,
	};
	bool in_tree = has_tree && step.pattern >= PATTERN_TREE;
	uint32_t steps = in_tree ? tree_route_steps(lane->layout, step.pattern, role)
				 : route_steps(lane->layout, step.pattern, role);
	uint32_t end = run_end(op, column), cost = 1;
	uint32_t left = MIN(end, op->end_column) - column - cursor->moved, passed = left;
	struct route route;

	if (column >= op->end_column || (steps == 0 && column >= COLUMN_DATA)) {
		*cursor = (struct cursor){cursor->op + 1, .column = first_column(lane)};
		return cost;
	}
	if (steps > 0 && pattern_has_owners(step.pattern)) {
		step.owners = takeover_owners(lane, role, cursor_position(cursor), &passed);
		if (step.owners == NULL) {
			return 0;
		}
	}
	if (steps > 0 && (in_tree ? tree_route_find(lane->layout, &step, &route, &lane->hop)
				  : route_find(lane->layout, &step, &route))) {
		passed = take_step(lane, op, &step, &route, MIN(passed, most), has_tree);
		cost = passed *
		       (column < COLUMN_DATA || op->end_column == COLUMN_DATA + 1 ? 4 : STEP_COST);
	}
	if (passed < left) {
		*(cursor->step + 1 < steps ? &cursor->moved : &cursor->column) += passed;
	} else if (cursor->step + 1 < steps) {
		*cursor = (struct cursor){cursor->op, column, .step = cursor->step + 1};
	} else {
		*cursor = (struct cursor){cursor->op, .column = next_column(lane, op, end)};
	}
	return cost;
}

/*
 * What a role may spend in one poll: enough to fill a train for each peer, and little enough to
 * bound the delay to other groups. An owner's every result goes to all its peers.
 */
static uint32_t
poll_budget(const struct lane *lane, const struct op *op, enum role role)
{
	uint32_t peers = lane->layout->hosts - 1;
	uint32_t train =
		MIN(TRAIN_BYTES / (lane->layout->block_bytes + SML_HEADER_BYTES), MAX_TRAIN_BLOCKS);
	bool fans_out =
		role == ROLE_RELAY || (role == ROLE_REDUCE && pattern_has_owners(op->pattern));

	/* Sums catch up with sends after a stall, so that the input is still in the cache. */
	if (role == ROLE_REDUCE && op->pattern == PATTERN_EXCHANGE) {
		return train * STEP_COST * MAX_TRAINS_PER_POLL / 2;
	}
	return train * STEP_COST * (fans_out ? 1 : CLAMP(peers, 2, MAX_TRAINS_PER_POLL));
}

static bool
run_role(struct lane *lane, enum role role)
{
	const struct cursor *cursor = &lane->cursors[role];
	uint32_t budget = poll_budget(lane, lane_op(lane, cursor->op), role);
	uint32_t moved = 0, skipped = 0; /* apart, so that skipping shortens no train */

	while (MAX(moved, skipped) < budget && cursor->op != lane->admitted && !lane->halted) {
		uint32_t most = howmany(budget - moved, STEP_COST);
		uint32_t cost = lane->roles == FLAT_ROLES ? advance(lane, role, most, false)
							  : advance(lane, role, most, true);

		if (cost == 0) {
			break;
		}
		*(cost > 1 ? &moved : &skipped) += cost;
	}
	return moved + skipped > 0;
}

static uint64_t
shared_position(struct lane *lane, const struct cursor *cursor)
{
	uint64_t start = 0;

	if (cursor->op != lane->admitted && cursor->column > COLUMN_DATA) {
		start = (uint64_t)(cursor->column - COLUMN_DATA) *
			lane_op(lane, cursor->op)->block_span;
	}
	return ipc_position(cursor->op, (uint32_t)(start / group_mark_bytes(lane->layout)));
}

static void
record_finish(struct lane *lane, const struct op *op)
{
	struct lane_stats *stats = lane->setup.stats;
	struct trace_entry *entry = &stats->trace[counter_get(&stats->operations) % TRACE_OPS];
	uint32_t root = (uint32_t)op->call.root, size = lane->layout->size;
	uint32_t rows =
		MAX(call_in_rows(&op->call, root, size), call_out_rows(&op->call, root, size));
	uint64_t now_ns = lane->set.now_ns, last_posted_ns = 0, words[2];

	for (uint32_t i = 0; i < lane->local_count; i++) {
		uint64_t posted_ns = MIN(op->postings[i].descriptor.posted_ns, op->agreed_ns);

		counter_add(&stats->waited_ns[i], op->agreed_ns - posted_ns);
		last_posted_ns = MAX(last_posted_ns, posted_ns);
	}
	memcpy(words, &op->call, sizeof(words));
	counter_set(&entry->call_words[0], words[0]);
	counter_set(&entry->call_words[1], words[1]);
	counter_set(&entry->posted_ns, last_posted_ns);
	counter_set(&entry->agreed_ns, op->agreed_ns);
	counter_set(&entry->finished_ns, now_ns);
	counter_add(&stats->latency[latency_bucket(now_ns - last_posted_ns)], 1);
	counter_add(&stats->moving_ns, now_ns - MAX(op->agreed_ns, lane->last_finish_ns));
	counter_add(&stats->bytes, rows * call_row_bytes(&op->call));
	counter_add(&stats->operations, 1);
	lane->last_finish_ns = now_ns;
}

static void
publish(struct lane *lane)
{
	uint64_t before = lane->position, position = ipc_position(lane->admitted, 0);

	if (lane->switch_thread != NULL) {
		position = lane_switch(lane)->position(lane->switch_thread);
	}
	for (enum role role = 0; role < lane->roles; role++) {
		struct cursor cursor = released_by(lane, role);
		uint64_t candidate = shared_position(lane, &cursor);

		position = ipc_position_reached(candidate, position) ? position : candidate;
	}
	if (position == before) {
		return;
	}
	lane->position = position;
	reduce_stream_fence();
	for (uint32_t i = 0; i < lane->local_count; i++) {
		struct ipc_rings *rings = lane->locals[i].memory.rings;
		uint64_t wanted;

		atomic_store(&IPC_LANE(rings, lane->setup.index)->position, position);
		wanted = atomic_load(&rings->wake_position);
		if (ipc_position_reached(position, wanted) &&
		    !ipc_position_reached(before, wanted)) {
			lane->set.io.wake(lane->set.io.context, rings);
		}
	}
	for (; lane->finished != position >> 32; lane->finished++) {
		if (lane->setup.index == 0) {
			record_finish(lane, lane_op(lane, lane->finished));
		}
	}
}

bool
collectives_poll(struct lane *lane)
{
	uint32_t posted = count_posted(lane);
	bool worked = posted > 0;

	for (; posted > 0 && !lane->halted; posted--) {
		admit(lane);
	}
	if (lane->finished == lane->admitted) {
		return false;
	}
	worked |= zero_copy_retire(&lane->zero_copy[ROLE_SEND]);
	worked |= zero_copy_retire(&lane->zero_copy[ROLE_REDUCE]);
	for (enum role role = 0; role < lane->roles; role++) {
		worked |= run_role(lane, role);
	}
	worked |= lane->switch_thread != NULL && lane_switch(lane)->poll(lane->switch_thread);
	if (worked && !lane->halted) {
		lane->progress_ns = lane->set.now_ns;
		publish(lane);
	}
	return worked;
}
