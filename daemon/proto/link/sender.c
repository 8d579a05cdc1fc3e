/* SPDX-License-Identifier: Apache-2.0 */
#include "proto/link/sender.h"

#include "proto/link/credit.h"
#include "proto/link/transmit.h"
#include "util/alloc.h"

#include <stdlib.h>

#define EMPTY_POOL_RETRY_NS NS_PER_MS
#define MAX_QUEUED_BYTES (256 * KIB) /* of one stream */
#define HELD_UP_QUEUE_NS (2 * NS_PER_MS)
#define FRAME_HEADER_BYTES (14 + IP_UDP_HEADER_BYTES)
#define MIN_PIECE_BYTES 32 /* of a split record; a shorter one is not worth its header */
#define MAX_NIC_WAIT_NS (4 * NIC_QUEUE_NS) /* a virtual NIC may be faster than it says */
#define FIRST_RING_ENTRIES 8
/* Then the link stands aside, since its peer's lane may be gone while the path is well. */
#define PINGS_BEFORE_SILENT 2
/* Pings are this frequent within the path's timeout, so the end of an outage is soon noticed. */
#define PINGS_PER_TIMEOUT 64

static struct sent_packet *
ring_push(struct packet_ring *ring)
{
	if (ring->entries == NULL || ring->next - ring->oldest > ring->mask) {
		struct packet_ring old = *ring;

		ring->mask = MAX(2 * old.mask + 1, FIRST_RING_ENTRIES - 1);
		ring->entries = must_alloc(ring->mask + 1, sizeof(*ring->entries));
		for (uint32_t i = old.oldest; old.entries != NULL && i != old.next; i++) {
			*ring_at(ring, i) = *ring_at(&old, i);
		}
		free(old.entries);
	}
	return ring_at(ring, ring->next++);
}

static struct packet *
alloc_for_sending(struct link *link)
{
	struct packet *packet = link_alloc(link);

	if (packet == NULL) {
		/* Nothing else may be due that would bring the lane back to try again. */
		link->set->deadline_ns =
			MIN(link->set->deadline_ns, link->set->now_ns + EMPTY_POOL_RETRY_NS);
		return NULL;
	}
	link->set->sending++;
	link->set->io.commons->sending++;
	return packet;
}

static void
free_after_sending(struct link *link, struct packet *packet)
{
	if (packet != NULL) {
		link->set->sending--;
		link->set->io.commons->sending--;
		link_free(link, packet);
	}
}

static void
restart_timeout(struct link *link)
{
	link->timeout_ns =
		link->set->now_ns +
		delay_timeout_ns(&link->path->congestion.delay, link->hurried, link->pings,
				 link->set->setup->path_timeout_ns / PINGS_PER_TIMEOUT);
}

void
sender_count_flight(struct link *link, int64_t bytes)
{
	link->flight_bytes += (uint64_t)bytes;
	link->path->congestion.in_flight += link->silent ? 0 : (uint64_t)bytes;
}

static void
set_silent(struct link *link, bool silent)
{
	int64_t bytes = (int64_t)link->flight_bytes;

	sender_count_flight(link, -bytes);
	link->silent = silent;
	sender_count_flight(link, bytes);
}

