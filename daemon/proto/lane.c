/* SPDX-License-Identifier: Apache-2.0 */
/* A lane's life: creation, packets, timers, and ranks that leave. */
#include "proto/lane_state.h"

#include "core/util.h"
#include "ipc/units.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

/* Bounds the delay to other groups. It is two of the largest frames that a kernel takes at once. */
#define POLL_BYTES (124 * KIB)
#define MAX_POLL_BLOCKS 32
#define WATCH_PERIOD_NS (50 * NS_PER_MS)
/* A failure ends the whole group, so slower ranks first get time for what can still finish. */
#define DEPARTURE_GRACE_NS (200 * NS_PER_MS)

const char *
protocol_init(void)
{
	return reduce_init();
}

static bool
allocate_parts(struct lane *lane)
{
	const struct group_layout *layout = lane->layout;
	size_t members = MAX(lane->member_count, 1);
	struct posting *postings = calloc(LANE_OPS * members, sizeof(*postings));

	for (uint32_t i = 0; postings != NULL && i < LANE_OPS; i++) {
		lane->ops[i].postings = &postings[i * members];
	}
	lane->links = calloc(layout->nodes, sizeof(*lane->links));
	lane->members = calloc(members, sizeof(*lane->members));
	lane->departed = calloc(layout->size, sizeof(*lane->departed));
	lane->partials = (const void **)calloc(layout->hosts, sizeof(*lane->partials));
	lane->inputs = (uint8_t **)calloc(members, sizeof(*lane->inputs));
	lane->outputs = (uint8_t **)calloc(members, sizeof(*lane->outputs));
	lane->scratch = aligned_alloc(IPC_CACHE_LINE, layout->block_bytes);
	lane->transfers = transfers_create(lane);
	return postings != NULL && lane->links != NULL && lane->members != NULL &&
	       lane->departed != NULL && lane->partials != NULL && lane->inputs != NULL &&
	       lane->outputs != NULL && lane->scratch != NULL && lane->transfers != NULL;
}

struct lane *
lane_create(const struct lane_setup *setup, const struct lane_io *io, uint64_t now_ns)
{
	const struct group_layout *layout = setup->layout;
	struct lane *lane = calloc(1, sizeof(*lane));
	bool whole;

	if (lane == NULL) {
		return NULL;
	}
	lane->setup = *setup;
	lane->layout = layout;
	lane->set = (struct link_set){&lane->setup, *io, .now_ns = now_ns, .deadline_ns = now_ns};
	lane->poll_blocks = MIN(POLL_BYTES / layout->block_bytes, MAX_POLL_BLOCKS);
	lane->member_count = group_local_ranks(layout);
	lane->departure_ns = lane->watch_ns = NEVER;
	whole = allocate_parts(lane) && switchml_lane_create(lane);
	for (uint32_t node = 0; whole && node < layout->nodes; node++) {
		whole = !group_has_link(layout, node) ||
			link_init(&lane->links[node], &lane->set, node) == 0;
	}
	if (!whole) {
		lane_destroy(lane);
		return NULL;
	}
	for (uint32_t i = 0; i < lane->member_count; i++) {
		lane->members[i].memory = setup->ranks[i];
		lane->members[i].rank = group_rank_at(layout, layout->self, i);
	}
	collectives_init(lane);
	return lane;
}

