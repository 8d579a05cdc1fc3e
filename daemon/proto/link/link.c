/* SPDX-License-Identifier: Apache-2.0 */
/* A link's life and timers. */
#include "proto/link/link.h"

#include "plan/lane_end.h"
#include "proto/link/credit.h"
#include "proto/link/failover.h"
#include "proto/link/feedback.h"
#include "proto/link/probe.h"
#include "proto/link/receiver.h"
#include "proto/link/schedule.h"
#include "proto/link/sender.h"
#include "proto/link/transmit.h"
#include "util/alloc.h"

#include <stdlib.h>

#define QUEUED_FLIGHT_BYTES (256 * KIB)

/* After this part of its timeout without progress, probes find out what a path still carries. */
#define SUSPECT_DIVISOR 8
/* An aggregator is given up earlier, which leaves time to take over its blocks. */
#define TAKEOVER_PERCENT 93
#define SPREAD 0x9e3779b9U /* its small multiples lie far apart */

static bool
receives_stream(const struct group_layout *layout, uint32_t node, enum stream_id stream)
{
	if (!group_is_aggregator(layout, MAX(node, layout->self))) {
		return true;
	}
	/* A rack's aggregator hands on its sum, and is handed the result. */
	if (layout->sums_in_racks) {
		return stream != STREAM_TRANSFER;
	}
	return stream == (group_is_aggregator(layout, node) ? STREAM_DOWN : STREAM_UP);
}

static bool
can_be_taken_over(const struct group_layout *layout, uint32_t node)
{
	return layout->has_takeover && group_is_aggregator(layout, MAX(node, layout->self));
}

void
link_init(struct link *link, struct link_set *set, uint32_t node)
{
	const struct group_layout *layout = set->setup->layout;
	/*
	 * Counters start at random, so that every test meets their wrap-around. An aggregator that
	 * comes back is a new node, to which its old links' packets must look stale.
	 */
	uint32_t first = (uint32_t)layout->id +
			 (can_be_taken_over(layout, node) ? MAX(node, layout->self) * SPREAD : 0);

	*link = (struct link){
		.set = set,
		.stats = &set->setup->stats->links[node],
		.node = node,
		.packet_bytes = layout->mtu - layout->packet_overhead,
		.window = window_of_link(layout, node, set->setup->index, set->setup->window),
		.large_windows = layout->features & FEATURE_LARGE_WINDOWS,
		.sent = {.oldest = first, .next = first},
		.first_in_flight = first,
		.largest_acked = first - 1,
		.credit_number = first - 1,
		.waiting_ns = set->now_ns,
		.timeout_ns = NEVER,
		.loss_ns = NEVER,
		.ack_largest = first - 1,
		.ack_bits = UINT64_MAX,
		.acks = {.cumulative = first - 1},
		.ack_ns = NEVER,
		.failover = {NEVER, .carrier = set->setup->index},
	};
	link->path = commons_get_path(set->io.commons,
				      group_lane_end(layout, node, set->setup->index).endpoint,
				      link->packet_bytes);
	for (enum stream_id stream = 0; stream < STREAM_COUNT; stream++) {
		struct in_stream *in = &link->in[stream];

		in->head = in->end = link->out[stream].next = (uint16_t)first;
		in->credit = in->announced = in->limit = (uint16_t)(first + BASE_CREDIT);
		link->out[stream].credit = link->large_windows ? in->credit : in->head;
		in->offset = sizeof(struct wire_header);
		if (receives_stream(layout, node, stream)) {
			in->held = must_alloc(BASE_CREDIT, sizeof(*in->held));
			in->depth = BASE_CREDIT;
			in->mask = BASE_CREDIT - 1;
		}
	}
	probe_start(link);
	set->due_ns[node] = set->now_ns;
}

void
link_close(struct link *link)
{
	sender_discard(link);
	link->closed = true;
	credit_take_back(link);
	schedule_update(link);
}

void
link_destroy(struct link *link)
{
	link_close(link);
	receiver_discard(link);
	commons_put_path(link->set->io.commons, link->path);
	free(link->queue.entries);
	free(link->sent.entries);
	free(link->acks.ranges);
}

void
link_receive(struct link *link, struct packet *packet)
{
	const struct wire_header *header = (const struct wire_header *)packet->data;

	if (header->kind == PACKET_RAIL_PROBE) {
		failover_receive(link, header, packet->bytes);
		link_free(link, packet);
		return;
	}
	if (!receiver_accepts(link, packet)) {
		counter_add(&link->stats->rx_rejected, !link->closed);
		link_free(link, packet);
		return;
	}
	link_mark_dirty(link);
	feedback_take(link, packet);
	if (header->kind <= PACKET_PING) {
		receiver_note_number(link, packet);
	} else if (header->kind != PACKET_ACK) {
		probe_receive(link, header, packet->bytes);
	}
	if (header->kind >= STREAM_COUNT || !receiver_hold(link, packet)) {
		link_free(link, packet);
	}
}