/* Gives the packet, or a ping, the next number, and remembers it until it is acknowledged. */
static void
send_numbered(struct link *link, struct packet *packet, struct zero_copy_block *zero_copy)
{
	uint64_t now_ns = link->set->now_ns;
	uint32_t number = link->sent.next;
	struct sent_packet *sent = ring_push(&link->sent);

	/* Only a timeout shows the loss of a last packet, so that asks for a prompt answer. */
	link->hurried =
		link_set_has_short_queues(link->set) && link->queue.oldest == link->queue.next;
	if (link->timeout_ns == NEVER) {
		link->waiting_ns = now_ns;
	}
	if (link->pings == 0 && (link->hurried || link->timeout_ns == NEVER)) {
		restart_timeout(link);
	}
	for (enum stream_id stream = 0; stream < STREAM_COUNT; stream++) {
		link->in[stream].announced = link->in[stream].credit;
	}
	*sent = (struct sent_packet){packet, zero_copy, {.sent_ns = now_ns}, .unacked = true};
	if (packet == NULL) {
		transmit_empty(link, PACKET_PING, number, sizeof(struct wire_header));
		return;
	}
	sent->flight.bytes = packet->bytes;
	sent->flight.offset = congestion_on_send(&link->path->congestion, packet->bytes, now_ns);
	if (link->set->io.commons->busy_paths > 1) {
		uint64_t *free_ns = &link->set->io.commons->nic_free_ns;

		sent->flight.nic_ns =
			(uint32_t)MIN(MAX(*free_ns, now_ns) - now_ns, MAX_NIC_WAIT_NS);
		*free_ns = now_ns + sent->flight.nic_ns +
			   (uint64_t)((packet->bytes + FRAME_HEADER_BYTES) / link->window.nic_rate);
	}
	sender_count_flight(link, packet->bytes);
	transmit(link, packet, ((const struct wire_header *)packet->data)->kind, number);
}

void
sender_ping(struct link *link)
{
	send_numbered(link, NULL, NULL);
}

static void
close_packet(struct link *link, enum stream_id stream, struct zero_copy_block *zero_copy)
{
	struct out_stream *out = &link->out[stream];
	struct packet *packet = out->open;
	struct wire_header *header = (struct wire_header *)packet->data;

	free_after_sending(link, out->next_open);
	out->open = out->next_open = NULL;
	link->open_packets--;
	if (packet->bytes == sizeof(*header)) {
		free_after_sending(link, packet);
		return;
	}
	header->kind = (uint8_t)stream;
	header->sequence = out->next++;
	if (!sequence_after(out->credit, out->next)) {
		credit_warm(link, stream);
	}
	*ring_push(&link->queue) = (struct sent_packet){.packet = packet, .zero_copy = zero_copy};
	out->queued++;
	link->set->queued++;
}

/* Notes why a link that could be sending has nothing to send. */
static void
starve(struct link *link, enum path_limit limit)
{
	struct round *round = &link->path->congestion.round;

	if (round->blocked_by == LIMIT_SENDER && link->queue.oldest == link->queue.next) {
		round->blocked_by = limit;
	}
}

/* A lane may hold as many buffers as it leaves for others, and at least one for each link. */
static bool
may_take_buffer(const struct link *link)
{
	const struct link_set *set = link->set;
	bool has_none = link->queue.oldest == link->queue.next && link->flight_bytes == 0;

	return set->io.commons->sending + (has_none ? 0 : set->sending) < set->io.commons->half;
}

/*
 * Paths that share a NIC do not settle at equal rates, and a collective ends with the slowest. So a
 * link that waits for its path soon holds up the lane's other links, which makes room for it.
 */
static bool
queue_is_full(const struct link *link, const struct out_stream *out)
{
	const struct link_set *set = link->set;
	const struct group_layout *layout = set->setup->layout;
	uint32_t bytes = out->queued * link->packet_bytes;

	if (link_is_waiting(link) && set->io.commons->busy_paths > 1 && layout->has_runs &&
	    out != &link->out[STREAM_TRANSFER] && out->queued >= MAX(layout->longest_run, 2) &&
	    bytes >= link->path->congestion.rate * HELD_UP_QUEUE_NS) {
		return true;
	}
	return bytes >= MAX_QUEUED_BYTES;
}

/* For the stream's packet of this sequence. NULL if it must wait. */
static struct packet *
take_packet(struct link *link, const struct out_stream *out, uint16_t sequence)
{
	struct packet *packet = NULL;

	if (link->closed || !link->proved || queue_is_full(link, out)) {
		return NULL;
	}
	if (!sequence_after(out->credit, sequence)) {
		starve(link, LIMIT_RECEIVER);
		return NULL;
	}
	if (may_take_buffer(link)) {
		packet = alloc_for_sending(link);
	} else {
		link->set->deadline_ns =
			MIN(link->set->deadline_ns, link->set->now_ns + EMPTY_POOL_RETRY_NS);
	}
	if (packet == NULL) {
		starve(link, LIMIT_BUFFERS);
	}
	return packet;
}

