/* SPDX-License-Identifier: Apache-2.0 */
/* A link's life and timers. */
#include "proto/link_internal.h"

#include "core/util.h"
#include "core/window.h"
#include "ipc/units.h"

#include <errno.h>
#include <stdlib.h>

/* Demanding several tries spares a link whose own lcore was not running. */
#define TRIES_BEFORE_DEAD 12

static bool
receives_stream(const struct group_layout *layout, uint32_t node, enum stream_id stream)
{
	if (group_is_aggregator(layout, layout->self)) {
		return stream == STREAM_UP;
	}
	return stream == STREAM_DOWN || !group_is_aggregator(layout, node);
}

int
link_init(struct link *link, struct link_set *set, uint32_t node)
{
	const struct group_layout *layout = set->setup->layout;
	struct link_window window = window_of_link(layout, node, set->setup->window);
	/* The id is random, so wrap-around is met in everyday use and not only after hours. */
	uint32_t first = (uint32_t)layout->id;

	*link = (struct link){
		.set = set,
		.stats = &set->setup->stats->links[node],
		.node = node,
		.packet_bytes = layout->mtu - IP_UDP_HEADER_BYTES,
		.sent = calloc(window.unacked, sizeof(*link->sent)),
		.sent_mask = window.unacked - 1,
		.oldest = first,
		.first_in_flight = first,
		.next_number = first,
		.largest_acked = first - 1,
		.waiting_ns = set->now_ns,
		.timeout_ns = set->now_ns,
		.loss_ns = NEVER,
		.depth = window.depth,
		.ack_largest = first - 1,
		.ack_bits = UINT64_MAX,
		.ack_ns = NEVER,
	};
	congestion_init(&link->congestion, window.unacked - 1, first);
	for (enum stream_id stream = 0; stream < STREAM_COUNT; stream++) {
		struct in_stream *in = &link->in[stream];

		link->out[stream].next = link->out[stream].credit = (uint16_t)first;
		in->head = in->announced = (uint16_t)first;
		in->offset = sizeof(struct wire_header);
		if (receives_stream(layout, node, stream)) {
			in->held = (struct packet **)calloc(window.depth, sizeof(struct packet *));
			if (in->held == NULL) {
				return -ENOMEM;
			}
		}
	}
	return link->sent == NULL ? -ENOMEM : 0;
}

void
link_close(struct link *link)
{
	for (; link->oldest != link->next_number; link->oldest++) {
		struct sent_packet *sent = &link->sent[link->oldest & link->sent_mask];

		if (sent->unacked) {
			link_release(link, sent);
		}
	}
	for (enum stream_id stream = 0; stream < STREAM_COUNT; stream++) {
		link_free(link, link->out[stream].open);
		link->out[stream].open = NULL;
	}
	link->open_packets = 0;
	link->closed = true;
}

void
link_destroy(struct link *link)
{
	link_close(link);
	for (enum stream_id stream = 0; stream < STREAM_COUNT; stream++) {
		struct packet **held = link->in[stream].held;

		for (uint32_t i = 0; held != NULL && i < link->depth; i++) {
			link_free(link, held[i]);
		}
		free((void *)held);
	}
	free(link->sent);
}

static void
lower_deadline(struct link *link)
{
	uint64_t due_ns = MIN(link->ack_ns, MIN(link->timeout_ns, link->loss_ns));

	link->set->deadline_ns = MIN(link->set->deadline_ns, due_ns);
}

void
link_set_flush(struct link_set *set)
{
	while (set->dirty != NULL) {
		struct link *link = set->dirty;

		set->dirty = link->next_dirty;
		if (!link->closed) {
			link_flush(link);
			lower_deadline(link);
		}
		link->is_dirty = false;
	}
}

bool
link_expire(struct link *link)
{
	uint64_t now_ns = link->set->now_ns;

	if (link->closed) {
		return true;
	}
	if (now_ns >= link->timeout_ns) {
		if (now_ns - link->waiting_ns >= link->set->setup->path_timeout_ns &&
		    (link_proved(link) ? link->pings : link->probe_rounds) >= TRIES_BEFORE_DEAD) {
			return false;
		}
		if (link_proved(link)) {
			link_time_out(link);
		} else {
			link_probe(link);
		}
	}
	if (now_ns >= MIN(link->ack_ns, link->loss_ns)) {
		link_mark_dirty(link);
	} else {
		lower_deadline(link);
	}
	return true;
}
