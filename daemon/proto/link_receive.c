/* SPDX-License-Identifier: Apache-2.0 */
/* A link's receiving half: checks packets, puts them in order and decides when to acknowledge. */
#include "proto/link_internal.h"

#include "core/util.h"

/*
 * Numbers further than this from the expected one are stale. A sender never has so many packets
 * out, and within it the 16-bit sequences and credits are unambiguous.
 */
#define NUMBER_HORIZON 8192
#define MAX_ACKS_OWED 16
#define RECENT_BITS 0xfU

static bool
records_fit(const struct link *link, const struct packet *packet)
{
	uint32_t offset = sizeof(struct wire_header);

	do {
		const struct wire_record *record = (const void *)(packet->data + offset);

		if (packet->bytes - offset < sizeof(*record) ||
		    record->bytes > link->set->setup->layout->block_bytes ||
		    packet->bytes - offset < record_length(record)) {
			return false;
		}
		offset += record_length(record);
	} while (offset < packet->bytes);
	return true;
}

static bool
is_acceptable(const struct link *link, const struct wire_header *header,
	      const struct packet *packet)
{
	const struct in_stream *in;

	if (link->closed || packet->bytes > link->packet_bytes ||
	    link->next_number - 1 - header->ack_largest >= NUMBER_HORIZON) {
		return false;
	}
	if (header->kind > PACKET_PING) {
		return true;
	}
	if (header->number - link->ack_largest + NUMBER_HORIZON >= 2 * NUMBER_HORIZON) {
		return false;
	}
	if (header->kind == PACKET_PING) {
		return true;
	}
	in = &link->in[header->kind];
	return in->held != NULL && (int16_t)(header->sequence - in->head) < (int32_t)link->depth &&
	       records_fit(link, packet);
}

static void
owe_ack(struct link *link, const struct wire_header *header)
{
	int32_t ahead = (int32_t)(header->number - link->ack_largest);
	uint64_t now_ns = link->set->now_ns;
	bool urgent;

	if (ahead > 0) {
		link->ack_bits = (ahead < ACK_BITS ? link->ack_bits << ahead : 0) | 1;
		link->ack_largest = header->number;
	} else if (-ahead < ACK_BITS) {
		link->ack_bits |= UINT64_C(1) << -ahead;
	}
	link->acks_owed++;
	urgent = header->kind == PACKET_PING || (header->flags & HEADER_ACK_NOW) || ahead <= 0 ||
		 (link->ack_bits & RECENT_BITS) != RECENT_BITS || link->acks_owed >= MAX_ACKS_OWED;
	link->ack_ns = MIN(link->ack_ns, urgent ? now_ns : now_ns + ACK_DELAY_NS);
}

/* Returns false for a repeat. */
static bool
hold(struct link *link, const struct wire_header *header, struct packet *packet)
{
	struct in_stream *in = &link->in[header->kind];
	struct packet **slot = &in->held[header->sequence & (link->depth - 1)];

	if ((int16_t)(header->sequence - in->head) < 0 || *slot != NULL) {
		counter_add(&link->stats->rx_repeated, 1);
		link->saw_repeat = true;
		return false;
	}
	*slot = packet;
	link->set->transfer_arrived |= header->kind == STREAM_TRANSFER;
	counter_add(&link->stats->rx_packets, 1);
	counter_add(&link->stats->rx_bytes, packet->bytes);
	return true;
}

void
link_receive(struct link *link, struct packet *packet)
{
	const struct wire_header *header = (const struct wire_header *)packet->data;

	if (!is_acceptable(link, header, packet)) {
		counter_add(&link->stats->rx_rejected, !link->closed);
		link_free(link, packet);
		return;
	}
	link_mark_dirty(link);
	link_take_feedback(link, header);
	if (header->kind <= PACKET_PING) {
		owe_ack(link, header);
	} else if (header->kind != PACKET_ACK) {
		link_take_probe(link, header, packet->bytes);
	}
	if (header->kind >= STREAM_COUNT || !hold(link, header, packet)) {
		link_free(link, packet);
	}
}

void
link_pop(struct link *link, enum stream_id stream)
{
	struct in_stream *in = &link->in[stream];
	struct packet **slot = &in->held[in->head & (link->depth - 1)];

	in->offset += record_length(link_peek(link, stream));
	if (in->offset == (*slot)->bytes) {
		link_free(link, *slot);
		*slot = NULL;
		in->offset = sizeof(struct wire_header);
		in->head++;
		link_mark_dirty(link);
	}
}