static void
open_packet(struct link *link, struct out_stream *out, struct packet *packet)
{
	out->open = packet;
	packet->bytes = sizeof(struct wire_header);
	link->open_packets++;
	link_mark_dirty(link);
}

/* The longest payload that the open packet still takes; negative if not even a header fits. */
static int32_t
room_left(const struct link *link, const struct out_stream *out)
{
	return (int32_t)(link->packet_bytes - out->open->bytes - sizeof(struct wire_record)) &
	       -RECORD_ALIGN;
}

bool
link_reserve(struct link *link, enum stream_id stream, uint32_t payload_bytes)
{
	struct out_stream *out = &link->out[stream];
	struct packet *packet;

	if (out->open != NULL) {
		if ((int32_t)payload_bytes <= room_left(link, out)) {
			return true;
		}
		close_packet(link, stream, NULL);
	}
	packet = take_packet(link, out, out->next);
	if (packet != NULL) {
		open_packet(link, out, packet);
	}
	return packet != NULL;
}

bool
link_reserve_split(struct link *link, enum stream_id stream, uint32_t payload_bytes)
{
	struct out_stream *out = &link->out[stream];

	if (out->open == NULL || room_left(link, out) < MIN_PIECE_BYTES ||
	    room_left(link, out) >= (int32_t)payload_bytes) {
		return link_reserve(link, stream, payload_bytes);
	}
	if (out->next_open == NULL) {
		out->next_open = take_packet(link, out, (uint16_t)(out->next + 1));
	}
	return out->next_open != NULL;
}

uint8_t *
link_append(struct link *link, enum stream_id stream, const struct wire_record *record)
{
	struct packet *packet = link->out[stream].open;
	uint8_t *start = packet->data + packet->bytes;
	uint32_t length = record_length(record);

	/* Padding must not carry an earlier packet's bytes, which may be another user's. */
	memset(start + length - RECORD_ALIGN, 0, RECORD_ALIGN);
	memcpy(start, record, sizeof(*record));
	packet->bytes += length;
	return start + sizeof(*record);
}

void
link_send_zero_copy(struct link *link, enum stream_id stream, const struct wire_record *record,
		    const uint8_t *payload, struct zero_copy_block *block)
{
	struct packet *packet = link->out[stream].open;

	memcpy(packet->data + packet->bytes, record, sizeof(*record));
	packet->bytes += record_length(record);
	packet->external = payload;
	packet->external_bytes = record->bytes;
	block->readers++;
	close_packet(link, stream, block);
}

bool
link_put(struct link *link, enum stream_id stream, const struct wire_record *record,
	 const void *payload)
{
	if (!link_reserve(link, stream, record->bytes)) {
		return false;
	}
	memcpy(link_append(link, stream, record), payload, record->bytes);
	return true;
}

void
link_put_split(struct link *link, enum stream_id stream, const struct wire_record *record,
	       const uint8_t *payload)
{
	struct out_stream *out = &link->out[stream];
	struct wire_record first = *record, rest = *record;
	struct packet *next = out->next_open;

	if (record->bytes > room_left(link, out)) {
		first.bytes = (uint16_t)room_left(link, out);
		first.flags |= RECORD_SPLIT;
		memcpy(link_append(link, stream, &first), payload, first.bytes);
		out->next_open = NULL;
		close_packet(link, stream, NULL);
		open_packet(link, out, next);
		payload += first.bytes;
		rest.bytes -= first.bytes;
	}
	memcpy(link_append(link, stream, &rest), payload, rest.bytes);
}

/* One that would only wait behind its stream's others stays open, and may yet fill up. */
void
sender_close_packets(struct link *link)
{
	for (enum stream_id stream = 0; stream < STREAM_COUNT; stream++) {
		if (link->out[stream].open != NULL && link->out[stream].queued == 0) {
			close_packet(link, stream, NULL);
		}
	}
}

void
sender_release(struct link *link, struct sent_packet *sent)
{
	if (sent->zero_copy != NULL) {
		sent->zero_copy->readers--;
	}
	free_after_sending(link, sent->packet);
	sent->unacked = false;
}