static void
lower_deadline(struct link *link)
{
	uint64_t due_ns =
		MIN(MIN(link->ack_ns, link->probe_ns), MIN(link->timeout_ns, link->loss_ns));

	due_ns = MIN(due_ns, link->failover.round_ns);
	link->set->deadline_ns = MIN(link->set->deadline_ns, due_ns);
	link->set->due_ns[link->node] = due_ns;
}

static void
take_back_credit(struct link_set *set)
{
	set->warm = set->collecting = false;
	for (struct link *link = set->links; link < set->links + set->setup->layout->nodes;
	     link++) {
		if (link->set != NULL && !link->closed && link_has_sent_room(link) &&
		    credit_take_back(link)) {
			sender_ping(link);
			link_mark_dirty(link);
		}
	}
}

/* Returns whether its path may have room or a turn for another lane now. */
static bool
prepare(struct link *link)
{
	bool lost = feedback_detect_losses(link);

	credit_grant(link);
	schedule_update(link);
	return lost;
}

/*
 * Behind a fast NIC credit runs out before the window does, so packets wait in the network instead.
 * As many wait for a busy receiver, but then not for long, and the link is far from full, or
 * virtual and beyond its stated speed.
 */
static bool
is_hindered(const struct link *link)
{
	bool has_queue = link->queue.oldest != link->queue.next;

	if (has_queue || link->flight_bytes < QUEUED_FLIGHT_BYTES) {
		return has_queue;
	}
	return congestion_queue_stands(&link->path->congestion) ||
	       packing_link_is_loaded(&link->set->io.commons->packing);
}

/* Sends the credit and the acknowledgements that no data has carried. */
static void
conclude(struct link *link)
{
	if (is_hindered(link)) {
		link->path->unhindered_bytes = 0;
	}
	if (credit_is_owed(link) && link->proved && link_has_sent_room(link)) {
		sender_ping(link);
	}
	if (link->set->now_ns >= link->ack_ns) {
		transmit_empty(link, PACKET_ACK, link->large_windows ? link->sent.next - 1 : 0,
			       sizeof(struct wire_header));
	}
	if (link->failover.carrier != link->set->setup->index) {
		failover_try_home(link);
	}
	lower_deadline(link);
}

bool
link_set_flush(struct link_set *set, bool more_to_come)
{
	bool worked = false;

	if (set->dirty == NULL && set->waiting_links == 0 && !set->warm) {
		set->flush_ns = NEVER;
		return false;
	}
	for (struct link *link = set->dirty; link != NULL; link = link->next_dirty) {
		sender_close_packets(link);
	}
	if (set->now_ns >= credit_idle_time(set)) {
		take_back_credit(set);
	}
	for (struct link *link = set->dirty; link != NULL; link = link->next_dirty) {
		worked |= !link->closed && prepare(link);
	}
	set->flush_ns = NEVER;
	/* The rotation only spreads the load once every link has a packet. */
	if (!more_to_come || set->queued + 1 >= set->setup->layout->nodes) {
		worked |= schedule_send(set);
	}
	set->flush_ns = MIN(set->flush_ns, credit_idle_time(set));
	for (; set->dirty != NULL; set->dirty = set->dirty->next_dirty) {
		if (!set->dirty->closed) {
			conclude(set->dirty);
		}
		set->dirty->is_dirty = false;
	}
	return worked;
}

bool
link_expire(struct link *link)
{
	uint64_t now_ns = link->set->now_ns, timeout_ns = link->set->setup->path_timeout_ns;
	uint64_t due_ns = MIN(link->timeout_ns, link->probe_ns);

	if (link->closed) {
		return true;
	}
	if (now_ns >= due_ns) {
		/* Time in which this lcore did not run says nothing against the path. */
		if (now_ns - due_ns > timeout_ns / SUSPECT_DIVISOR) {
			link->waiting_ns = MIN(link->waiting_ns + (now_ns - due_ns), now_ns);
		}
		if (now_ns - link->waiting_ns >=
		    (can_be_taken_over(link->set->setup->layout, link->node)
			     ? timeout_ns / 100 * TAKEOVER_PERCENT
			     : timeout_ns)) {
			return false;
		}
	}
	if (now_ns >= link->timeout_ns) {
		sender_time_out(link);
		if (link->probe_ns == NEVER &&
		    now_ns - link->waiting_ns >= timeout_ns / SUSPECT_DIVISOR) {
			link->passed_bytes = link->probe_rounds = 0;
			link->probe_ns = now_ns;
		}
		link_mark_dirty(link);
	}
	if (now_ns >= link->probe_ns) {
		probe_send(link);
	}
	failover_expire(link);
	if (now_ns >= MIN(link->ack_ns, link->loss_ns)) {
		link_mark_dirty(link);
	} else {
		lower_deadline(link);
	}
	return true;
}
