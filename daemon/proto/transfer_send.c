/* SPDX-License-Identifier: Apache-2.0 */
/* The sender's side: matches offers with sends, and emits their data. */
#include "proto/transfer.h"

#include "core/util.h"

#include <errno.h>
#include <inttypes.h>
#include <string.h>

static bool
matches(const struct transfer *send, uint32_t receive_id, const struct wire_offer *offer)
{
	return send->member->rank == offer->source &&
	       transfer_peer(send) == receive_id >> SLOT_BITS &&
	       send->posting.descriptor.tag == offer->tag;
}

static void
match(struct lane *lane, struct transfer *send, uint32_t receive_id, const struct wire_offer *offer)
{
	if (send->bytes > offer->capacity ||
	    (send->bytes < offer->capacity && !offer->accepts_shorter)) {
		lane_fail(
			lane, FAULT_FINAL, -EPROTO,
			"Ranks disagree on a message with tag %d: rank %u on host %s sends %" PRIu64
			" bytes, but rank %u on host %s receives %" PRIu64
			". Make the counts equal.",
			offer->tag, offer->source, group_host_name(lane->layout, offer->source),
			send->bytes, transfer_peer(send),
			group_host_name(lane->layout, transfer_peer(send)),
			(uint64_t)offer->capacity);
		return;
	}
	send->state = SEND_MATCHED;
	send->receive_id = receive_id;
	send->granted = offer->ready;
}

static void
take_offer(struct lane *lane, uint32_t receive_id, const struct wire_offer *wire)
{
	struct transfers *transfers = lane->transfers;
	struct offer *offer = TAILQ_FIRST(&transfers->spare_offers);
	struct transfer *send;

	TAILQ_FOREACH (send, &transfers->sends, entry) {
		if (send->state == SEND_UNMATCHED && matches(send, receive_id, wire)) {
			match(lane, send, receive_id, wire);
			return;
		}
	}
	if (offer != NULL) {
		TAILQ_REMOVE(&transfers->spare_offers, offer, entry);
	} else if (transfers->offers_used < MAX_OFFERS) {
		offer = &transfers->offer_table[transfers->offers_used++];
	} else {
		lane_fail(lane, FAULT_FINAL, -ENOMEM,
			  "More than the limit of %d receives are waiting for sends from host %s. "
			  "Post fewer ahead of time.",
			  MAX_OFFERS, lane->layout->node[lane->layout->self].name);
		return;
	}
	offer->receive_id = receive_id;
	offer->wire = *wire;
	TAILQ_INSERT_TAIL(&transfers->offers, offer, entry);
}

/* A grant that finds nothing has crossed with the end of its message. */
static void
take_grant(struct lane *lane, uint32_t receive_id, uint32_t ready)
{
	struct transfer *send;
	struct offer *offer;

	TAILQ_FOREACH (send, &lane->transfers->sends, entry) {
		if (send->state != SEND_UNMATCHED && send->receive_id == receive_id) {
			send->granted = ready;
			return;
		}
	}
	TAILQ_FOREACH (offer, &lane->transfers->offers, entry) {
		if (offer->receive_id == receive_id) {
			offer->wire.ready = ready;
			return;
		}
	}
}

bool
send_take_record(struct lane *lane, uint32_t node, const struct wire_record *record,
		 const void *payload)
{
	const struct group_layout *layout = lane->layout;
	struct wire_offer offer;

	if (record->bytes != sizeof(offer)) {
		return false;
	}
	memcpy(&offer, payload, sizeof(offer));
	if (layout->host_of_rank[record->op >> SLOT_BITS] != node || offer.source >= layout->size ||
	    layout->host_of_rank[offer.source] != layout->self) {
		return false;
	}
	if (record->column == TRANSFER_OFFER) {
		take_offer(lane, record->op, &offer);
	} else {
		take_grant(lane, record->op, offer.ready);
	}
	return true;
}

void
send_start(struct lane *lane, struct transfer *send)
{
	struct transfers *transfers = lane->transfers;
	struct offer *offer;

	send->state = SEND_UNMATCHED;
	send->bytes = call_row_bytes(&send->posting.descriptor.call);
	TAILQ_INSERT_TAIL(&transfers->sends, send, entry);
	TAILQ_FOREACH (offer, &transfers->offers, entry) {
		if (matches(send, offer->receive_id, &offer->wire)) {
			match(lane, send, offer->receive_id, &offer->wire);
			TAILQ_REMOVE(&transfers->offers, offer, entry);
			TAILQ_INSERT_HEAD(&transfers->spare_offers, offer, entry);
			return;
		}
	}
}

/* Emits a matched send's next record, if it can. */
static bool
step_send(struct lane *lane, struct transfer *send)
{
	uint32_t mark_bytes = group_mark_bytes(lane->layout);
	uint32_t bytes = (uint32_t)MIN(send->bytes - send->moved, lane->layout->block_bytes);
	const uint8_t *data;

	if (send->state == SEND_MATCHED) {
		if (!transfer_emit(lane, send, TRANSFER_MESSAGE, &send->bytes,
				   sizeof(send->bytes))) {
			return false;
		}
		send->state = SEND_MOVING;
		if (send->bytes == 0) {
			transfer_report(lane, send);
		}
		return true;
	}
	if (send->state != SEND_MOVING ||
	    send->moved + bytes > (uint64_t)send->granted * mark_bytes ||
	    !posting_ready(&send->posting, send->moved + bytes, mark_bytes)) {
		return false;
	}
	data = member_bytes(send->member, &send->posting, SIDE_IN, 0, send->moved, bytes);
	if (data == NULL) {
		lane_fail_offence(lane, send->member);
		return false;
	}
	if (!transfer_emit(lane, send, TRANSFER_DATA, data, bytes)) {
		return false;
	}
	send->moved += bytes;
	transfer_report(lane, send);
	return true;
}

bool
sends_poll(struct lane *lane)
{
	struct transfer *send = TAILQ_FIRST(&lane->transfers->sends);
	uint32_t steps = 0;

	while (send != NULL && steps < lane->poll_blocks && !lane->halted) {
		struct transfer *next = TAILQ_NEXT(send, entry);

		if (step_send(lane, send)) {
			steps++;
			next = send->state == FREE ? next : send;
		}
		send = next;
	}
	return steps > 0;
}
