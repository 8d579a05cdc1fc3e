/* SPDX-License-Identifier: Apache-2.0 */
/* The packet pool, and one switch with a bounded queue towards each node. */
#include "sim.h"

#include "core/util.h"
#include "proto/wire.h"
#include "tests/unit/random.h"

#include <stdlib.h>
#include <string.h>

#define OLD_CONTENTS 0xc3
#define STRAY_DELAY_NS (200 * NS_PER_MS)

/* Exactly as long as asked, so that ASan sees any access beyond. */
static struct frame *
frame_new(uint32_t room)
{
	struct frame *frame = malloc(sizeof(*frame) + room);

	frame->packet = (struct packet){.data = frame->data, .bytes = room};
	return frame;
}

static struct packet *
alloc_packet(void *context)
{
	struct worker *worker = context;
	struct sim *sim = worker->node->sim;
	struct frame *frame;

	if (worker->pool_left == 0) {
		return NULL;
	}
	worker->pool_left--;
	frame = frame_new(sim->scenario.mtu - IP_UDP_HEADER_BYTES);
	memset(frame->data, OLD_CONTENTS, frame->packet.bytes);
	worker->held++;
	return &frame->packet;
}

static void
free_packet(void *context, struct packet *packet)
{
	struct worker *worker = context;

	worker->held--;
	free(CONTAINER_OF(packet, struct frame, packet));
}

static uint64_t
wire_time_ns(const struct node *node, uint32_t bytes)
{
	return UINT64_C(8000) * bytes / node->sim->scenario.speed_mbps[node->layout->self];
}

static void
reach_node(void *subject, uint64_t frame_address)
{
	struct node *node = subject;
	struct frame *frame = (struct frame *)frame_address;
	struct worker *worker = &node->workers[wire_header_of(&frame->packet)->lane];

	if (worker->lane == NULL) {
		free(frame);
		return;
	}
	STAILQ_INSERT_TAIL(&worker->inbox, frame, entry);
	worker_wake(worker);
}

static void
reach_switch(void *subject, uint64_t frame_address)
{
	struct node *node = subject;
	struct sim *sim = node->sim;
	struct frame *frame = (struct frame *)frame_address;
	uint64_t now_ns = sim->events.now_ns;
	uint64_t backlog_ns = MAX(node->receiving_until_ns, now_ns) - now_ns;

	if (backlog_ns > sim->scenario.queue_packets * wire_time_ns(node, sim->scenario.mtu)) {
		free(frame);
		return;
	}
	backlog_ns += wire_time_ns(node, frame->packet.bytes);
	node->receiving_until_ns = now_ns + backlog_ns;
	events_add(&sim->events, backlog_ns, reach_node, node, frame_address);
}

static bool
is_blocked(const struct sim *sim, uint32_t from, uint32_t to, uint32_t bytes)
{
	const struct scenario *scenario = &sim->scenario;

	if (scenario->trouble == TROUBLE_OUTAGE) {
		return sim->cut && (from == scenario->node || to == scenario->node);
	}
	return from == scenario->node && to == scenario->other_node &&
	       (sim->cut ||
		(scenario->trouble == TROUBLE_NARROW_PATH && bytes > scenario->narrow_bytes));
}

static void
launch(struct node *from, uint32_t to, uint32_t flow, const struct packet *packet,
       uint64_t delay_ns)
{
	struct sim *sim = from->sim;
	const struct scenario *scenario = &sim->scenario;
	uint64_t path = (uint64_t)flow << 32 | from->layout->self << 16 | to;
	struct frame *frame;

	if (is_blocked(sim, from->layout->self, to, packet->bytes) ||
	    random_chance(&sim->random, scenario->loss_percent)) {
		return;
	}
	frame = frame_new(packet->bytes);
	memcpy(frame->data, packet->data, packet->bytes);
	delay_ns += scenario->latency_ns + random_between(&path, 0, scenario->flow_skew_ns) +
		    random_between(&sim->random, 0, scenario->jitter_ns);
	events_add(&sim->events, delay_ns, reach_switch, &sim->nodes[to], (uintptr_t)frame);
}

static void
check_packet(const struct worker *worker, uint32_t to, const struct packet *packet)
{
	struct sim *sim = worker->node->sim;
	const struct wire_header *header = wire_header_of(packet);
	enum trouble trouble = sim->scenario.trouble;

	if (header == NULL || header->lane != worker->setup.index ||
	    header->group != sim->scenario.group_id ||
	    packet->bytes > sim->scenario.mtu - IP_UDP_HEADER_BYTES ||
	    !group_has_link(worker->node->layout, to)) {
		sim_broken(sim, "node %u sent a packet that cannot be delivered",
			   worker->node->layout->self);
	}
	if ((trouble == TROUBLE_LATE_RANK || trouble == TROUBLE_STUCK_RANK) &&
	    sim->events.now_ns - sim->last_work_ns > PATH_TIMEOUT_NS) {
		sim_broken(sim, "node %u keeps sending while all wait for a rank",
			   worker->node->layout->self);
	}
}

static void
send_packet(void *context, uint32_t to, uint32_t flow, struct packet *packet, bool keep)
{
	struct worker *worker = context;
	struct node *from = worker->node;
	struct sim *sim = from->sim;
	uint64_t delay_ns;

	packet_gather(packet->data, packet);
	check_packet(worker, to, packet);
	sim->totals->packets++;
	from->sending_until_ns =
		MAX(from->sending_until_ns, sim->events.now_ns) + wire_time_ns(from, packet->bytes);
	delay_ns = from->sending_until_ns - sim->events.now_ns;
	launch(from, to, flow, packet, delay_ns);
	if (random_chance(&sim->random, sim->scenario.duplicate_percent)) {
		delay_ns += random_below(
			&sim->random, random_chance(&sim->random, 20) ? STRAY_DELAY_NS : NS_PER_US);
		launch(from, to, flow, packet, delay_ns);
	}
	if (!keep) {
		free_packet(worker, packet);
	}
}

static void
wake_rank(void *context, struct ipc_rings *rings)
{
	const struct worker *worker = context;
	const struct group_layout *layout = worker->node->layout;

	for (uint32_t i = 0; i < group_local_ranks(layout); i++) {
		if (worker->setup.ranks[i].rings == rings) {
			rank_wake(
				&worker->node->sim->ranks[group_rank_at(layout, layout->self, i)]);
		}
	}
}

struct lane_io
network_io(struct worker *worker)
{
	return (struct lane_io){worker, alloc_packet, free_packet, send_packet, wake_rank};
}
