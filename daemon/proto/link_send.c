/* SPDX-License-Identifier: Apache-2.0 */
/* A link's sending half: fills packets, keeps them until acknowledged, and resends the lost. */
#include "proto/link_internal.h"

#include "core/util.h"
#include "ipc/units.h"

#include <string.h>

#define PACKETS_PER_FLOWLET 128 /* sent from one source port, so that reordering stays rare */
#define EMPTY_POOL_RETRY_NS NS_PER_MS

static struct sent_packet *
sent_at(struct link *link, uint32_t number)
{
	return &link->sent[number & link->sent_mask];
}

/* Counts entries in use or promised to open packets. One more is always left for a timeout. */
static bool
has_sent_room(const struct link *link)
{
	return link->next_number - link->oldest + link->open_packets < link->sent_mask;
}

static bool
has_lost_packets(const struct link *link)
{
	return link->oldest != link->first_in_flight;
}

/* Fills in everything but the sequence. */
static void
transmit(struct link *link, struct packet *packet, uint8_t kind, uint32_t number, bool keep)
{
	const struct lane_setup *setup = link->set->setup;
	struct wire_header *header = (struct wire_header *)packet->data;
	bool full = link->in_flight >= link->congestion.window || !has_sent_room(link);

	header->version = PROTOCOL_VERSION;
	header->kind = kind;
	header->flags = (full ? HEADER_ACK_NOW : 0) | (link->saw_repeat ? HEADER_SAW_REPEAT : 0);
	header->lane = (uint8_t)setup->index;
	header->sender = (uint16_t)setup->layout->self;
	header->group = setup->layout->id;
	header->number = number;
	header->ack_largest = link->ack_largest;
	header->ack_bits = link->ack_bits;
	for (enum stream_id stream = 0; stream < STREAM_COUNT; stream++) {
		header->credit[stream] = (uint16_t)(link->in[stream].head + link->depth);
	}
	link->saw_repeat = false;
	link->acks_owed = 0;
	link->ack_ns = NEVER;
	link->set->io.send(link->set->io.context, link->node,
			   (link->next_number - 1) / PACKETS_PER_FLOWLET, packet, keep);
}

void
link_send_empty(struct link *link, enum packet_kind kind, uint32_t number, uint32_t bytes)
{
	struct packet *packet = link_alloc(link);

	if (packet == NULL) {
		link->ack_ns = NEVER; /* as if lost: the peer's ping will ask again */
		return;
	}
	packet->bytes = bytes;
	memset(packet->data, 0, bytes);
	transmit(link, packet, (uint8_t)kind, number, false);
}

static void
restart_timeout(struct link *link)
{
	link->timeout_ns =
		link->set->now_ns + congestion_timeout_ns(&link->congestion, link->pings);
}

/* Gives out the next packet number, and remembers the packet until it is acknowledged. */
static uint32_t
track(struct link *link, struct packet *packet)
{
	if (link->timeout_ns == NEVER) {
		link->waiting_ns = link->set->now_ns;
		restart_timeout(link);
	}
	for (enum stream_id stream = 0; stream < STREAM_COUNT; stream++) {
		link->in[stream].announced = link->in[stream].head;
	}
	*sent_at(link, link->next_number) = (struct sent_packet){
		.packet = packet, .sent_ns = link->set->now_ns, .unacked = true};
	link->in_flight++;
	return link->next_number++;
}

static void
send_data(struct link *link, struct packet *packet, uint8_t stream)
{
	counter_add(&link->stats->tx_packets, 1);
	counter_add(&link->stats->tx_bytes, packet->bytes);
	transmit(link, packet, stream, track(link, packet), true);
}

static void
send_ping(struct link *link, uint32_t number)
{
	link_send_empty(link, PACKET_PING, number, sizeof(struct wire_header));
}

static void
close_packet(struct link *link, enum stream_id stream)
{
	struct out_stream *out = &link->out[stream];
	struct packet *packet = out->open;

	out->open = NULL;
	link->open_packets--;
	if (packet->bytes == sizeof(struct wire_header)) {
		link_free(link, packet);
		return;
	}
	((struct wire_header *)packet->data)->sequence = out->next++;
	send_data(link, packet, (uint8_t)stream);
}

