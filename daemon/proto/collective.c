/* SPDX-License-Identifier: Apache-2.0 */
/* Admits the collectives that the local ranks post, walks their steps, and reports progress. */
#include "proto/lane_state.h"

#include "core/util.h"

#include <string.h>

#define STEP_COST 32 /* of a step that moves a block, against 1 for a step that is passed over */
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
	for (enum role role = 0; role < ROLE_COUNT; role++) {
		lane->cursors[role] = (struct cursor){lane->finished, first_column(lane), 0};
	}
}

static uint32_t
hash_call(const struct call *call)
{
	const uint64_t odd = UINT64_C(0x9e3779b97f4a7c15);
	uint64_t words[2];

	memcpy(words, call, sizeof(words));
	words[0] *= odd;
	return (uint32_t)(((words[0] ^ words[0] >> 32 ^ words[1]) * odd) >> 32);
}

static uint64_t
longest_row(struct lane *lane, const struct op *op)
{
	uint64_t longest = call_row_bytes(&op->call);

	for (uint32_t i = 0; op->call.collective == COLLECTIVE_ALLTOALLV && i < lane->member_count;
	     i++) {
		struct member *member = &lane->members[i];

		for (uint32_t row = 0; row < lane->layout->size; row++) {
			uint64_t in = member_row_bytes(member, &op->postings[i], SIDE_IN, row);
			uint64_t out = member_row_bytes(member, &op->postings[i], SIDE_OUT, row);

			longest = MAX(longest, MAX(in, out));
		}
		if (member->offence != NULL) {
			lane_fail_offence(lane, member);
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

static bool
is_in_place(const struct lane *lane, const struct op *op)
{
	for (uint32_t i = 0; i < lane->member_count; i++) {
		if (!writes_over_input(&op->postings[i])) {
			return false;
		}
	}
	return op->call.collective == COLLECTIVE_ALLREDUCE;
}

/* Output that is far larger than the cache, and was not just read as input, need not be fetched. */
static bool
should_bypass_cache(const struct lane *lane, const struct op *op, uint64_t row_bytes)
{
	const struct posting *first = &op->postings[0];
	uint64_t rows = call_out_rows(&op->call, (uint32_t)op->call.root, lane->layout->size);

	return rows * row_bytes >= CACHE_BYPASS_BYTES && first->descriptor.out.window == 0 &&
	       !writes_over_input(first);
}

/* Copies the next collective from every local rank, and checks that they agree. */
static void
admit(struct lane *lane)
{
	struct op *op = lane_op(lane, lane->admitted);
	const struct call *first = &op->postings[0].descriptor.call;
	uint64_t row_bytes;

	for (uint32_t i = 0; i < lane->member_count; i++) {
		struct member *member = &lane->members[i];
		const struct ipc_op *shared =
			&member->memory.rings->ops[lane->admitted % IPC_RING_OPS];
		const struct call *call = &op->postings[i].descriptor.call;

		if (member_take(member, lane->layout, shared, &op->postings[i]) &&
		    call_is_transfer(call)) {
			member->offence = "a send or receive stands among the collectives";
		}
		if (member->offence != NULL) {
			lane_fail_offence(lane, member);
			return;
		}
		if (memcmp(call, first, sizeof(*call)) != 0) {
			lane_fail_mismatch(lane, lane->admitted, lane->members[0].rank, first,
					   member->rank, call);
			return;
		}
	}
	op->call = *first;
	op->pattern = route_data_pattern(lane->layout, first);
	op->number = lane->admitted++;
	op->signature = hash_call(first);
	op->block_span = lane->layout->block_bytes << first->bf16_wire;
	op->on_switch = switchml_lane_takes(lane, first);
	row_bytes = op->on_switch ? 0 : longest_row(lane, op);
	op->end_column = COLUMN_DATA + (uint32_t)howmany(row_bytes, op->block_span);
	op->in_place = is_in_place(lane, op);
	op->bypass_cache = should_bypass_cache(lane, op, row_bytes);
	op->agreed_ns = lane->set.now_ns;
}

/* How many more collectives every local rank has posted. Notes whether any rank is waiting. */
static uint32_t
count_posted(struct lane *lane)
{
	uint32_t common = LANE_OPS - (lane->admitted - lane->finished);
	bool waiting = false;

	for (uint32_t i = 0; i < lane->member_count; i++) {
		struct member *member = &lane->members[i];
		uint32_t posted = lane->admitted;

		if (member->memory.rings != NULL) {
			posted = atomic_load_explicit(&member->memory.rings->ops_posted,
						      memory_order_acquire);
		}
		if (posted - lane->admitted > IPC_RING_OPS) {
			member->offence = "its count of posted operations is impossible";
			lane_fail_offence(lane, member);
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

static enum pattern
pattern_at(const struct lane *lane, const struct op *op, uint32_t column)
{
	return column == COLUMN_OPEN || column == COLUMN_CONFIRM ? route_call_pattern(lane->layout)
								 : op->pattern;
}

static bool
has_passed(const struct cursor *cursor, const struct op *op, uint32_t column)
{
	int32_t ops_ahead = (int32_t)(cursor->op - op->number);

	return ops_ahead > 0 || (ops_ahead == 0 && cursor->column > column);
}

/* How far the input has been sent and is no longer needed for resends. */
static struct cursor
input_released(const struct lane *lane)
{
	const struct loan *loan = loans_oldest(&lane->loans);

	return loan != NULL ? (struct cursor){loan->op, loan->column, 0} : lane->cursors[ROLE_FEED];
}

static bool
must_wait_for_other_role(const struct lane *lane, const struct op *op, enum role role,
			 uint32_t column)
{
	struct cursor fed = op->in_place ? input_released(lane) : lane->cursors[ROLE_FEED];

	if (column == COLUMN_CONFIRM) {
		return role == ROLE_FEED &&
		       !has_passed(&lane->cursors[ROLE_SERVE], op, COLUMN_SIZES);
	}
	/* In place, the result overwrites input that the other hosts need too. */
	return role == ROLE_SERVE && column >= COLUMN_DATA && op->pattern == PATTERN_EXCHANGE &&
	       !has_passed(&fed, op, column);
}

static uint32_t
next_column(const struct lane *lane, const struct op *op, uint32_t column)
{
	if (column >= COLUMN_DATA) {
		return column + lane->layout->lanes;
	}
	return op->call.collective == COLLECTIVE_ALLTOALLV ? column + 1 : COLUMN_DATA;
}

/* Takes a role's next step, and returns its cost; 0 if the role must wait. */
static uint32_t
advance(struct lane *lane, enum role role)
{
	struct cursor *cursor = &lane->cursors[role];
	struct op *op = lane_op(lane, cursor->op);
	uint32_t column = cursor->column, cost = 1;
	uint32_t block = column < COLUMN_DATA ? 0 : column - COLUMN_DATA;
	struct step step = {
		.pattern = pattern_at(lane, op, column),
		.role = role,
		.root = (uint32_t)op->call.root,
		.turn = op->number + block / lane->layout->lanes + lane->setup.index,
		.index = cursor->step,
	};
	uint32_t steps = route_steps(lane->layout, step.pattern, role);
	struct route route;

	if (column >= op->end_column || (steps == 0 && column >= COLUMN_DATA)) {
		*cursor = (struct cursor){cursor->op + 1, first_column(lane), 0};
		return cost;
	}
	if (steps > 0 && route_find(lane->layout, &step, &route)) {
		if (must_wait_for_other_role(lane, op, role, column) ||
		    !(column < COLUMN_DATA ? agreement_step : block_step)(lane, op, column, role,
									  &route)) {
			return 0;
		}
		cost = column < COLUMN_DATA || op->end_column == COLUMN_DATA + 1 ? 4 : STEP_COST;
	}
	if (++cursor->step >= steps) {
		cursor->step = 0;
		cursor->column = next_column(lane, op, column);
	}
	return cost;
}

static bool
run_role(struct lane *lane, enum role role)
{
	uint32_t spent = 0;

	while (spent < lane->poll_blocks * STEP_COST && lane->cursors[role].op != lane->admitted &&
	       !lane->halted) {
		uint32_t cost = advance(lane, role);

		if (cost == 0) {
			break;
		}
		spent += cost;
	}
	return spent > 0;
}

static uint64_t
cursor_position(struct lane *lane, const struct cursor *cursor)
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

	for (uint32_t i = 0; i < lane->member_count; i++) {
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

	if (lane->switchml != NULL) {
		position = switchml_lane_position(lane->switchml);
	}
	for (enum role role = 0; role < ROLE_COUNT; role++) {
		struct cursor cursor =
			role == ROLE_FEED ? input_released(lane) : lane->cursors[role];
		uint64_t candidate = cursor_position(lane, &cursor);

		position = ipc_position_reached(candidate, position) ? position : candidate;
	}
	if (position == before) {
		return;
	}
	lane->position = position;
	reduce_stream_fence();
	for (uint32_t i = 0; i < lane->member_count; i++) {
		struct ipc_rings *rings = lane->members[i].memory.rings;
		uint64_t wanted;

		atomic_store(&rings->lanes[lane->setup.index].position, position);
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
	worked |= loans_settle(&lane->loans);
	for (enum role role = 0; role < ROLE_COUNT; role++) {
		worked |= run_role(lane, role);
	}
	worked |= lane->switchml != NULL && switchml_lane_poll(lane->switchml);
	if (worked && !lane->halted) {
		lane->progress_ns = lane->set.now_ns;
		publish(lane);
	}
	return worked;
}
