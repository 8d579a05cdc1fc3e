/* SPDX-License-Identifier: Apache-2.0 */
/*
 * Sends and receives. A receive offers itself to the sender's host, which does the matching and
 * then sends only what the receiver has room for, so records on this stream never have to wait.
 * Between two local ranks the same records are handled on the spot.
 */
#include "proto/lane_state.h"

#include "core/util.h"
#include "ipc/units.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/queue.h>

#define MAX_OFFERS 16384 /* receives on one lane that wait for this host's sends */
#define SLOT_BITS 16

enum state {
	FREE,
	SEND_UNMATCHED,
	SEND_MATCHED,
	SEND_MOVING,
	RECEIVE_NEW,
	RECEIVE_OFFERED,
	RECEIVE_MOVING,
};

struct transfer {
	TAILQ_ENTRY(transfer) entry;
	enum state state;
	struct member *member;
	struct ipc_transfer *shared;
	struct posting posting;
	uint32_t receive_id; /* the receiving rank << SLOT_BITS | its slot */
	uint32_t granted;    /* marks that the receiver has announced */
	uint64_t bytes;	     /* of the message */
	uint64_t moved;
	uint64_t progress_ns;
};

struct offer {
	TAILQ_ENTRY(offer) entry;
	uint32_t receive_id;
	struct wire_offer wire;
};

TAILQ_HEAD(transfer_list, transfer);
TAILQ_HEAD(offer_list, offer);

/* The tables are large, but only the entries that have been used take up memory. */
struct transfers {
	struct transfer_list sends; /* in posting order, like receives and offers */
	struct transfer_list receives;
	struct offer_list offers;
	struct offer_list spare_offers;
	uint32_t offers_used;
	struct offer offer_table[MAX_OFFERS];
	struct transfer table[]; /* by member, then by slot */
};

struct transfers *
transfers_create(const struct lane *lane)
{
	struct transfers *transfers =
		calloc(1, sizeof(*transfers) +
				  sizeof(struct transfer) * IPC_TRANSFERS * lane->member_count);

	if (transfers != NULL) {
		TAILQ_INIT(&transfers->sends);
		TAILQ_INIT(&transfers->receives);
		TAILQ_INIT(&transfers->offers);
		TAILQ_INIT(&transfers->spare_offers);
	}
	return transfers;
}

void
transfers_destroy(struct transfers *transfers)
{
	free(transfers);
}

static struct transfer *
transfer_at(struct lane *lane, const struct member *member, uint32_t slot)
{
	return &lane->transfers->table[(member - lane->members) * IPC_TRANSFERS + slot];
}

static uint32_t
peer_of(const struct transfer *transfer)
{
	return (uint32_t)transfer->posting.descriptor.call.root;
}

/* Reports progress to the rank, and frees the transfer once the whole message has moved. */
static void
report(struct lane *lane, struct transfer *transfer)
{
	struct ipc_rings *rings = transfer->member->memory.rings;
	uint32_t mark_bytes = group_mark_bytes(lane->layout);
	bool whole = transfer->moved == transfer->bytes;

	transfer->progress_ns = lane->set.now_ns;
	if (whole) {
		TAILQ_REMOVE(transfer->state == SEND_MOVING ? &lane->transfers->sends
							    : &lane->transfers->receives,
			     transfer, entry);
		transfer->state = FREE;
		counter_add(&lane->setup.stats->transfers, 1);
		counter_add(&lane->setup.stats->transfer_bytes, transfer->bytes);
	} else if (transfer->moved % mark_bytes != 0) {
		return;
	}
	atomic_store(&transfer->shared->finished,
		     whole ? IPC_ALL_MARKS : (uint32_t)(transfer->moved / mark_bytes));
	/* A rank that stages is woken for half a window at a time, and others only at the end. */
	if ((whole || 2 * (transfer->posting.ready * (uint64_t)mark_bytes - transfer->moved) <=
			      MAX(transfer->posting.descriptor.in.window,
				  transfer->posting.descriptor.out.window)) &&
	    atomic_load(&rings->wake_on_transfer)) {
		lane->set.io.wake(lane->set.io.context, rings);
	}
}

