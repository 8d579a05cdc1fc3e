/* SPDX-License-Identifier: Apache-2.0 */
/* A transfer's life, from a rank's queue to its end or its timeout. */
#include "proto/transfer.h"

#include "core/util.h"
#include "ipc/units.h"

#include <errno.h>
#include <stdlib.h>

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

/* Reports progress to the rank, and frees the transfer once the whole message has moved. */
void
transfer_report(struct lane *lane, struct transfer *transfer)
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

static void
take_record(struct lane *lane, uint32_t node, const struct wire_record *record, const void *payload)
{
	bool valid = record->op >> SLOT_BITS < lane->layout->size && record->flags == 0 &&
		     record->column <= TRANSFER_DATA &&
		     (record->column <= TRANSFER_GRANT ? send_take_record : receive_take_record)(
			     lane, node, record, payload);

	if (!valid) {
		lane_fail(
			lane, FAULT_FINAL, -EPROTO,
			"Host %s sent a message that fits no receive. Its packets may be corrupt.",
			lane->layout->node[node].name);
	}
}

bool
transfer_emit(struct lane *lane, const struct transfer *transfer, enum transfer_record kind,
	      const void *payload, uint32_t bytes)
{
	struct wire_record record = {transfer->receive_id, kind, .bytes = (uint16_t)bytes};
	uint32_t node = lane->layout->host_of_rank[transfer_peer(transfer)];

	if (node != lane->layout->self) {
		return link_put(&lane->links[node], STREAM_TRANSFER, &record, payload);
	}
	take_record(lane, node, &record, payload);
	return !lane->halted;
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
		send_start(lane, transfer);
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
	worked |= !lane->halted && receives_poll(lane);
	return sends_poll(lane) || worked;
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
		lane_fail_gone(lane, transfer_peer(transfer), &descriptor->call);
	} else if (lane->set.now_ns - transfer->progress_ns >= timeout_ns) {
		lane_fail(lane, FAULT_FINAL, -ETIMEDOUT,
			  "Rank %u's %s with tag %d timed out after %.1f s, waiting for rank %u on "
			  "host "
			  "%s. Check that rank, or raise the group's timeout.",
			  transfer->member->rank, call_describe(&descriptor->call, text),
			  descriptor->tag, (double)timeout_ns / NS_PER_S, transfer_peer(transfer),
			  group_host_name(lane->layout, transfer_peer(transfer)));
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
		watch_transfer(lane, transfer, lane->departed[transfer_peer(transfer)]);
	}
	TAILQ_FOREACH (transfer, &lane->transfers->receives, entry) {
		const struct link *link =
			&lane->links[lane->layout->host_of_rank[transfer_peer(transfer)]];

		watch_transfer(lane, transfer,
			       link->closed && link_peek(link, STREAM_TRANSFER) == NULL);
	}
	TAILQ_FOREACH (offer, &lane->transfers->offers, entry) {
		if (lane->departed[offer->wire.source]) {
			lane_fail_gone(lane, offer->wire.source, NULL);
		}
	}
}
