/* SPDX-License-Identifier: Apache-2.0 */
#include "proto/engine/lane.h"

#include "proto/engine/block.h"
#include "proto/engine/collective.h"
#include "proto/engine/fault.h"
#include "proto/engine/takeover.h"
#include "proto/engine/transfer.h"
#include "proto/engine/tree_step.h"
#include "proto/link/link.h"
#include "util/alloc.h"
#include "util/util.h"

#include <errno.h>
#include <stdlib.h>

/* Of sends or an aggregator's sums. It bounds the delay to other groups, and fills two trains. */
#define POLL_BYTES (124 * KIB)
#define MAX_POLL_BLOCKS 32
#define WATCH_PERIOD_NS (50 * NS_PER_MS)
/* A failure ends the whole group, so slower ranks get this long to finish earlier collectives. */
#define DEPARTURE_GRACE_NS (200 * NS_PER_MS)

struct lane *
lane_create(const struct lane_setup *setup, const struct lane_io *io, uint64_t now_ns)
{
	const struct group_layout *layout = setup->layout;
	uint32_t locals = group_local_ranks(layout);
	struct lane *lane = must_alloc(1, sizeof(*lane));
	struct posting *postings = must_alloc((size_t)LANE_OPS * locals, sizeof(*postings));

	lane->setup = *setup;
	lane->layout = layout;
	lane->poll_blocks = MIN(POLL_BYTES / layout->block_bytes, MAX_POLL_BLOCKS);
	lane->local_count = locals;
	lane->departure_ns = lane->watch_ns = NEVER;
	lane->links = must_alloc(layout->node_room, sizeof(*lane->links));
	lane->set = (struct link_set){&lane->setup,
				      *io,
				      lane->links,
				      .now_ns = now_ns,
				      .due_ns = must_alloc(layout->node_room, sizeof(uint64_t)),
				      .deadline_ns = now_ns,
				      .flush_ns = NEVER,
				      .rotation.last_served = layout->self};
	lane->locals = must_alloc(locals, sizeof(*lane->locals));
	lane->departed = must_alloc(layout->size, sizeof(*lane->departed));
	lane->partials = (const void **)must_alloc(layout->hosts, sizeof(*lane->partials));
	lane->inputs = (uint8_t **)must_alloc(locals, sizeof(*lane->inputs));
	lane->outputs = (uint8_t **)must_alloc(locals, sizeof(*lane->outputs));
	lane->scratch = must_have(aligned_alloc(IPC_CACHE_LINE, layout->block_bytes));
	lane->hop.sources = must_alloc(2 * (size_t)layout->hosts, sizeof(*lane->hop.sources));
	lane->hop.targets = lane->hop.sources + layout->hosts;
	record_pool_init(&lane->pool, layout->block_bytes);
	backlog_init(&lane->own_queue[STREAM_UP], &lane->pool);
	backlog_init(&lane->own_queue[STREAM_DOWN], &lane->pool);
	lane->transfers = transfers_create(lane);
	for (size_t i = 0; i < LANE_OPS; i++) {
		lane->ops[i].postings = &postings[i * locals];
	}
	for (uint32_t node = 0; node < layout->nodes; node++) {
		if (group_has_link(layout, node)) {
			link_init(&lane->links[node], &lane->set, node);
		}
	}
	for (uint32_t i = 0; i < locals; i++) {
		lane->locals[i].memory = setup->ranks[i];
		lane->locals[i].rank = group_rank_at(layout, layout->self, i);
	}
	collectives_init(lane);
	if (locals > 0) {
		takeover_init(lane);
	}
	if (setup->with_switch != NULL) {
		lane->switch_thread = lane_switch(lane)->create(lane);
	}
	return lane;
}

void
lane_destroy(struct lane *lane)
{
	for (uint32_t node = 0; node < lane->layout->nodes; node++) {
		if (lane->links[node].set != NULL) {
			link_destroy(&lane->links[node]);
		}
	}
	transfers_destroy(lane->transfers);
	if (lane->switch_thread != NULL) {
		lane_switch(lane)->destroy(lane->switch_thread);
	}
	if (lane->takeover != NULL) {
		takeover_destroy(lane);
	}
	backlog_clear(&lane->own_queue[STREAM_UP]);
	backlog_clear(&lane->own_queue[STREAM_DOWN]);
	record_pool_trim(&lane->pool);
	free(lane->hop.sources);
	free(lane->ops[0].postings);
	free(lane->links);
	free(lane->set.due_ns);
	free(lane->locals);
	free(lane->departed);
	free((void *)lane->partials);
	free((void *)lane->inputs);
	free((void *)lane->outputs);
	free(lane->scratch);
	free(lane);
}