bool
link_reserve(struct link *link, enum stream_id stream, uint32_t payload_bytes)
{
	struct out_stream *out = &link->out[stream];
	uint32_t length = sizeof(struct wire_record) + roundup(payload_bytes, RECORD_ALIGN);

	if (out->open != NULL) {
		if (out->open->bytes + length <= link->packet_bytes) {
			return true;
		}
		close_packet(link, stream);
	}
	if (out->next == out->credit || link->closed || !link_proved(link) ||
	    link->in_flight + link->open_packets >= link->congestion.window ||
	    has_lost_packets(link) || !has_sent_room(link)) {
		return false;
	}
	out->open = link_alloc(link);
	if (out->open == NULL) {
		/* Nothing else may be due that would bring the lane back to try again. */
		link->set->deadline_ns =
			MIN(link->set->deadline_ns, link->set->now_ns + EMPTY_POOL_RETRY_NS);
		return false;
	}
	out->open->bytes = sizeof(struct wire_header);
	link->open_packets++;
	link_mark_dirty(link);
	return true;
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
link_lend(struct link *link, enum stream_id stream, const struct wire_record *record,
	  const uint8_t *payload, struct loan *loan)
{
	struct packet *packet = link->out[stream].open;

	memcpy(packet->data + packet->bytes, record, sizeof(*record));
	packet->bytes += record_length(record);
	packet->borrowed = payload;
	packet->borrowed_bytes = record->bytes;
	close_packet(link, stream);
	sent_at(link, link->next_number - 1)->loan = loan;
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

static void
forget_acked(struct link *link)
{
	while (link->first_in_flight != link->next_number &&
	       !sent_at(link, link->first_in_flight)->unacked) {
		link->first_in_flight++;
	}
	while (has_lost_packets(link) && !sent_at(link, link->oldest)->unacked) {
		link->oldest++;
	}
}

static void
take_ack(struct link *link, uint32_t number, bool is_largest)
{
	struct sent_packet *sent = sent_at(link, number);

	if ((int32_t)(number - link->first_in_flight) >= 0) {
		link->in_flight--;
	} else {
		congestion_on_reordering(&link->congestion);
	}
	if (is_largest && !sent->repeated) {
		congestion_sample_rtt(&link->congestion, link->set->now_ns - sent->sent_ns);
	}
	congestion_on_ack(&link->congestion, number);
	link_release(link, sent);
}

static void
take_acks(struct link *link, uint32_t largest, uint64_t bits)
{
	uint32_t span = largest + 1 - link->oldest;
	bool progressed = false;

	for (uint32_t back = MIN(span, ACK_BITS); back-- > 0;) {
		if ((bits >> back & 1) && sent_at(link, largest - back)->unacked) {
			take_ack(link, largest - back, back == 0);
			progressed = true;
		}
	}
	if (!progressed) {
		return;
	}
	if ((int32_t)(largest - link->largest_acked) > 0) {
		link->largest_acked = largest;
	}
	forget_acked(link);
	link->pings = 0;
	link->waiting_ns = link->set->now_ns;
	restart_timeout(link);
	if (link->oldest == link->next_number) {
		link->timeout_ns = NEVER;
	}
	counter_set(&link->stats->rtt_ns, link->congestion.rtt_ns);
	counter_set(&link->stats->window, link->congestion.window);
}

void
link_take_feedback(struct link *link, const struct wire_header *header)
{
	for (enum stream_id stream = 0; stream < STREAM_COUNT; stream++) {
		if ((int16_t)(header->credit[stream] - link->out[stream].credit) > 0) {
			link->out[stream].credit = header->credit[stream];
		}
	}
	if (header->flags & HEADER_SAW_REPEAT) {
		congestion_on_reordering(&link->congestion);
	}
	if ((int32_t)(header->ack_largest - link->oldest) >= 0) {
		take_acks(link, header->ack_largest, header->ack_bits);
	}
}

static void
detect_losses(struct link *link)
{
	link->loss_ns = NEVER;
	while ((int32_t)(link->largest_acked - link->first_in_flight) > 0) {
		uint32_t number = link->first_in_flight;
		uint64_t lost_ns =
			congestion_loss_time(&link->congestion, sent_at(link, number)->sent_ns,
					     link->largest_acked - number);

		if (link->set->now_ns < lost_ns) {
			link->loss_ns = lost_ns;
			return;
		}
		congestion_on_loss(&link->congestion, number, link->next_number);
		link->in_flight--;
		link->first_in_flight++;
		forget_acked(link);
	}
}

/* A copy goes out, because the NIC may still be reading the original's header. */
static bool
resend_oldest(struct link *link)
{
	struct sent_packet *sent = sent_at(link, link->oldest);
	struct packet *copy = NULL;

	if (sent->packet != NULL) {
		copy = link_alloc(link);
		if (copy == NULL) {
			return false;
		}
		copy->bytes = sent->packet->bytes;
		packet_gather(copy->data, sent->packet);
	}
	link_release(link, sent);
	forget_acked(link);
	if (copy == NULL) {
		send_ping(link, track(link, NULL)); /* it may have carried credit */
		return true;
	}
	counter_add(&link->stats->retransmits, 1);
	send_data(link, copy, ((const struct wire_header *)copy->data)->kind);
	return true;
}

/* Asks for an acknowledgement, which shows what is missing. No data is resent on a guess. */
void
link_time_out(struct link *link)
{
	struct sent_packet *newest = sent_at(link, link->next_number - 1);

	if (has_lost_packets(link)) {
		resend_oldest(link);
	} else if (newest->unacked && newest->packet == NULL) {
		newest->repeated = true; /* so that an outage needs only one entry */
		send_ping(link, link->next_number - 1);
	} else if (link->next_number - link->oldest <= link->sent_mask) {
		send_ping(link, track(link, NULL));
	}
	counter_add(&link->stats->timeouts, 1);
	link->pings++;
	restart_timeout(link);
}

/* With half a stream's credit unannounced, the peer may be waiting for it. */
static bool
owes_credit(const struct link *link)
{
	for (enum stream_id stream = 0; stream < STREAM_COUNT; stream++) {
		const struct in_stream *in = &link->in[stream];

		if ((uint16_t)(in->head - in->announced) >= link->depth / 2) {
			return true;
		}
	}
	return false;
}

void
link_flush(struct link *link)
{
	for (enum stream_id stream = 0; stream < STREAM_COUNT; stream++) {
		if (link->out[stream].open != NULL) {
			close_packet(link, stream);
		}
	}
	detect_losses(link);
	while (has_lost_packets(link) && link->in_flight < link->congestion.window) {
		if (!resend_oldest(link)) {
			break;
		}
	}
	if (owes_credit(link) && link_proved(link) && has_sent_room(link)) {
		send_ping(link, track(link, NULL));
	}
	if (link->set->now_ns >= link->ack_ns) {
		link_send_empty(link, PACKET_ACK, 0, sizeof(struct wire_header));
	}
}
