/* SPDX-License-Identifier: Apache-2.0 */
#include "proto/engine/transfer_match.h"

#include "proto/engine/fault.h"
#include "proto/engine/transfer_data.h"
#include "proto/link/sender.h"
#include "util/alloc.h"
#include "util/util.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>

#define MAX_OFFERS 16384 /* receives on one lane that wait for this host's sends */

static bool
fits(const struct transfer *send, const struct offer *offer)
{
	return send->state == SEND_UNMATCHED && send->peer == offer->receive_id >> SLOT_BITS &&
	       send->posting.descriptor.tag == offer->wire.tag &&
	       (offer->wire.source == send->local->rank || offer->wire.source == NO_PEER);
}

static struct transfer *
find_send(struct lane *lane, const struct offer *offer)
{
	struct transfer *send = TAILQ_FIRST(&lane->transfers->sends);

	while (send != NULL && !fits(send, offer)) {
		send = TAILQ_NEXT(send, entry);
	}
	return send;
}

static void
match(struct lane *lane, struct transfer *send, const struct offer *offer)
{
	const struct wire_offer *wire = &offer->wire;

	if (send->bytes > wire->capacity ||
	    (send->bytes < wire->capacity && !wire->accepts_shorter)) {
		lane_fail(
			lane, FAULT_FINAL, -EPROTO,
			"Ranks disagree on a message with tag %d: rank %u on host %s sends %" PRIu64
			" bytes, but rank %u on host %s receives %" PRIu64
			". Make the counts equal.",
			wire->tag, wire->source, group_host_name(lane->layout, wire->source),
			send->bytes, send->peer, group_host_name(lane->layout, send->peer),
			(uint64_t)wire->capacity);
	}
	send->state = SEND_MATCHED;
	send->receive_id = offer->receive_id;
	send->granted = wire->ready;
}

static void
keep_offer(struct lane *lane, struct offer_list *list, const struct offer *offer)
{
	struct offer *copy;

	if (lane->transfers->offer_count == MAX_OFFERS) {
		lane_fail(lane, FAULT_FINAL, -ENOMEM,
			  "More than the limit of %d receives are waiting for sends from host %s. "
			  "Post fewer ahead of time.",
			  MAX_OFFERS, lane->layout->node[lane->layout->self].name);
		return;
	}
	lane->transfers->offer_count++;
	copy = memcpy(must_alloc(1, sizeof(*copy)), offer, sizeof(*copy));
	TAILQ_INSERT_TAIL(list, copy, entry);
}

/* The kept offer from the same receive as this one, or NULL. */
static struct offer *
find_offer(struct offer_list *list, const struct offer *like)
{
	struct offer *offer = TAILQ_FIRST(list);

	while (offer != NULL &&
	       (offer->receive_id != like->receive_id || offer->serial != like->serial)) {
		offer = TAILQ_NEXT(offer, entry);
	}
	return offer;
}

static void
drop_offer(struct transfers *transfers, struct offer_list *list, struct offer *offer)
{
	TAILQ_REMOVE(list, offer, entry);
	transfers->offer_count--;
	free(offer);
}

void
transfers_free_offers(struct transfers *transfers)
{
	TAILQ_CONCAT(&transfers->offers, &transfers->queries, entry);
	for (struct offer *offer = TAILQ_FIRST(&transfers->offers), *next; offer != NULL;
	     offer = next) {
		next = TAILQ_NEXT(offer, entry);
		free(offer);
	}
}

void
transfer_match_send(struct lane *lane, struct transfer *send)
{
	struct offer *offer;

	TAILQ_FOREACH (offer, &lane->transfers->offers, entry) {
		if (fits(send, offer)) {
			match(lane, send, offer);
			drop_offer(lane->transfers, &lane->transfers->offers, offer);
			return;
		}
	}
	lane->transfers->queries_due = true;
}

/* A grant that matches nothing is ignored: its message ended while it was on its way. */
static void
take_grant(struct lane *lane, const struct offer *grant)
{
	struct transfer *send;
	struct offer *offer;

	TAILQ_FOREACH (send, &lane->transfers->sends, entry) {
		if ((send->state == SEND_MATCHED || send->state == TRANSFER_MOVING) &&
		    send->receive_id == grant->receive_id && send->serial == grant->serial) {
			send->granted = MAX(send->granted, grant->wire.ready);
			return;
		}
	}
	offer = find_offer(&lane->transfers->offers, grant);
	if (offer != NULL) {
		offer->wire.ready = grant->wire.ready;
	}
}

/* The first answer stands. Later ones may arrive after the slot has been reused. */
static bool
take_answer(struct lane *lane, uint32_t node, const struct offer *answer)
{
	struct transfer *receive = transfer_by_receive_id(lane, answer->receive_id);

	if (receive == NULL || !group_has_rank_on(lane->layout, answer->wire.source, node)) {
		return false;
	}
	if (receive->state == RECEIVE_ASKING && receive->serial == answer->serial &&
	    node < receive->hosts_asked) {
		receive->state = RECEIVE_WITHDRAWING;
		receive->peer = answer->wire.source;
	}
	return true;
}

