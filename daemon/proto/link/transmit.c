/* SPDX-License-Identifier: Apache-2.0 */
#include "proto/link/transmit.h"

#define PACKETS_PER_FLOWLET 128 /* sent from one source port, so that reordering stays rare */

/* Only an acknowledgement has room for ranges, and the stamp belongs to the last of them. */
static struct wire_feedback
describe_feedback(const struct link *link, bool complete)
{
	return (struct wire_feedback){
		.unsettled = (uint16_t)(link->sent.next - link->sent.oldest),
		.wanted = link->wanting,
		.marks = link->marks,
		.arrival_stamp = complete ? link->ack_stamp : 0,
	};
}

static void
write_identity(const struct link *link, struct wire_header *header, uint8_t kind, uint32_t number)
{
	const struct lane_setup *setup = link->set->setup;

	header->version = (uint8_t)setup->layout->version;
	header->kind = kind;
	header->lane = (uint8_t)setup->index;
	header->sender = (uint16_t)setup->layout->self;
	header->group = setup->layout->id;
	header->number = number;
}

static void
send_by(const struct link *link, uint32_t carrier, struct packet *packet, bool keep)
{
	uint32_t flow = (link->sent.next - 1) / PACKETS_PER_FLOWLET;
	const struct lane_io *io = &link->set->io;

	if (carrier == link->set->setup->index) {
		io->send(io->context, link->node, flow, packet, keep);
	} else {
		io->send_by(io->context, carrier, link->node, flow, packet, keep);
	}
}

void
transmit(struct link *link, struct packet *packet, uint8_t kind, uint32_t number)
{
	struct wire_header *header = (struct wire_header *)packet->data;
	bool complete = link->acks.count == 0 || kind == PACKET_ACK;
	bool full = !congestion_has_room(&link->path->congestion) || !link_has_sent_room(link);

	write_identity(link, header, kind, number);
	header->flags = (full || link->hurried ? HEADER_ACK_NOW : 0) |
			(link->saw_repeat ? HEADER_SAW_REPEAT : 0);
	if (link->large_windows) {
		header->flags |= HEADER_FEEDBACK;
		header->ack = link->acks.cumulative;
		header->feedback = describe_feedback(link, complete);
	} else {
		header->ack = link->ack_largest;
		header->ack_bits = link->ack_bits;
	}
	for (enum stream_id stream = 0; stream < STREAM_COUNT; stream++) {
		header->credit[stream] = link->in[stream].credit;
	}
	if (complete) {
		link->acks_owed = 0;
		link->ack_ns = NEVER;
	}
	link->saw_repeat = false;
	if (kind < STREAM_COUNT) {
		packet->ecn = link->large_windows ? ECN_ECT0 : ECN_NONE;
		counter_add(&link->stats->tx_packets, 1);
		counter_add(&link->stats->tx_bytes, packet->bytes);
	}
	send_by(link, link->failover.carrier, packet, kind < STREAM_COUNT);
}

void
transmit_empty(struct link *link, enum packet_kind kind, uint32_t number, uint32_t bytes)
{
	struct packet *packet = link_alloc(link);

	if (packet == NULL) {
		link->ack_ns = NEVER; /* as if lost: the peer's ping will ask again */
		return;
	}
	packet->bytes = bytes;
	memset(packet->data, 0, bytes);
	if (kind == PACKET_ACK && link->acks.count > 0) {
		acks_write_ranges(&link->acks, packet, link->packet_bytes);
	}
	transmit(link, packet, (uint8_t)kind, number);
}

void
transmit_rail_probe(struct link *link, uint32_t carrier, enum rail_probe what)
{
	struct packet *packet = link_alloc(link);
	struct wire_header *header;

	if (packet == NULL) {
		return;
	}
	packet->bytes = what == RAIL_SETTLE ? sizeof(*header) : link->packet_bytes;
	header = memset(packet->data, 0, packet->bytes);
	write_identity(link, header, PACKET_RAIL_PROBE, what);
	header->sequence = (uint16_t)carrier;
	send_by(link, carrier, packet, false);
}