void
sender_forget_acked(struct link *link)
{
	while (link->first_in_flight != link->sent.next &&
	       !ring_at(&link->sent, link->first_in_flight)->unacked) {
		link->first_in_flight++;
	}
	while (link_has_lost_packets(link) && !ring_at(&link->sent, link->sent.oldest)->unacked) {
		link->sent.oldest++;
	}
}

void
sender_on_answer(struct link *link, bool progress)
{
	sender_forget_acked(link);
	set_silent(link, false);
	link->pings = 0;
	restart_timeout(link);
	if (link->sent.oldest == link->sent.next) {
		link->timeout_ns = NEVER;
	}
	if (progress || link->timeout_ns == NEVER) {
		link->waiting_ns = link->set->now_ns;
		link->lost_bytes = 0;
		link->probe_ns = NEVER;
	}
}

/* A copy goes out, because the NIC may still be reading the original's header. */
static bool
resend_oldest(struct link *link)
{
	struct sent_packet *sent = ring_at(&link->sent, link->sent.oldest);
	struct packet *copy = NULL; /* a ping is resent too, since it may have carried credit */

	if (sent->packet != NULL) {
		copy = alloc_for_sending(link);
		if (copy == NULL) {
			return false;
		}
		copy->bytes = sent->packet->bytes;
		packet_gather(copy->data, sent->packet);
		counter_add(&link->stats->retransmits, 1);
	}
	sender_release(link, sent);
	sender_forget_acked(link);
	send_numbered(link, copy, NULL);
	return true;
}

bool
sender_send_next(struct link *link)
{
	struct sent_packet queued;

	if (link_has_lost_packets(link)) {
		return resend_oldest(link);
	}
	queued = *ring_at(&link->queue, link->queue.oldest++);
	/* A queued packet has often left the cache. */
	if (link->queue.next - link->queue.oldest > 3) {
		__builtin_prefetch(ring_at(&link->queue, link->queue.oldest + 3)->packet);
		__builtin_prefetch(ring_at(&link->queue, link->queue.oldest + 1)->packet->data, 1);
	}
	link->out[((const struct wire_header *)queued.packet->data)->kind].queued--;
	link->set->queued--;
	link->path->unhindered_bytes += queued.packet->bytes;
	link_note_activity(link);
	send_numbered(link, queued.packet, queued.zero_copy);
	if (link->open_packets > 0) {
		sender_close_packets(link);
	}
	return true;
}

void
sender_time_out(struct link *link)
{
	struct sent_packet *newest = ring_at(&link->sent, link->sent.next - 1);

	if (newest->unacked && newest->packet == NULL) {
		newest->repeated = true; /* so that an outage needs only one number */
		transmit_empty(link, PACKET_PING, link->sent.next - 1, sizeof(struct wire_header));
	} else if (link->sent.next - link->sent.oldest < NUMBER_HORIZON - 1) {
		sender_ping(link);
	} else if (link_has_lost_packets(link)) {
		resend_oldest(link);
	}
	counter_add(&link->stats->timeouts, 1);
	set_silent(link, ++link->pings >= PINGS_BEFORE_SILENT);
	restart_timeout(link);
}

void
sender_discard(struct link *link)
{
	for (; link->sent.oldest != link->sent.next; link->sent.oldest++) {
		if (ring_at(&link->sent, link->sent.oldest)->unacked) {
			sender_release(link, ring_at(&link->sent, link->sent.oldest));
		}
	}
	for (; link->queue.oldest != link->queue.next; link->queue.oldest++) {
		sender_release(link, ring_at(&link->queue, link->queue.oldest));
		link->set->queued--;
	}
	for (enum stream_id stream = 0; stream < STREAM_COUNT; stream++) {
		free_after_sending(link, link->out[stream].open);
		free_after_sending(link, link->out[stream].next_open);
		link->out[stream].open = link->out[stream].next_open = NULL;
	}
	link->open_packets = 0;
	link->first_in_flight = link->sent.next;
	sender_count_flight(link, -(int64_t)link->flight_bytes);
}