bool
transfer_take_offer(struct lane *lane, uint32_t node, const struct wire_record *record,
		    const void *payload)
{
	struct transfers *transfers = lane->transfers;
	struct offer offer = {.receive_id = record->op, .serial = record->signature}, *query;
	struct transfer *send;

	if (record->bytes != sizeof(offer.wire)) {
		return false;
	}
	memcpy(&offer.wire, payload, sizeof(offer.wire));
	if (record->column == TRANSFER_ANSWER) {
		return take_answer(lane, node, &offer);
	}
	if (!group_has_rank_on(lane->layout, record->op >> SLOT_BITS, node) ||
	    (record->column <= TRANSFER_GRANT &&
	     !group_has_rank_on(lane->layout, offer.wire.source, lane->layout->self))) {
		return false;
	}
	if (record->column == TRANSFER_OFFER && (send = find_send(lane, &offer)) != NULL) {
		match(lane, send, &offer);
	} else if (record->column == TRANSFER_OFFER) {
		keep_offer(lane, &transfers->offers, &offer);
	} else if (record->column == TRANSFER_GRANT) {
		take_grant(lane, &offer);
	} else if (record->column == TRANSFER_QUERY) {
		keep_offer(lane, &transfers->queries, &offer);
		transfers->queries_due = true;
	} else if ((query = find_offer(&transfers->queries, &offer)) != NULL) {
		drop_offer(transfers, &transfers->queries, query);
	}
	return true;
}

/* False if it must wait, or if the lane has halted. A host that has left is skipped. */
static bool
emit(struct lane *lane, uint32_t node, enum transfer_record kind, const struct offer *offer)
{
	struct wire_record record = {offer->receive_id, kind, offer->serial,
				     .bytes = sizeof(offer->wire)};

	if (node != lane->layout->self) {
		return lane->links[node].closed ||
		       link_put(&lane->links[node], STREAM_TRANSFER, &record, &offer->wire);
	}
	if (!transfer_take_offer(lane, node, &record, &offer->wire)) {
		transfer_reject(lane, node);
	}
	return !lane->halted;
}

static bool
answer_queries(struct lane *lane)
{
	struct transfers *transfers = lane->transfers;
	bool worked = false;

	transfers->queries_due = false;
	for (struct offer *query = TAILQ_FIRST(&transfers->queries), *next; query != NULL;
	     query = next) {
		uint32_t node = lane->layout->host_of_rank[query->receive_id >> SLOT_BITS];
		const struct transfer *send = find_send(lane, query);
		struct offer answer = *query;

		next = TAILQ_NEXT(query, entry);
		if (send == NULL) {
			continue;
		}
		answer.wire.source = send->local->rank;
		if (emit(lane, node, TRANSFER_ANSWER, &answer)) {
			drop_offer(transfers, &transfers->queries, query);
			worked = true;
		} else {
			transfers->queries_due = true;
		}
	}
	return worked;
}

static void
release_receive(struct lane *lane, struct transfer *receive)
{
	receive->state = receive->peer == NO_PEER ? RECEIVE_ASKING : RECEIVE_NEW;
	receive->serial = receive->peer == NO_PEER ? transfer_new_serial(lane) : 0;
}

void
transfer_queue_receive(struct lane *lane, struct transfer *receive)
{
	struct transfer *earlier = receive;

	do {
		earlier = TAILQ_PREV(earlier, transfer_list, entry);
	} while (earlier != NULL &&
		 (earlier->local != receive->local || earlier->home != receive->home ||
		  earlier->posting.descriptor.tag != receive->posting.descriptor.tag));
	if (earlier != NULL && earlier->state < RECEIVE_OFFERED) {
		receive->state = RECEIVE_HELD;
		earlier->follower = receive;
	} else {
		release_receive(lane, receive);
	}
}

/* Emits a receive's next record, if it has one and can. */
static bool
step_receive(struct lane *lane, struct transfer *receive)
{
	const struct ipc_descriptor *descriptor = &receive->posting.descriptor;
	struct offer offer = {.receive_id = receive->receive_id,
			      .serial = receive->serial,
			      .wire = {call_row_bytes(&descriptor->call), receive->peer,
				       descriptor->tag, 0, descriptor->accepts_shorter}};
	bool is_new = receive->state == RECEIVE_NEW, emitted;

	switch (receive->state) {
	case RECEIVE_ASKING:
		emitted = receive->hosts_asked < lane->layout->hosts &&
			  emit(lane, receive->hosts_asked, TRANSFER_QUERY, &offer);
		receive->hosts_asked += emitted;
		return emitted;
	case RECEIVE_WITHDRAWING:
		emitted = emit(lane, receive->hosts_asked - 1, TRANSFER_WITHDRAW, &offer);
		receive->hosts_asked -= emitted;
		if (receive->hosts_asked == 0) {
			release_receive(lane, receive);
		}
		return emitted;
	case RECEIVE_HELD:
	case TRANSFER_GATHERING:
		return false;
	default:
		break;
	}
	posting_ready(&receive->posting, offer.wire.capacity, group_mark_bytes(lane->layout));
	offer.wire.ready = receive->posting.ready;
	if ((!is_new && offer.wire.ready == receive->granted) ||
	    !emit(lane, lane->layout->host_of_rank[receive->peer],
		  is_new ? TRANSFER_OFFER : TRANSFER_GRANT, &offer)) {
		return false;
	}
	receive->granted = offer.wire.ready;
	receive->state = is_new ? RECEIVE_OFFERED : receive->state;
	if (is_new && receive->follower != NULL) {
		release_receive(lane, receive->follower);
	}
	return true;
}

bool
transfers_offer(struct lane *lane)
{
	struct transfer *receive;
	bool worked = false;

	TAILQ_FOREACH (receive, &lane->transfers->receives, entry) {
		while (!lane->halted && step_receive(lane, receive)) {
			worked = true;
		}
	}
	return (lane->transfers->queries_due && !lane->halted && answer_queries(lane)) || worked;
}