void
lane_receive(struct lane *lane, struct packet *packet, uint64_t now_ns)
{
	uint32_t sender = ((const struct wire_header *)packet->data)->sender;

	if (lane->halted || sender >= lane->layout->nodes || lane->links[sender].set == NULL) {
		lane->set.io.free(lane->set.io.context, packet);
		return;
	}
	lane->set.now_ns = now_ns;
	link_receive(&lane->links[sender], packet);
}

bool
lane_receive_from_switch(struct lane *lane, const struct packet *packet, uint64_t now_ns)
{
	lane->set.now_ns = now_ns;
	return !lane->halted && lane->switch_thread != NULL &&
	       lane_switch(lane)->receive(lane->switch_thread, packet);
}

/* A halted lane must not keep its paths from other groups. False if they were closed already. */
static bool
close_links(struct lane *lane)
{
	bool first = !lane->links_closed;

	lane->links_closed = true;
	for (uint32_t node = 0; first && node < lane->layout->nodes; node++) {
		if (lane->links[node].set != NULL) {
			link_close(&lane->links[node]);
		}
	}
	return first;
}

bool
lane_poll(struct lane *lane, uint64_t now_ns)
{
	bool worked = false;

	if (lane->halted) {
		return close_links(lane);
	}
	lane->set.now_ns = now_ns;
	if (lane->local_count == 0) {
		bool (*step)(struct lane *) =
			lane->layout->sums_in_racks ? tree_aggregate : block_aggregate;

		for (uint32_t i = 0; i < lane->poll_blocks && step(lane); i++) {
			worked = true;
		}
	} else {
		worked = collectives_poll(lane);
		worked |= !lane->halted && transfers_poll(lane);
		worked |= !lane->halted && lane->repairs != NULL && takeover_poll(lane);
	}
	if (lane->watch_ns == NEVER && (lane->waiting || transfers_pending(lane))) {
		lane->watch_ns = now_ns + WATCH_PERIOD_NS;
	}
	worked |= lane->halted ? close_links(lane) : link_set_flush(&lane->set, worked);
	if (!worked && !lane->set.warm) {
		record_pool_trim(&lane->pool);
	}
	return worked;
}

uint64_t
lane_deadline(const struct lane *lane)
{
	uint64_t switch_ns = lane->switch_thread != NULL
				     ? lane_switch(lane)->deadline(lane->switch_thread)
				     : NEVER;
	uint64_t links_ns = MIN(lane->set.deadline_ns, lane->set.flush_ns);

	return lane->halted ? NEVER : MIN(MIN(links_ns, lane->watch_ns), switch_ns);
}

/* A lane with no part in a small collective passes it, and must leave the blame to the others. */
static bool
is_ahead_of_other_lane(const struct lane *lane, const struct ipc_rings *rings)
{
	for (uint32_t i = 0; i < lane->layout->lanes; i++) {
		if (number_after(lane->finished, (uint32_t)(IPC_LANE(rings, i)->position >> 32))) {
			return true;
		}
	}
	return false;
}

/* Fails the oldest collective for a rank that has posted it, if it can no longer finish. */
static void
watch_collective(struct lane *lane, const struct lane_rank *local)
{
	const struct ipc_rings *rings = local->memory.rings;
	uint64_t now_ns = lane->set.now_ns, timeout_ns;
	const struct ipc_op *op;
	char text[CALL_TEXT_BYTES];
	struct call call;

	if (rings == NULL || atomic_load(&rings->ops_posted) == lane->finished) {
		return;
	}
	op = &rings->ops[lane->finished % IPC_RING_OPS];
	timeout_ns = ipc_timeout_ns(op, local->memory.timeout_ns);
	memcpy(&call, &op->descriptor.call, sizeof(call));
	atomic_signal_fence(memory_order_seq_cst);
	if (lane->departure_ns != NEVER && (int32_t)(lane->finished - lane->absent_from) >= 0) {
		if (now_ns - lane->departure_ns >= DEPARTURE_GRACE_NS) {
			lane_fail_gone(lane, lane->first_absent, &call);
		}
	} else if (now_ns - lane->progress_ns >= timeout_ns &&
		   !is_ahead_of_other_lane(lane, rings)) {
		lane_fail(lane, FAULT_LATE, -ETIMEDOUT, "Operation %u, %s, timed out after %.1f s",
			  lane->finished, call_describe(&call, text),
			  (double)timeout_ns / NS_PER_S);
	}
}

/* Returns whether the lane can go on. */
static bool
give_up_path(struct lane *lane, uint32_t node)
{
	if (lane->repairs == NULL || !group_is_aggregator(lane->layout, node)) {
		lane_fail_path(lane, &lane->links[node]);
		return false;
	}
	takeover_lose(lane, node);
	lane->unreported |= group_aggregator_bit(lane->layout, node);
	return true;
}