void
lane_destroy(struct lane *lane)
{
	for (uint32_t node = 0; lane->links != NULL && node < lane->layout->nodes; node++) {
		if (lane->links[node].set != NULL) {
			link_destroy(&lane->links[node]);
		}
	}
	transfers_destroy(lane->transfers);
	switchml_lane_destroy(lane->switchml);
	free(lane->ops[0].postings);
	free(lane->links);
	free(lane->members);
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

void
lane_receive_from_switch(struct lane *lane, struct packet *packet, uint64_t now_ns)
{
	if (!lane->halted && lane->switchml != NULL) {
		lane->set.now_ns = now_ns;
		switchml_lane_receive(lane->switchml, packet);
	}
	lane->set.io.free(lane->set.io.context, packet);
}

static bool
aggregate(struct lane *lane)
{
	uint32_t blocks = 0;

	while (blocks < lane->poll_blocks && block_aggregate(lane)) {
		blocks++;
	}
	return blocks > 0;
}

bool
lane_poll(struct lane *lane, uint64_t now_ns)
{
	bool worked;

	if (lane->halted) {
		return false;
	}
	lane->set.now_ns = now_ns;
	if (lane->member_count == 0) {
		worked = aggregate(lane);
	} else {
		worked = collectives_poll(lane);
		worked |= !lane->halted && transfers_poll(lane);
	}
	if (lane->watch_ns == NEVER && (lane->waiting || transfers_pending(lane))) {
		lane->watch_ns = now_ns + WATCH_PERIOD_NS;
	}
	link_set_flush(&lane->set);
	return worked;
}

uint64_t
lane_deadline(const struct lane *lane)
{
	uint64_t switch_ns =
		lane->switchml != NULL ? switchml_lane_deadline(lane->switchml) : NEVER;

	return lane->halted ? NEVER : MIN(MIN(lane->set.deadline_ns, lane->watch_ns), switch_ns);
}

/* Fails the oldest collective for a rank that has posted it, if it can no longer finish. */
static void
watch_collective(struct lane *lane, const struct member *member)
{
	const struct ipc_rings *rings = member->memory.rings;
	uint64_t now_ns = lane->set.now_ns;
	char text[CALL_TEXT_BYTES];
	struct call call;

	if (rings == NULL || atomic_load(&rings->ops_posted) == lane->finished) {
		return;
	}
	memcpy(&call, &rings->ops[lane->finished % IPC_RING_OPS].descriptor.call, sizeof(call));
	atomic_signal_fence(memory_order_seq_cst);
	if (lane->departure_ns != NEVER && (int32_t)(lane->finished - lane->absent_from) >= 0) {
		if (now_ns - lane->departure_ns >= DEPARTURE_GRACE_NS) {
			lane_fail_gone(lane, lane->first_absent, &call);
		}
	} else if (now_ns - lane->progress_ns >= member->memory.timeout_ns) {
		lane_fail(lane, FAULT_LATE, -ETIMEDOUT, "Operation %u, %s, timed out after %.1f s",
			  lane->finished, call_describe(&call, text),
			  (double)member->memory.timeout_ns / NS_PER_S);
	}
}

void
lane_expire(struct lane *lane, uint64_t now_ns)
{
	if (lane->halted) {
		return;
	}
	lane->set.now_ns = now_ns;
	if (now_ns >= lane->set.deadline_ns) {
		lane->set.deadline_ns = NEVER;
		for (uint32_t node = 0; node < lane->layout->nodes; node++) {
			if (lane->links[node].set != NULL && !link_expire(&lane->links[node])) {
				lane_fail_path(lane, &lane->links[node]);
				return;
			}
		}
		link_set_flush(&lane->set);
	}
	if (lane->switchml != NULL) {
		switchml_lane_expire(lane->switchml);
	}
	if (now_ns >= lane->watch_ns) {
		lane->watch_ns = NEVER;
		for (uint32_t i = 0; lane->waiting && i < lane->member_count; i++) {
			watch_collective(lane, &lane->members[i]);
		}
		transfers_watch(lane);
		if (lane->waiting || transfers_pending(lane)) {
			lane->watch_ns = now_ns + WATCH_PERIOD_NS;
		}
	}
}

bool
lane_proved(struct lane *lane)
{
	while (lane->proved_links < lane->layout->nodes &&
	       link_proved(&lane->links[lane->proved_links])) {
		lane->proved_links++;
	}
	return lane->proved_links == lane->layout->nodes;
}

bool
lane_drained(const struct lane *lane)
{
	for (uint32_t node = 0; node < lane->layout->nodes; node++) {
		if (!link_drained(&lane->links[node])) {
			return false;
		}
	}
	return true;
}

const struct fault *
lane_fault(const struct lane *lane)
{
	return lane->fault.error.code != 0 ? &lane->fault : NULL;
}

struct departure
lane_detach(struct lane *lane, uint32_t index)
{
	struct member *member = &lane->members[index];
	struct departure departure = {
		.finished_ops = lane->finished,
		.interrupted = lane->admitted != lane->finished || transfers_involve(lane, member),
	};

	lane->halted |= departure.interrupted;
	member->memory = (struct rank_memory){0};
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
	if (lane->links[node].set != NULL) {
		link_close(&lane->links[node]);
	}
}

void
lane_set_asleep(struct lane *lane, bool asleep)
{
	for (uint32_t i = 0; !lane->halted && i < lane->member_count; i++) {
		struct ipc_rings *rings = lane->members[i].memory.rings;

		if (rings != NULL) {
			atomic_store(&rings->lanes[lane->setup.index].asleep, asleep);
		}
	}
	atomic_thread_fence(memory_order_seq_cst);
}