static bool
matches(const struct transfer *send, uint32_t receive_id, const struct wire_offer *offer)
{
	return send->member->rank == offer->source && peer_of(send) == receive_id >> SLOT_BITS &&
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
			send->bytes, peer_of(send), group_host_name(lane->layout, peer_of(send)),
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

static bool
take_at_sender(struct lane *lane, uint32_t node, const struct wire_record *record,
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

static bool
take_data(struct lane *lane, struct transfer *receive, const void *data, uint32_t bytes)
{
	uint8_t *out;

	if (bytes != MIN(receive->bytes - receive->moved, lane->layout->block_bytes) ||
	    !posting_ready(&receive->posting, receive->moved + bytes,
			   group_mark_bytes(lane->layout))) {
		return false;
	}
	out = member_bytes(receive->member, &receive->posting, SIDE_OUT, 0, receive->moved, bytes);
	if (out == NULL) {
		lane_fail_offence(lane, receive->member);
		return false;
	}
	memmove(out, data, bytes);
	receive->moved += bytes;
	report(lane, receive);
	return true;
}

static bool
take_at_receiver(struct lane *lane, uint32_t node, const struct wire_record *record,
		 const void *payload)
{
	struct member *member = lane_member(lane, record->op >> SLOT_BITS);
	uint32_t slot = record->op & ((1U << SLOT_BITS) - 1);
	struct transfer *receive;

	if (member == NULL || slot >= IPC_TRANSFERS) {
		return false;
	}
	receive = transfer_at(lane, member, slot);
	if (receive->state !=
		    (record->column == TRANSFER_DATA ? RECEIVE_MOVING : RECEIVE_OFFERED) ||
	    lane->layout->host_of_rank[peer_of(receive)] != node) {
		return false;
	}
	if (record->column == TRANSFER_DATA) {
		return take_data(lane, receive, payload, record->bytes);
	}
	if (record->bytes != sizeof(receive->bytes)) {
		return false;
	}
	memcpy(&receive->bytes, payload, sizeof(receive->bytes));
	if (receive->bytes > call_row_bytes(&receive->posting.descriptor.call)) {
		return false;
	}
	receive->state = RECEIVE_MOVING;
	atomic_store(&receive->shared->message_bytes, receive->bytes);
	if (receive->bytes == 0) {
		report(lane, receive);
	}
	return true;
}

static void
take_record(struct lane *lane, uint32_t node, const struct wire_record *record, const void *payload)
{
	bool valid = record->op >> SLOT_BITS < lane->layout->size && record->flags == 0 &&
		     record->column <= TRANSFER_DATA &&
		     (record->column <= TRANSFER_GRANT ? take_at_sender : take_at_receiver)(
			     lane, node, record, payload);

	if (!valid) {
		lane_fail(
			lane, FAULT_FINAL, -EPROTO,
			"Host %s sent a message that fits no receive. Its packets may be corrupt.",
			lane->layout->node[node].name);
	}
}

static bool
emit(struct lane *lane, const struct transfer *transfer, enum transfer_record kind,
     const void *payload, uint32_t bytes)
{
	struct wire_record record = {transfer->receive_id, kind, .bytes = (uint16_t)bytes};
	uint32_t node = lane->layout->host_of_rank[peer_of(transfer)];

	if (node != lane->layout->self) {
		return link_put(&lane->links[node], STREAM_TRANSFER, &record, payload);
	}
	take_record(lane, node, &record, payload);
	return !lane->halted;
}

static void
start_send(struct lane *lane, struct transfer *send)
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

static void
start_transfer(struct lane *lane, struct member *member, uint32_t slot)
{
	struct ipc_transfer *shared = &member->memory.rings->transfers[slot % IPC_TRANSFERS];
	struct transfer *transfer = transfer_at(lane, member, slot % IPC_TRANSFERS);
	struct posting posting;

	if (member_take(member, lane->layout, &shared->op, &posting) &&
	    (slot >= IPC_TRANSFERS || transfer->state != FREE ||
	     !call_is_transfer(&posting.descriptor.call))) {
		member->offence = "its queue names a slot that holds no new send or receive";
	}
	if (member->offence != NULL) {
		lane_fail_offence(lane, member);
		return;
	}
	*transfer = (struct transfer){
		.member = member,
		.shared = shared,
		.posting = posting,
		.progress_ns = lane->set.now_ns,
	};
	if (posting.descriptor.call.collective == COLLECTIVE_SEND) {
		start_send(lane, transfer);
		return;
	}
	transfer->state = RECEIVE_NEW;
	transfer->receive_id = member->rank << SLOT_BITS | slot;
	TAILQ_INSERT_TAIL(&lane->transfers->receives, transfer, entry);
}

static bool
start_queued(struct lane *lane, struct member *member)
{
	const struct ipc_lane *queue = &member->memory.rings->lanes[lane->setup.index];
	uint32_t queued = atomic_load_explicit(&queue->transfers_queued, memory_order_acquire);
	bool any = queued != member->transfers_taken;

	/* An impossible count ends at the first slot that it repeats. */
	while (queued != member->transfers_taken && !lane->halted) {
		start_transfer(
			lane, member,
			__atomic_load_n(
				&queue->transfer_queue[member->transfers_taken++ % IPC_TRANSFERS],
				__ATOMIC_RELAXED));
	}
	return any;
}

/* Offers new receives, in order, and announces the room that staged ones have gained. */
static bool
poll_receives(struct lane *lane)
{
	struct transfer *receive;
	bool worked = false;

	TAILQ_FOREACH (receive, &lane->transfers->receives, entry) {
		const struct ipc_descriptor *descriptor = &receive->posting.descriptor;
		struct wire_offer offer = {call_row_bytes(&descriptor->call), peer_of(receive),
					   descriptor->tag, 0, descriptor->accepts_shorter};
		bool is_new = receive->state == RECEIVE_NEW;

		posting_ready(&receive->posting, offer.capacity, group_mark_bytes(lane->layout));
		offer.ready = receive->posting.ready;
		if (!is_new && offer.ready == receive->granted) {
			continue;
		}
		if (!emit(lane, receive, is_new ? TRANSFER_OFFER : TRANSFER_GRANT, &offer,
			  sizeof(offer))) {
			break;
		}
		receive->state = is_new ? RECEIVE_OFFERED : receive->state;
		receive->granted = offer.ready;
		worked = true;
	}
	return worked;
}

/* Emits a matched send's next record, if it can. */
static bool
step_send(struct lane *lane, struct transfer *send)
{
	uint32_t mark_bytes = group_mark_bytes(lane->layout);
	uint32_t bytes = (uint32_t)MIN(send->bytes - send->moved, lane->layout->block_bytes);
	const uint8_t *data;

	if (send->state == SEND_MATCHED) {
		if (!emit(lane, send, TRANSFER_MESSAGE, &send->bytes, sizeof(send->bytes))) {
			return false;
		}
		send->state = SEND_MOVING;
		if (send->bytes == 0) {
			report(lane, send);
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
	if (!emit(lane, send, TRANSFER_DATA, data, bytes)) {
		return false;
	}
	send->moved += bytes;
	report(lane, send);
	return true;
}

static bool
poll_sends(struct lane *lane)
{
	struct transfer *send = TAILQ_FIRST(&lane->transfers->sends);
	uint32_t steps = 0;

	while (send != NULL && steps < 2 * POLL_BLOCKS && !lane->halted) {
		struct transfer *next = TAILQ_NEXT(send, entry);

		if (step_send(lane, send)) {
			steps++;
			next = send->state == FREE ? next : send;
		}
		send = next;
	}
	return steps > 0;
}

static bool
poll_links(struct lane *lane)
{
	bool worked = false;

	for (uint32_t host = 0; host < lane->layout->hosts; host++) {
		const struct wire_record *record;

		while (host != lane->layout->self && !lane->halted &&
		       (record = link_peek(&lane->links[host], STREAM_TRANSFER)) != NULL) {
			take_record(lane, host, record, record_payload(record));
			link_pop(&lane->links[host], STREAM_TRANSFER);
			worked = true;
		}
	}
	return worked;
}

bool
transfers_poll(struct lane *lane)
{
	bool worked = false;

	if (lane->set.transfer_arrived) {
		lane->set.transfer_arrived = false;
		worked = poll_links(lane);
	}
	for (uint32_t i = 0; i < lane->member_count; i++) {
		worked |= lane->members[i].memory.rings != NULL &&
			  start_queued(lane, &lane->members[i]);
	}
	worked |= !lane->halted && poll_receives(lane);
	return poll_sends(lane) || worked;
}

bool
transfers_pending(const struct lane *lane)
{
	const struct transfers *transfers = lane->transfers;

	return !TAILQ_EMPTY(&transfers->sends) || !TAILQ_EMPTY(&transfers->receives) ||
	       !TAILQ_EMPTY(&transfers->offers);
}

static bool
list_involves(const struct transfer_list *list, const struct member *member)
{
	const struct transfer *transfer;

	TAILQ_FOREACH (transfer, list, entry) {
		if (transfer->member == member) {
			return true;
		}
	}
	return false;
}

bool
transfers_involve(const struct lane *lane, const struct member *member)
{
	return list_involves(&lane->transfers->sends, member) ||
	       list_involves(&lane->transfers->receives, member);
}

static void
watch_transfer(struct lane *lane, const struct transfer *transfer, bool peer_is_gone)
{
	const struct ipc_descriptor *descriptor = &transfer->posting.descriptor;
	uint64_t timeout_ns = transfer->member->memory.timeout_ns;
	char text[CALL_TEXT_BYTES];

	if (peer_is_gone) {
		lane_fail_gone(lane, peer_of(transfer), &descriptor->call);
	} else if (lane->set.now_ns - transfer->progress_ns >= timeout_ns) {
		lane_fail(lane, FAULT_FINAL, -ETIMEDOUT,
			  "Rank %u's %s with tag %d timed out after %.1f s, waiting for rank %u on "
			  "host "
			  "%s. Check that rank, or raise the group's timeout.",
			  transfer->member->rank, call_describe(&descriptor->call, text),
			  descriptor->tag, (double)timeout_ns / NS_PER_S, peer_of(transfer),
			  group_host_name(lane->layout, peer_of(transfer)));
	}
}

/*
 * A departed rank's last message may still be on its way, so a receive is given up only by the
 * sender's host, or once that host has delivered everything.
 */
void
transfers_watch(struct lane *lane)
{
	const struct transfer *transfer;
	const struct offer *offer;

	TAILQ_FOREACH (transfer, &lane->transfers->sends, entry) {
		watch_transfer(lane, transfer, lane->departed[peer_of(transfer)]);
	}
	TAILQ_FOREACH (transfer, &lane->transfers->receives, entry) {
		const struct link *link =
			&lane->links[lane->layout->host_of_rank[peer_of(transfer)]];

		watch_transfer(lane, transfer,
			       link->closed && link_peek(link, STREAM_TRANSFER) == NULL);
	}
	TAILQ_FOREACH (offer, &lane->transfers->offers, entry) {
		if (lane->departed[offer->wire.source]) {
			lane_fail_gone(lane, offer->wire.source, NULL);
		}
	}
}