/* Likewise. */
static bool
expire_links(struct lane *lane)
{
	struct link_set *set = &lane->set;
	uint32_t nodes = lane->layout->nodes;

	set->deadline_ns = NEVER;
	for (uint32_t node = 0; node < nodes; node++) {
		if (set->now_ns < set->due_ns[node]) {
			set->deadline_ns = MIN(set->deadline_ns, set->due_ns[node]);
			continue;
		}
		set->due_ns[node] = NEVER;
		if (lane->links[node].set != NULL && !link_expire(&lane->links[node]) &&
		    !give_up_path(lane, node)) {
			return false;
		}
	}
	return true;
}

void
lane_expire(struct lane *lane, uint64_t now_ns)
{
	if (lane->halted) {
		return;
	}
	lane->set.now_ns = now_ns;
	if (now_ns >= lane->set.deadline_ns && !expire_links(lane)) {
		return;
	}
	if (lane->switch_thread != NULL) {
		lane_switch(lane)->expire(lane->switch_thread);
	}
	if (now_ns >= lane->watch_ns) {
		lane->watch_ns = NEVER;
		for (uint32_t i = 0; lane->waiting && i < lane->local_count; i++) {
			watch_collective(lane, &lane->locals[i]);
		}
		transfers_watch(lane);
	}
}

bool
lane_proved(struct lane *lane)
{
	while (!lane->halted && lane->proved_links < lane->layout->nodes &&
	       link_proved(&lane->links[lane->proved_links])) {
		lane->proved_links++;
	}
	return lane->proved_links == lane->layout->nodes;
}

enum collectives_state
lane_collectives(const struct lane *lane)
{
	if (lane->halted) {
		return COLLECTIVES_IDLE;
	}
	if (lane->admitted != lane->finished) {
		return COLLECTIVES_RUNNING;
	}
	return lane->last_finish_ns == lane->set.now_ns ? COLLECTIVES_JUST_FINISHED
							: COLLECTIVES_IDLE;
}

bool
lane_drained(const struct lane *lane)
{
	for (uint32_t node = 0; node < lane->layout->nodes; node++) {
		if (!link_drained(&lane->links[node])) {
			return false;
		}
	}
	return !lane->halted && (lane->repairs == NULL || takeover_is_settled(lane));
}

const struct fault *
lane_fault(const struct lane *lane)
{
	return lane->fault.error.code != 0 ? &lane->fault : NULL;
}

bool
lane_take_dead_path(struct lane *lane, struct fault *fault)
{
	if (lane->unreported == 0) {
		return false;
	}
	lane_describe_path(
		lane,
		&lane->links[lane->layout->hosts + (uint32_t)__builtin_ctzll(lane->unreported)],
		fault);
	lane->unreported &= lane->unreported - 1;
	return true;
}

struct departure
lane_detach(struct lane *lane, uint32_t index)
{
	struct lane_rank *local = &lane->locals[index];
	struct departure departure = {
		.finished_ops = lane->finished,
		.interrupted = lane->admitted != lane->finished || local->transfers_open > 0,
	};

	lane->halted |= departure.interrupted;
	local->memory = (struct rank_memory){0};
	return departure;
}

void
lane_note_departure(struct lane *lane, uint32_t rank, uint32_t finished_ops, uint64_t now_ns)
{
	lane->departed[rank] = true;
	if (lane->departure_ns == NEVER || (int32_t)(finished_ops - lane->absent_from) < 0) {
		lane->first_absent = rank;
		lane->absent_from = finished_ops;
		lane->departure_ns = now_ns;
	}
}

void
lane_close_link(struct lane *lane, uint32_t node)
{
	if (lane->links[node].set == NULL) {
		return;
	}
	if (lane->repairs != NULL && group_is_aggregator(lane->layout, node)) {
		takeover_lose(lane, node);
		return;
	}
	link_close(&lane->links[node]);
	if (lane->repairs != NULL) {
		takeover_note_close(lane);
	}
}

void
lane_add_aggregator(struct lane *lane, uint32_t node, uint64_t now_ns)
{
	if (!lane->halted) {
		lane->set.now_ns = lane->set.deadline_ns = now_ns;
		link_init(&lane->links[node], &lane->set, node);
		lane->added |= group_aggregator_bit(lane->layout, node);
	}
}

void
lane_set_asleep(struct lane *lane, bool asleep)
{
	for (uint32_t i = 0; !lane->halted && i < lane->local_count; i++) {
		struct ipc_rings *rings = lane->locals[i].memory.rings;

		if (rings != NULL) {
			atomic_store(&IPC_LANE(rings, lane->setup.index)->asleep, asleep);
		}
	}
	atomic_thread_fence(memory_order_seq_cst);
}
