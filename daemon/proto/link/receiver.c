/* SPDX-License-Identifier: Apache-2.0 */
#include "proto/link/receiver.h"

#include "proto/link/credit.h"
#include "util/alloc.h"

#include <stdlib.h>

/* A transport's packets have their blocks aligned, and so must a copy. */
#define COPY_DATA_OFFSET (sizeof(struct packet) + IPC_CACHE_LINE * 3 / 2 - SML_HEADER_BYTES)
#define MAX_ACKS_OWED 16
#define PREFETCHED_BYTES 1536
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

bool
receiver_accepts(const struct link *link, const struct packet *packet)
{
	const struct wire_header *header = (const struct wire_header *)packet->data;
	const struct in_stream *in;

	if (link->closed || packet->bytes > link->packet_bytes ||
	    link->sent.next - 1 - header->ack >= NUMBER_HORIZON) {
		return false;
	}
	if (header->kind > (link->large_windows ? PACKET_ACK : PACKET_PING)) {
		return true;
	}
	if (header->number - link->ack_largest + NUMBER_HORIZON >= 2 * NUMBER_HORIZON) {
		return false;
	}
	if (header->kind >= STREAM_COUNT) {
		return true;
	}
	in = &link->in[header->kind];
	return in->held != NULL && sequence_after(in->limit, header->sequence) &&
	       (int16_t)(header->sequence - in->head) <= (int32_t)in->mask &&
	       records_fit(link, packet);
}

void
receiver_note_number(struct link *link, const struct packet *packet)
{
	const struct wire_header *header = (const struct wire_header *)packet->data;
	int32_t ahead = (int32_t)(header->number - link->ack_largest);
	uint64_t now_ns = link->set->now_ns;
	bool urgent;

	if (ahead > 0) {
		link->ack_bits = (ahead < ACK_BITS ? link->ack_bits << ahead : 0) | 1;
		link->ack_largest = header->number;
		link->ack_stamp = (uint32_t)(now_ns >> STAMP_SHIFT) | 1;
	} else if (-ahead < ACK_BITS) {
		link->ack_bits |= UINT64_C(1) << -ahead;
	}
	if (link->large_windows) {
		acks_give_up(&link->acks, header->number - header->feedback.unsettled);
		acks_add(&link->acks, header->number);
		link->wanted = MIN(wire_unpack_credit(header->feedback.wanted), MAX_CREDIT);
		link->marks += packet->ecn == ECN_CE;
	}
	urgent = (header->flags & HEADER_ACK_NOW) || ahead <= 0 ||
		 (link->ack_bits & RECENT_BITS) != RECENT_BITS;
	/* A daemon without the feature has a fixed window, and expects prompt answers. */
	if (++link->acks_owed < MAX_ACKS_OWED && header->kind != PACKET_PING) {
		now_ns += delay_ack_ns(link->large_windows ? &link->path->congestion.delay
							   : &(struct delay){0},
				       urgent);
	}
	link->ack_ns = MIN(link->ack_ns, now_ns);
}

static struct packet *
copy_to_heap(const struct packet *packet)
{
	uint8_t *memory = must_have(aligned_alloc(
		IPC_CACHE_LINE, roundup(COPY_DATA_OFFSET + packet->bytes, IPC_CACHE_LINE)));
	struct packet *copy = (struct packet *)memory;

	*copy = (struct packet){memory + COPY_DATA_OFFSET, .bytes = packet->bytes};
	memcpy(copy->data, packet->data, packet->bytes);
	return copy;
}

bool
receiver_hold(struct link *link, struct packet *packet)
{
	const struct wire_header *header = (const struct wire_header *)packet->data;
	struct link_commons *commons = link->set->io.commons;
	struct in_stream *in = &link->in[header->kind];
	struct held_packet *slot = &in->held[header->sequence & in->mask];

	if (sequence_after(in->head, header->sequence) || slot->packet != NULL) {
		counter_add(&link->stats->rx_repeated, 1);
		link->saw_repeat = true;
		return false;
	}
	slot->copied = commons->held >= commons->half;
	slot->packet = slot->copied ? copy_to_heap(packet) : packet;
	commons->held += !slot->copied;
	if (!sequence_after(in->end, header->sequence)) {
		in->end = (uint16_t)(header->sequence + 1);
	}
	link->set->transfer_arrived |= header->kind == STREAM_TRANSFER;
	counter_add(&link->stats->rx_packets, 1);
	counter_add(&link->stats->rx_bytes, packet->bytes);
	return !slot->copied;
}

static void
drop_head(struct link *link, struct in_stream *in)
{
	struct held_packet *slot = &in->held[in->head++ & in->mask];

	if (slot->copied) {
		free(slot->packet);
	} else if (slot->packet != NULL) {
		link->set->io.commons->held--;
		link_free(link, slot->packet);
	}
	*slot = (struct held_packet){0};
	in->offset = sizeof(struct wire_header);
}

/* A packet is too short for the CPU's own prefetcher, which starts anew at each. */
static void
prefetch_ahead(const struct in_stream *in)
{
	const struct packet *next = in->held[(in->head + 1) & in->mask].packet;

	__builtin_prefetch(in->held[(in->head + 2) & in->mask].packet);
	for (uint32_t at = 0; next != NULL && at < MIN(next->bytes, PREFETCHED_BYTES);
	     at += IPC_CACHE_LINE) {
		__builtin_prefetch(next->data + at);
	}
}

void
link_pop(struct link *link, enum stream_id stream)
{
	struct in_stream *in = &link->in[stream];
	const struct packet *packet = in->held[in->head & in->mask].packet;

	in->offset += record_length(link_peek(link, stream));
	if (in->offset < packet->bytes) {
		return;
	}
	drop_head(link, in);
	prefetch_ahead(in);
	if ((int16_t)(in->announced - in->head) <= BASE_CREDIT / 2) {
		credit_warm(link, stream);
	}
	link_note_activity(link);
	link_mark_dirty(link);
}

void
receiver_drop_held(struct link *link)
{
	for (enum stream_id stream = 0; stream < STREAM_COUNT; stream++) {
		struct in_stream *in = &link->in[stream];

		while (in->head != in->end) {
			drop_head(link, in);
		}
		commons_put_assembly(link->set->io.commons, in->assembly);
		in->assembly = NULL;
	}
	credit_return(link);
}

void
receiver_discard(struct link *link)
{
	receiver_drop_held(link);
	for (enum stream_id stream = 0; stream < STREAM_COUNT; stream++) {
		free(link->in[stream].held);
	}
}
